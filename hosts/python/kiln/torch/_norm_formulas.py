"""The norms in plain PyTorch: for compilers and tracers to read, and for derivatives that no kernel gives."""

from __future__ import annotations

from collections.abc import Sequence

from torch.jit._trace import is_tracing

import torch
from kiln import InvalidError
from torch import Tensor


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _row_axes(shape: Sequence[int]) -> list[int]:
    return list(range(-len(shape), 0))


def check_shape(name: str, actual: Sequence[int], wanted: Sequence[int]) -> None:
    """PyTorch would broadcast what the kernels refuse. Under torch.jit.trace, sizes are tensors."""
    if not is_tracing() and tuple(actual) != tuple(wanted):
        raise InvalidError(f"norm: {name} has shape {tuple(actual)}, but must have shape {tuple(wanted)}")


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int], eps: float, rms: bool
) -> Tensor:
    """The result may be wider than x."""
    if not rms:
        if all(given is None or given.dtype == x.dtype for given in (weight, bias)):
            return torch.nn.functional.layer_norm(x, shape, weight, bias, eps)
        x = _widened(x)
        weight, bias = (None if given is None else given.to(x.dtype) for given in (weight, bias))
        return torch.nn.functional.layer_norm(x, shape, weight, bias, eps)
    check_shape("a row of x", x.shape[-len(shape) :], shape)
    x = _widened(x)
    out = x * torch.rsqrt(x.pow(2).mean(_row_axes(shape), keepdim=True) + eps)
    if weight is not None:
        check_shape("weight", weight.shape, shape)
        out = out * weight
    if bias is not None:
        check_shape("bias", bias.shape, shape)
        out = out + bias
    return out


def gradients(
    x: Tensor, weight: Tensor | None, dout: Tensor, shape: Sequence[int], eps: float, rms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of x, weight and bias. Autograd narrows each to its input's dtype."""
    axes = _row_axes(shape)

    def centered(values: Tensor) -> Tensor:
        return values if rms else values - values.mean(axes, keepdim=True)

    deviation, dout = centered(_widened(x)), _widened(dout)
    rstd = torch.rsqrt(deviation.pow(2).mean(axes, keepdim=True) + eps)
    normal, scaled = deviation * rstd, dout if weight is None else dout * weight
    dx = rstd * (centered(scaled) - normal * (scaled * normal).mean(axes, keepdim=True))
    return dx, (dout * normal).sum_to_size(shape), dout.sum_to_size(shape)
