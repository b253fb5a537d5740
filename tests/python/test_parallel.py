"""apex.parallel."""

import copy

import pytest

import torch
from apex import amp
from apex.optimizers import FusedSGD
from apex.parallel import SyncBatchNorm, convert_syncbn_model
from apex.parallel.LARC import LARC
from torch import nn
from two_processes import assert_both_agree


def test_two_processes_give_what_one_gives(device, tmp_path):
    assert_both_agree("parallel_worker.py", device, tmp_path)


def test_converting_keeps_the_parameters_and_the_results(device):
    shared = nn.BatchNorm2d(3).requires_grad_(False).eval()
    model = nn.Sequential(nn.BatchNorm2d(3), nn.InstanceNorm2d(3), nn.Sequential(shared, shared)).to(device)
    before, parameters, x = (
        copy.deepcopy(model),
        list(model.parameters()),
        torch.randn(2, 3, 4, 4, device=device),
    )
    converted = convert_syncbn_model(model)
    assert [type(layer) for layer in (*converted[:2], *converted[2])] == [
        SyncBatchNorm,
        nn.InstanceNorm2d,
        *[SyncBatchNorm] * 2,
    ]
    assert list(map(id, converted.parameters())) == list(map(id, parameters))
    torch.testing.assert_close((converted(x), converted.state_dict()), (before(x), before.state_dict()))


def test_on_one_rank_too_the_result_has_the_dtype_of_the_input(device):
    z = torch.ones(3, 2, device=device)
    out = SyncBatchNorm(2, eps=1e-9).to(device).eval()(z.half(), z)
    torch.testing.assert_close(out, 2 * z.half())


@pytest.mark.parametrize("kind", [torch.optim.SGD, FusedSGD])
@pytest.mark.parametrize(("clip", "lr", "rate"), [(True, 0.5, 0.02), (True, 0.01, 0.01), (False, 0.5, 0.01)])
def test_larc(device, kind, clip, lr, rate):
    """The norms are 5 and 4.5, so the local rate is 0.02 * 5 / (4.5 + 0.1 * 5). Zeros take the plain step."""
    params = [
        torch.tensor(values, device=device, requires_grad=True) for values in ([3.0, 4], [0.0, 0], [1.0])
    ]
    optimizer = copy.copy(LARC(kind(params, lr=lr, weight_decay=0.1), clip=clip))
    params[0].grad, params[1].grad = torch.tensor([[4.5, 0], [1, 2]], device=device)
    optimizer.step()
    assert torch.cat(params).tolist() == pytest.approx([3 - rate * 4.8, 4 - rate * 0.4, -lr, -2 * lr, 1])
    assert optimizer.state_dict()["param_groups"][0]["weight_decay"] == 0.1


def test_larc_steps_the_masters_of_amp(device):
    model = nn.Linear(1, 1, bias=False, device=device)
    nn.init.ones_(model.weight)
    _, optimizer = amp.initialize(
        model, LARC(torch.optim.SGD(model.parameters(), 1), 0.25), opt_level="O2", loss_scale=8
    )
    with amp.scale_loss(model(torch.full((1, 1), 3.0, device=device)), optimizer) as scaled:
        scaled.backward()
    optimizer.step()
    assert model.weight.item() == 0.75
