"""DTensors, of which each process steps its own shard."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def is_distributed(tensor: Tensor) -> bool:
    # Importing it takes long, and whoever has a DTensor has done that. It was private before PyTorch 2.5.
    module = sys.modules.get("torch.distributed.tensor") if torch.__version__ >= "2.5" else None
    module = module or sys.modules.get("torch.distributed._tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _shard(tensor: Any, param: Any, is_grad: bool) -> Tensor:
    if is_distributed(tensor) != is_distributed(param):
        raise RuntimeError("a parameter, its gradient and its state must all be DTensors, or none of them")
    if is_distributed(tensor) and (tensor.device_mesh, tensor.placements) != (
        param.device_mesh,
        param.placements,
    ):
        if not is_grad:
            raise RuntimeError(
                f"a parameter is placed as {param.placements}, but its state as {tensor.placements}"
            )
        tensor = tensor.redistribute(param.device_mesh, param.placements)
    shard: Tensor = tensor.to_local() if is_distributed(tensor) else tensor
    return shard


@torch.no_grad()
def local_shards(
    tensors: Sequence[Tensor], params: Sequence[Tensor], are_grads: bool = False
) -> list[Tensor]:
    """The part of each tensor that pairs with this process's part of its parameter."""
    return [_shard(tensor, param, are_grads) for tensor, param in zip(tensors, params)]
