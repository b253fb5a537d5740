"""layer_norm, under the name and with the order of arguments that it had in mamba-ssm 1.x.

The arguments that came later go by name.
"""

from __future__ import annotations

from typing import Any

from mamba_ssm.ops.triton import layer_norm
from mamba_ssm.ops.triton.layer_norm import RMSNorm, layer_norm_linear_fn
from mamba_ssm.ops.triton.layer_norm import _layer_norm_fwd as _layer_norm_fwd
from torch import Tensor

__all__ = [
    "RMSNorm",
    "layer_norm_fn",
    "layer_norm_linear_fn",
    "layer_norm_ref",
    "rms_norm_fn",
    "rms_norm_ref",
]


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    **later: Any,
) -> Any:
    return layer_norm.layer_norm_fn(
        *(x, weight, bias, residual),
        eps=eps,
        prenorm=prenorm,
        residual_in_fp32=residual_in_fp32,
        is_rms_norm=is_rms_norm,
        **later,
    )


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    eps: float = 1e-6,
    **later: Any,
) -> Any:
    return layer_norm.rms_norm_fn(
        x, weight, bias, residual, prenorm=prenorm, residual_in_fp32=residual_in_fp32, eps=eps, **later
    )


def layer_norm_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    upcast: bool = False,
    **later: Any,
) -> Any:
    return layer_norm.layer_norm_ref(
        x, weight, bias, residual, eps=eps, prenorm=prenorm, upcast=upcast, **later
    )


def rms_norm_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    upcast: bool = False,
    **later: Any,
) -> Any:
    return layer_norm.rms_norm_ref(
        x, weight, bias, residual, eps=eps, prenorm=prenorm, upcast=upcast, **later
    )
