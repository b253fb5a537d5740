"""Of FLA's modules, those that transformers imports: the gated RMSNorm, and the short convolution."""

from __future__ import annotations

import sys
from typing import Any

import torch
from fla.modules._kiln_convolution import ShortConvolution
from kiln import InvalidError
from kiln.torch import _gated_norm, _norm_ops, widened
from torch import Tensor

__all__ = ["FusedRMSNormGated", "ShortConvolution"]

# Once this module imports, transformers 4.57 builds Qwen3-Next by calling a function that PyTorch never had.
if "transformers" in sys.modules:
    vars(torch).setdefault("get_current_dtype", torch.get_default_dtype)


class FusedRMSNormGated(torch.nn.Module):
    """rms_norm(x + residual) * weight * activation(g) over the last axis, in x's dtype."""

    weight: Tensor | None

    def __init__(
        self,
        hidden_size: int,
        elementwise_affine: bool = True,
        eps: float = 1e-5,
        activation: str = "swish",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("swish", "silu", "sigmoid"):
            raise InvalidError(f"activation must be 'swish', 'silu' or 'sigmoid', but is {activation!r}")
        self.hidden_size, self.elementwise_affine = hidden_size, elementwise_affine
        self.eps, self.activation = eps, activation
        weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.register_parameter("weight", weight if elementwise_affine else None)
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.ones_(self.weight)

    def extra_repr(self) -> str:
        affine = "" if self.elementwise_affine else ", elementwise_affine=False"
        return f"{self.hidden_size}{affine}, eps={self.eps}, activation={self.activation}"

    def forward(
        self,
        x: Tensor,
        g: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        """With `prenorm` it returns the sum too: in the residual's dtype, or without one in x's or fp32."""
        weight, total = self.weight, x
        if isinstance(x, Tensor):  # and no torch.fx proxy
            # transformers 4.57 makes this module on the current GPU, even for a model that stays on the CPU.
            weight = weight.cpu() if x.is_cpu and weight is not None and weight.is_cuda else weight
            g = g.reshape(x.shape) if g.dim() != x.dim() and g.shape[-1:] == x.shape[-1:] else g
        if residual is not None:
            total = _norm_ops.added(widened(x), residual)
        options = self.eps, True, True, self.activation == "sigmoid"
        out = _gated_norm.forward(total, g, weight, None, 0, *options, False, False)[0]
        if residual is not None:
            out, total = out.to(x.dtype), total.to(residual.dtype) if prenorm else total
        elif prenorm and residual_in_fp32:
            total = total.float()
        return (out, total) if prenorm else out
