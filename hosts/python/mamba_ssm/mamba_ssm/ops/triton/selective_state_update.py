"""One decoding step of Mamba-1 or Mamba-2."""

from __future__ import annotations

import math
from typing import Any

import torch
from kiln.torch import Op, is_compiling
from kiln.torch._torchscript import is_tracing
from kiln.torch._writes import autograd_can_record
from selective_scan_cuda._formula import check_divides, check_rank, check_shape, gated, working_dtype
from torch import Tensor


def _check(
    state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, *optional: Tensor | None
) -> None:
    if is_tracing():
        return
    op, (d, z, dt_bias, state_indices) = "selective_state_update", optional
    check_rank(op, "x", x, 2, 3)
    check_rank(op, "B", b, 2, 3)
    inputs, weights = tuple(x.shape), tuple(b.shape)
    batch, channels, states = inputs[0], inputs[1:], weights[-1]
    check_divides(op, "groups", weights[1] if len(weights) == 3 else 1, "heads", channels[0])
    for name, tensor, shape in (
        ("state", state, (batch if state_indices is None else len(state), *channels, states)),
        ("dt", dt, inputs),
        ("A", a, (*channels, states)),
        ("B", b, (batch, *weights[1:])),
        ("C", c, weights),
        ("D", d, channels),
        ("z", z, inputs),
        ("dt_bias", dt_bias, channels),
        ("state_batch_indices", state_indices, (batch,)),
    ):
        if tensor is not None and tensor.shape != shape:  # a step on the CPU is too short for nine more calls
            check_shape(op, name, tensor, shape)


def _formula(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_indices: Tensor | None = None,
) -> Tensor:
    _check(state, x, dt, a, b, c, d, z, dt_bias, state_indices)
    dtype = working_dtype(x)
    u, dt, a, b, c = [each if each.dtype is dtype else each.to(dtype) for each in (x, dt, a, b, c)]
    dt = dt if dt_bias is None else dt + dt_bias.to(dtype)
    dt = torch.nn.functional.softplus(dt) if dt_softplus else dt
    decay = (dt.unsqueeze(-1) * a).exp_()
    if state_indices is None:
        # Autograd keeps it for the decay's gradient, and it is about to change.
        before = state.to(dtype, copy=decay.requires_grad)
    else:
        is_real = ((state_indices >= 0) & (state_indices < state.shape[0])).view(-1, *[1] * (x.dim() - 1))
        rows = torch.where(is_real.flatten(), state_indices.long(), state.shape[0])
        pool = torch.cat([state, state.new_zeros(1, *state.shape[1:])])  # padding goes to the last entry
        before = pool[rows].to(dtype)

    # Each group of each row is a matrix, (its channels, states).
    groups, states = b.shape[1] if b.dim() == 3 else 1, b.shape[-1]
    matrices, channels = x.shape[0] * groups, math.prod(x.shape[1:]) // (groups or 1)
    decayed = (decay * before).reshape(matrices, channels, states)
    b = b.contiguous().view(matrices, 1, states)  # with a stride, the product below is not vectorized
    after = torch.addcmul(decayed, (dt * u).reshape(matrices, channels, 1), b)
    y = torch.bmm(after, c.reshape(matrices, states, 1)).view_as(x)
    out = gated(y if d is None else torch.addcmul(y, d, u), z).to(x.dtype)
    after = after.reshape_as(before)
    after = after if state_indices is None else pool.index_copy(0, rows, after.to(state.dtype))[:-1]
    state.copy_(after)
    return out if state_indices is None else torch.where(is_real, out, 0)


def _update_with_gradients(state: Tensor, x: Tensor, *rest: Any) -> Tensor:
    if not (is_compiling() or autograd_can_record(state, x)):
        return _update.run(state, x, *rest)
    cause = "the kernel has no derivative, so decode under torch.no_grad()"
    out: Tensor = _update._fall_back(cause, (state, x, *rest))
    return out


_update: Op[Tensor] = Op("ssm.update", _formula, differentiable=_update_with_gradients, cpu_formula=True)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    """Advances `state` in place by one step of the scan, and returns that step's output.

    With CHANNELS for (dim) or (heads, width): state is (batch, CHANNELS, states); x, dt and z are
    (batch, CHANNELS); A is (CHANNELS, states); D and dt_bias are (CHANNELS); and B and C are (batch, states)
    or (batch, groups, states). With state_batch_indices, (batch,), the state is a pool from which each row
    takes its entry; a negative index gives 0 and changes nothing.
    """
    update = _update if is_compiling() else _update.eager
    return update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, state_batch_indices)


def selective_state_update_ref(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Tensor:
    """selective_state_update in plain PyTorch, without the pool."""
    return _formula(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)
