"""DTensors, of which each process steps its own shard."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def dtensor_type() -> Any:
    """For isinstance. Importing it takes long, and whoever has a DTensor has done that."""
    for name in ("torch.distributed.tensor", "torch.distributed._tensor"):  # the second before PyTorch 2.5
        if found := getattr(sys.modules.get(name), "DTensor", None):
            return found
    return ()


def _shard(tensor: Any, param: Any, is_grad: bool) -> Any:
    if tensor.placements != param.placements:
        if not is_grad:
            raise RuntimeError(
                f"a parameter is placed as {param.placements}, but its state as {tensor.placements}"
            )
        tensor = tensor.redistribute(param.device_mesh, param.placements)
    return tensor.to_local()


@torch.no_grad()
def local_shards(
    tensors: Sequence[Tensor], params: Sequence[Tensor], are_grads: bool = False
) -> list[Tensor]:
    """The part of each tensor that pairs with this process's part of its parameter."""
    kind, shards = dtensor_type(), []
    for tensor, param in zip(tensors, params):
        is_distributed = isinstance(param, kind)
        if isinstance(tensor, kind) != is_distributed:
            raise RuntimeError(
                "a parameter, its gradient and its state must all be DTensors, or none of them"
            )
        shards.append(_shard(tensor, param, are_grads) if is_distributed else tensor)
    return shards
