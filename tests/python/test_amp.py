"""apex.amp, against training in fp32."""

import copy
import io
import math
import pickle
import types
from collections import OrderedDict

import pytest
import torch.nn.functional as F

import torch
from apex import amp
from apex.normalization import FusedLayerNorm
from apex.optimizers import FusedAdam
from torch import nn

LEVELS = ["O0", "O1", "O2", "O3"]
with_scaling = pytest.mark.parametrize("level", ["O1", "O2"])
OPTIMIZERS = {
    "fused_adam": lambda params: FusedAdam(params, lr=0.01),
    "adamw": lambda params: torch.optim.AdamW(params, lr=0.01),
    "sgd": lambda params: torch.optim.SGD(params, lr=0.1),
}


@pytest.fixture(autouse=True)
def without_casts_afterwards():
    yield
    amp.initialize([], enabled=False)
    assert not torch.is_autocast_enabled("cpu") and not torch.is_autocast_enabled("cuda")


def start(device, optimizer="fused_adam"):
    torch.manual_seed(0)
    layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.GELU(), FusedLayerNorm(32), nn.Linear(32, 4)
    model = nn.Sequential(*layers).to(device)
    return model, OPTIMIZERS[optimizer](model.parameters())


def loss_of(model, step):
    x = torch.randn(64, 8, generator=torch.Generator().manual_seed(step)).to(next(model.parameters()).device)
    return F.cross_entropy(model(x), (x[:, :4] + x[:, 4:] * x[:, :1]).argmax(1))


def backward(loss, optimizers, **options):
    with amp.scale_loss(loss, optimizers, **options) as scaled:
        scaled.backward()


def train(model, optimizer, steps):
    for step in steps:
        model.zero_grad()
        backward(loss_of(model, step), optimizer)
        optimizer.step()


@with_scaling
def test_training_ends_within_2_percent_of_fp32(device, level):
    losses = []
    for each in "O0", level:
        model, optimizer = amp.initialize(*start(device), opt_level=each)
        train(model, optimizer, range(60))
        losses.append(sum(loss_of(model.eval(), step).item() for step in range(100, 105)) / 5)
    assert losses[0] < 0.7 * math.log(4) and losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("loads_first", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@with_scaling
def test_resuming_equals_an_uninterrupted_run(device, level, optimizer, loads_first):
    whole, file = amp.initialize(*start(device, optimizer), opt_level=level), io.BytesIO()
    train(*whole, range(4))
    torch.save([each.state_dict() for each in (*whole, amp)], file)
    train(*whole, range(4, 8))
    scales = amp.state_dict()

    resumed, saved = start(device, optimizer), torch.load(io.BytesIO(file.getvalue()))
    assert {value.dtype for value in saved[0].values()} == {torch.float32, torch.int64}
    if not loads_first:
        amp.initialize(*resumed, opt_level=level)
    resumed[1].load_state_dict(saved[1])
    resumed[0].load_state_dict(saved[0])
    if loads_first:
        amp.initialize(*resumed, opt_level=level)
    amp.load_state_dict(saved[2])
    train(*resumed, range(4, 8))
    assert amp.state_dict() == scales
    for read in (lambda run: run[0].state_dict(), lambda run: list(amp.master_params(run[1]))):
        torch.testing.assert_close(read(resumed), read(whole), rtol=0, atol=0)


@pytest.mark.parametrize("level", LEVELS)
def test_the_dtypes_of_each_level(device, level):
    model, optimizer = amp.initialize(*start(device), opt_level=level)
    out = model.forward(torch.ones(2, 8, device=device))
    found = model[0].weight, model[1].weight, next(amp.master_params(optimizer)), out
    expected = {
        "O0": (32, 32, 32, 32),
        "O1": (32, 32, 32, 16),
        "O2": (16, 32, 32, 32),
        "O3": (16, 16, 16, 32),
    }
    assert tuple(8 * tensor.element_size() for tensor in found) == expected[level]
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        nn.init.constant_(twin[4].bias, 100)
        assert twin(torch.ones(2, 8, device=device)).min() > 50 > model(torch.ones(2, 8, device=device)).max()


@pytest.mark.parametrize("levels", [("O0", "O2"), ("O2", "O0")])
def test_a_model_may_change_its_level(device, levels):
    model = nn.Linear(1, 1, bias=False, device=device)
    nn.init.constant_(model.weight, 2)
    for level in levels:
        amp.initialize(model, opt_level=level)
        assert model(torch.ones(1, device=device)).item() == 2


def test_nested_inputs_and_outputs_are_cast():
    class Model(nn.Linear):
        def forward(self, batch, *, extra):
            assert (batch["x"][0].dtype, batch["ids"].dtype, extra.dtype) == (
                torch.half,
                torch.int64,
                torch.half,
            )
            return OrderedDict(y=(batch["x"][0], batch["name"]))

    model = amp.initialize(Model(1, 1), opt_level="O2", cast_model_outputs=torch.float64)
    batch = {"x": [torch.ones(1)], "ids": torch.arange(2), "name": "text"}
    out = model(batch, extra=torch.ones(1))
    assert type(out) is OrderedDict and (out["y"][0].dtype, out["y"][1]) == (torch.float64, "text")
    assert batch["x"][0].dtype == torch.float32


class Scalar(nn.Module):
    """weight x, whose gradient is x."""

    def __init__(self, device):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, device=device))

    def forward(self, x):
        return self.weight.float() * x


def scalars(device, level, count=1, **options):
    models = [Scalar(device) for _ in range(count)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=1) for model in models]
    return amp.initialize(models, optimizers, opt_level=level, **{"max_loss_scale": 8} | options)


@with_scaling
def test_several_losses_and_optimizers(device, level, providers):
    (a, b), optimizers = scalars(device, level, 2, num_losses=2)
    for overflowing in 0, math.inf:
        for optimizer in optimizers:
            optimizer.zero_grad()
        backward(a(0.25) + b(0.5), optimizers)
        backward(b(2 + overflowing), optimizers[1], loss_id=1)
        assert [next(amp.master_params(each)).grad.item() for each in optimizers] == [0.25, 2.5 + overflowing]
        for optimizer in optimizers:
            optimizer.step()
    assert (a.weight.item(), b.weight.item()) == (0.5, -1.5)
    assert [*amp.state_dict().values()] == [
        {"loss_scale": 8, "unskipped": 2},
        {"loss_scale": 4, "unskipped": 0},
    ]
    assert (
        providers.of("multi_tensor.scale") == providers.of("multi_tensor.axpby") == {f"multi_tensor.{device}"}
    )


@pytest.mark.parametrize("delays", [(False, False, False), (True, True, False), (False, True, True)])
@with_scaling
def test_gradients_accumulate(device, level, delays):
    (model,), (optimizer,) = scalars(device, level)
    for x, delay in zip((1, 2, 4), delays):
        backward(model(x), optimizer, delay_unscale=delay)
    with (
        pytest.raises(MemoryError),
        amp.scale_loss(model(0), optimizer) if not any(delays) else torch.no_grad(),
    ):
        raise MemoryError
    optimizer.step()
    assert model.weight.item() == -6


@with_scaling
def test_a_delayed_loss_is_unscaled_once_for_all_its_optimizers(device, level):
    shared, other = Scalar(device), Scalar(device)
    optimizers = [
        torch.optim.SGD(params, lr=1) for params in ([shared.weight], [shared.weight, other.weight])
    ]
    amp.initialize([shared, other], optimizers, opt_level=level, max_loss_scale=8)
    for x in 1, math.inf:
        shared.zero_grad()
        other.zero_grad()
        backward(shared(1) + other(x), optimizers, delay_unscale=True)
        for optimizer in optimizers:
            optimizer.step()
        assert (shared.weight.item(), other.weight.item()) == (-1, 0)


def test_the_scale_stays_within_its_limits():
    (model,), (optimizer,) = scalars("cpu", "O1", min_loss_scale=4)
    seen = []
    for x, unskipped in (1, 1999), (math.nan, 5), (math.nan, 0), (1, 1998), (1, 1999):
        amp._amp_state.loss_scalers[0]._unskipped = unskipped
        backward(model(x), optimizer)
        seen.append(amp.state_dict()["loss_scaler0"]["loss_scale"])
    assert seen == [8, 4, 4, 4, 8]


def test_masters_gather_small_steps_and_follow_the_model(device):
    (model,), (optimizer,) = scalars(device, "O2", loss_scale="128.0")
    scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer, 2**-13, 100)

    def steps(count):
        for _ in range(count):
            backward(model(1), optimizer)
            optimizer.step()
            scheduler.step()
        return model.weight.item()

    model.weight.data.fill_(2)  # as a broadcast would
    assert steps(8) == 2 - 2**-10
    model.load_state_dict({"weight": torch.tensor([1.0])})
    assert steps(4) == 1 - 2**-11


@with_scaling
def test_parameters_that_are_added_unfrozen_shared_or_sparse(device, level):
    frozen, added, table = (
        Scalar(device).requires_grad_(False),
        Scalar(device),
        nn.Embedding(3, 1, sparse=True),
    )
    nn.init.ones_(table.to(device).weight)
    optimizers = [
        torch.optim.SGD([frozen.weight, table.weight], lr=1),
        torch.optim.SGD([frozen.weight], lr=1),
    ]
    amp.initialize([frozen, added, table], optimizers, opt_level=level, loss_scale=4)
    frozen.requires_grad_()
    optimizers[0].add_param_group({"params": added.weight})
    for _ in range(2):
        backward(frozen(1) + added(2) + table(torch.tensor([1], device=device)), optimizers)
    for optimizer in optimizers:
        optimizer.step()
    assert torch.cat([frozen.weight, added.weight, table.weight[:, 0]]).tolist() == [-3, -3, 1, -1, 1]


@with_scaling
def test_a_closure(device, level):
    (model,), (optimizer,) = scalars(device, level)

    def closure(x):
        optimizer.zero_grad()
        backward(model(x), optimizer)
        return x

    assert [optimizer.step(lambda x=x: closure(x)) for x in (1, math.inf, 2)] == [1, math.inf, 2]
    assert model.weight.item() == -2


@pytest.mark.gpu
@pytest.mark.parametrize("fallback", ["error", "allow"])
def test_o1_leaves_the_fused_norms_in_fp32(fallback, reopen):
    """So a residual stream may pass the range of fp16."""
    reopen({"kiln": {"fallback": fallback}})
    layer, x = FusedLayerNorm(2).cuda(), torch.tensor([[1e5, 3e5]], device="cuda")
    amp.initialize(layer, opt_level="O1", verbosity=0)
    torch.testing.assert_close(layer(x), x.new_tensor([[-1, 1]]))
    amp.initialize(layer, opt_level="O0", verbosity=0)
    with torch.autocast("cuda"):
        assert FusedLayerNorm(2).cuda()(x).dtype == torch.half


def test_resuming_with_master_weights_that_the_program_saved():
    model = nn.Linear(1, 1, bias=False)
    _, optimizer = amp.initialize(model, torch.optim.SGD(model.parameters(), 0), opt_level="O2", verbosity=0)
    model.load_state_dict({"weight": torch.tensor([[1.0001]])})
    optimizer._lazy_init_maybe_master_weights()
    (master,) = amp.master_params(optimizer)
    master.data.fill_(1.0001)
    optimizer.step()
    assert master.item() == pytest.approx(1.0001) and model.weight.item() == 1


def test_casting_functions(device):
    def dtypes(*tensors, named=None):
        return [tensor.dtype for tensor in (*tensors[0], named, named @ named)]

    half, single = torch.ones(1, 1, device=device).half(), torch.ones(1, 1, device=device)
    library = types.SimpleNamespace(dtypes=dtypes)
    amp.register_float_function(library, "dtypes")
    assert amp.half_function(dtypes)([single], named=single) == [torch.float] * 3
    scalars(device, "O1")
    assert amp.half_function(dtypes)([single, single.int()], named=single) == [
        half.dtype,
        torch.int32,
        *[half.dtype] * 2,
    ]
    assert (
        amp.float_function(dtypes)([half], named=half)
        == library.dtypes([half], named=half)
        == [torch.float] * 3
    )
    assert amp.promote_function(dtypes)([single], named=half) == [torch.float] * 3
    assert amp.promote_function(dtypes)([half], named=half) == [torch.half] * 3
    assert F.binary_cross_entropy(single / 2, single).item() == pytest.approx(math.log(2))
    with pytest.raises(NotImplementedError, match="BCEWithLogitsLoss"):
        nn.BCELoss()(half, half)
    amp._amp_state.handle._deactivate()
    assert library.dtypes is dtypes and (single @ single).dtype == torch.float


def test_what_runs_without_casts_has_its_gradient_in_fp32(device):
    model = nn.Linear(1, 1, bias=False, device=device)
    _, optimizer = amp.initialize(model, torch.optim.SGD(model.parameters()))
    with amp.disable_casts():
        loss = model(torch.full((1, 1), 1e6 + 1, device=device))
    backward(loss, optimizer)
    assert model.weight.grad.item() == 1e6 + 1


def test_disabled_it_changes_nothing():
    model, optimizer = amp.initialize(*start("cpu"), enabled=False, opt_level="O2")
    loss = loss_of(model, 0)
    with amp.scale_loss(loss, optimizer) as scaled:
        assert (
            scaled is loss and model[0].weight.dtype == torch.float and not hasattr(optimizer, "_amp_stash")
        )


def test_wrong_arguments():
    model, optimizer = start("cpu")
    for wrong, error, message in [
        ({"opt_level": "01"}, RuntimeError, "letter O"),
        ({"loss_scale": 0}, ValueError, "positive"),
        ({"max_loss_scale": 0}, ValueError, "positive"),
        ({"cast_model_type": torch.int8}, ValueError, "floating-point"),
        ({"keep_batchnorm_fp32": "yes"}, ValueError, "True or False"),
        (
            {"models": nn.DataParallel(copy.deepcopy(model)), "opt_level": "O2"},
            RuntimeError,
            "after amp.initialize",
        ),
        ({"optimizers": model}, TypeError, "has a Sequential"),
    ]:
        with pytest.raises(error, match=message):
            amp.initialize(**{"models": model, "optimizers": optimizer} | wrong)
    amp.initialize(model, optimizer)
    with pytest.raises(RuntimeError, match="only once"):
        amp.initialize(model, optimizer)
    with pytest.raises(IndexError, match="num_losses=1"):
        backward(loss_of(model, 0), optimizer, loss_id=1)
    with pytest.raises(RuntimeError, match="has not been through"):
        backward(loss_of(model, 0), start("cpu")[1])
    with pytest.raises(RuntimeError, match="model"):
        amp.load_state_dict({"model": {}})
