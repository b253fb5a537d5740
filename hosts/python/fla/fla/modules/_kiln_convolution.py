"""FLA's short convolution, in plain PyTorch. Some releases of transformers import it for OLMo-Hybrid."""

from __future__ import annotations

from typing import Any

from torch.nn import functional

import torch
from fla._kiln_formulas import by_sequence
from kiln import InvalidError
from torch import Tensor


class ShortConvolution(torch.nn.Conv1d):
    """A depthwise causal convolution of x, which is (batch, length, hidden_size)."""

    def __init__(
        self,
        hidden_size: int,
        kernel_size: int,
        bias: bool = False,
        activation: str | None = "silu",
        backend: str | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        **kwargs: Any,
    ) -> None:
        if activation not in (None, "silu", "swish"):
            raise InvalidError(f"activation must be None, 'silu' or 'swish', but is {activation!r}")
        layout: dict[str, Any] = {"padding": kernel_size - 1, "groups": hidden_size}
        super().__init__(
            hidden_size, hidden_size, kernel_size, **layout, bias=bias, device=device, dtype=dtype
        )
        self.hidden_size, self.activation = hidden_size, activation

    def _convolve(self, cache: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        steps, bias = torch.cat([cache, x], 2), None if self.bias is None else self.bias.to(x.dtype)
        out = functional.conv1d(steps, self.weight.to(x.dtype), bias, groups=self.hidden_size)
        return out[:, :, 1:], steps[:, :, -self.kernel_size[0] :]

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        residual: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Tensor | None = None,
        output_final_state: bool = False,
        cu_seqlens: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Gives activation(conv(x * mask)) + residual, and the new cache or None.

        A cache is (sequences, hidden_size, kernel_size): the last inputs. As in FLA, a call with one token
        for each sequence and no autograd also advances it in place.
        """
        if cu_seqlens is not None and x.shape[0] != 1:
            raise InvalidError("the batch must be 1 with cu_seqlens")
        sequences = x.shape[0] if cu_seqlens is None else len(cu_seqlens) - 1
        shape = sequences, self.hidden_size, *self.kernel_size
        if cache is not None and cache.shape != shape:
            raise InvalidError(f"cache must have the shape {shape}, but has {tuple(cache.shape)}")
        steps = (x if mask is None else x * mask[..., None].to(x.dtype)).transpose(1, 2)
        before = x.new_zeros(shape) if cache is None else cache.to(x.dtype)
        if cu_seqlens is None:
            out, after = self._convolve(before, steps)
        else:
            out, after = by_sequence(self._convolve, before, [steps], cu_seqlens, steps)
        if (
            cache is not None
            and not torch.is_grad_enabled()
            and x.shape[0] * x.shape[1] == sequences
            and (cu_seqlens is None or (cu_seqlens.diff() == 1).all())
        ):
            cache.copy_(after)
        out = (functional.silu(out) if self.activation else out).transpose(1, 2).contiguous()
        return out if residual is None else out + residual, after.clone() if output_final_state else None
