"""causal_conv1d's results, against fp64 and against answers worked out from the definition."""

import random

import pytest

import kiln
import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from causal_conv1d.causal_conv1d_interface import causal_conv1d_ref, causal_conv1d_update_ref
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states, causal_conv1d_varlen_states_ref
from conv1d_oracle import assert_rounds_to, convolve, exact, random_ids, random_input, random_taps
from gpu_memory import needs_memory

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = ["rows", "channel_last", "odd"]


def ran_on(providers, device, *ops):
    return all(providers.of(f"conv1d.{op}") == {f"conv1d.{device}"} for op in ops)


def check_sequences(function, device, dtype, layout, feature):
    choose = random.Random(f"{dtype} {layout} {feature}").choice
    batch, dim, length = shape = choose([1, 3]), choose([5, 64, 72]), choose([1, 2, 37, 256, 515])
    width, activation = choose([2, 3, 4, 4, 7]), choose([None, "silu", "swish"])
    x = random_input(shape, dtype, device, layout)
    weight, bias = random_taps(dim, width, choose([dtype, torch.float32]), device)
    leaves = {"x": x, "weight": weight, **choose([{}, {"bias": bias}, {"bias": bias}])}
    if "states" in feature:
        leaves["initial_states"] = random_input((batch, dim, width - 1), dtype, device, choose(LAYOUTS))
    leaves = {name: tensor.requires_grad_() for name, tensor in leaves.items()}
    exact_leaves = {name: exact(tensor) for name, tensor in leaves.items()}
    options = {"activation": activation}
    if "packed" in feature:
        options["seq_idx"] = random_ids(batch, length, device)

    has_final = feature == "states"
    results = function(**leaves, **options, return_final_states=has_final)
    results = results if has_final else [results]
    expected = convolve(**exact_leaves, **options)[: len(results)]
    douts = [random_input(result.shape, dtype, device, choose([layout, *LAYOUTS])) for result in results]
    gradients = torch.autograd.grad(results, list(leaves.values()), douts)
    expected_gradients = torch.autograd.grad(expected, list(exact_leaves.values()), list(map(exact, douts)))
    for actual, wanted in zip([*results, *gradients], [*expected, *expected_gradients]):
        assert_rounds_to(actual, wanted)


@pytest.mark.parametrize("feature", ["plain", "states", "packed", "packed states"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sequences(device, providers, dtype, layout, feature):
    check_sequences(causal_conv1d_fn, device, dtype, layout, feature)
    assert ran_on(providers, device, "forward", "backward")


@pytest.mark.parametrize("feature", ["plain", "states", "packed", "packed states"])
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_reference_for_sequences(providers, dtype, feature):
    check_sequences(causal_conv1d_ref, "cpu", dtype, "odd" if dtype == torch.float16 else "rows", feature)
    assert not providers.rows


def step_by_step(x, state, weight, bias, positions, rows):
    """Advances `state` one step at a time, and returns the output."""
    past, state_len, out = weight.shape[1] - 1, state.shape[2], torch.zeros_like(x)
    for item, row in enumerate(rows):
        for step in range(x.shape[2] if row >= 0 else 0):
            new, end = x[item, :, step], state_len if positions is None else positions[item] + step
            seen = [state[row, :, (end - age) % state_len] for age in range(past, 0, -1)]
            out[item, :, step] = (torch.stack([*seen, new], 1) * weight).sum(1) + bias
            if positions is None:
                state[row] = state[row].roll(-1, 1)
            state[row, :, -1 if positions is None else end % state_len] = new
    return torch.nn.functional.silu(out)


def check_steps(function, device, dtype, length, feature):
    choose = random.Random(f"{dtype} {length} {feature}").choice
    dim, width, options = choose([5, 136]), choose([2, 4, 4]), {}
    rows, positions = [4, -1, 0] if "pool" in feature else [0, 1, 2], None
    if "pool" in feature:
        options["conv_state_indices"] = torch.tensor(rows, dtype=torch.int32, device=device)
    if "ring" in feature:
        positions = [0, 7, 1000]
        options["cache_seqlens"] = torch.tensor(positions, dtype=torch.int32, device=device)
    x = random_input((3, dim, length or 1), dtype, device, choose(LAYOUTS))
    state = random_input((max(rows) + 1, dim, width + choose([-1, 0, 3])), dtype, device, choose(LAYOUTS))
    weight, bias = random_taps(dim, width, choose([dtype, torch.float32]), device)
    expected_state = exact(state)
    expected = step_by_step(exact(x), expected_state, exact(weight), exact(bias), positions, rows)
    out = function(x if length else x[..., 0], state, weight, bias, "silu", **options)
    assert_rounds_to(out, expected if length else expected[..., 0])
    assert torch.equal(exact(state), expected_state)


@pytest.mark.parametrize("feature", ["shift", "ring", "pool", "pool of rings"])
@pytest.mark.parametrize(("dtype", "length"), [*zip(DTYPES, [None, 9, 1]), (torch.bfloat16, None)], ids=str)
def test_steps(device, providers, dtype, length, feature):
    check_steps(causal_conv1d_update, device, dtype, length, feature)
    assert ran_on(providers, device, "update")


@pytest.mark.parametrize("feature", ["shift", "ring"])
@pytest.mark.parametrize("length", [None, 2, 9])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reference_for_steps(providers, dtype, length, feature):
    check_steps(causal_conv1d_update_ref, "cpu", dtype, length, feature)
    assert not providers.rows


def test_gradients_flow_through_steps(device):
    x, (weight, bias) = (
        random_input((2, 8, 6), torch.float32, device),
        random_taps(8, 4, torch.float32, device),
    )
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    exact_leaves, state = list(map(exact, leaves)), torch.zeros(2, 8, 4, device=device)
    first = causal_conv1d_update(x[..., :5], state, weight, bias, "silu")
    out = torch.cat([first, causal_conv1d_update(x[..., 5], state, weight, bias, "silu")[..., None]], 2)
    expected, _ = convolve(*exact_leaves, activation="silu")
    assert_rounds_to(out, expected)
    assert torch.equal(state, x[..., 2:])
    gradients = torch.autograd.grad(out.sum(), leaves)
    for actual, wanted in zip(gradients, torch.autograd.grad(expected.sum(), exact_leaves)):
        assert_rounds_to(actual, wanted)


@pytest.mark.parametrize("function", [causal_conv1d_varlen_states, causal_conv1d_varlen_states_ref])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
def test_states_of_packed_sequences(device, providers, function, index_dtype):
    x = torch.arange(1.0, 8.0, device=device)[:, None] * torch.tensor([1, -1], device=device)
    states = function(x.half(), torch.tensor([0, 5, 5, 7], dtype=index_dtype, device=device), 3)
    assert states[:, 0].tolist() == (-states[:, 1]).tolist() == [[3, 4, 5], [0, 0, 0], [0, 6, 7]]
    assert states.stride(1) == 1
    assert ran_on(providers, device, "varlen_states") == (function is causal_conv1d_varlen_states)


# Inputs that other implementations have got wrong.


def channels(values, device, dim=8):
    return torch.tensor(values, dtype=torch.float32, device=device).repeat(1, dim, 1)


def ids(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def each_channel(tensor):
    (values,) = tensor.flatten(0, -2).unique(dim=0).tolist()
    return values


@pytest.fixture
def ones(device):
    return torch.ones(8, 4, device=device)


@pytest.mark.parametrize("dim", [8, 5])
def test_odd_strides_and_an_unaligned_base(device, ones, dim):
    x = torch.ones(2, 5, 19, dtype=torch.float16, device=device)[:, :, 1 : 1 + dim].mT
    assert each_channel(causal_conv1d_fn(x, ones[:dim].half())) == [1, 2, 3, 4, 4]


def test_packed_sequences_in_contiguous_rows(device, ones):
    out = causal_conv1d_fn(channels([1, 2, 3, 4, 5], device), ones, seq_idx=ids([[0, 0, 1, 1, 1]], device))
    assert each_channel(out) == [1, 3, 3, 7, 12]


def test_padding_gives_no_gradient(device, ones):
    x, bias = channels([1, 2, 3, 4, 5], device).requires_grad_(), ones[:, 0].requires_grad_()
    out = causal_conv1d_fn(x, ones, bias, ids([[0, 0, -1, 1, 1]], device))
    out.sum().backward()
    assert (each_channel(out.detach()), each_channel(x.grad)) == ([2, 4, 0, 5, 10], [2, 1, 0, 2, 1])
    assert bias.grad.tolist() == [4] * 8


def test_nothing_past_the_end_is_used(device, ones):
    surrounded = torch.full((1, 69, 8), torch.nan, dtype=torch.bfloat16, device=device)
    x = surrounded[:, 1:68].fill_(1).mT.requires_grad_()
    out = causal_conv1d_fn(x, ones, seq_idx=ids([[0] * 67], device))
    (dx,) = torch.autograd.grad(out, x, x.detach())
    assert each_channel(out.detach()) == each_channel(dx)[::-1] == [1, 2, 3] + [4] * 64


def test_offsets_past_32_bits(device, ones):
    """Only the pages that are touched take memory on the CPU."""
    if device == "cuda":
        needs_memory(9)
    x = torch.empty(2**32 + 64, dtype=torch.float16, device=device).as_strided((3, 8, 4), (2**31, 4, 1))
    for item in range(3):
        x[item] = item + 1
    assert each_channel(causal_conv1d_fn(x, ones)[2]) == [3, 6, 9, 12]


@pytest.mark.parametrize(("position", "out", "after"), [(None, 14, [2, 3, 4, 5]), (6, 12, [1, 2, 5, 4])])
def test_one_step(device, ones, position, out, after):
    state, x = channels([1, 2, 3, 4], device), channels([5], device)[..., 0]
    cache_seqlens = position and ids([position], device)
    assert causal_conv1d_update(x, state, ones, cache_seqlens=cache_seqlens).tolist() == [[out] * 8]
    assert each_channel(state) == after


@pytest.mark.gpu
def test_gradients_repeat_bit_for_bit():
    x = random_input((8, 64, 4096), torch.bfloat16, "cuda", "channel_last")
    leaves = [tensor.requires_grad_() for tensor in (x, *random_taps(64, 4, torch.float32, "cuda"))]
    out, dout = causal_conv1d_fn(*leaves, activation="silu"), torch.randn_like(x)
    first, *others = (torch.autograd.grad(out, leaves, dout, retain_graph=True) for _ in range(20))
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_both_layouts_give_the_same_bits(device):
    x, taps = random_input((2, 64, 128), torch.bfloat16, device), random_taps(64, 4, torch.bfloat16, device)
    outs = [causal_conv1d_fn(layout, *taps, activation="silu") for layout in (x, x.mT.contiguous().mT)]
    assert torch.equal(*outs)


def test_channels_stay_last_after_initial_states(place):
    x = torch.randn(2, 5, 8, device=place).mT
    out = causal_conv1d_fn(x, x.new_ones(8, 4), initial_states=x.new_ones(2, 8, 3))
    assert out.mT.is_contiguous()


def test_initial_states_feed_only_the_first_sequence(device, ones):
    x, initial = channels([1, 2, 3], device), channels([10, 20, 30], device)
    assert each_channel(causal_conv1d_fn(x, ones, None, ids([[3, 5, 5]], device), initial)) == [61, 2, 5]


@pytest.mark.parametrize("with_gradients", [False, True])
def test_one_buffer_for_initial_and_final_states(device, ones, with_gradients):
    x, states = channels([1, 2], device), channels([10, 20, 30], device)
    out, final = causal_conv1d_fn(x, ones.requires_grad_(with_gradients), None, None, states, True, states)
    assert (each_channel(out.detach()), each_channel(states)) == ([61, 53], [30, 1, 2])
    assert final.data_ptr() == states.data_ptr()
    if with_gradients:
        assert each_channel(torch.autograd.grad(out.sum(), ones)[0]) == [30, 50, 31, 3]


def test_states_that_partly_overlap(device, ones):
    buffer = channels([10, 20, 30, 0, 0], device)
    out, final = causal_conv1d_fn(
        channels([1], device), ones, None, None, buffer[..., :3], True, buffer[..., 2:]
    )
    assert (each_channel(out), each_channel(final)) == ([61], [20, 30, 1])


@pytest.mark.parametrize("shape", [(0, 8, 5), (2, 8, 0)])
def test_empty_inputs(device, ones, shape):
    x = torch.ones(shape, device=device, requires_grad=True)
    out, final = causal_conv1d_fn(x, ones.requires_grad_(), return_final_states=True)
    out.sum().backward()
    assert out.shape == x.grad.shape == shape
    assert not final.any() and not ones.grad.any()


def test_wrong_arguments(device, ones):
    x, state = channels([1, 2, 3], device), channels([1, 2], device)
    with pytest.raises(NotImplementedError, match="relu"):
        causal_conv1d_fn(x, ones, activation="relu")
    with pytest.raises(kiln.InvalidError, match="weight"):
        causal_conv1d_fn(x, ones[:4])
    with pytest.raises(kiln.InvalidError, match="seq_idx"):
        causal_conv1d_fn(x, ones, seq_idx=ids([[0, 0, 0]], device), return_final_states=True)
    for with_gradients in (False, True):
        with pytest.raises(kiln.InvalidError, match="state holds 2 steps"):
            causal_conv1d_update(x, state, ones.requires_grad_(with_gradients))
    with pytest.raises(kiln.InvalidError, match="update: state is i32"):
        causal_conv1d_update(x, x.int(), ones.detach())
    assert each_channel(state) == [1, 2]
