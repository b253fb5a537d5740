"""Batch norm, beside the ops from which torch.nn.SyncBatchNorm is made."""

from importlib import import_module
from math import prod

import torch
from timing import F32, Workload, rand, row


def add_rows(name, shape, channel_last, neighbour=False):
    """`shape` is (batch, channels, height, width). PyTorch takes channel-last tensors in that order too."""
    batch, channels, *image = shape
    suffix = "_c_last" if channel_last else ""

    def inputs():
        x, dy = (rand(batch, *image, channels) if channel_last else rand(*shape) for _ in range(2))
        counts = torch.tensor([batch * prod(image)], dtype=torch.int32, device="cuda")
        return x, dy, counts, *(rand(channels, dtype=F32) for _ in range(5))

    def as_pytorch(peer):
        return lambda x, dy, *rest: peer(*(t.movedim(-1, 1) if channel_last else t for t in (x, dy)), *rest)

    def add(step, passes, function, arguments, peer):
        @row(f"batch_norm.{step}.{name}", neighbour)
        def _():
            run = getattr(import_module("syncbn"), function + suffix)
            return Workload(
                bytes=2 * passes * prod(shape),
                inputs=inputs,
                call=lambda *tensors: run(*arguments(*tensors)),
                peers={"eager": as_pytorch(peer)},
            )

    def forward_arguments(x, _, __, mean, inv_std, weight, bias, ___):
        return (
            (x, None, mean, inv_std, weight, bias, False)
            if channel_last
            else (x, mean, inv_std, weight, bias)
        )

    def forward(x, _, __, mean, inv_std, weight, bias, ___):
        return torch.batch_norm_elemt(x, weight, bias, mean, inv_std, 1e-5)

    def reduce_arguments(x, dy, _, mean, inv_std, weight, *__):
        return dy, x, mean, inv_std, weight

    def reduce(*tensors):
        return torch.batch_norm_backward_reduce(*reduce_arguments(*tensors), True, True, True)

    def backward_arguments(x, dy, counts, *per_channel):
        return dy, x, *per_channel, counts

    def backward(*tensors):
        return torch.batch_norm_backward_elemt(*backward_arguments(*tensors))

    add("stats", 1, "welford_mean_var", lambda x, *_: (x,), lambda x, *_: torch.batch_norm_stats(x, 1e-5))
    add("fwd", 2, "batchnorm_forward", forward_arguments, forward)
    add("reduce", 2, "reduce_bn", reduce_arguments, reduce)
    add("bwd", 3, "batchnorm_backward", backward_arguments, backward)


for layout in ("nchw", "nhwc"):
    add_rows(f"{layout}_56", (64, 256, 56, 56), layout == "nhwc")
    add_rows(f"{layout}_7", (128, 2048, 7, 7), layout == "nhwc")
    add_rows(f"{layout}_112", (32, 64, 112, 112), layout == "nhwc", neighbour=True)
    add_rows(f"{layout}_14", (32, 320, 14, 14), layout == "nhwc", neighbour=True)
