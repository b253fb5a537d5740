"""One training step of batch norm from syncbn's parts. As a script, it is one of two gloo ranks."""

import sys
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

import syncbn
import torch

EPS = 1e-5


def alone(tensor):
    return tensor[None]


def train(x, dy, weight, bias, channel_last, gather=alone):
    """`gather` stacks every rank's tensor. The gradients of weight and bias are this rank's part."""
    suffix = "_c_last" if channel_last else ""
    mean, var = getattr(syncbn, "welford_mean_var" + suffix)(x)
    counts = gather(torch.tensor([x.numel() // len(mean)], dtype=torch.int32, device=x.device))
    mean, var, inv_std = syncbn.welford_parallel(*gather(torch.cat([mean, var])).chunk(2, 1), counts, EPS)
    if channel_last:
        y = syncbn.batchnorm_forward_c_last(x, None, mean, inv_std, weight, bias, False)
    else:
        y = syncbn.batchnorm_forward(x, mean, inv_std, weight, bias)
    *sums, dweight, dbias = getattr(syncbn, "reduce_bn" + suffix)(dy, x, mean, inv_std, weight)
    sums = gather(torch.stack(sums)).sum(0)
    dx = getattr(syncbn, "batchnorm_backward" + suffix)(dy, x, mean, inv_std, weight, *sums, counts)
    return {"y": y, "dx": dx, "mean": mean, "var": var, "dweight": dweight, "dbias": dbias}


def from_both_ranks(tensor):
    parts = [torch.empty_like(tensor, device="cpu") for _ in range(2)]
    dist.all_gather(parts, tensor.cpu())
    return torch.stack(parts).to(tensor.device)


def main(folder, rank):
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    steps = torch.load(folder / f"inputs{rank}.pt")
    torch.save([train(*step, from_both_ranks) for step in steps], folder / f"results{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
