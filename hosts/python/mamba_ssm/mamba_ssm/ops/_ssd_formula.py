"""Mamba-2's scan in plain PyTorch, a chunk of steps at a time. It computes in fp32, or in fp64 for fp64.

state[t] = exp(dt[t] * A) * state[t - 1] + dt[t] * outer(x[t], B[t])
y[t] = state[t] @ C[t] + D * x[t]
"""

from __future__ import annotations

import math

from torch.nn import functional

import torch
from kiln import InvalidError
from kiln.torch import DISPATCHER, is_compiling, route
from kiln.torch._gradients import tied_to
from selective_scan_cuda._formula import check_divides, check_rank, check_shape, gated, working_dtype
from torch import Tensor

_CHUNK = 64


def segment_sums(values: Tensor) -> Tensor:
    """[..., i, j] is values[j + 1] + ... + values[i], or -inf where j > i.

    Each is summed by itself. A difference of two running sums would lose small terms that follow a huge one.
    """
    steps = torch.arange(values.shape[-1], device=values.device)
    sums = torch.where(steps[:, None] > steps, values.unsqueeze(-1), 0).cumsum(-2)
    return sums.masked_fill(steps[:, None] < steps, -math.inf)


def _chunk_starts(length: int, restarts: Tensor | None) -> list[int]:
    """No chunk spans two sequences, because its products would carry a NaN from one to the other."""
    starts = set(range(0, length, _CHUNK))
    if restarts is None:
        return sorted(starts)
    if (
        is_compiling()
        or route(restarts) == DISPATCHER
        or (restarts.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        return list(range(length))  # where the sequences start cannot be read
    return sorted(starts.union(restarts.any(0).nonzero().flatten().tolist()))


def recurrence(
    inputs: Tensor,
    log_decays: Tensor,
    B: Tensor,
    C: Tensor,
    state: Tensor | None,
    restarts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """state @ C at each step, and the final state. `inputs` is dt * x, and `log_decays` is dt * A.

    `restarts`, (batch, length), is true at the steps that meet a state of zeros.
    """
    (batch, length, heads, width), (groups, states) = inputs.shape, B.shape[2:]
    state = inputs.new_zeros(batch, heads, width, states) if state is None else state
    if inputs.numel() == 0:
        return tied_to(inputs, log_decays, B, C), state.clone(memory_format=torch.contiguous_format)
    starts = _chunk_starts(int(length), restarts)
    sizes = [end - start for start, end in zip(starts, [*starts[1:], int(length)])]
    # Everything becomes (batch, groups, heads of the group or 1, ...).
    state, pieces = state.unflatten(1, (groups, -1)), []
    sequences = [
        each.movedim(1, 2).unflatten(1, (groups, -1)).split(sizes, 3) for each in (inputs, log_decays, B, C)
    ]
    for start, u, log_decay, b, c in zip(starts, *sequences):
        if restarts is not None:
            state = torch.where(restarts[:, start, None, None, None, None], 0, state)
        between, since_start = segment_sums(log_decay).exp(), log_decay.cumsum(-1).exp().unsqueeze(-1)
        pieces.append((between * (c @ b.transpose(3, 4))) @ u + since_start * (c @ state.transpose(3, 4)))
        state = since_start[..., -1:, :] * state + (between[..., -1, :, None] * u).transpose(3, 4) @ b
    return torch.cat(pieces, 3).flatten(1, 2).movedim(2, 1).contiguous(), state.flatten(1, 2).contiguous()


def scan(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_min: float = 0.0,
    dt_max: float = math.inf,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    wants_final_states: bool = False,
    wants_checkpoints: bool = False,
) -> tuple[Tensor, Tensor, None]:
    """ssd.forward. It gives no checkpoints, which the backward pass can do without."""
    op = "chunked scan"
    check_rank(op, "x", x, 4)
    check_rank(op, "B", b, 4)
    (batch, length, heads, width), (groups, states) = x.shape, b.shape[2:]
    check_divides(op, "groups", groups, "heads", heads)
    check_shape(op, "D", d, (heads,), (heads, width))
    for name, tensor, shape in (
        *(("dt", dt, (batch, length, heads)), ("A", a, (heads,)), ("dt_bias", dt_bias, (heads,))),
        *(("B", b, (batch, length, groups, states)), ("C", c, b.shape), ("z", z, x.shape)),
        *(
            ("initial_states", initial_states, (batch, heads, width, states)),
            ("seq_idx", seq_idx, (batch, length)),
        ),
    ):
        check_shape(op, name, tensor, tuple(shape))
    if any(
        each is not None and each.is_complex() for each in (x, dt, a, b, c, d, z, dt_bias, initial_states)
    ):
        raise InvalidError(f"{op}: complex numbers are not supported")
    if not dt_min <= dt_max:
        raise InvalidError(f"{op}: dt_limit must be in rising order, but is {dt_min, dt_max}")

    dtype = working_dtype(x)
    u, dt = x.to(dtype), dt.to(dtype) if dt_bias is None else dt.to(dtype) + dt_bias.to(dtype)
    dt = (functional.softplus(dt) if dt_softplus else dt).clamp(dt_min, dt_max)
    y, final_states = recurrence(
        *(dt.unsqueeze(3) * u, dt * a.to(dtype), b.to(dtype), c.to(dtype)),
        None if initial_states is None else initial_states.to(dtype),
        None if seq_idx is None else seq_idx != functional.pad(seq_idx, (1, 0))[:, :-1],
    )
    y = y if d is None else y + (d if d.dim() == 2 else d.unsqueeze(1)).to(dtype) * u
    return gated(y, z).to(x.dtype), final_states, None
