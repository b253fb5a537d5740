"""The ops of Mamba-2's scan, against its recurrence in fp64."""

import collections
import itertools
import json
import random
from pathlib import Path

import pytest

import kiln
import ssd_errors
import torch
from gpu_memory import needs_memory
from ssd_oracle import DIFFERENTIABLE, exact_results, model_inputs, recurrence, relative_error

# The root mean square error, relative to the tensor's. The tensor cores round their operands.
TOLERANCE = {torch.bfloat16: 8e-3, torch.float16: 1e-3, torch.float32: 1e-3}
UPSTREAM_ERRORS = json.loads(Path(ssd_errors.__file__).with_suffix(".json").read_bytes())


def results(inputs, dout, dfinal_states, keeps_checkpoints=True):
    """Every output of both ops. dx, db and dc are slices of one row."""
    out, final_states, checkpoints = kiln.call(
        "ssd.forward", **inputs, final_states=kiln.NEW, checkpoints=kiln.NEW
    )
    sizes = [inputs[name].shape[2:].numel() for name in "xbc"]
    row = out.new_full((*out.shape[:2], sum(sizes)), torch.nan)
    gradients = {
        "d" + name: torch.full_like(inputs[name], torch.nan) for name in DIFFERENTIABLE if name in inputs
    }
    gradients.update(
        {"d" + name: part.view(inputs[name].shape) for name, part in zip("xbc", row.split(sizes, -1))}
    )
    kiln.call(
        "ssd.backward",
        **inputs,
        dout=dout,
        dfinal_states=dfinal_states,
        checkpoints=checkpoints if keeps_checkpoints else None,
        **gradients,
    )
    return {"out": out, "final_states": final_states, **gradients}


def gradients_for(inputs):
    x = inputs["x"]
    shape = x.shape[0], *x.shape[2:], inputs["b"].shape[3]
    return torch.randn_like(x), torch.randn(shape, device=x.device)


def ids_starting_at(length, starts, device):
    """A seq_idx for the steps at which each row's later sequences start."""
    steps = torch.arange(length)
    return torch.stack([torch.bucketize(steps, torch.tensor(row), right=True) for row in starts]).to(device)


def draw_inputs(seed, device):
    draw = random.Random(seed)
    dtype = [torch.bfloat16, torch.float16, torch.float32][seed % 3]
    is_large = device == "cuda"
    batch, groups = draw.randint(1, 2), draw.randint(1, 2)
    length = draw.choice([1, 31, 128, 130, 256, 257, 400, 777] if is_large else [1, 9, 33])
    heads = groups * draw.choice([1, 3, 9, 17] if is_large else [1, 2])
    width, states = draw.choice(
        [(64, 128), (64, 128), (80, 64), (128, 256), (13, 21), (200, 300)] if is_large else [(3, 5)]
    )
    inputs = model_inputs(device, dtype, batch, length, heads, width, groups, states, draw.choice([0, 0, 3]))
    options = {
        "d": torch.randn(draw.choice([(heads,), (heads, width)]), device=device),
        "z": torch.randn_like(inputs["x"]),
        "initial_states": torch.randn(
            batch, heads, width, states, device=device, dtype=draw.choice([dtype, torch.float32])
        ),
        "seq_idx": (torch.rand(batch, length, device=device) < draw.choice([0.004, 0.03, 0.4]))
        .cumsum(1)
        .int(),
        "dt_min": 0.002,
        "dt_max": 0.08,
    }
    return {**inputs, **{name: value for name, value in options.items() if draw.random() < 0.5}}


def check(inputs, keeps_checkpoints=True):
    dout, dfinal_states = gradients_for(inputs)
    got, expected = (
        results(inputs, dout, dfinal_states, keeps_checkpoints),
        exact_results(inputs, dout, dfinal_states),
    )
    errors = {name: relative_error(got[name], expected[name]) for name in expected}
    # These are a few sums whose terms cancel.
    limits = {name: TOLERANCE[dout.dtype] * (5 if name in ("da", "ddt_bias") else 1) for name in errors}
    assert all(errors[name] <= limits[name] for name in errors), errors


@pytest.mark.parametrize("seed", range(36))
def test_seeded_shapes_match_the_recurrence_with_every_gradient(device, seed):
    torch.manual_seed(seed)
    check(draw_inputs(seed, device), keeps_checkpoints=seed % 4 > 0)


def laid_out_anew(tensor, draw):
    """The same values among NaNs or other ids, with the axes in any order, wider pitches and an offset."""
    order = list(range(tensor.ndim))
    if draw.random() < 0.3:
        draw.shuffle(order)
    strides, size = [0] * tensor.ndim, draw.choice([1, 1, 1, 2])
    for axis in reversed(order):
        strides[axis] = size
        size = size * tensor.shape[axis] + draw.choice([0, 0, 8, 8, 1, 4])
    room = tensor.new_full([size + 8], torch.nan if tensor.is_floating_point() else -7)
    return room.as_strided(tensor.shape, strides, draw.choice([0, 0, 8, 1, 4])).copy_(tensor)


def test_the_layout_changes_no_bit(device):
    draw = random.Random(0)
    for _ in range(60 if device == "cuda" else 8):
        length, heads, width, states = (
            (draw.randint(1, 1100), 6, 64, 128) if device == "cuda" else (9, 2, 3, 5)
        )
        inputs = model_inputs(device, torch.bfloat16, 2, length, heads, width, 2, states)
        dout, dfinal_states = gradients_for(inputs)
        inputs.update(
            d=torch.randn(heads, width, device=device),
            z=torch.randn_like(dout),
            initial_states=torch.randn_like(dfinal_states),
            seq_idx=(torch.rand(2, length, device=device) < 0.02).cumsum(1),
        )
        expected = results(inputs, dout, dfinal_states)
        moved = {name: laid_out_anew(inputs[name], draw) for name in (*DIFFERENTIABLE, "seq_idx")}
        got = results(inputs | moved, laid_out_anew(dout, draw), laid_out_anew(dfinal_states, draw))
        assert [name for name in got if not torch.equal(got[name], expected[name])] == []


@pytest.mark.gpu
def test_the_batch_and_the_length_choose_among_at_most_four_variants(providers):
    for batch, length in itertools.product([1, 3, 8, 16], [*range(1, 40), *range(40, 2049, 251), 5000]):
        inputs = model_inputs("cuda", torch.bfloat16, batch, length, 24, 64, 1, 128)
        results(inputs, *gradients_for(inputs))
    variants = {(row["kernel"], str(row["constants"])) for row in providers.kernels()}
    assert max(collections.Counter(kernel for kernel, _ in variants).values()) <= 4, variants


@pytest.mark.gpu
@pytest.mark.parametrize("case", ssd_errors.CASES)
def test_errors_are_at_most_one_and_a_half_times_upstreams(case):
    needs_memory(6)
    upstream = UPSTREAM_ERRORS[case]
    ratios = {name: error / upstream[name] for name, error in ssd_errors.errors_of(case).items()}
    assert max(ratios.values()) <= 1.5, ratios


@pytest.mark.gpu
@pytest.mark.parametrize("key, value", [("consumers", 2), ("consumers", 3), ("segments", 4)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_every_way_to_share_out_a_sweep_is_right(reopen, key, value, is_packed):
    reopen({op: {key: value} for op in ("ssd.forward", "ssd.backward")})
    inputs = model_inputs("cuda", torch.bfloat16, 2, 1300, 10, 64, 2, 128)
    inputs["initial_states"] = torch.randn(2, 10, 64, 128, device="cuda")
    if is_packed:
        inputs["seq_idx"] = ids_starting_at(1300, [[256, 300, 301], [512, 1023, 1100]], "cuda")
    check(inputs)


@pytest.mark.parametrize("empty_axis", [0, 2, 3, 5])
def test_an_axis_may_be_empty(device, empty_axis):
    sizes = [0 if axis == empty_axis else size for axis, size in enumerate([2, 300, 2, 16, 1, 16])]
    inputs = {**model_inputs(device, torch.bfloat16, *sizes), "d": torch.full([sizes[2]], 2.0, device=device)}
    dout, dfinal_states = gradients_for(inputs)
    got = results(inputs, dout, dfinal_states)
    assert torch.equal(got.pop("out"), 2 * inputs["x"]) and torch.equal(got.pop("dx"), 2 * dout)
    assert not any(value.any() for name, value in got.items() if name != "dd")


def test_a_sequence_gives_one_answer_whole_in_pieces_and_step_by_step(device):
    inputs = model_inputs(device, torch.float32, 2, 70, 4, 16, 2, 32)
    whole, last = kiln.call("ssd.forward", **inputs, final_states=kiln.NEW)
    for size in 1, 33:
        state, outputs = None, []
        for start in range(0, 70, size):
            piece = {name: inputs[name][:, start : start + size] for name in ("x", "dt", "b", "c")}
            out, state = kiln.call(
                "ssd.forward", **{**inputs, **piece}, initial_states=state, final_states=kiln.NEW
            )
            outputs.append(out)
        assert relative_error(torch.cat(outputs, 1), whole) < 1e-3 and relative_error(state, last) < 1e-3


def test_packed_sequences_are_those_run_alone(device):
    bounds = [0, 5, 5, 256, 290, 600]
    inputs = model_inputs(device, torch.float16, 1, 600, 2, 16, 1, 32)
    initial = torch.randn(5, 2, 16, 32, device=device)
    out, final = kiln.call(
        "ssd.forward",
        **inputs,
        initial_states=initial,
        cu_seqlens=torch.tensor(bounds, device=device),
        final_states=kiln.NEW,
    )
    assert torch.equal(final[1], initial[1])
    for i in 0, 2, 3, 4:
        steps = slice(bounds[i], bounds[i + 1])
        alone = {name: inputs[name][:, steps].double() for name in ("x", "dt", "b", "c")}
        expected, last = recurrence(**{**inputs, **alone}, initial_states=initial[i, None].double())
        assert relative_error(out[:, steps], expected) < 1e-3 and relative_error(final[i], last[0]) < 1e-3


@pytest.mark.parametrize("spoiled", ["x", "dt", "b", "c", "z", "dout"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_nan_stays_in_its_sequence_across_spans(device, spoiled, value):
    inputs = model_inputs(device, torch.bfloat16, 1, 1100, 2, 16, 1, 32)
    inputs["z"] = torch.randn_like(inputs["x"])
    inputs["seq_idx"] = ids_starting_at(1100, [[200, 530]], device)
    dout, dfinal_states = gradients_for(inputs)
    clean = results(inputs, dout, dfinal_states)
    {**inputs, "dout": dout}[spoiled][0, [200, 300, 529]] = value
    got, others = results(inputs, dout, dfinal_states), inputs["seq_idx"] != 1
    assert not got["dc" if spoiled != "c" else "db"].isfinite().all()
    assert torch.equal(got["final_states"], clean["final_states"])
    for name in "out", "dx", "ddt", "db", "dc", "dz":
        assert torch.equal(got[name][others], clean[name][others]), name


@pytest.mark.gpu
def test_gradients_repeat_bit_for_bit():
    inputs = {
        **model_inputs("cuda", torch.bfloat16, 8, 2048, 8, 64, 1, 128),
        "d": torch.randn(8, device="cuda"),
    }
    gradients = gradients_for(inputs)
    first = results(inputs, *gradients)
    for repeat in range(20):
        again = results(inputs, *gradients, keeps_checkpoints=repeat % 2)
        assert all(torch.equal(again[name], first[name]) for name in first)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sizes", [(70000, 3, 1, 8, 1, 8), (1, 3, 10000, 8, 1, 8), (1, 3, 70000, 8, 70000, 8)]
)
def test_no_axis_meets_a_limit_of_the_grid(sizes):
    needs_memory(3)
    check(model_inputs("cuda", torch.float16, *sizes))


@pytest.mark.gpu
def test_steps_may_lie_2_to_the_30_elements_apart():
    needs_memory(5)
    inputs = model_inputs("cuda", torch.float16, 1, 3, 1, 8, 1, 8)
    room = torch.empty(2**31 + 32, device="cuda", dtype=torch.float16)
    for i, name in enumerate(["x", "b", "c", "dt"]):
        dense = inputs[name]
        inputs[name] = room.as_strided(dense.shape, (0, 2**30, 0, 1)[: dense.ndim], 8 * i).copy_(dense)
    check(inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("target, kilobytes", [("compute_75", 64), ("compute_86", 99), ("compute_86", 64)])
@pytest.mark.parametrize("dtype, width, states", [(torch.float32, 512, 128), (torch.bfloat16, 64, 512)])
def test_wide_heads_fit_small_cards(reopen, target, kilobytes, dtype, width, states):
    if int(target[-2:]) > int("".join(map(str, torch.cuda.get_device_capability()))):
        pytest.skip("the GPU is older")
    reopen({"kiln": {"target": target, "shared_memory": kilobytes}})
    inputs = model_inputs("cuda", dtype, 1, 300, 2, width, 1, states)
    check({**inputs, "z": torch.randn_like(inputs["x"])})
