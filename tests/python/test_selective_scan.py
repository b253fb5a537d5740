"""Mamba-1's functions and extension modules, against the recurrence in fp64."""

import math
import random

import pytest

import kiln
import mamba_oracle as oracle
import selective_scan_cuda
import selective_scan_cuda_core
import selective_scan_cuda_oflex
import torch
from mamba_oracle import TOLERANCES, assert_agrees, assert_near, draw, rates
from mamba_ssm.ops.selective_scan_interface import (
    mamba_inner_fn,
    mamba_inner_ref,
    selective_scan_fn,
    selective_scan_ref,
)
from mamba_ssm.ops.triton.selective_state_update import selective_state_update, selective_state_update_ref
from rounding import FLOATS

F32 = torch.float32


def scan_inputs(device, dtype=F32, batch=2, dim=6, length=70, states=3, groups=(2,)):
    def sequences(*rows):
        return draw(batch, *rows, length, device=device, dtype=dtype)

    return {
        "u": sequences(dim),
        "delta": sequences(dim),
        "A": rates(dim, states, device=device),
        "B": sequences(*groups, states),
        "C": sequences(*groups, states),
        "D": draw(dim, device=device),
        "z": sequences(dim),
        "delta_bias": draw(dim, device=device) - 1,
        "delta_softplus": True,
    }


@pytest.mark.parametrize("number", range(12))
def test_seeded_scans(device, providers, number):
    rng, dtype = random.Random(number), FLOATS[number % 3]
    groups, scale = rng.choice([(), (1,), (3,)]), 1 if device == "cpu" else 9
    sizes = (
        rng.randint(1, 3),
        3 * rng.randint(1, 2 * scale),
        rng.randint(1, 70 * scale),
        rng.choice([1, 5, 16]),
    )
    inputs = scan_inputs(device, dtype, *sizes, groups)
    for name in ("D", "z", "delta_bias"):
        inputs[name] = rng.choice([inputs[name], inputs[name], None])
    for name in ("B", "C", "z") if number % 2 else ():  # as transformers passes them
        inputs[name] = None if inputs[name] is None else inputs[name].mT.contiguous().mT
    out, last = assert_agrees(
        selective_scan_fn, oracle.scan, inputs | {"return_last_state": True}, TOLERANCES[dtype]
    )
    assert (out.dtype, last.dtype) == (dtype, F32)
    assert providers.of("ssm.forward") == providers.of("ssm.backward") == {f"ssm.{device}"}


@pytest.mark.gpu
@pytest.mark.parametrize("is_channel_last", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [(1, 600, 520, 16), (30, 200, 197, 16), (1, 6, 2100, 16), (1, 6, 2100, 1), (2, 6, 1100, 40)],
    ids=["a warp to a channel", "many channels", "segments", "one state", "more states than a block holds"],
)
def test_each_way_to_divide_the_work(sizes, is_channel_last):
    inputs = scan_inputs("cuda", F32, *sizes)
    inputs["delta_bias"] -= 5  # so that a state outlasts its tile and its segment
    for name in ("u", "B", "C", "z") if is_channel_last else ():
        inputs[name] = inputs[name].mT.contiguous().mT
    assert_agrees(selective_scan_fn, oracle.scan, inputs | {"return_last_state": True}, TOLERANCES[F32])


def unusual_inputs(device, form):
    inputs = scan_inputs(device, torch.float64 if form == "fp64" else F32, length=9)
    if form == "constant":
        inputs["B"] = draw(6, 3, device=device)
    if form == "other groups":
        inputs["C"] = draw(2, 3, 3, 9, device=device)
    if form == "complex":
        inputs["A"] = torch.complex(inputs["A"], draw(6, 3, device=device))
        inputs["B"], inputs["C"] = draw(2, 3, 18, device=device), torch.randn_like(inputs["A"])
    return inputs


@pytest.mark.parametrize("form", ["constant", "other groups", "complex", "fp64"])
def test_forms_without_a_kernel_run_as_plain_pytorch(device, request, form):
    inputs = unusual_inputs(device, form) | {"return_last_state": True}
    with pytest.raises(kiln.KilnError, match="fallback is error"):
        selective_scan_fn(**inputs)
    request.getfixturevalue("fallbacks")
    assert_agrees(selective_scan_fn, oracle.scan, inputs, TOLERANCES[F32])
    assert_agrees(through(selective_scan_cuda), oracle.scan, unusual_inputs(device, form), TOLERANCES[F32])


@pytest.mark.parametrize("function", [selective_scan_fn, selective_scan_ref])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("delta", (2, 6, 1)), ("A", (1, 3)), ("B", (2, 4, 3, 70)), ("D", (1,)), ("z", (1, 6, 70))],
)
def test_a_shape_that_would_broadcast_is_refused(device, fallbacks, function, name, shape):
    with pytest.raises(kiln.InvalidError):
        function(**scan_inputs(device) | {name: draw(*shape, device=device)})


@pytest.mark.parametrize("function", [selective_scan_fn, selective_scan_ref])
@pytest.mark.parametrize("form", ["constant", "complex", "fp64"])
def test_an_imaginary_part_is_never_dropped(device, fallbacks, function, form):
    inputs = unusual_inputs(device, form)
    for name in "delta", "B", "C", "D", "z", "delta_bias":
        if not inputs[name].is_complex():
            with pytest.raises(kiln.InvalidError):
                function(**inputs | {name: inputs[name].to(torch.complex64)})


def test_the_extension_takes_no_steps_with_constant_weights(device, fallbacks):
    u, A = torch.ones(2, 6, 0, device=device), -torch.ones(6, 3, device=device)
    y, x = selective_scan_cuda.fwd(u, u, A, A, A, None, None, None, False)
    assert y.shape == u.shape and torch.equal(x[:, :, -1, 1::2], u.new_zeros(2, 6, 3))


@pytest.mark.parametrize("function", [selective_scan_fn, selective_scan_ref])
@pytest.mark.parametrize("empty", ["batch", "length"])
def test_empty_inputs(device, function, empty):
    inputs = scan_inputs(device, **{empty: 0})
    out, last = function(**inputs, return_last_state=True)
    assert out.shape == inputs["u"].shape and last.shape == (len(out), 6, 3) and not last.any()


def through(module, out_float=False, keeps_x=True):
    """selective_scan_fn as a fork would write it, on one of the extension modules."""

    class Scan(torch.autograd.Function):
        @staticmethod
        def forward(ctx, u, delta, A, B, C, D, z, delta_bias, softplus):
            if z is not None:
                y, x, out = module.fwd(u, delta, A, B, C, D, z, delta_bias, softplus)
            else:
                oflex = (out_float,) if module is selective_scan_cuda_oflex else ()
                y, x = out, _ = module.fwd(u, delta, A, B, C, D, delta_bias, softplus, 1, *oflex)
            ctx.save_for_backward(u, delta, A, B, C, D, z, delta_bias, x if keeps_x else None, y)
            return out

        @staticmethod
        def backward(ctx, dout):
            *inputs, z, delta_bias, x, y = ctx.saved_tensors
            if z is None:
                *gradients, dbias = module.bwd(*inputs, delta_bias, dout, x, True, 1)
                return *gradients, None, dbias, None
            *gradients, dbias, dz = module.bwd(*inputs, z, delta_bias, dout, x, y, None, True, False)
            return *gradients, dz, dbias, None

    return lambda **inputs: Scan.apply(*inputs.values())


@pytest.mark.parametrize("module", [selective_scan_cuda, selective_scan_cuda_core, selective_scan_cuda_oflex])
def test_the_argument_lists_of_vmamba(device, module):
    inputs = scan_inputs(device, length=131) | {"z": None}
    assert_agrees(through(module), oracle.scan, inputs, TOLERANCES[F32])


def test_oflex_widens_its_result_and_shares_rows_of_delta(device):
    inputs = scan_inputs(device, torch.bfloat16) | {"z": None}
    inputs |= {
        name: inputs[name][..., :2, :] if name == "delta" else inputs[name][:2]
        for name in ("delta", "delta_bias")
    }
    (out,) = assert_agrees(
        through(selective_scan_cuda_oflex, True), oracle.scan, inputs, TOLERANCES[torch.bfloat16]
    )
    assert out.dtype == F32 and out.is_contiguous()


@pytest.mark.parametrize("way", ["as it is", "copied", "dropped"])
def test_whatever_becomes_of_x_the_gradients_hold(device, way):
    keep = (lambda tensor: tensor.contiguous()) if way == "copied" else (lambda tensor: tensor)
    with torch.autograd.graph.saved_tensors_hooks(keep, keep):
        function = through(selective_scan_cuda, keeps_x=way != "dropped")
        assert_agrees(function, oracle.scan, scan_inputs(device, length=131), TOLERANCES[F32])


def test_the_layouts_that_forks_rely_on(device):
    inputs = scan_inputs(device)
    inputs["delta"] = inputs["delta"].transpose(0, 1).contiguous().transpose(0, 1)
    y, x, out = selective_scan_cuda.fwd(*inputs.values())
    assert y.stride() == inputs["delta"].stride() and out.stride() == inputs["z"].stride()
    expected = selective_scan_ref(**inputs | {"z": None}, return_last_state=True)
    torch.testing.assert_close((y, x[:, :, -1, 1::2]), expected, rtol=1e-4, atol=1e-4)

    dxz, tensors = torch.zeros(2, 12, 70, device=device), list(inputs.values())[:8]
    *_, dz, again = selective_scan_cuda.bwd(*tensors, torch.ones_like(y), x, y, dxz[:, 6:], True, True)
    assert dz.data_ptr() == dxz[:, 6:].data_ptr() and dxz[:, 6:].any() and not dxz[:, :6].any()
    torch.testing.assert_close(again, out)


def inner_inputs(device, dtype=F32, varying=2):
    def weight(*shape):
        return draw(*shape, device=device, dtype=dtype, scale=0.3)

    return {
        "xz": draw(2, 67, 16, device=device, dtype=dtype).mT,
        "conv1d_weight": weight(8, 1, 4),
        "conv1d_bias": weight(8),
        "x_proj_weight": weight(3 + varying * 4, 8),
        "delta_proj_weight": weight(8, 3),
        "out_proj_weight": weight(5, 8),
        "out_proj_bias": weight(5),
        "A": rates(8, 4, device=device),
        "D": draw(8, device=device),
        "delta_bias": draw(8, device=device),
    }


@pytest.mark.parametrize(
    "extras",
    [
        {},
        {"conv1d_bias": None, "out_proj_bias": None, "D": None, "delta_bias": None},
        {"checkpoint_lvl": 0},
        {"B_proj_bias": (4,), "C_proj_bias": (4,)},
        {"b_rms_weight": (4,), "c_rms_weight": (4,), "dt_rms_weight": (8,)},
        {"B": (2, 2, 4, 67), "C": (2, 2, 4, 67)},
    ],
    ids=" ".join,
)
def test_inner(device, providers, extras):
    inputs = inner_inputs(device, varying=0 if "B" in extras else 2)
    inputs |= {
        name: draw(*value, device=device) if isinstance(value, tuple) else value
        for name, value in extras.items()
    }
    assert_agrees(mamba_inner_fn, oracle.inner, inputs, 5 * TOLERANCES[F32])
    assert providers.of("ssm.backward") == {f"ssm.{device}"}


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
def test_inner_takes_any_order_of_axes_in_memory(device, order):
    inputs = inner_inputs(device)
    inputs["xz"] = inputs["xz"].permute(order).contiguous().movedim((0, 1, 2), order)
    assert_agrees(mamba_inner_fn, oracle.inner, inputs, 5 * TOLERANCES[F32])


def test_inner_takes_an_fp32_bias_with_narrow_weights(device):
    inputs = inner_inputs(device, torch.bfloat16) | {"out_proj_bias": draw(5, device=device)}
    (out,) = assert_agrees(mamba_inner_fn, oracle.inner, inputs, 2 * TOLERANCES[torch.bfloat16])
    assert out.dtype == torch.bfloat16


def test_inner_with_no_states_is_its_skip_connection():
    inputs = inner_inputs("cpu")
    skipping = inputs | {"x_proj_weight": torch.zeros_like(inputs["x_proj_weight"])}
    inputs |= {"x_proj_weight": inputs["x_proj_weight"][:3], "A": inputs["A"][:, :0]}
    torch.testing.assert_close(mamba_inner_fn(**inputs), oracle.inner(**skipping))


def test_inner_with_a_constant_b(device, fallbacks):
    inputs = inner_inputs(device, varying=1) | {"B": draw(8, 4, device=device)}
    assert_agrees(mamba_inner_fn, oracle.inner, inputs, 5 * TOLERANCES[F32])


def test_inner_keeps_little_more_than_its_input(device):
    inputs, kept = inner_inputs(device), []
    inputs["xz"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
        mamba_inner_fn(**inputs)
    assert 0 < sum(kept) < 2 * inputs["xz"].numel()


def test_the_references_never_call_kiln(device, providers):
    assert_agrees(selective_scan_ref, oracle.scan, scan_inputs(device), TOLERANCES[F32])
    assert_agrees(mamba_inner_ref, oracle.inner, inner_inputs(device), 5 * TOLERANCES[F32])
    inputs = scan_inputs(device)
    check_steps(selective_state_update_ref, inputs, F32)
    assert not providers.rows


def check_steps(update, inputs, state_dtype, **options):
    """Step by step, an update gives what the scan gives."""
    u, delta, A, B, C, D, z, bias, softplus = inputs.values()
    state = torch.zeros(len(u), *A.shape, device=u.device, dtype=state_dtype)
    steps = zip(*(each.unbind(-1) for each in (u, delta, B, C, z)))
    out = torch.stack(
        [update(state, x, dt, A, b, c, D, gate, bias, softplus, **options) for x, dt, b, c, gate in steps], 2
    )
    exact = (each.cpu().double() if isinstance(each, torch.Tensor) else each for each in inputs.values())
    for actual, expected in zip((out, state), oracle.scan(*exact, return_last_state=True)):
        assert_near(actual, expected, max(TOLERANCES[u.dtype], TOLERANCES[state_dtype]))


@pytest.mark.parametrize(("dtype", "state_dtype"), [(F32, F32), (torch.bfloat16, F32), (F32, torch.float16)])
@pytest.mark.parametrize("optional", [{}, {"D": None, "delta_bias": None}])
def test_updates_continue_the_scan(device, providers, dtype, state_dtype, optional):
    check_steps(
        selective_state_update, scan_inputs(device, dtype, length=6, groups=()) | optional, state_dtype
    )
    assert providers.of("ssm.update") == {f"ssm.{device}"}


@pytest.mark.parametrize("dtype", [F32, torch.float64])
def test_a_padding_slot_leaves_the_pool_alone(device, fallbacks, dtype):
    pool, ones = (
        torch.full((3, 1, 96), 8, device=device, dtype=dtype),
        torch.ones(2, 96, device=device, dtype=dtype),
    )
    x, indices = ones[:, :1], torch.tensor([1, -1], device=device, dtype=torch.int32)
    out = selective_state_update(
        pool, x, x, -math.log(2) * ones[:1], ones, ones / 96, state_batch_indices=indices
    )
    assert out.flatten().tolist() == pytest.approx([5, 0])
    assert pool.flatten().tolist() == pytest.approx([8] * 96 + [5] * 96 + [8] * 96)


@pytest.mark.parametrize("allows_fallbacks", [False, True])
def test_a_state_that_autograd_may_not_write_advances_all_the_same(device, request, allows_fallbacks):
    if allows_fallbacks:
        request.getfixturevalue("fallbacks")
    states, x = torch.zeros(2, 1, 1, 1, device=device), torch.ones(1, 1, device=device, requires_grad=True)
    out = selective_state_update(states.unbind()[1], x, 2 * x, -x, x, x)
    assert out.item() == 2 and not out.requires_grad and states.flatten().tolist() == [0, 2]


def test_gradients_flow_through_updates(device, fallbacks):
    def by_steps(u, delta, A, B, C, D, z, delta_bias, delta_softplus):
        state, steps = u.new_zeros(len(u), *A.shape), zip(*(each.unbind(-1) for each in (u, delta, B, C, z)))
        outs = [
            selective_state_update(state, x, dt, A, b, c, D, gate, delta_bias, True)
            for x, dt, b, c, gate in steps
        ]
        return torch.stack(outs, 2)

    assert_agrees(by_steps, oracle.scan, scan_inputs(device, length=4, groups=()), TOLERANCES[F32])
