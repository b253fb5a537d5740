"""Apex's helpers for buckets of tensors. They are PyTorch's own, so any dtype and autograd work."""

from __future__ import annotations

from collections.abc import Sequence

from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

import torch


def flatten(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The elements of all the tensors in one dimension, each tensor's in row-major order."""
    flat: torch.Tensor = _flatten_dense_tensors(tensors)
    return flat


def unflatten(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Consecutive views of `flat`, with the shapes of `tensors`."""
    return list(_unflatten_dense_tensors(flat, tensors))
