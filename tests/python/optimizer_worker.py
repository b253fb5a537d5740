"""Run by torchrun: trains with DDP and with FSDP2, and compares both with one process on the whole batch."""

import copy
import sys

import pytest
import torch.distributed as dist
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

import kiln
import torch
from apex.optimizers import FusedAdam, FusedLAMB
from torch import nn


def train(model, rows, **options):
    """Halfway, a new optimizer takes over from the first one's checkpoint."""
    optimizer = FusedAdam(model.parameters(), lr=0.01, weight_decay=0.1, **options)
    for step in range(4):
        if step == 2:
            saved, optimizer = optimizer.state_dict(), FusedAdam(model.parameters(), **options)
            optimizer.load_state_dict(saved)
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()
    return model


def own_shard(tensor):
    pieces = tensor.chunk(dist.get_world_size())
    return pieces[dist.get_rank()] if dist.get_rank() < len(pieces) else tensor[:0]


def check_sharded(model, rows, expected, device):
    kiln.configure("kiln", "fallback", "allow")  # so on the CPU, the formula steps the shards
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    for capturable in (False, True):
        sharded = train(
            fsdp.fully_shard(copy.deepcopy(model), mesh=mesh), own_shard(rows), capturable=capturable
        )
        torch.testing.assert_close(
            [p.to_local() for p in sharded.parameters()], list(map(own_shard, expected))
        )
    with pytest.raises(RuntimeError, match="does not support DTensors"):
        FusedLAMB(sharded.parameters()).step()


def main(device):
    if device == "cuda":
        torch.cuda.set_device(0)
    torch.manual_seed(0)
    # The last layer has one row, so one process's shard of it is empty.
    model = nn.Sequential(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 1)).to(device)
    rows = torch.randn(8, 6).to(device)
    dist.barrier()
    kiln.configure("kiln", "fallback", "error")
    with kiln.trace() as trace:
        replicated = train(nn.parallel.DistributedDataParallel(copy.deepcopy(model)), own_shard(rows))
    assert {row["provider"] for row in trace if row.get("chosen")} == {f"multi_tensor.{device}"}
    expected = list(train(copy.deepcopy(model), rows).parameters())
    torch.testing.assert_close(list(replicated.parameters()), expected)
    if hasattr(fsdp, "fully_shard"):  # from PyTorch 2.6
        check_sharded(model, rows, expected, device)
    print(f"process {dist.get_rank()} agrees", flush=True)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1])
    dist.destroy_process_group()
