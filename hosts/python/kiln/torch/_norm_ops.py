"""The two norm ops, with their formulas: for compilers and tracers to read, and where no kernel serves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from kiln import InvalidError
from kiln.torch._fallback import widened
from kiln.torch._op import Op
from kiln.torch._torchscript import is_tracing
from torch import Tensor


def _row_axes(shape: Sequence[int]) -> list[int]:
    return list(range(-len(shape), 0))


def check_shape(name: str, actual: Sequence[int], wanted: Sequence[int]) -> None:
    """PyTorch would broadcast what the kernels refuse. Under torch.jit.trace, sizes are tensors."""
    if not is_tracing() and tuple(actual) != tuple(wanted):
        raise InvalidError(f"norm: {name} has shape {tuple(actual)}, but must have shape {tuple(wanted)}")


def added(x: Tensor, residual: Tensor) -> Tensor:
    check_shape("residual", residual.shape, x.shape)
    return (x + residual).contiguous()


def _differs(parameter: Tensor | None, x: Tensor) -> bool:
    return parameter is not None and parameter.dtype is not x.dtype


def normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
    rms: bool,
    out_dtype: torch.dtype | None,
    round_x: bool = False,
) -> Tensor:
    shape, dtype = normalized_shape, out_dtype or x.dtype
    x = x.to(dtype) if round_x else x
    if rms or x.element_size() == 1 or _differs(weight, x) or _differs(bias, x):
        x = widened(x)
        weight, bias = (None if given is None else given.to(x.dtype) for given in (weight, bias))
    if not rms:
        out = torch.nn.functional.layer_norm(x, shape, weight, bias, eps)
        return out if out.dtype is dtype else out.to(dtype)
    if bias is None and x.is_cpu and not is_tracing():  # ONNX has no such op
        out = torch.rms_norm(x, shape, weight, eps)
        return out if out.dtype is dtype else out.to(dtype)
    check_shape("a row of x", x.shape[-len(shape) :], shape)
    out = x * torch.rsqrt(x.pow(2).mean(_row_axes(shape), keepdim=True) + eps)
    if weight is not None:
        check_shape("weight", weight.shape, shape)
        out = out * weight
    if bias is not None:
        check_shape("bias", bias.shape, shape)
        out = out + bias
    return out.to(dtype)


def add_and_normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
    rms: bool,
    residual: Tensor,
    wants_sum: bool,
) -> tuple[Tensor, Tensor]:
    total = added(x, residual)
    return normalize(total, weight, bias, normalized_shape, eps, rms, x.dtype), total


def _centered(values: Tensor, shape: Sequence[int], rms: bool) -> Tensor:
    return values if rms else values - values.mean(_row_axes(shape), keepdim=True)


def _x_hat_from_input(x: Tensor, shape: Sequence[int], eps: float, rms: bool) -> tuple[Tensor, Tensor]:
    """The result before weight and bias, and each row's 1 / sqrt(variance + eps)."""
    deviation = _centered(widened(x), shape, rms)
    rstd = torch.rsqrt(deviation.pow(2).mean(_row_axes(shape), keepdim=True) + eps)
    return deviation * rstd, rstd


def _x_hat_from_output(out: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """The same from what a memory-efficient forward pass saved. The divisor is bounded as in the kernels."""
    x_hat = widened(out) if bias is None else widened(out) - widened(bias)
    if weight is None:
        return x_hat
    smallest = max(eps, torch.finfo(torch.float32).tiny)
    return x_hat / widened(weight).abs().clamp(min=smallest).copysign(widened(weight))


def _forward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
    rms: bool,
    residual: Tensor | None,
    out_dtype: torch.dtype | None,
    wants_mean: bool,
    wants_rstd: bool,
    wants_sum: bool,
) -> tuple[Any, ...]:
    total = x if residual is None else added(x, residual)
    out = normalize(total, weight, bias, normalized_shape, eps, rms, out_dtype or x.dtype)
    mean = widened(total).mean(_row_axes(normalized_shape)).reshape(-1) if wants_mean else None
    rstd = _x_hat_from_input(total, normalized_shape, eps, rms)[1].reshape(-1) if wants_rstd else None
    return out, mean, rstd, total


def _forward_to_save(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
    rms: bool,
    out_dtype: torch.dtype | None,
    round_x: bool,
    wants_mean: bool,
    wants_rstd: bool,
    wants_rounded_x: bool,
) -> tuple[Any, ...]:
    x = x.to(out_dtype or x.dtype) if round_x else x
    options = normalized_shape, eps, rms, None, out_dtype, wants_mean, wants_rstd, False
    return *_forward(x, weight, bias, *options)[:3], x


def _backward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    normalized_shape: Sequence[int],
    eps: float,
    rms: bool,
    dout: Tensor,
    mean: Tensor | None,
    rstd: Tensor,
    from_output: bool,
    dsum: Tensor | None,
    dx_dtype: torch.dtype | None,
    wants_dweight: bool,
    wants_dbias: bool,
    wants_dresidual: bool,
) -> tuple[Any, ...]:
    """It computes the statistics again where it can, so that second derivatives flow through them."""
    shape, dout = normalized_shape, widened(dout)
    if from_output:
        x_hat, rstd = (
            _x_hat_from_output(x, weight, bias, eps),
            rstd.view(*x.shape[: -len(shape)], *[1] * len(shape)),
        )
    else:
        x_hat, rstd = _x_hat_from_input(x, shape, eps, rms)
    dx_hat = dout if weight is None else dout * widened(weight)
    dx = rstd * (
        _centered(dx_hat, shape, rms) - x_hat * (dx_hat * x_hat).mean(_row_axes(shape), keepdim=True)
    )
    dx = dx if dsum is None else dx + dsum
    weight_dtype = x.dtype if weight is None else weight.dtype
    return (
        dx.to(dx_dtype or x.dtype),
        (dout * x_hat).sum_to_size(shape).to(weight_dtype) if wants_dweight else None,
        dout.sum_to_size(shape).to(weight_dtype if bias is None else bias.dtype) if wants_dbias else None,
        dx.to(x.dtype) if wants_dresidual else None,
    )


forward = Op("norm.forward", _forward, inline=True)  # out, mean, rstd, sum
forward_to_save = Op("norm.forward", _forward_to_save, inline=True)  # out, mean, rstd, rounded_x
backward = Op("norm.backward", _backward, inline=True)  # dx, dweight, dbias, dresidual
