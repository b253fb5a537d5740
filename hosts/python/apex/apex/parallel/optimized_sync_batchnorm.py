"""Batch norm over the batches of several ranks."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

import torch
from apex import _batch_norm as ops
from torch import Tensor


def _gather_statistics(x: Tensor, channel_last: bool, group: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Each rank's means, variances and count, in one collective. The count's bits travel as reals."""
    mean, var = ops.statistics(x, channel_last)
    count = mean.new_full((mean.element_size() // 4,), x.numel() // max(len(mean), 1), dtype=torch.int32)
    own = torch.cat([mean, var, count.view(mean.dtype)])
    everyone = own.new_empty(dist.get_world_size(group), len(own))
    dist.all_gather(list(everyone), own, group)
    means, vars, counts = everyone.tensor_split([len(mean), 2 * len(mean)], 1)
    return means, vars, counts.view(torch.int32)[:, 0]


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, z: Tensor | None, weight: Tensor | None, bias: Tensor | None, *rest: Any
    ) -> Tensor:
        mean, inv_std, counts, ctx.channel_last, ctx.relu, ctx.group = rest
        ctx.save_for_backward(x, z if ctx.relu else None, weight, bias, mean, inv_std, counts)
        return ops.forward(x, ctx.channel_last, mean, inv_std, weight, bias, z, ctx.relu)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, z, weight, bias, mean, inv_std, counts = ctx.saved_tensors
        wants_dx, wants_dz, wants_dweight, wants_dbias = ctx.needs_input_grad[:4]
        shared, dx = (x, ctx.channel_last, mean, inv_std, weight), None
        if ctx.relu:
            dy = ops.relu_backward(*shared, bias, z, dy)
        sum_dy, sum_dy_xmu, dweight, dbias = ops.reduce(*shared, dy, wants_dweight, wants_dbias)
        if wants_dx:
            sums = torch.stack([sum_dy, sum_dy_xmu])
            dist.all_reduce(sums, group=ctx.group)
            dx = ops.backward(*shared, dy, *sums, counts)
        return dx, dy if wants_dz else None, dweight, dbias, *[None] * 6


_normalize: Any = _Normalize.apply


class SyncBatchNorm(_BatchNorm):
    """relu(batch_norm(input) + z), with the statistics of all ranks of `process_group`.

    The channels are axis 1, or with `channel_last` the last. The ReLU comes only with `fuse_relu`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        channel_last: bool = False,
        fuse_relu: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.process_group, self.channel_last, self.fuse_relu = process_group, channel_last, fuse_relu

    def _specify_process_group(self, process_group: Any) -> None:
        self.process_group = process_group

    def _specify_channel_last(self, channel_last: bool) -> None:
        self.channel_last = channel_last

    def _check_input_dim(self, input: Tensor) -> None:
        """Any rank from 2 will do, and the op refuses the others."""

    def _synchronises(self) -> bool:
        is_distributed = self.training and dist.is_available() and dist.is_initialized()
        return is_distributed and dist.get_world_size(self.process_group) > 1

    def _track(self, mean: Tensor, var: Tensor) -> None:
        if self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            share = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
            for running, new in (self.running_mean, mean), (self.running_var, var):
                if running is not None:
                    running.lerp_(new.to(running.dtype), share)

    def forward(self, input: Tensor, z: Tensor | None = None) -> Tensor:
        z = None if z is None else z.to(input.dtype)
        if not self._synchronises():
            y = (
                super().forward(input.flatten(0, -2)).view_as(input)
                if self.channel_last
                else super().forward(input)
            )
            y = y if z is None else y + z
            return y.relu() if self.fuse_relu else y
        with torch.no_grad():
            means, vars, counts = _gather_statistics(input, self.channel_last, self.process_group)
            mean, var, inv_std = ops.merge(means, vars, counts, self.eps)
            self._track(mean, var)
        options = self.channel_last, self.fuse_relu, self.process_group
        out: Tensor = _normalize(input, z, self.weight, self.bias, mean, inv_std, counts, *options)
        return out
