"""Under autocast, Apex's functions lower their tensors themselves, and then run in that dtype."""

from __future__ import annotations

from typing import Any

from torch.utils._pytree import tree_map_only

import torch
from torch import Tensor


def _is_enabled() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


def lowered(tensor: Any) -> Any:
    """The tensor, or None, in the dtype that autocast asks for on its device."""
    if not isinstance(tensor, Tensor) or not (tensor.is_cuda or tensor.is_cpu):
        return tensor
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.dtype is not torch.float64:
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def all_lowered(*tensors: Any) -> tuple[Any, ...]:
    return tuple(map(lowered, tensors)) if _is_enabled() else tensors


def _cast_if_autocast_enabled(*args: Any) -> tuple[Any, ...]:
    """Private in Apex too, but code that wraps Apex's autograd functions imports it."""
    return tuple(tree_map_only(Tensor, lowered, args)) if _is_enabled() else args
