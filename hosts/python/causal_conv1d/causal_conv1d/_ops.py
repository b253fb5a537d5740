"""The conv1d plugin's ops, which are also registered as torch.ops.kiln.conv1d_*."""

from __future__ import annotations

from typing import Any

import torch
from causal_conv1d import _formulas
from kiln import InvalidError
from kiln.torch import DISPATCHER, Op, is_compiling, route
from kiln.torch._writes import autograd_can_record, need_inference_mode
from torch import Tensor


def _has_other_width(x: Tensor, weight: Tensor, *_: Any) -> bool:
    return weight.shape[1] == 1 or weight.shape[1] > 8


def _fits(state: Tensor, x: Tensor, weight: Tensor) -> bool:
    """If it does not, the kernel is left to say what is wrong."""
    fits = x.dim() in (2, 3) and state.dim() == 3 and weight.dim() == 2 and state.shape[:2] == x.shape[:2]
    return fits and state.shape[2] >= weight.shape[1] - 1


def _update_with_gradients(
    x: Tensor, weight: Tensor, bias: Tensor | None, state: Tensor, ring: Any, indices: Any, silu: bool
) -> Tensor:
    is_plain = ring is None and indices is None and _fits(state, x, weight)
    if not (is_plain and (is_compiling() or autograd_can_record(state, x))):
        return update.run(x, weight, bias, state, ring, indices, silu)
    steps, history, after = _formulas.shift(x, state, weight.shape[1])
    out, _ = forward(steps, weight, bias, None, history, silu, False)
    state.copy_(after)
    return out.squeeze(2) if x.dim() == 2 else out


forward = Op(
    "conv1d.forward", _formulas.forward, _formulas.backward, exceeds=_has_other_width, cpu_formula=True
)
backward: Op[tuple[Tensor, Tensor, Tensor | None, Tensor | None]] = forward.backward_op
update: Op[Tensor] = Op(
    "conv1d.update",
    _formulas.update,
    differentiable=_update_with_gradients,
    exceeds=_has_other_width,
    cpu_formula=True,
    without_last_axis="x out",
)
varlen_states = Op("conv1d.varlen_states", _formulas.varlen_states)


def apart_from(initial_states: Tensor | None, final_states: Tensor | None) -> Tensor | None:
    """Lets one buffer carry the states from call to call, which the kernel alone would refuse."""
    if initial_states is None or final_states is None:
        return initial_states
    if is_compiling() or route(initial_states, final_states) == DISPATCHER:  # which fills it afterwards
        return initial_states
    may_overlap = initial_states.untyped_storage().data_ptr() == final_states.untyped_storage().data_ptr()
    return initial_states.clone() if may_overlap else initial_states


def fill(name: str, output: Tensor, result: Tensor) -> Tensor:
    """copy_, but as strict as the kernel that writes to `output` where no gradient is needed."""
    if output.shape != result.shape or output.dtype != result.dtype:
        raise InvalidError(
            f"conv1d: {name} is {output.dtype} {tuple(output.shape)}, "
            f"but must be {result.dtype} {tuple(result.shape)}"
        )
    if not is_compiling() and need_inference_mode([output]):
        with torch.inference_mode():
            return output.copy_(result)
    return output.copy_(result)
