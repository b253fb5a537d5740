"""One layer of a language model: add, norm and mixer, then perhaps add, norm and MLP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from kiln import InvalidError
from mamba_ssm.ops.triton.layer_norm import RMSNorm, layer_norm_fn
from mamba_ssm.utils.generation import InferenceParams
from torch import Tensor, nn


def _add_norm(
    norm: Any, x: Tensor, residual: Tensor | None, fused: bool, in_fp32: bool
) -> tuple[Tensor, Tensor]:
    """norm(x + residual), and x + residual."""
    if fused:
        return layer_norm_fn(  # type: ignore[no-any-return]
            *(x, norm.weight, norm.bias, residual),
            eps=norm.eps,
            prenorm=True,
            residual_in_fp32=in_fp32,
            is_rms_norm=isinstance(norm, RMSNorm),
        )
    total = x if residual is None else x + residual
    return norm(total.to(norm.weight.dtype)), total.float() if in_fp32 else total


class Block(nn.Module):
    """Returns its last branch and the residual apart, so that the next norm can add them as it reads."""

    def __init__(
        self,
        dim: int,
        mixer_cls: Callable[[int], nn.Module],
        mlp_cls: Callable[[int], nn.Module],
        norm_cls: Callable[[int], nn.Module] = nn.LayerNorm,
        fused_add_norm: bool = False,
        residual_in_fp32: bool = False,
    ) -> None:
        super().__init__()
        self.fused_add_norm, self.residual_in_fp32 = fused_add_norm, residual_in_fp32
        self.norm = norm_cls(dim)
        if fused_add_norm and not isinstance(self.norm, (nn.LayerNorm, RMSNorm)):
            raise InvalidError(
                f"fused_add_norm needs torch's LayerNorm or mamba_ssm's RMSNorm, not {type(self.norm)}"
            )
        self.mixer: Any = mixer_cls(dim)
        if mlp_cls is not nn.Identity:
            self.norm2 = norm_cls(dim)
        self.mlp = None if mlp_cls is nn.Identity else mlp_cls(dim)

    def forward(
        self,
        hidden_states: Tensor,
        residual: Tensor | None = None,
        inference_params: InferenceParams | None = None,
        **mixer_kwargs: Any,
    ) -> tuple[Tensor, Tensor]:
        options = self.fused_add_norm, self.residual_in_fp32
        normal, residual = _add_norm(self.norm, hidden_states, residual, *options)
        branch = self.mixer(normal, inference_params=inference_params, **mixer_kwargs)
        if self.mlp is None:
            return branch, residual
        normal, residual = _add_norm(self.norm2, branch, residual, *options)
        return self.mlp(normal), residual

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> Any:
        return self.mixer.allocate_inference_cache(batch_size, max_seqlen, dtype=dtype, **kwargs)
