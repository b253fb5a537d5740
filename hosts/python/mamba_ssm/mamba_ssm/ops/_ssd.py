"""ssd.forward and ssd.backward as PyTorch functions."""

from __future__ import annotations

from typing import Any

import torch
from kiln import InvalidError
from kiln.torch import Op, formula_gradients
from mamba_ssm.ops import _ssd_formula
from selective_scan_cuda._formula import check_rank, check_shape, working_dtype
from torch import Tensor

# The steps between two checkpoints, and the multiple to which their states are padded.
_SPAN, _STATE_TILE = 256, 16


def sequence_ids(cu_seqlens: Tensor, length: int) -> Tensor:
    """The seq_idx that says what cu_seqlens says. Steps before the first sequence have the id -1."""
    check_rank("chunked scan", "cu_seqlens", cu_seqlens, 1)
    steps = torch.arange(length, device=cu_seqlens.device, dtype=cu_seqlens.dtype)
    return torch.searchsorted(cu_seqlens.contiguous(), steps, right=True, out_int32=True)[None] - 1


def _backward_formula(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_softplus: bool,
    dt_min: float,
    dt_max: float,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    dout: Tensor,
    dfinal_states: Tensor | None,
    checkpoints: Tensor | None,
) -> tuple[Any, ...]:
    args = x, dt, a, b, c, d, z, dt_bias, dt_softplus, dt_min, dt_max, initial_states, seq_idx
    wanted = [isinstance(arg, Tensor) for arg in args[:-1]]
    gradients = formula_gradients(_ssd_formula.scan, args, [dout, dfinal_states], wanted)
    return *gradients[:8], gradients[11]


def _packed_formula(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_softplus: bool,
    dt_min: float,
    dt_max: float,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    cu_seqlens: Tensor,
    wants_final_states: bool,
) -> tuple[Tensor, Tensor]:
    """Scans each sequence by itself, and so too the steps before the first and after the last."""
    check_shape("chunked scan with cu_seqlens", "x", x, (1, *x.shape[1:]))
    bounds, results = [0, *cu_seqlens.clamp(0, x.shape[1]).tolist(), x.shape[1]], []
    if bounds != sorted(bounds):
        raise InvalidError("chunked scan: cu_seqlens falls")
    for index, steps in enumerate(map(slice, bounds, bounds[1:]), -1):
        initial = (
            None
            if initial_states is None or not 0 <= index < len(initial_states)
            else initial_states[index, None]
        )
        ids = None if seq_idx is None else seq_idx[:, steps] - seq_idx[:, steps][:, :1]
        part = x[:, steps], dt[:, steps], a, b[:, steps], c[:, steps], d, None if z is None else z[:, steps]
        results.append(_ssd_formula.scan(*part, dt_bias, dt_softplus, dt_min, dt_max, initial, ids))
    return torch.cat([result[0] for result in results], 1), torch.cat([result[1] for result in results])[1:-1]


def _new_states(count: int, x: Tensor, b: Tensor) -> Tensor:
    return x.new_empty(count, *x.shape[2:], b.shape[3], dtype=working_dtype(x))


def _new_checkpoints(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    batch, length, heads, width = x.shape
    states = (b.shape[3] + _STATE_TILE - 1) // _STATE_TILE * _STATE_TILE
    return x.new_empty(batch, (length + _SPAN - 1) // _SPAN, heads, width, states)


# Gives the gradients of x, dt, a, b, c, d, z, dt_bias and initial_states.
backward = Op(
    "ssd.backward", _backward_formula, allocate={"dd": lambda *args: args[5].new_empty(args[5].shape)}
)

# Gives out, final_states and checkpoints.
forward = Op(
    "ssd.forward",
    _ssd_formula.scan,
    backward,
    cpu_formula=True,
    allocate={
        "final_states": lambda x, dt, a, b, *rest: _new_states(x.shape[0], x, b),
        "checkpoints": _new_checkpoints,
    },
)

# Gives out, and the final state of each sequence. It has no backward pass.
packed = Op(
    "ssd.forward",
    _packed_formula,
    name="ssd_forward_packed",
    allocate={"final_states": lambda x, dt, a, b, *rest: _new_states(rest[-2].shape[0] - 1, x, b)},
)
