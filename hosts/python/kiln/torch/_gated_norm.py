"""norm.gated_forward and norm.gated_backward as PyTorch functions, for Mamba-2 and its kin."""

from __future__ import annotations

from typing import Any

import torch
from kiln import InvalidError
from kiln.torch import Op, formula_gradients, widened
from kiln.torch._norm_ops import check_shape
from kiln.torch._writes import can_overwrite
from torch import Tensor


def compute(
    x: Tensor,
    z: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    group_size: int,
    eps: float,
    rms: bool,
    norm_before_gate: bool,
    sigmoid_gate: bool,
    widen: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """(norm(x) * weight + bias) * gate(z), or else norm(x * gate(z)) * weight + bias; then the statistics."""
    values, gate, width = widened(x) if widen else x, None, x.shape[-1]
    for name, tensor, shape in ("z", z, x.shape), ("weight", weight, (width,)), ("bias", bias, (width,)):
        if tensor is not None:
            check_shape(name, tensor.shape, shape)
    if group_size < 0 or (group_size and width % group_size):
        raise InvalidError(f"norm: group_size is {group_size}, but must divide the width of a row, {width}")
    if z is not None:
        gate = (torch.sigmoid if sigmoid_gate else torch.nn.functional.silu)(z.to(values.dtype))
        values = values if norm_before_gate else values * gate
    groups = values.unflatten(-1, (-1, group_size)) if group_size else values.unsqueeze(-2)
    mean = torch.zeros_like(groups[..., :1]) if rms else groups.mean(-1, keepdim=True)
    groups = groups if rms else groups - mean
    rstd = torch.rsqrt(groups.square().mean(-1, keepdim=True) + eps)
    out = (groups * rstd).flatten(-2)
    times = Tensor.mul_ if widen and not torch.is_grad_enabled() and can_overwrite(out) else torch.mul
    out = out if weight is None else times(out, weight)
    out = out if bias is None else out + bias
    out = times(out, gate) if gate is not None and norm_before_gate else out
    return out.to(x.dtype).contiguous(), mean.detach().flatten(), rstd.detach().flatten()


def formula(
    x: Tensor,
    z: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    group_size: int = 0,
    eps: float = 1e-5,
    rms: bool = False,
    norm_before_gate: bool = True,
    sigmoid_gate: bool = False,
    wants_mean: bool = False,
    wants_rstd: bool = False,
) -> tuple[Any, ...]:
    return compute(x, z, weight, bias, group_size, eps, rms, norm_before_gate, sigmoid_gate)


def _backward_formula(
    x: Tensor,
    z: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    group_size: int,
    eps: float,
    rms: bool,
    norm_before_gate: bool,
    sigmoid_gate: bool,
    dout: Tensor,
    mean: Tensor | None,
    rstd: Tensor,
    wants_out: bool,
) -> tuple[Any, ...]:
    args = x, z, weight, bias, group_size, eps, rms, norm_before_gate, sigmoid_gate
    return *formula_gradients(formula, args, [dout], [True] * 4)[:4], formula(*args)[0] if wants_out else None


def _new_statistic(x: Tensor, z: object, weight: object, bias: object, group_size: int, *rest: Any) -> Tensor:
    groups = x.numel() // (group_size or x.shape[-1] or 1)
    return x.new_empty(groups, dtype=torch.float64 if x.dtype is torch.float64 else torch.float32)


# Gives out, mean and rstd.
forward = Op(
    "norm.gated_forward",
    formula,
    "norm.gated_backward",
    cpu_formula=True,
    allocate={"mean": _new_statistic, "rstd": _new_statistic},
)

# For callers with an autograd.Function of their own. Gives the gradients of x, z, weight and bias, and out.
backward = Op("norm.gated_backward", _backward_formula, name="norm_gated_backward_with_out")
