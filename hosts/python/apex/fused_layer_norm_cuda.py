"""Apex's native module for LayerNorm and RMSNorm. `invvar` is 1 / sqrt(variance + eps), one for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kiln.torch import _norm_ops
from torch import Tensor


def _forward(
    x: Tensor,
    weight: Any,
    bias: Any,
    shape: Sequence[int],
    eps: float,
    rms: bool = False,
    mixed: bool = False,
) -> list[Tensor]:
    """It passes float(eps), since the op would take None for its own default."""
    dtype = weight.dtype if mixed else None
    results = _norm_ops.forward.run(
        x, weight, bias, shape, float(eps), rms, None, dtype, not rms, True, False
    )
    return [result for result in results if result is not None]


def _backward(
    x: Tensor, weight: Any, bias: Any, shape: Sequence[int], eps: float, rms: bool, *saved: Any
) -> list[Tensor]:
    """`saved` is dout, mean, invvar and memory_efficient."""
    wanted = weight is not None, bias is not None, False
    results = _norm_ops.backward.run(x, weight, bias, shape, float(eps), rms, *saved, None, None, *wanted)
    return [result for result in results if result is not None]


def forward(x: Tensor, shape: Sequence[int], eps: float) -> list[Tensor]:
    """out, mean, invvar"""
    return _forward(x, None, None, shape, eps)


def forward_affine(x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    """out, mean, invvar"""
    return _forward(x, weight, bias, shape, eps)


def forward_affine_mixed_dtypes(
    x: Tensor, shape: Sequence[int], weight: Tensor, bias: Tensor, eps: float
) -> list[Tensor]:
    """out in the weight's dtype, mean, invvar"""
    return _forward(x, weight, bias, shape, eps, mixed=True)


def backward(
    dout: Tensor,
    mean: Tensor | None,
    invvar: Tensor,
    x: Tensor,
    shape: Sequence[int],
    eps: float,
    memory_efficient: bool = False,
) -> Tensor:
    """dx. With `memory_efficient`, here and below, pass out for x. Older releases of Apex lack it."""
    return _backward(x, None, None, shape, eps, False, dout, mean, invvar, memory_efficient)[0]


def backward_affine(
    dout: Tensor,
    mean: Tensor | None,
    invvar: Tensor,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor,
    eps: float,
    memory_efficient: bool = False,
) -> list[Tensor]:
    """dx, dweight, dbias"""
    return _backward(x, weight, bias, shape, eps, False, dout, mean, invvar, memory_efficient)


def rms_forward(x: Tensor, shape: Sequence[int], eps: float) -> list[Tensor]:
    """out, invvar"""
    return _forward(x, None, None, shape, eps, rms=True)


def rms_forward_affine(x: Tensor, shape: Sequence[int], weight: Tensor, eps: float) -> list[Tensor]:
    """out, invvar"""
    return _forward(x, weight, None, shape, eps, rms=True)


def rms_forward_affine_mixed_dtypes(
    x: Tensor, shape: Sequence[int], weight: Tensor, eps: float
) -> list[Tensor]:
    """out in the weight's dtype, invvar"""
    return _forward(x, weight, None, shape, eps, rms=True, mixed=True)


def rms_backward(
    dout: Tensor, invvar: Tensor, x: Tensor, shape: Sequence[int], eps: float, memory_efficient: bool = False
) -> Tensor:
    """dx"""
    return _backward(x, None, None, shape, eps, True, dout, None, invvar, memory_efficient)[0]


def rms_backward_affine(
    dout: Tensor,
    invvar: Tensor,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    eps: float,
    memory_efficient: bool = False,
) -> list[Tensor]:
    """dx, dweight"""
    return _backward(x, weight, None, shape, eps, True, dout, None, invvar, memory_efficient)
