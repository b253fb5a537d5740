"""The batch_norm plugin's ops, with their formulas. None has gradients: the caller joins the steps."""

from __future__ import annotations

from typing import Any

import torch
from kiln.torch import Op, widened
from torch import Tensor


def _channels_last(x: Tensor, channel_last: bool) -> Tensor:
    return widened(x if channel_last else x.movedim(1, -1))


def _like(values: Tensor, x: Tensor, channel_last: bool) -> Tensor:
    return (values if channel_last else values.movedim(-1, 1)).to(x.dtype)


def _sum(values: Tensor) -> Tensor:
    return values.sum_to_size(values.shape[-1])


def _scale(inv_std: Tensor, weight: Tensor | None) -> Tensor:
    return inv_std if weight is None else inv_std * widened(weight)


def _statistics(x: Tensor, channel_last: bool) -> tuple[Tensor, Tensor]:
    values = _channels_last(x, channel_last)
    count = max(values.shape[:-1].numel(), 1)
    mean = _sum(values) / count
    return mean, _sum((values - mean).square()) / count


def _merge(means: Tensor, vars: Tensor, counts: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    counts = counts[:, None].clamp(min=0)
    total, has_any = counts.sum(), counts > 0
    mean = torch.where(has_any, counts * widened(means), 0).sum(0) / total.clamp(min=1)
    squares = torch.where(has_any, counts * (vars + (means - mean).square()), 0).sum(0)
    return mean, squares / (total - 1).clamp(min=0), (squares / total.clamp(min=1) + eps).rsqrt()


def _forward(
    x: Tensor,
    channel_last: bool,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None,
    relu: bool,
) -> Tensor:
    y = (_channels_last(x, channel_last) - mean) * _scale(inv_std, weight)
    y = y if bias is None else y + widened(bias)
    y = y if z is None else y + _channels_last(z, channel_last)
    return _like(y.relu() if relu else y, x, channel_last)


def _relu_backward(
    x: Tensor,
    channel_last: bool,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None,
    dy: Tensor,
) -> Tensor:
    return dy.masked_fill(_forward(widened(x), channel_last, mean, inv_std, weight, bias, z, False) <= 0, 0)


def _reduce(
    x: Tensor,
    channel_last: bool,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    dy: Tensor,
    wants_dweight: bool,
    wants_dbias: bool,
) -> tuple[Any, ...]:
    dy = _channels_last(dy, channel_last)
    sum_dy, sum_dy_xmu = _sum(dy), _sum(dy * (_channels_last(x, channel_last) - mean))
    dtype = dy.dtype if weight is None else weight.dtype
    return sum_dy, sum_dy_xmu, (sum_dy_xmu * inv_std).to(dtype), sum_dy.to(dtype, copy=True)


def _backward(
    x: Tensor,
    channel_last: bool,
    mean: Tensor,
    inv_std: Tensor,
    weight: Tensor | None,
    dy: Tensor,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    counts: Tensor,
) -> Tensor:
    deviation, total = _channels_last(x, channel_last) - mean, counts.clamp(min=0).sum()
    dx = _channels_last(dy, channel_last) - (sum_dy + deviation * inv_std.square() * sum_dy_xmu) / total
    return _like(dx * _scale(inv_std, weight), x, channel_last)


statistics = Op("batch_norm.statistics", _statistics, inline=True, cpu_formula=True)
merge = Op("batch_norm.merge", _merge, inline=True, cpu_formula=True)
forward = Op("batch_norm.forward", _forward, inline=True, cpu_formula=True)
relu_backward = Op("batch_norm.relu_backward", _relu_backward, inline=True, cpu_formula=True)
reduce = Op("batch_norm.reduce", _reduce, inline=True, cpu_formula=True)
backward = Op("batch_norm.backward", _backward, inline=True, cpu_formula=True)
