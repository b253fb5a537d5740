"""Mamba-2's scan and fused layer, against the recurrence in fp64."""

import math
import random

import pytest

import kiln
import mamba_oracle as oracle
import torch
from mamba_oracle import TF32, TOLERANCES, assert_agrees, assert_near, draw, rates
from mamba_ssm.modules.ssd_minimal import ssd_minimal_discrete
from mamba_ssm.ops.triton.selective_state_update import selective_state_update
from mamba_ssm.ops.triton.ssd_combined import (
    mamba_chunk_scan_combined,
    mamba_split_conv1d_scan_combined,
    mamba_split_conv1d_scan_ref,
    ssd_chunk_scan_combined_ref,
)
from rounding import FLOATS

F32, F64 = torch.float32, torch.float64


def tolerance(device, dtype=F32):
    return max(5 * TOLERANCES[F32], TOLERANCES[dtype], TF32 if device == "cuda" and dtype != F64 else 0)


def scan_inputs(device, dtype=F32, batch=2, length=70, heads=4, width=5, groups=2, states=3):
    """x, B, C and dt are slices of one row, as the models pass them."""
    widths = [heads * width, groups * states, groups * states, heads]
    x, B, C, dt = draw(batch, length, sum(widths), device=device, dtype=dtype).split(widths, 2)
    return {
        "x": x.unflatten(2, (heads, width)),
        "dt": dt,
        "A": rates(heads, device=device),
        "B": B.unflatten(2, (groups, states)),
        "C": C.unflatten(2, (groups, states)),
        "chunk_size": 40,
        "D": draw(heads, device=device),
        "dt_bias": draw(heads, device=device) - 2,
        "dt_softplus": True,
    }


def ids_of(lengths, device):
    return torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))[None].to(device, torch.int32)


@pytest.mark.parametrize("number", range(12))
@pytest.mark.parametrize("has_kernel", [True, False], ids=["kernel", "formula"])
def test_seeded_scans(device, request, number, has_kernel):
    rng, dtype = random.Random(number), FLOATS[number % 3] if has_kernel else F64
    if not has_kernel:
        request.getfixturevalue("fallbacks")
    is_large = device == "cuda" and has_kernel
    batch, length, groups = rng.randint(1, 2), rng.randint(1, 600 if is_large else 80), rng.choice([1, 2])
    width, states = rng.choice([(64, 128), (80, 64), (24, 20)] if is_large else [(5, 3), (2, 17)])
    # A head's dA and ddt_bias are sums that may cancel. Among many heads, the largest sets a steady scale.
    heads = (6 if is_large else 2) * groups
    inputs = scan_inputs(device, dtype, batch, length, heads, width, groups, states)
    extras = {
        "z": draw(batch, length, heads, width, device=device, dtype=dtype),
        "D": rng.choice([None, draw(heads, width, device=device)]),
        "initial_states": draw(batch, heads, width, states, device=device),
        "seq_idx": (torch.rand(batch, length) < 0.03).cumsum(1).to(device, torch.int32),
        "dt_limit": (0.05, 0.3),
        "return_final_states": True,
    }
    inputs |= {name: value for name, value in extras.items() if rng.random() < 0.5}
    results = assert_agrees(mamba_chunk_scan_combined, oracle.ssd, inputs, tolerance(device, dtype))
    assert [result.dtype for result in results] == [dtype, F32 if has_kernel else F64][: len(results)]


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_whole_in_pieces_and_step_by_step(device, providers, dtype):
    length, width, states = (300, 64, 128) if device == "cuda" else (70, 5, 3)
    inputs = scan_inputs(device, dtype, length=length, width=width, states=states)
    whole = mamba_chunk_scan_combined(**inputs, return_final_states=True)
    sequences = [inputs[name] for name in ("x", "dt", "B", "C")]

    outs, state = [], None
    for piece in zip(*(each.split([1, 37, length - 38], 1) for each in sequences)):
        piece = inputs | dict(zip(("x", "dt", "B", "C"), piece))
        out, state = mamba_chunk_scan_combined(**piece, initial_states=state, return_final_states=True)
        outs.append(out)
    in_pieces = torch.cat(outs, 1), state

    outs, state = [], torch.zeros_like(state)
    A, D, bias = (inputs[name][:, None].expand(-1, width) for name in ("A", "D", "dt_bias"))
    for x, dt, B, C in zip(*(each.unbind(1) for each in sequences)):
        dt, by_state = dt[..., None].expand(x.shape), A[..., None].expand(-1, -1, states)
        outs.append(selective_state_update(state, x, dt, by_state, B, C, D, None, bias, True))
    for other in in_pieces, (torch.stack(outs, 1), state):
        for actual, expected in zip(other, whole):
            assert_near(actual, expected, tolerance(device, dtype))
    assert providers.of("ssd.forward") == {f"ssd.{device}"}


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("trains", [False, True])
def test_the_last_state_of_each_packed_sequence(device, fallbacks, dtype, trains):
    lengths, inputs = [9, 0, 50, 11], scan_inputs(device, dtype, batch=1)
    inputs["x"].requires_grad_(trains)
    initial, bounds = draw(1, 4, 5, 3, device=device), [0, 9, 9, 59, 70]
    packing = {"seq_idx": ids_of(lengths, device), "initial_states": initial}
    cu_seqlens = torch.tensor(bounds, device=device)
    out, states = mamba_chunk_scan_combined(
        **inputs, **packing, cu_seqlens=cu_seqlens, return_varlen_states=True
    )
    assert (out.requires_grad, states.requires_grad, states.dtype) == (trains, False, dtype) and not states[
        1
    ].any()
    for index in (0, 2, 3):
        steps = slice(*bounds[index : index + 2])
        alone = inputs | {name: inputs[name][:, steps] for name in ("x", "dt", "B", "C")}
        y, last = oracle.ssd(**alone, initial_states=None if index else initial, return_final_states=True)
        assert_near(out[:, steps], y, tolerance(device))
        assert_near(states[index], last[0], tolerance(device))


@pytest.mark.parametrize(("bounds", "first_id"), [([3, 40, 66], None), ([0, 40, 70], 1)])
def test_asking_for_more_changes_no_packed_result(device, bounds, first_id):
    inputs = scan_inputs(device, batch=1) | {
        "initial_states": draw(1, 4, 5, 3, device=device),
        "seq_idx": first_id and first_id + ids_of([40, 30], device),
        "cu_seqlens": torch.tensor(bounds, device=device),
        "return_varlen_states": True,
    }
    out, _ = mamba_chunk_scan_combined(**inputs)
    assert_near(out, mamba_chunk_scan_combined(**inputs, return_final_states=True)[0], tolerance(device))


def test_ids_differ_in_any_of_their_64_bits(device):
    inputs, ids = scan_inputs(device, batch=1), ids_of([40, 30], device).long()
    small, huge = (mamba_chunk_scan_combined(**inputs, seq_idx=first + ids) for first in (0, 2**60))
    assert torch.equal(small, huge)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"B": torch.ones(1, 70, 2, 3, dtype=torch.int64)}, "b is i64"),
        ({"A": torch.ones(4, dtype=torch.complex64)}, "complex"),
        ({"x": torch.ones(2, 70, 4, 5)}, r"x has shape \(2, 70, 4, 5\), but must have shape \(1, "),
        ({"initial_states": torch.ones(2, 4, 5, 3)}, r"initial_states .* must have shape \(1, 4, 5, 3\)"),
        ({"cu_seqlens": None}, "needs cu_seqlens"),
        ({"cu_seqlens": torch.tensor([0, 40, 30])}, "cu_seqlens falls"),
        (
            {"cu_seqlens": torch.tensor([0, 40, 30]), "x": torch.ones(1, 70, 4, 5, dtype=F64)},
            "cu_seqlens falls",
        ),
    ],
)
def test_the_packed_scan_names_what_does_not_fit(fallbacks, changes, message):
    packing = {"cu_seqlens": torch.tensor([0, 40, 70]), "return_varlen_states": True}
    with pytest.raises(kiln.InvalidError, match=message):
        mamba_chunk_scan_combined(**scan_inputs("cpu", batch=1) | packing | changes)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_nan_stays_in_its_own_sequence(device, fallbacks, dtype):
    inputs = scan_inputs(device, dtype, batch=1)
    x = inputs["x"] = inputs["x"].clone()
    x[0, 25] = math.nan
    out = mamba_chunk_scan_combined(
        **inputs | {"x": x.requires_grad_()}, seq_idx=ids_of([20, 10, 40], device)
    )
    (dx,) = torch.autograd.grad(out, x, out.detach())
    for each in out, dx:
        assert each[0, 25].isnan().all() and each[0, :20].isfinite().all() and each[0, 30:].isfinite().all()


def split_inputs(device, dtype=F32, mlp=0):
    def weight(*shape):
        return draw(*shape, device=device, dtype=dtype, scale=0.3)

    return {
        "zxbcdt": draw(2, 67, 2 * mlp + 2 * 32 + 2 * 2 * 3 + 4, device=device, dtype=dtype),
        "conv1d_weight": weight(44, 4),
        "conv1d_bias": weight(44),
        "dt_bias": draw(4, device=device) - 1,
        "A": rates(4, device=device),
        "D": draw(4, device=device),
        "chunk_size": 256,
        "rmsnorm_weight": 1 + weight(32),
        "outproj_weight": weight(5, 32 + mlp),
        "outproj_bias": weight(5),
        "headdim": 8,
        "ngroups": 2,
        "norm_before_gate": False,
    }


@pytest.mark.parametrize(
    "form", ["usual", "gate last", "no norm", "no projection", "neither", "mlp", "states", "packed", "wide D"]
)
def test_split(device, providers, form):
    no_projection = {"outproj_weight": None, "outproj_bias": None}
    changes = {
        "gate last": {"norm_before_gate": True, "conv1d_bias": None, "outproj_bias": None},
        "no norm": {"rmsnorm_weight": None},
        "no projection": no_projection,
        "neither": no_projection | {"rmsnorm_weight": None},
        "states": {"initial_states": draw(2, 4, 8, 3, device=device), "return_final_states": True},
        "packed": {"seq_idx": ids_of([30, 2, 35], device).expand(2, -1), "dt_limit": (0.1, 0.5)},
        "wide D": {"D": draw(4, 8, device=device), "headdim": None},
    }
    inputs = split_inputs(device, mlp=3 if form == "mlp" else 0) | changes.get(form, {})
    assert_agrees(mamba_split_conv1d_scan_combined, oracle.split, inputs, 2 * tolerance(device))
    assert providers.of("ssd.backward") == {f"ssd.{device}"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"headdim": None}, "headdim"),
        ({"headdim": 9}, "do not fit"),
        ({"ngroups": 3}, "3 groups"),
        ({"outproj_weight": None}, "outproj_bias"),
    ],
)
def test_split_names_what_does_not_fit(changes, message):
    with pytest.raises(kiln.InvalidError, match=message):
        mamba_split_conv1d_scan_combined(**split_inputs("cpu") | changes)


def test_the_references_never_call_kiln(device, providers):
    inputs = scan_inputs(device)
    assert_agrees(ssd_chunk_scan_combined_ref, oracle.ssd, inputs, tolerance("cpu"))
    assert_agrees(mamba_split_conv1d_scan_ref, oracle.split, split_inputs(device), tolerance("cpu"))
    x, dt, A, B, C = (inputs[name].double() for name in ("x", "dt", "A", "B", "C"))
    minimal = ssd_minimal_discrete(x * dt.abs()[..., None], A * dt.abs(), B, C, 10)
    torch.testing.assert_close(minimal, oracle.ssd(x, dt.abs(), A, B, C, return_final_states=True))
    assert not providers.rows
