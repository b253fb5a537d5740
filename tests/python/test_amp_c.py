"""amp_C and apex_C, against fp64 PyTorch."""

import math
import random

import pytest

import amp_C
import apex_C
import kiln
import torch
from apex.multi_tensor_apply import multi_tensor_applier as apply
from gpu_memory import needs_memory
from optimizer_oracle import adam_update, assert_near, lamb_step, novograd, wide

F64, F32, F16, BF16 = torch.float64, torch.float32, torch.float16, torch.bfloat16
SHAPES = [(4099,), (0,), (), (3, 5, 7), (130, 67)]
BETAS, EPS, LR = (0.8, 0.95), 1e-3, 0.1
every_dtype = pytest.mark.parametrize("dtype", [F32, F16, BF16, F64], ids=str)
both_modes = pytest.mark.parametrize("mode", [0, 1])


@pytest.fixture
def device(place):
    return place


def draw(device, dtype=F32, shapes=SHAPES, positive=False):
    return [
        (torch.rand(shape) + 0.1 if positive else torch.randn(shape)).to(device, dtype) for shape in shapes
    ]


def adam_lists(device, dtype=F32, moments=F32, shapes=SHAPES):
    """grads, params, exp_avg and exp_avg_sq."""
    kinds = (dtype, False), (dtype, False), (moments, False), (moments, True)
    return [draw(device, kind, shapes, positive) for kind, positive in kinds]


def one(value, device, dtype=F32):
    return torch.tensor([value], dtype=dtype, device=device)


def expected_adam(lists, step, mode, scale=1):
    rows = []
    for g, p, m, v in zip(*map(wide, lists)):
        update, m, v = adam_update(g * scale, p, m, v, step, BETAS, EPS, 0.1, mode)
        rows.append((g * scale, p - LR * update, m, v))
    return list(zip(*rows))


def assert_all_near(lists, expected, slack=1):
    for got, wanted in zip(lists, expected):
        assert_near(got, wanted, slack)


def assert_unchanged(lists, before):
    for tensors, old in zip(lists, before):
        assert all(map(torch.equal, wide(tensors), old))


@pytest.fixture
def flag(device):
    return one(0, device, torch.int32)


@every_dtype
@pytest.mark.parametrize("out_dtype", [F32, BF16], ids=str)
def test_scale(device, flag, dtype, out_dtype, way, providers):
    x, out = draw(device, dtype), draw(device, out_dtype)
    apply(amp_C.multi_tensor_scale, flag, [x, out], 0.3)
    assert_near(out, [t * 0.3 for t in wide(x)])
    assert flag.item() == 0
    assert providers.of("multi_tensor.scale") == (set() if way == "formula" else {f"multi_tensor.{way}"})


@every_dtype
@pytest.mark.parametrize("index", [0, 5000, 9002])
def test_overflow_is_exactly_what_is_not_finite(device, flag, dtype, index):
    largest = torch.finfo(dtype).max
    for value in (largest, -largest, math.inf, -math.inf, math.nan):
        x = draw(device, dtype, [(5,), (9003,)])
        x[1][index] = value
        apply(amp_C.multi_tensor_scale, flag.zero_(), [x, x], 0.5)
        assert flag.item() == (not math.isfinite(value))
        assert x[1][index].item() == value / 2 or math.isnan(value)


def test_the_flag_is_never_cleared(device, flag):
    x = draw(device)
    apply(amp_C.multi_tensor_scale, flag.fill_(1), [x, x], one(2, device, F16))
    assert flag.item() == 1


@every_dtype
def test_axpby(device, flag, dtype):
    x, y = draw(device, dtype), draw(device)
    expected = [2 * a - 0.5 * b for a, b in zip(wide(x), wide(y))]
    apply(amp_C.multi_tensor_axpby, flag, [x, y, y], 2.0, -0.5, -1)
    assert_near(y, expected)


@pytest.mark.parametrize("checked", [-1, 0, 1])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_axpby_watches_the_list_it_is_told_to(device, flag, checked, spoiled):
    lists = [draw(device) for _ in range(3)]
    lists[spoiled][3][1, 1, 1] = math.nan
    apply(amp_C.multi_tensor_axpby, flag, lists, 1.0, 1.0, checked)
    assert flag.item() == (checked in (-1, spoiled))


@every_dtype
def test_the_four_norms(device, flag, dtype):
    x, out = draw(device, dtype), draw(device)
    before = wide(x)
    each = torch.stack([t.norm() for t in before])
    for norms, factor in (
        (apply(amp_C.multi_tensor_l2norm, flag, [x], True), 1),
        (apply(amp_C.multi_tensor_l2norm_mp, flag, [x], True), 1),
        (apply(amp_C.multi_tensor_unscale_l2norm, flag, [x], one(0.25, device), True), 0.25),
        (apply(amp_C.multi_tensor_l2norm_scale, flag, [x, out], 3.0, True), 1),
    ):
        assert [norm.dtype for norm in norms] == [F32, F32]
        assert_near(norms, [factor * each.norm()[None], factor * each])
    assert_near(out, [3 * t for t in before])
    assert_unchanged([x], [before])
    assert apply(amp_C.multi_tensor_l2norm, flag, [x], False)[1].shape == (0,)
    assert flag.item() == 0


@pytest.mark.parametrize("value", [torch.finfo(F32).max, -1e25, math.inf, -math.inf, math.nan])
def test_a_norm_overflows_only_if_it_must(device, flag, value):
    x = draw(device)
    x[4][77, 5] = value
    norm, _ = apply(amp_C.multi_tensor_l2norm, flag, [x], False)
    assert flag.item() == (not math.isfinite(value))
    assert norm.item() == pytest.approx(abs(value), nan_ok=True)


def test_l2norm_mp_gives_zeros_once_the_flag_is_set(device, flag):
    norm, norms = apply(amp_C.multi_tensor_l2norm_mp, flag.fill_(1), [draw(device)], True)
    assert norm.tolist() == [0] and norms.tolist() == [0] * len(SHAPES)


def test_norms_repeat_bit_for_bit(device, flag):
    x = draw(device, shapes=[(3_000_001 if device == "cuda" else 5000,), *SHAPES])
    runs = [torch.cat(apply(amp_C.multi_tensor_l2norm, flag, [x], True)) for _ in range(20)]
    assert all(torch.equal(run, runs[0]) for run in runs)


@pytest.mark.parametrize(
    "dtypes", [(F32, F32), (F16, F16), (BF16, BF16), (F16, F32, F16), (F32, F32, BF16)], ids=str
)
@pytest.mark.parametrize(
    ("momentum", "nesterov", "first", "late"), [(0, 0, 0, 0), (0.9, 1, 0, 0), (0.9, 0, 1, 0), (0.9, 0, 0, 1)]
)
def test_sgd(device, flag, dtypes, momentum, nesterov, first, late):
    lists = [draw(device, dtype) for dtype in (dtypes[0], dtypes[1], *dtypes[1:])]
    rows = []
    for g, p, m in zip(*map(wide, lists[:3])):
        g = 0.5 * g + (0 if late else 0.1 * p)
        if momentum:
            m = g if first else momentum * m + 0.75 * g
            g = g + momentum * m if nesterov else m
        p = p - LR * (g + (0.1 * p if late else 0))
        rows.append((p, m, p))
    apply(amp_C.multi_tensor_sgd, flag, lists, 0.1, momentum, 0.25, LR, nesterov, first, late, 0.5)
    assert_all_near(lists[1:], zip(*rows))


@every_dtype
@both_modes
def test_adam_ignores_the_flag(device, flag, dtype, mode):
    lists = adam_lists(device, dtype)
    expected = expected_adam(lists, 3, mode)
    apply(amp_C.multi_tensor_adam, flag.fill_(1), lists, LR, *BETAS, EPS, 3, mode, 1, 0.1)
    assert_all_near(lists, expected)


@every_dtype
def test_capturable_adam_unscales_and_keeps_fp32_moments(device, flag, dtype):
    lists = adam_lists(device, dtype)
    expected = expected_adam(lists, 2, 1, scale=0.25)
    lr, step = one(LR, device, F64), one(2, device, torch.int32)
    apply(
        amp_C.multi_tensor_adam_capturable, flag, lists, lr, *BETAS, EPS, step, 1, 1, 0.1, one(0.25, device)
    )
    assert_all_near(lists, expected)


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_adam_steps_the_masters(device, flag, dtype):
    _, masters, m, v = adam_lists(device)
    g, p = draw(device, dtype), draw(device, dtype)
    expected = expected_adam([g, masters, m, v], 2, 1)
    rule = one(LR, device), *BETAS, EPS, one(2, device, torch.int32), 1, 1, 0.1, one(1, device)
    apply(amp_C.multi_tensor_adam_capturable_master, flag, [g, p, m, v, masters], *rule)
    assert_all_near([g, masters, m, v], expected)
    assert all(torch.equal(param, master.to(dtype)) for param, master in zip(p, masters))


def test_a_set_flag_skips_the_step(device, flag):
    lists, lr, step = adam_lists(device), one(LR, device), one(1, device, torch.int32)
    before = list(map(wide, lists))
    flag.fill_(1)
    apply(amp_C.multi_tensor_sgd, flag, lists[:3], 0, 0.9, 0, LR, False, False, False, 1)
    apply(amp_C.multi_tensor_adam_capturable, flag, lists, lr, *BETAS, EPS, step, 1, 1, 0, lr)
    apply(amp_C.multi_tensor_lamb_mp, flag, lists, lr, *BETAS, EPS, step, 1, 0.1, 1, 1, lr, lr, False, lr, lr)
    assert_unchanged(lists, before)


@every_dtype
@both_modes
def test_adagrad(device, flag, dtype, mode):
    g, p, _, sums = adam_lists(device, dtype, dtype)
    rows = []
    for grad, param, total in zip(wide(g), wide(p), wide(sums)):
        grad = grad if mode else grad + 0.1 * param
        total = total + grad * grad
        rows.append((param - LR * (grad / (total.sqrt() + EPS) + mode * 0.1 * param), total))
    apply(amp_C.multi_tensor_adagrad, flag, [g, p, sums], LR, EPS, mode, 0.1)
    assert_all_near([p, sums], zip(*rows))


@every_dtype
@pytest.mark.parametrize(("mode", "norm_type", "averages"), [(0, 2, 1), (1, 2, 0), (1, 0, 1)])
def test_novograd(device, flag, dtype, mode, norm_type, averages):
    lists, norms = adam_lists(device, dtype, dtype)[:3], torch.rand(len(SHAPES), device=device)
    rule = LR, 2, BETAS, EPS, 0.1, mode, norm_type, averages
    p, m, new_norms = zip(*(novograd(*item, *rule) for item in zip(*map(wide, [*lists, norms]))))
    apply(
        amp_C.multi_tensor_novograd, flag, lists, norms, LR, *BETAS, EPS, 2, 1, 0.1, averages, mode, norm_type
    )
    assert_near(norms, new_norms)
    assert_all_near(lists[1:], [p, m], slack=1e5 if dtype == F64 else 1)  # the norms are fp32


def expected_lamb(lists, scale, decay, mode, adapts, step=2):
    rows = []
    for g, p, m, v in zip(*map(wide, lists)):
        update, m, v = adam_update(g * scale, p, m, v, step, BETAS, EPS, decay, mode)
        rows.append((update, lamb_step(p, update, LR, adapts), m, v))
    return list(zip(*rows))


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(
    ("decay", "mode", "nvlamb", "norm"),
    [(0.1, 1, None, 8), (0.1, 0, False, 1), (0, 1, False, 1), (0, 1, True, 8)],
)
def test_lamb(device, flag, dtype, decay, mode, nvlamb, norm):
    lists = adam_lists(device, dtype, dtype)
    lists[1][3].zero_()
    expected = expected_lamb(lists, min(1, 2 / norm), decay, mode, decay or nvlamb)
    apply(
        amp_C.multi_tensor_lamb,
        flag,
        lists,
        LR,
        *BETAS,
        EPS,
        2,
        1,
        decay,
        1,
        mode,
        one(norm, device),
        2.0,
        nvlamb,
    )
    assert_all_near(lists, expected)
    assert flag.item() == 0


def test_lamb_mp_steps_the_masters(device, flag):
    lists = [draw(device, F16), *adam_lists(device)[1:], draw(device, F16)]
    updates, p, m, v = expected_lamb(lists[:4], 0.5 / 4, 0.1, 1, True)
    rule = (
        one(LR, device),
        *BETAS,
        EPS,
        one(2, device, torch.int32),
        1,
        0.1,
        1,
        1,
        one(8, device),
        one(2, device),
    )
    apply(amp_C.multi_tensor_lamb_mp, flag, lists, *rule, False, one(0, device), one(0.5, device))
    assert_all_near([lists[0], lists[2], lists[3], lists[4]], [updates, m, v, p])
    assert_near(lists[1], p, slack=50)  # the update passes through fp16


def test_the_stages_of_lamb_make_lamb(device, flag):
    lists, updates = adam_lists(device), draw(device)
    expected = expected_lamb(lists, 0.25, 0.1, 1, True)
    decays = torch.full([len(SHAPES)], 0.1, device=device)
    apply(
        amp_C.multi_tensor_lamb_stage1_cuda,
        flag,
        [*lists, updates],
        decays,
        1,
        *BETAS,
        EPS,
        one(8, "cpu"),
        2.0,
    )
    norms = [apply(amp_C.multi_tensor_l2norm, flag, [tensors], True)[1] for tensors in (lists[1], updates)]
    apply(amp_C.multi_tensor_lamb_stage2_cuda, flag, [lists[1], updates], *norms, LR, 0.1, False)
    assert_all_near([updates, *lists[1:]], expected)


def test_loss_scale_with_hysteresis(device):
    scale, growth, patience = one(8, device), one(0, device, torch.int32), one(2, device, torch.int32)
    history = []
    for found in (0, 0, 0, 1, 0, 1, 1, 1, 0):
        assert (
            amp_C.update_scale_hysteresis(scale, growth, patience, one(found, device), 2, 0.5, 3, 2) is scale
        )
        history.append(scale.item())
    assert history == [8, 8, 16, 16, 16, 16, 8, 4, 4]
    for expected in 2**-126, 0:  # a subnormal scale is flushed
        scale.fill_(max(2 * expected, 2**-126))
        amp_C.update_scale_hysteresis(scale, growth, patience.fill_(1), one(1, device), 2, 0.5, 3, 2)
        assert scale.item() == expected


def in_random_layout(values, chance):
    """The same values: permuted in memory, perhaps with gaps, at any alignment."""
    order = chance.sample(range(values.dim()), values.dim())
    strides, extent = [0] * values.dim(), chance.choice([1, 1, 1, 2])
    for axis in order:
        strides[axis] = extent
        extent *= max(1, values.shape[axis]) + chance.choice([0, 0, 0, 1])
    return values.new_empty(extent + 3).as_strided(values.shape, strides, chance.randrange(4)).copy_(values)


@pytest.mark.parametrize("seed", range(4))
def test_elements_pair_by_index_in_any_layouts_and_dtypes(device, flag, seed):
    chance = random.Random(seed)
    shapes = [[chance.choice([0, 1, 2, 3, 5, 9, 9]) for _ in range(chance.randrange(5))] for _ in range(60)]
    lists = adam_lists(device, shapes=shapes)
    lists[0][::3] = [grad.bfloat16() for grad in lists[0][::3]]
    lists = [[in_random_layout(tensor, chance) for tensor in tensors] for tensors in lists]
    expected, norms = expected_adam(lists, 1, 1), torch.stack([t.norm() for t in wide(lists[0])])
    apply(amp_C.multi_tensor_adam, flag, lists, LR, *BETAS, EPS, 1, 1, 1, 0.1)
    assert_all_near(lists, expected)
    assert_near(apply(amp_C.multi_tensor_l2norm, flag, lists[:1], True)[1], norms)


def test_tensors_of_equal_size_pair_in_row_major_order(device, flag):
    x, out = torch.arange(6.0, device=device).view(2, 3).T, torch.zeros(6, device=device)
    apply(amp_C.multi_tensor_scale, flag, [[x], [out]], 1.0)
    assert out.tolist() == [0, 3, 1, 4, 2, 5]


def test_thousands_of_tensors_take_few_launches(device, flag, providers):
    sizes = [index % 7 for index in range(3000)]
    lists = [tensors[0].split(sizes) for tensors in adam_lists(device, shapes=[(sum(sizes),)])]
    expected = expected_adam([[torch.cat(tensors)] for tensors in lists], 1, 1)
    apply(amp_C.multi_tensor_adam, flag, lists, LR, *BETAS, EPS, 1, 1, 1, 0.1)
    assert_all_near([[torch.cat(tensors)] for tensors in lists], expected)
    assert len(providers.kernels()) <= 5


def test_no_tensors(device, flag):
    apply(amp_C.multi_tensor_adam, flag, [[], [], [], []], LR, *BETAS, EPS, 1, 1, 1, 0.1)
    assert apply(amp_C.multi_tensor_l2norm, flag, [[]], True)[0].tolist() == [0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lists: lists.pop(), "has 3 lists, but must have 4"),
        (lambda lists: lists[2].pop(), "exp_avg has 4 tensors, but grads has 5"),
        (lambda lists: lists[3].append(lists[3].pop()[1:]), r"exp_avg_sq\[4\] has shape"),
        (lambda lists: lists[0].append(lists[0].pop().int()), r"grads\[4\] is i32"),
    ],
)
def test_lists_that_do_not_match_are_refused_before_any_write(device, flag, spoil, message):
    lists = adam_lists(device)
    spoil(lists)
    before = list(map(wide, lists))
    with pytest.raises(kiln.InvalidError, match=message):
        apply(amp_C.multi_tensor_adam, flag, lists, LR, *BETAS, EPS, 1, 1, 1, 0.1)
    assert_unchanged(lists, before)


@pytest.mark.parametrize("way", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_kernels_refuse_an_overlap(device, flag):
    def spoil(lists):
        lists[2][4] = lists[1][4]

    test_lists_that_do_not_match_are_refused_before_any_write(device, flag, spoil, "must not overlap")


@pytest.mark.gpu
def test_a_graph_keeps_its_own_tables():
    flag, shapes = one(0, "cuda", torch.int32), [(100 + index,) for index in range(900)]
    captured, other = adam_lists("cuda", shapes=shapes), adam_lists("cuda", shapes=shapes)
    norm = one(1, "cuda")

    def step(lists):
        apply(amp_C.multi_tensor_lamb, flag, lists, LR, *BETAS, EPS, 2, 1, 0.1, 1, 1, norm, 2.0, False)

    graph = torch.cuda.CUDAGraph()
    expected = expected_lamb(captured, 1, 0.1, 1, True)
    with torch.cuda.graph(graph):
        step(captured)
    step(other)
    before = list(map(wide, other))
    graph.replay()
    assert_all_near(captured, expected)
    assert_unchanged(other, before)


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements():
    size = 2**32 + 4101
    needs_memory(9)
    flag, x = one(0, "cuda", torch.int32), torch.ones(size, dtype=F16, device="cuda")
    x[-1] = 60000
    torch.cuda.reset_peak_memory_stats()
    norm, _ = apply(amp_C.multi_tensor_l2norm, flag, [[x]], True)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2**20
    assert norm.item() == pytest.approx((size - 1 + 60000**2) ** 0.5, rel=1e-5)
    apply(amp_C.multi_tensor_scale, flag, [[x], [x]], 0.5)
    assert [value.item() for value in x[:-1].aminmax()] == [0.5, 0.5] and x[-1] == 30000
    apply(amp_C.multi_tensor_scale, flag, [[x[:: 2**31]], [x[:: 2**31]]], 4.0)
    assert x[:: 2**31].tolist() == [2, 2, 2]


def test_flatten_and_unflatten(device):
    tensors = [*draw(device), torch.randn(3, 4, device=device).T]
    flat = apex_C.flatten(tensors)
    assert torch.equal(flat, torch.cat([tensor.reshape(-1) for tensor in tensors]))
    views = apex_C.unflatten(flat, tensors)
    flat *= 2
    assert all(torch.equal(view.flatten(), 2 * tensor.flatten()) for view, tensor in zip(views, tensors))
    assert views[-1].shape == (4, 3)
