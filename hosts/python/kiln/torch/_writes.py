"""Writes to an op's inputs, which a kernel makes past autograd, and a formula must make under its rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def autograd_can_record(state: Tensor, *inputs: Tensor) -> bool:
    """It refuses inference tensors, and writes to a parameter or to a view from unbind or from no_grad."""
    base = state if state._base is None else state._base
    if any(tensor.is_inference() for tensor in (state, *inputs)) or (base.is_leaf and base.requires_grad):
        return False
    views: Any = torch._C._autograd
    return base is state or bool(views._get_creation_meta(state) == views.CreationMeta.DEFAULT)


def autograd_forbids(written: Sequence[Tensor | None], tensors: Sequence[Tensor]) -> bool:
    """Whether a formula of `tensors` would be stopped from writing to those in `written`."""
    states = [state for state in written if state is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return not all(autograd_can_record(state, *tensors) for state in states)
    return any(state.is_inference() for state in states) and not torch.is_inference_mode_enabled()
