"""Writes to an op's inputs, which a kernel makes past autograd, and a formula must make under its rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from kiln._pytorch import internals
from kiln.torch._eager import can_branch_on
from torch import Tensor


def autograd_can_record(state: Tensor, x: Tensor) -> bool:
    """It refuses inference tensors, and writes to a parameter or to a view from unbind or from no_grad."""
    base = state if state._base is None else state._base
    if state.is_inference() or x.is_inference() or (base.is_leaf and base.requires_grad):
        return False
    views: Any = torch._C._autograd
    return base is state or bool(views._get_creation_meta(state) == views.CreationMeta.DEFAULT)


def need_inference_mode(written: Iterable[Any]) -> bool:
    """Whether PyTorch would refuse to write to one of these tensors, or lists of them, even under no_grad."""
    tensors = (item for each in written for item in (each if isinstance(each, (list, tuple)) else [each]))
    has_one = any(isinstance(tensor, Tensor) and tensor.is_inference() for tensor in tensors)
    return has_one and not torch.is_inference_mode_enabled()


def can_overwrite(temporary: Tensor) -> bool:
    """Whether a formula may reuse its memory. Selective checkpointing, a dispatch mode, may have kept it."""
    return can_branch_on(temporary) and not internals._len_torch_dispatch_stack()
