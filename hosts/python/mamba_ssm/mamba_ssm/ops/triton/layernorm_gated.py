"""LayerNorm and RMSNorm over groups of columns, with a gate before or after."""

from __future__ import annotations

import torch
from kiln.torch import _gated_norm
from torch import Tensor


def layernorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    is_rms_norm: bool = False,
) -> Tensor:
    """(norm(x) * weight + bias) * silu(z), or without norm_before_gate norm(x * silu(z)) * weight + bias.

    Each group_size columns have their own statistics. weight and bias cover the whole row.
    """
    options = group_size or 0, eps, bool(is_rms_norm), bool(norm_before_gate)
    out: Tensor = _gated_norm.forward(x, z, weight, bias, *options, False, False, False)[0]
    return out


def rmsnorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return layernorm_fn(x, weight, bias, z, eps, group_size, norm_before_gate, True)


def rms_norm_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    upcast: bool = True,
) -> Tensor:
    """rmsnorm_fn in plain PyTorch. Without `upcast`, the gate and the statistics keep x's precision."""
    inputs = x, z, weight, bias, group_size or 0, eps, True, norm_before_gate
    return _gated_norm.compute(*inputs, False, widen=upcast)[0]


class _GatedNorm(torch.nn.Module):
    bias: torch.nn.Parameter | None
    _is_rms: bool

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.register_parameter(
            "bias", None if self._is_rms else torch.nn.Parameter(torch.empty_like(self.weight))
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return layernorm_fn(
            x, self.weight, self.bias, z, self.eps, self.group_size, self.norm_before_gate, self._is_rms
        )


class LayerNorm(_GatedNorm):
    _is_rms = False


class RMSNorm(_GatedNorm):
    _is_rms = True
