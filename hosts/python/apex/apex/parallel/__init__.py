"""Apex's data parallelism, on PyTorch's, and synchronised batch norm on Kiln's kernels. See docs/amp.md."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.nn.modules.batchnorm import _BatchNorm

from apex.parallel import LARC
from apex.parallel.distributed import DistributedDataParallel, Reducer
from apex.parallel.optimized_sync_batchnorm import SyncBatchNorm
from torch import nn

__all__ = [
    "LARC",
    "DistributedDataParallel",
    "ReduceOp",
    "Reducer",
    "SyncBatchNorm",
    "convert_syncbn_model",
    "create_syncbn_process_group",
]


def convert_syncbn_model(
    module: nn.Module, process_group: Any = None, channel_last: bool = False
) -> nn.Module:
    """Replaces every batch norm with a SyncBatchNorm that has the very same parameters and statistics."""
    converted = module
    if isinstance(module, _BatchNorm):
        options = module.eps, module.momentum, module.affine, module.track_running_stats
        converted = SyncBatchNorm(module.num_features, *options, process_group, channel_last)
        for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training":
            setattr(converted, name, getattr(module, name))
    for name, child in list(module._modules.items()):  # named_children would hide a child's second name
        converted.add_module(
            name, None if child is None else convert_syncbn_model(child, process_group, channel_last)
        )
    return converted


def create_syncbn_process_group(group_size: int) -> Any:
    """This rank's group of `group_size` neighbours, or for 0 None, which is all ranks. All must call it."""
    return dist.new_subgroups(group_size)[0] if group_size else None
