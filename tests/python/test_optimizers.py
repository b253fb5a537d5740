"""apex.optimizers and apex.contrib.clip_grad."""

import copy
import functools
import importlib
import io
import math

import pytest

import apex
import torch
from apex.contrib.clip_grad import clip_grad_norm_
from apex.optimizers import (
    FusedAdagrad,
    FusedAdam,
    FusedLAMB,
    FusedMixedPrecisionLamb,
    FusedNovoGrad,
    FusedSGD,
)
from optimizer_oracle import adam_update, assert_near, gradient_norm, lamb_step, novograd, wide

pytestmark = pytest.mark.filterwarnings("ignore:GradScaler is going to stop")

F64, F32, F16, BF16 = torch.float64, torch.float32, torch.float16, torch.bfloat16
OPTIMIZERS = {
    "adam": FusedAdam,
    "adam_capturable": functools.partial(FusedAdam, capturable=True),
    "adam_master": functools.partial(FusedAdam, capturable=True, master_weights=True),
    "sgd": functools.partial(FusedSGD, momentum=0.9),
    "adagrad": FusedAdagrad,
    "novograd": FusedNovoGrad,
    "lamb": FusedLAMB,
    "lamb_master": functools.partial(FusedMixedPrecisionLamb, reduced_precision_dtype=BF16),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
ON_DEVICE = ["adam_capturable", "adam_master", "lamb_master"]


@pytest.fixture
def device(place):
    return place


def parameters(device, dtypes=(F32,) * 4):
    shapes = [(5, 7), (0,), (1031,), (2, 3, 4, 5)]
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape, dtype in zip(shapes, dtypes)]


def mixed_parameters(device):
    return parameters(device, (BF16, F32, F32, F16))


def twins(params, *to):
    return [param.detach().to(*to or [param.dtype], copy=True).requires_grad_() for param in params]


def give_grads(step, *models, without=()):
    """The same gradients for each model, exact in every dtype and far from underflow."""
    generator = torch.Generator().manual_seed(step)
    for index, params in enumerate(zip(*models)):
        grad = (torch.randint(-16, 16, params[0].shape, generator=generator) + 0.5) / 4
        for param in params:
            param.grad = None if index in without else grad.to(param, copy=True)


def train(optimizer, params, steps):
    for step in steps:
        give_grads(step, params)
        optimizer.step()


def assert_same(ours, theirs):
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs))


def saved_and_loaded(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)


COUNTERPARTS = [
    (FusedAdam, torch.optim.AdamW, {"weight_decay": 0.1}),
    (OPTIMIZERS["adam_capturable"], torch.optim.AdamW, {"weight_decay": 0.1, "betas": (0.5, 0.6)}),
    (functools.partial(FusedAdam, adam_w_mode=False), torch.optim.Adam, {"weight_decay": 0.1}),
    (FusedSGD, torch.optim.SGD, {}),
    (FusedSGD, torch.optim.SGD, {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    (FusedSGD, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (FusedAdagrad, torch.optim.Adagrad, {"weight_decay": 0.1}),
]


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize(("ours", "theirs", "options"), COUNTERPARTS)
def test_follows_pytorch_with_a_scheduler_and_a_group_added_later(device, dtype, ours, theirs, options):
    params = parameters(device, [dtype] * 4)
    models = params, twins(params, "cpu", F64)
    optimizers = [make(model[:2], lr=0.125, **options) for make, model in zip((ours, theirs), models)]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5) for optimizer in optimizers]
    for step in range(5):
        give_grads(step, *models)
        for optimizer, scheduler, model in zip(optimizers, schedulers, models):
            if step == 2:
                optimizer.add_param_group({"params": model[2:], "lr": 0.25})
                if theirs is torch.optim.Adagrad and optimizer is optimizers[1]:
                    optimizer.state.update(theirs(model[2:]).state)
            optimizer.step()
            scheduler.step()
    assert_near(*models)


@pytest.mark.parametrize(("ours", "theirs", "options"), COUNTERPARTS)
def test_continues_from_a_checkpoint_of_pytorch(device, ours, theirs, options):
    expected = parameters(device)
    reference = theirs(expected, lr=0.1, **options)
    train(reference, expected, range(2))
    params = twins(expected)
    optimizer = ours(params, lr=9)
    optimizer.load_state_dict(saved_and_loaded(reference))
    train(reference, expected, [2, 3])
    train(optimizer, params, [2, 3])
    assert_near(params, expected)


@pytest.mark.parametrize("make", [FusedLAMB, FusedMixedPrecisionLamb])
def test_lamb_clips_all_groups_together(device, make):
    params = parameters(device)
    optimizer = make([{"params": params[:2]}, {"params": params[2:], "weight_decay": 0}], lr=0.1)
    p = wide(params)
    m, v = [0] * 4, [0] * 4
    for step in (1, 2, 3):
        give_grads(step, params)
        grads = wide(param.grad for param in params)
        norm = torch.stack([g.norm() for g in grads]).norm()
        for i, (g, decay) in enumerate(zip(grads, (0.01, 0.01, 0, 0))):
            update, m[i], v[i] = adam_update(
                g / norm, p[i], m[i], v[i], step, (0.9, 0.999), 1e-6, decay, True
            )
            p[i] = lamb_step(p[i], update, 0.1, decay)
        optimizer.step()
    assert_near(params, p)


@pytest.mark.parametrize(
    ("norm_type", "init_zero", "inside"), [(2, False, False), (0, False, True), (2, True, True)]
)
def test_novograd_keeps_each_norm_with_its_parameter(device, norm_type, init_zero, inside):
    params = parameters(device, (F32, F32, F32, F16))
    options = {"norm_type": norm_type, "init_zero": init_zero, "reg_inside_moment": inside}
    optimizer = FusedNovoGrad(params, lr=0.1, weight_decay=0.1, **options)
    p, m, norms = wide(params), [0] * 4, {}
    for step, without in enumerate([(0,), (), (0, 3), (2,), ()], 1):
        give_grads(step, params, without=without)
        for i in set(range(4)) - set(without):
            (g,) = wide([params[i].grad])
            norm = norms.get(i, 0 if init_zero else gradient_norm(g, norm_type))
            rule = 0.1, step, (0.9, 0.999), 1e-8, 0.1, not inside, norm_type
            p[i], m[i], norms[i] = novograd(g, p[i], m[i], norm, *rule)
        optimizer.step()
    assert_near(params, p, slack=3)
    assert_near(
        optimizer.param_groups[0]["exp_avg_sq"], [norms[3][None], torch.stack([norms[i] for i in range(3)])]
    )


def test_sgd_starts_each_momentum_at_its_first_gradient(device):
    params = parameters(device)
    expected = twins(params, "cpu", F64)
    options = {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}
    optimizers = FusedSGD(params, **options), torch.optim.SGD(expected, **options)
    for step, without in enumerate([(0,), (2,), ()]):
        give_grads(step, params, expected, without=without)
        for optimizer in optimizers:
            optimizer.step()
    assert_near(params, expected)


@every_optimizer
def test_resuming_equals_an_uninterrupted_run(device, make):
    params = mixed_parameters(device)
    optimizer = make(params, lr=1e-3)
    train(optimizer, params, range(3))
    loaded_params = twins(params)
    loaded = make(loaded_params, lr=5.0)
    loaded.load_state_dict(saved_and_loaded(optimizer))
    copied = copy.deepcopy(optimizer)
    runs = (optimizer, params), (loaded, loaded_params), (copied, copied.param_groups[0]["params"])
    for run in runs:
        train(*run, range(3, 8))
        assert_same(run[1], params)
        torch.testing.assert_close(run[0].state_dict(), optimizer.state_dict(), rtol=0, atol=0)


@every_optimizer
@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_parameter_listed_twice_takes_one_step(device, make):
    params = mixed_parameters(device)
    tied = twins(params)
    optimizer, first = make(params, lr=1e-2), make([*tied, tied[0]], lr=1e-2)
    train(optimizer, params, range(4))
    train(first, tied, range(2))
    resumed = make([*tied, tied[0]], lr=1e-2)
    resumed.load_state_dict(saved_and_loaded(first))
    copied = copy.deepcopy(resumed)
    copies = copied.param_groups[0]["params"]
    train(copied, copies[:4], range(2, 4))
    assert len(copies) == 5
    assert_same(copies, params)


@pytest.mark.parametrize(
    "make", [OPTIMIZERS[name] for name in ("adam", "sgd", "adagrad", "novograd", "lamb")]
)
@pytest.mark.parametrize("set_grad_none", [False, True])
def test_after_zero_grad_an_unused_parameter_stays_as_in_apex(make, set_grad_none):
    params = parameters("cpu")
    optimizer = make(params, lr=0.1, weight_decay=0.1, set_grad_none=set_grad_none)
    train(optimizer, params, range(1))
    before = twins(params)
    optimizer.zero_grad()
    optimizer.step()
    assert all(param.grad is None for param in params)
    assert_same(params, before)


def test_a_gradient_listed_twice_is_clipped_once(device):
    """It counts twice in the norm, as in Apex and PyTorch."""
    param = torch.zeros(2, device=device, requires_grad=True)
    param.grad = torch.ones_like(param)
    assert clip_grad_norm_([param, param], 1).item() == pytest.approx(2)
    assert param.grad.tolist() == pytest.approx([0.5, 0.5], rel=1e-5)


@every_optimizer
def test_loading_keeps_its_own_tensors_and_copies_anothers(device, make):
    def addresses(optimizer):
        return {tensor.data_ptr() for state in optimizer.state.values() for tensor in state.values()} - {0}

    params = mixed_parameters(device)
    optimizer, other = make(params, lr=1e-3), make(twins(params), lr=1e-3)
    train(optimizer, params, range(1))
    before, saved = addresses(optimizer), optimizer.state_dict()
    optimizer.load_state_dict(saved)
    other.load_state_dict(saved)
    assert addresses(optimizer) == before and before.isdisjoint(addresses(other))
    torch.testing.assert_close(other.state_dict(), optimizer.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["adam", "adam_master"])
@pytest.mark.parametrize("capturable", [False, True])
def test_loads_a_checkpoint_of_apex(device, name, capturable):
    """It has the step in the group, as a tensor if capturable, fp32 moments, and no master weights."""
    param = torch.ones(2, dtype=BF16, device=device, requires_grad=True)
    group = {
        "lr": 0.25,
        "bias_correction": True,
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "weight_decay": 0,
        "step": 1,
    }
    if capturable:
        group.update(lr=torch.tensor(0.25), step=torch.tensor([1], dtype=torch.int32))
    state = {"exp_avg": torch.full([2], 0.1), "exp_avg_sq": torch.full([2], 0.001)}
    optimizer = OPTIMIZERS[name]([param])
    optimizer.load_state_dict({"state": {0: state}, "param_groups": [{**group, "params": [0]}]})
    param.grad = torch.ones_like(param)
    optimizer.step()
    assert param.tolist() == [0.75, 0.75] and optimizer.param_groups[0]["step"] == 2
    assert optimizer.state[param]["exp_avg"].tolist() == pytest.approx([0.19, 0.19])


def test_loads_a_checkpoint_that_counts_steps_for_each_parameter(device):
    """As DeepSpeed's FusedAdam writes them, with a step of 0 in the group."""
    param = torch.tensor([0.9], device=device, requires_grad=True)
    optimizer, param.grad = FusedAdam([param], lr=0.1), torch.ones_like(param)
    state = {"step": 1, "exp_avg": torch.tensor([0.1]), "exp_avg_sq": torch.tensor([0.001])}
    group = optimizer.state_dict()["param_groups"][0] | {"step": 0}
    optimizer.load_state_dict({"state": {0: state}, "param_groups": [group]})
    optimizer.step()
    assert param.item() == pytest.approx(0.8)


def test_a_checkpoint_with_amsgrad_is_refused():
    params = parameters("cpu")
    optimizer = FusedAdam(params, lr=0.5)
    with pytest.raises(ValueError, match="amsgrad"):
        optimizer.load_state_dict(torch.optim.Adam(params, amsgrad=True).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_an_empty_tensor_drops_no_work(device):
    params = [torch.ones(size, device=device, requires_grad=True) for size in (4, 0)]
    for param in params:
        param.grad = torch.ones_like(param)
    FusedAdam(params, lr=0.1).step()
    assert params[0].tolist() == pytest.approx([0.9] * 4)


def test_bf16_master_weights_gather_small_steps(device):
    param = torch.ones(1, dtype=BF16, device=device, requires_grad=True)
    param.grad = torch.ones_like(param)
    optimizer = OPTIMIZERS["adam_master"]([param], lr=1e-3)
    for _ in range(100):
        optimizer.step()
    assert param.item() == 0.8984375
    assert optimizer.param_groups_master[0]["params"][0].item() == pytest.approx(0.9, abs=1e-5)


def test_one_step_of_pytorch_and_one_of_ours(device):
    param = torch.ones(1, device=device, requires_grad=True)
    param.grad = torch.ones_like(param)
    theirs, ours = torch.optim.Adam([param], lr=0.1), FusedAdam([param], lr=0.1)
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert param.item() == pytest.approx(0.8)


@every_optimizer
def test_closures_missing_gradients_and_zero_grad(device, make):
    params = mixed_parameters(device)
    before = twins(params)
    optimizer = make([{"params": params}, {"params": []}], lr=0.1)
    optimizer.step()

    def closure():
        loss = params[0].sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == before[0].sum()
    assert not torch.equal(params[0], before[0]) and params[0]._version > 0
    assert_same(params[1:], before[1:])
    assert len(optimizer.state) == 1
    optimizer.zero_grad(set_to_none=False)
    assert not params[0].grad.any()
    optimizer.zero_grad(set_to_none=True)
    assert params[0].grad is None


@every_optimizer
def test_tensors_may_move_between_steps(device, make):
    params = mixed_parameters(device)
    moving = twins(params)
    optimizer, moved = make(params, lr=0.01), make(moving, lr=0.01)
    for step in range(3):
        train(optimizer, params, [step])
        train(moved, moving, [step])
        for param in moving:
            param.data = param.data.clone()
            moved.state[param] = {key: value.clone() for key, value in moved.state[param].items()}
    assert_same(moving, params)


@every_optimizer
@pytest.mark.parametrize("unscales_first", [False, True])
def test_grad_scaler_unscales_once_and_skips_overflow(device, make, unscales_first):
    params = parameters(device)
    expected = twins(params)
    optimizer, reference = make(params, lr=0.1), make(expected, lr=0.1)
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    for step in range(5):
        give_grads(step, params, expected)
        for param in params:
            param.grad = scaler.scale(param.grad)
        if step in (0, 3):
            params[2].grad[7] = math.inf
        else:
            reference.step()
        if unscales_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 256
    assert_near(params, expected)
    torch.testing.assert_close(optimizer.state_dict(), reference.state_dict())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_DEVICE)
def test_a_captured_step_counts_and_follows_the_learning_rate(name):
    params = parameters("cuda", (BF16, F32, F32, BF16))
    expected = twins(params)
    optimizer, reference = OPTIMIZERS[name](params, lr=0.1), OPTIMIZERS[name](expected, lr=0.1)
    train(optimizer, params, [0])
    train(reference, expected, [0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    for step in range(1, 4):
        give_grads(step, expected)
        for param, twin in zip(params, expected):
            param.grad.copy_(twin.grad)
        for either in (optimizer, reference):
            either.param_groups[0]["lr"].mul_(0.5)
        reference.step()
        graph.replay()
    assert_same(params, expected)
    assert optimizer.param_groups[0]["step"] == 4


@every_optimizer
@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_sparse_gradients_are_refused(make, earlier_steps):
    params = parameters("cpu")
    optimizer = make(params, lr=0.1)
    train(optimizer, params, range(earlier_steps))
    before, state = twins(params), saved_and_loaded(optimizer)
    give_grads(0, params)
    params[2].grad = params[2].grad.to_sparse()
    with pytest.raises(RuntimeError, match="does not support sparse gradients"):
        optimizer.step()
    assert_same(params, before)
    assert optimizer.param_groups[0].get("step", 0) == state["param_groups"][0].get("step", 0)


@pytest.mark.parametrize(
    ("make", "options", "error"),
    [
        *((make, {"amsgrad": True}, RuntimeError) for make in (FusedAdam, FusedLAMB, FusedNovoGrad)),
        (FusedAdam, {"master_weights": True}, RuntimeError),
        (FusedSGD, {}, ValueError),
        (FusedSGD, {"lr": -1}, ValueError),
        (FusedSGD, {"lr": 1, "nesterov": True}, ValueError),
    ],
)
def test_wrong_options_are_refused(make, options, error):
    with pytest.raises(error):
        make(parameters("cpu"), **options)


@pytest.mark.parametrize("norm_type", [2, 1, math.inf])
@pytest.mark.parametrize("max_norm", [0.5, 1e6])
def test_clip_grad_norm(device, norm_type, max_norm, way, providers):
    params = [param for param in parameters(device, (BF16, F32, F32, F16)) if param.numel() or norm_type == 2]
    expected = twins(params, "cpu", F64)
    give_grads(0, params, expected)
    norm = clip_grad_norm_(iter(params), max_norm, norm_type)
    slack = 1 if norm_type == 2 else 1000  # PyTorch's norm of a bf16 tensor is bf16
    assert_near([norm], [torch.nn.utils.clip_grad_norm_(expected, max_norm, norm_type)], slack)
    assert_near([param.grad for param in params], [param.grad for param in expected])
    assert bool(providers.of("multi_tensor.l2norm")) == (norm_type == 2 and way != "formula")


def test_clip_grad_norm_of_nothing_and_of_infinity(device):
    param = torch.ones(2, device=device, requires_grad=True)
    assert clip_grad_norm_(param, 1) == 0
    param.grad = torch.tensor([3, math.inf], device=device)
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(param, 1, error_if_nonfinite=True)
    assert param.grad[0] == 3


@pytest.mark.parametrize("name", ["fp16_utils", "RNN", "contrib.optimizers"])
def test_what_we_lack_does_not_import(name):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"apex.{name}")
    assert not hasattr(apex, name)


def test_sgd_steps_along_the_momentum_as_stored(device):
    """1 + 2^-11 rounds to 1 in fp16, so the second step is 1 and leaves nothing."""
    param = torch.ones(1, dtype=F16, device=device, requires_grad=True)
    optimizer = FusedSGD([param], lr=1, momentum=0.5)
    for grad in (2**-10, 1):
        param.data.fill_(1)
        param.grad = torch.full_like(param, grad)
        optimizer.step()
    assert param.item() == 0


@every_optimizer
def test_training_goes_on_after_a_refused_step(make):
    params = parameters("cpu")
    expected = twins(params)
    optimizer, reference = make(params, lr=0.125), make(expected, lr=0.125)
    group = optimizer.param_groups[0]
    for either in (optimizer, reference):
        either.param_groups[0]["dampening"] = 0.5
    group["weight_decay"], decay = "none", group["weight_decay"]
    with pytest.raises(RuntimeError, match="weight_decay"):
        train(optimizer, params, [0])
    group["weight_decay"] = decay
    train(optimizer, params, range(2))
    train(reference, expected, range(2))
    assert_same(params, expected)


@every_optimizer
def test_the_order_of_the_state_does_not_matter(make):
    params = [torch.randn(5, requires_grad=True) for _ in range(4)]
    shuffled = twins(params)
    optimizers = [
        make([{"params": model[:2]}, {"params": model[2:]}], lr=0.1) for model in (params, shuffled)
    ]
    for step in range(3):
        train(optimizers[0], params, [step])
        train(optimizers[1], shuffled, [step])
        optimizers[1].state[shuffled[2]] = optimizers[1].state.pop(shuffled[2])
    assert_same(shuffled, params)


@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - {"lamb_master"}))
def test_without_decay_an_infinite_parameter_stays_infinite(device, name):
    """Masks are often -inf. FusedMixedPrecisionLamb takes that for an overflow, as in Apex."""
    param = torch.tensor([1, -math.inf], device=device, requires_grad=True)
    param.grad = torch.tensor([1.0, 0], device=device)
    OPTIMIZERS[name]([param], lr=0.1, weight_decay=0).step()
    assert 0 < param[0] < 1 and param[1] == -math.inf


def test_a_checkpoint_with_the_other_kind_of_decay_is_refused():
    params = parameters("cpu")
    saved = torch.optim.Adam(params, weight_decay=0.5).state_dict()
    saved["param_groups"][0].setdefault("decoupled_weight_decay", False)  # older releases do not say
    with pytest.raises(ValueError, match="adam_w_mode=False"):
        FusedAdam(params).load_state_dict(saved)


def test_master_weights_can_be_replaced_as_in_apex(device):
    param = torch.ones(1, dtype=BF16, device=device, requires_grad=True)
    param.grad = torch.ones_like(param)
    optimizer = OPTIMIZERS["adam_master"]([param], lr=0.5)
    optimizer.param_groups_master[0]["params"][0] = torch.full([1], 4.0, device=device)
    optimizer.step()
    assert param.item() == 3.5
    saved = saved_and_loaded(optimizer)
    optimizer.param_groups_master = [{"params": [torch.full([1], 8.0, device=device)]}]
    assert optimizer.state_dict()["state"][0]["master_param"].item() == 8
    optimizer.load_state_dict(saved)
    optimizer.step()
    assert param.item() == 3


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_a_subclass_can_step_the_master_weights_itself(device, dtype):
    param = torch.ones(2, dtype=dtype, device=device, requires_grad=True)
    optimizer = OPTIMIZERS["adam_master"]([param])
    (master,), state = optimizer.param_groups_master[0]["params"], optimizer.state[param]
    if not state:
        state.update(exp_avg=torch.zeros_like(master), exp_avg_sq=torch.zeros_like(master))
    lists = [torch.ones_like(param)], [param.data], [state["exp_avg"]], [state["exp_avg_sq"]], [master.data]
    rule = 0.5, 0.9, 0.999, 0, 1, 1, 1, 0, 1.0
    optimizer.multi_tensor_adam_capturable_master(0, optimizer._dummy_overflow_buf, lists, *rule)
    assert [*param.tolist(), *master.tolist()] == pytest.approx([0.5] * 4)
