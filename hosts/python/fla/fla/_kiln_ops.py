"""The delta_rule plugin's ops, which are also registered as torch.ops.kiln.delta_rule_*."""

from __future__ import annotations

from typing import Any

import torch
from fla import _kiln_formulas as formulas
from kiln.torch import Op, fall_back
from torch import Tensor

# Positions among the arguments, which the three ops start with alike.
_Q, _V, _BETA, _INITIAL_STATE, _CU_SEQLENS, _STATE_V_FIRST = 0, 2, 4, 6, 7, 13


def _new_state(*args: Any) -> Tensor:
    q: Tensor = args[_Q]
    shape = formulas.state_shape(q, args[_V], args[_CU_SEQLENS], args[_STATE_V_FIRST])
    return q.new_empty(shape, dtype=torch.float64 if q.dtype is torch.float64 else torch.float32)


def _new_dinitial_state(*args: Any) -> Tensor:
    initial_state: Tensor = args[_INITIAL_STATE]
    return initial_state.new_empty(initial_state.shape)


def _recurrent_with_gradients(*args: Any) -> Any:
    """The chunked rule is the same function, except for decays and strengths by channel."""
    *shared, gk, gv = args
    if gk is None and gv is None and (args[_BETA] is None or args[_BETA].dim() == 3):
        return forward(*shared)
    fall_back(
        "delta_rule.recurrent", "no kernel gives gradients with gk, gv or a beta by channel", args[_Q].device
    )
    with torch.autocast(args[_Q].device.type, enabled=False):
        return formulas.recurrent(*args)


forward = Op(
    "delta_rule.forward",
    formulas.forward,
    "delta_rule.backward",
    cpu_formula=True,
    allocate={"final_state": _new_state, "dinitial_state": _new_dinitial_state},
)
recurrent = Op(
    "delta_rule.recurrent",
    formulas.recurrent,
    differentiable=_recurrent_with_gradients,
    cpu_formula=True,
    allocate={"final_state": _new_state},
)
