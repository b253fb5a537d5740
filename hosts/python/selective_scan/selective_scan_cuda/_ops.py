"""ssm.forward and ssm.backward as PyTorch functions."""

from __future__ import annotations

from typing import Any

import torch
from kiln.torch import Op, fall_back, formula_gradients
from selective_scan_cuda import _formula
from torch import Tensor


def count_chunks(length: int) -> int:
    return (length + _formula.CHUNK - 1) // _formula.CHUNK


def forward_formula(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    wants_y: bool = False,
    wants_last_state: bool = False,
    wants_checkpoints: bool = False,
    out_dtype: torch.dtype | None = None,
) -> tuple[Any, ...]:
    y, last_state, states = _formula.scan(u, delta, a, b, c, d, z, delta_bias, delta_softplus)
    checkpoints = None
    if wants_checkpoints:
        checkpoints = torch.stack([*states, last_state], 2)[:, :, :-1].detach()
    dtype = out_dtype or u.dtype
    return _formula.gated(y, z).to(dtype), y.to(dtype) if wants_y else None, last_state, checkpoints


def backward_formula(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    dout: Tensor,
    checkpoints: Tensor | None,
    wants_out: bool,
) -> tuple[Any, ...]:
    args = u, delta, a, b, c, d, z, delta_bias, delta_softplus, False, False, False, dout.dtype
    gradients = formula_gradients(forward_formula, args, [dout], [True] * 8)
    return *gradients[:8], forward_formula(*args)[0] if wants_out else None


def _new_last_state(u: Tensor, delta: Tensor, a: Tensor, *rest: Any) -> Tensor:
    return u.new_empty(*u.shape[:2], a.shape[1], dtype=_formula.working_dtype(u))


def _new_checkpoints(u: Tensor, delta: Tensor, a: Tensor, *rest: Any) -> Tensor:
    batch, dim, length = u.shape
    return u.new_empty(batch, count_chunks(length), dim, a.shape[1], dtype=torch.float32).transpose(1, 2)


# Gives out, y, last_state and checkpoints.
forward = Op(
    "ssm.forward",
    forward_formula,
    "ssm.backward",
    cpu_formula=True,
    allocate={"last_state": _new_last_state, "checkpoints": _new_checkpoints},
)

# For callers with an autograd.Function of their own. Gives a gradient for each input, and out.
backward = Op("ssm.backward", backward_formula, name="ssm_backward_with_out")


def needs_formula(A: Tensor, B: Tensor, C: Tensor) -> bool:
    """Whether these have forms that Mamba allows and the schema does not, which counts as a fallback."""
    if (
        B.dim() > 2
        and B.dim() == C.dim()
        and (B.dim() == 3 or B.shape[1] == C.shape[1])
        and not A.is_complex()
    ):
        return False
    cause = "the kernel needs a real A, and B and C that vary with time and have the same groups"
    fall_back("ssm.forward", cause, A.device)
    return True


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    wants_last_state: bool = False,
) -> tuple[Any, Any]:
    """out and the last state, with autograd, for every form of A, B and C."""
    if B.dim() + C.dim() == 7:
        B, C = (weights if weights.dim() == 4 else weights.unsqueeze(1) for weights in (B, C))
    inputs = u, delta, A, B, C, D, z, delta_bias, delta_softplus, False, wants_last_state, False, None
    results = forward_formula(*inputs) if needs_formula(A, B, C) else forward(*inputs)
    return results[0], results[2]
