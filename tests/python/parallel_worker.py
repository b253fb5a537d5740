"""One of two gloo ranks, which compares apex.parallel with one process that has the whole batch."""

import copy
import sys
from datetime import timedelta

import torch.distributed as dist

import kiln
import torch
from apex import amp, parallel
from torch import nn

device, store, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])


def assert_close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def summed(tensor):
    dist.all_reduce(tensor)
    return tensor


def batch_norm(split, channel_last, fuse_relu, **options):
    """The ranks have `split` and 7 - `split` samples."""
    torch.manual_seed(0)
    whole, mine = nn.BatchNorm1d(5, **options).double(), slice(split) if rank == 0 else slice(split, None)
    for parameter in whole.parameters():
        nn.init.normal_(parameter)
    layer = parallel.convert_syncbn_model(copy.deepcopy(whole), None, channel_last).to(device, torch.float32)
    layer.fuse_relu, turn = fuse_relu, (lambda x: x.mT) if channel_last else (lambda x: x)
    for _ in range(2):
        exact = [x.requires_grad_() for x in 3 + torch.randn(2, 7, 5, 3, dtype=torch.float64)]
        inputs = [x[mine].detach().to(device, torch.float32).requires_grad_() for x in exact]
        expected = whole(exact[0]) + (exact[1] - 3)
        expected, y = (
            expected.relu() if fuse_relu else expected,
            turn(layer(turn(inputs[0]), turn(inputs[1] - 3))),
        )
        for each in expected, y:
            each.sin().sum().backward()
        assert_close(
            [y.cpu(), *(x.grad.cpu() for x in inputs)], [expected[mine], *(x.grad[mine] for x in exact)]
        )
    assert_close([summed(p.grad).cpu() for p in layer.parameters()], [p.grad for p in whole.parameters()])
    assert_close(layer.cpu().state_dict(), whole.state_dict())


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 1)).to(device)
    model.unused = nn.Parameter(torch.ones(1, device=device))
    return model


def training(level, factor=1, **options):
    """Each rank starts with other weights, and accumulates two batches a step."""
    whole, model = network(0), parallel.convert_syncbn_model(network(rank))
    exact, optimizer = (
        torch.optim.SGD(whole.parameters(), 0.1 * factor),
        torch.optim.SGD(model.parameters(), 0.1),
    )
    amp.initialize(model, optimizer, opt_level=level, max_loss_scale=256, verbosity=0)
    model = parallel.DistributedDataParallel(model, **options)
    torch.manual_seed(5)
    for step, batches in enumerate(torch.randn(3, 2, 8, 4).to(device)):
        for is_first, x in zip((True, False), batches):
            (model.disable_allreduce if is_first else model.enable_allreduce)()
            loss = model(x.chunk(2)[rank]).float().square().mean()
            overflows = step == 1 and level != "O0"
            with amp.scale_loss(
                loss * (1e38 if overflows and rank else 1), optimizer, delay_unscale=is_first
            ) as scaled:
                scaled.backward()
            with amp.disable_casts():
                (whole(x).square().mean() * (not overflows)).backward()
        for each in exact, optimizer:
            each.step()
            each.zero_grad()
    masters = torch.cat([master.detach().flatten() for master in amp.master_params(optimizer)])
    assert_close(
        masters, torch.cat([p.flatten() for p in whole.parameters()]), 1e-4 if level == "O0" else 5e-3
    )
    assert torch.equal(summed(masters.clone()), 2 * masters)


def reducer():
    model = network(rank)
    own = parallel.Reducer(model)
    assert_close(model.state_dict(), network(0).state_dict(), 0)
    model.unused.grad = torch.full_like(model.unused, rank)
    own.reduce()
    assert model.unused.grad.item() == 0.5


def within_a_group():
    """Each rank is a group of its own, so it keeps its own gradient."""
    group, layer = parallel.create_syncbn_process_group(1), nn.Linear(1, 1, device=device)
    model = parallel.DistributedDataParallel(layer, allreduce_always_fp32=True, process_group=group)
    model(torch.full((1,), 1.0 + rank, device=device)).backward()
    assert layer.weight.grad.item() == 1 + rank


if __name__ == "__main__":
    kiln.open(settings={"kiln": {"fallback": "error"}})
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    with kiln.trace() as rows:
        batch_norm(2, False, False)
        batch_norm(4, True, True, momentum=None)
        batch_norm(0, False, True, affine=False, track_running_stats=False)
    assert {row["provider"] for row in rows if row.get("chosen")} == {f"batch_norm.{device}"}
    training("O0", 2, gradient_average=False)
    training("O1", delay_allreduce=True)
    training("O2", allreduce_always_fp32=True, gradient_predivide_factor=4, message_size=10)
    reducer()
    within_a_group()
    kiln.configure("kiln", "fallback", "allow")
    batch_norm(4, True, True)
    dist.destroy_process_group()
    print("agrees")
