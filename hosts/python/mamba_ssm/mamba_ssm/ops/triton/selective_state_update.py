"""One decoding step of Mamba-1 or Mamba-2."""

from __future__ import annotations

from typing import Any

import torch
from causal_conv1d._ops import _autograd_can_record
from kiln.torch import Op, fall_back, is_compiling
from selective_scan_cuda._formula import check_divides, check_rank, check_shape, gated, working_dtype
from torch import Tensor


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
    op = "selective_state_update"
    check_rank(op, "x", x, 2, 3)
    check_rank(op, "B", b, 2, 3)
    batch, channels, states, groups = (
        x.shape[0],
        tuple(x.shape[1:]),
        b.shape[-1],
        b.shape[1] if b.dim() == 3 else 1,
    )
    check_shape(op, "state", state, (batch if state_indices is None else state.shape[0], *channels, states))
    check_shape(op, "A", a, (*channels, states))
    check_shape(op, "B", b, (batch, *b.shape[1:]))
    check_divides(op, "groups", groups, "heads", channels[0])
    for name, tensor, shape in (
        *(("dt", dt, x.shape), ("z", z, x.shape), ("C", c, b.shape), ("D", d, channels)),
        *(("dt_bias", dt_bias, channels), ("state_batch_indices", state_indices, (batch,))),
    ):
        check_shape(op, name, tensor, tuple(shape))

    dtype = working_dtype(x)
    u, dt = x.to(dtype), dt.to(dtype) if dt_bias is None else dt.to(dtype) + dt_bias.to(dtype)
    dt = torch.nn.functional.softplus(dt) if dt_softplus else dt
    b, c = (weights.to(dtype).reshape(batch, groups, *[1] * len(channels), states) for weights in (b, c))
    if state_indices is None:
        before = state.to(dtype, copy=True)  # autograd may keep it, and the state is about to change
    else:
        is_real = ((state_indices >= 0) & (state_indices < state.shape[0])).view(batch, *[1] * len(channels))
        rows = torch.where(is_real.flatten(), state_indices.long(), state.shape[0])
        pool = torch.cat([state, state.new_zeros(1, *state.shape[1:])])  # padding goes to the last entry
        before = pool[rows].to(dtype)
    by_group = (groups, channels[0] // max(groups, 1))
    decayed = (torch.exp(dt.unsqueeze(-1) * a.to(dtype)) * before).unflatten(1, by_group)
    after = decayed + (dt * u).unflatten(1, by_group).unsqueeze(-1) * b
    y = (after * c).sum(-1).flatten(1, 2)
    out = gated(y if d is None else y + d.to(dtype) * u, z).to(x.dtype)
    after = after.flatten(1, 2).to(state.dtype)
    after = after if state_indices is None else pool.index_copy(0, rows, after)[:-1]
    (state if is_compiling() or _autograd_can_record(state, x) else state.detach()).copy_(after)
    return out if state_indices is None else torch.where(is_real, out, 0)


def _update_with_gradients(state: Tensor, x: Tensor, *rest: Any) -> Tensor:
    if not (is_compiling() or _autograd_can_record(state, x)):
        return _update.run(state, x, *rest)
    fall_back("ssm.update", "the kernel has no derivative, so decode under torch.no_grad()", x.device)
    return _formula(state, x, *rest)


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
