"""fla.ops.gated_delta_rule against an fp64 recurrence, within FLA's own bounds; and fla.modules."""

import importlib
import math
import pickle

import pytest
import torch.nn.functional as F

import kiln
import torch
from delta_rule_oracle import check, random_inputs, recurrence, results_of
from fla.modules import FusedRMSNormGated, ShortConvolution
from fla.ops.gated_delta_rule import chunk_gated_delta_rule as chunk
from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as recurrent

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
LOG_HALF = math.log(0.5)
both_rules = pytest.mark.parametrize("rule", [chunk, recurrent], ids=["chunk", "recurrent"])


def providers_for(way):
    return set() if way == "formula" else {f"delta_rule.{way}"}


# Batch, length, key heads, heads, key_dim and value_dim.
SHAPES = {"one_token": (2, 1, 2, 2, 16, 16), "grouped": (2, 70, 1, 2, 16, 24), "odd": (1, 131, 3, 3, 20, 7)}


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_values_and_gradients(place, way, shape, dtype, providers):
    check(chunk, random_inputs(place, dtype, *shape))
    assert providers.of("delta_rule.forward") == providers.of("delta_rule.backward") == providers_for(way)


@pytest.mark.parametrize("spread", [0.3, 0.03, 0])
def test_near_equal_keys_with_beta_near_1_and_no_decay(place, spread):
    inputs = random_inputs(place, BF16, 1, 130, 2, 2, 16, 16)
    inputs["k"] = inputs["k"][:, :1] + spread * inputs["k"]
    inputs |= {"g": torch.zeros_like(inputs["g"]), "beta": 1 - 0.02 * inputs["beta"]}
    check(chunk, inputs, slack=2)


@both_rules
def test_fused_gates_packing_and_transposed_states(place, rule):
    inputs = random_inputs(place, BF16, 1, 150, 1, 2, 32, 16, sequences=4)
    inputs |= {
        "g": torch.randn_like(inputs["beta"]),
        "beta": torch.randn_like(inputs["beta"]),
        "A_log": torch.tensor([-3.0, -1], device=place),
        "dt_bias": torch.randn(2, device=place),
        "initial_state": inputs["initial_state"].mT.contiguous(),
        "cu_seqlens": torch.tensor([0, 3, 3, 80, 140], device=place),
        "scale": 0.3,
    }
    flags = "use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval", "state_v_first"
    check(rule, inputs | dict.fromkeys(flags, True))


def test_decoding_continues_a_prompt_and_leaves_its_state(place, way, providers):
    inputs = random_inputs(place, F32, 2, 70, 2, 4, 32, 16)
    state = inputs.pop("initial_state")
    options = {"use_qk_l2norm_in_kernel": inputs.pop("use_qk_l2norm_in_kernel")}
    expected = recurrence(
        **{name: x.double() for name, x in inputs.items()}, initial_state=state.double(), **options
    )
    outs = []
    for rule, span in (chunk, slice(66)), (recurrent, slice(66, 69)), (recurrent, slice(69, 70)):
        before, kept = state, state.clone()
        part = {name: x[:, span] for name, x in inputs.items()}
        out, state = rule(**part, initial_state=before, output_final_state=True, **options)
        assert torch.equal(before, kept)
        outs.append(out)
    torch.testing.assert_close((torch.cat(outs, 1).double(), state.double()), expected, rtol=0, atol=0.01)
    assert recurrent(**part)[1] is None
    assert providers.of("delta_rule.recurrent") == providers_for(way)


def test_decays_and_strengths_by_channel(device, request):
    inputs = random_inputs(device, F32, 2, 9, 1, 2, 8, 6)
    inputs |= {
        "gk": -torch.rand(2, 9, 2, 8, device=device),
        "gv": -inputs["v"].abs(),
        "beta": inputs["v"].sigmoid(),
    }
    torch.testing.assert_close(recurrent(**inputs)[0], recurrence(**inputs)[0], rtol=1e-4, atol=1e-4)
    with pytest.raises(kiln.UnsupportedError, match="gk, gv"):
        results_of(recurrent, inputs)
    request.getfixturevalue("fallbacks")
    check(recurrent, inputs)


def unit_case(device, length, g=LOG_HALF, beta=0.5):
    """q = k = e1, and one value channel of ones."""
    e1 = torch.eye(16, device=device)[0].expand(1, length, 1, 16)
    ones = torch.ones(1, length, 1, device=device)
    return [x.clone().requires_grad_() for x in (e1, e1, ones[..., None], g * ones, beta * ones)]


def assert_values(tensor, values):
    assert tensor.flatten().tolist() == pytest.approx(values, rel=2e-3, abs=2e-3)


def test_known_values(place):
    inputs = unit_case(place, 3)
    out, _ = chunk(*inputs, scale=1)
    _, dk, dv, dg, dbeta = torch.autograd.grad(out.sum(), inputs)
    assert_values(out, [0.5, 0.625, 0.65625])
    assert_values(torch.cat([dv[..., 0], dk[..., 0]]), [0.65625, 0.625, 0.5, 0.65625, 0.3125, 0.1875])
    assert_values(torch.cat([dg, dbeta]), [0, 0.15625, 0.15625, 1.3125, 0.9375, 0.6875])


def test_extreme_decays_and_equal_keys(place):
    inputs = unit_case(place, 65, g=-200)
    out, _ = chunk(*inputs, scale=1)
    for got, value in zip((out, *torch.autograd.grad(out.sum(), inputs[2:])), (0.5, 0.5, 0, 1)):
        assert_values(got, [value] * 65)
    assert_values(chunk(*unit_case(place, 130, g=0), scale=1)[0], [1 - 0.5**t for t in range(1, 131)])
    assert_values(chunk(*unit_case(place, 64, g=0, beta=2), scale=1)[0], [2, 0] * 32)
    q, k, v, g, beta = unit_case(place, 64, g=0, beta=1)
    assert_values(chunk(q, k, v.cumsum(1), g, beta, scale=1)[0], list(range(1, 65)))


def test_empty_sequences_and_tokens_in_none(place):
    inputs, states = unit_case(place, 70), torch.zeros(3, 1, 16, 1, device=place)
    states[0], states[2] = 7, 9
    bounds = torch.tensor([0, 0, 3, 3], dtype=torch.int32, device=place)
    out, final = chunk(*inputs, 1, states, True, cu_seqlens=bounds)
    assert_values(out, [0.5, 0.625, 0.65625] + [0] * 67)
    assert_values(final[:, 0, 0], [7, 0.65625, 9])
    assert not any(gradient[:, 3:].any() for gradient in torch.autograd.grad(out.sum(), inputs))
    out, final = chunk(*(x[:, :0] for x in inputs), 1, states[:1], True)
    assert out.shape == (1, 0, 1, 1) and torch.equal(final, states[:1])
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.sum(), inputs))


@pytest.mark.parametrize(("rule", "requires_grad"), [(chunk, True), (recurrent, False)])
def test_compiles_to_one_graph(device, rule, requires_grad):
    torch.compiler.reset()
    compiled = torch.compile(rule, fullgraph=True, backend="aot_eager", dynamic=True)
    for length in 5, 70:
        inputs = random_inputs(device, BF16, 2, length, 2, 4, 32, 16)
        run = results_of if requires_grad else lambda rule, inputs: rule(**inputs, output_final_state=True)
        torch.testing.assert_close(run(compiled, inputs), run(rule, inputs), rtol=0, atol=0)


def test_what_no_kernel_serves(device, fallbacks):
    inputs = random_inputs(device, torch.float64, 1, 3, 1, 1, 2, 2)
    leaves = [
        inputs[name].double().requires_grad_() for name in ("q", "k", "v", "g", "beta", "initial_state")
    ]

    def function(*leaves):
        return chunk(*leaves[:5], None, leaves[5], True, True)

    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)
    check(chunk, random_inputs(device, BF16, 1, 5, 1, 1, 300, 4))


@both_rules
def test_wrong_arguments(place, rule):
    inputs = random_inputs(place, F32, 2, 3, 2, 2, 4, 4)
    for wrong, message in [
        ({"beta": inputs["beta"][..., :1]}, "beta must"),
        ({"g": inputs["g"][:1]}, "g has shape"),
        ({"initial_state": inputs["initial_state"][:1]}, "initial_state must"),
        ({"cu_seqlens": torch.tensor([0, 1, 3], device=place)}, "must be 1 with cu_seqlens"),
        ({name: torch.cat([inputs[name]] * 2, 2) for name in "qk"}, "multiple"),
        ({"use_gate_in_kernel": True}, "needs A_log"),
        ({"allow_neg_eigval": True}, "needs use_beta_sigmoid"),
    ]:
        with pytest.raises(kiln.InvalidError, match=message):
            rule(**inputs | wrong)


@pytest.mark.parametrize("way", ["cpu", "formula"], indirect=True)
def test_bounds_that_fall_are_refused_on_the_cpu(way):
    with pytest.raises(kiln.InvalidError, match="cu_seqlens falls"):
        chunk(*unit_case("cpu", 9), cu_seqlens=torch.tensor([0, 7, 3]))


def test_what_is_absent_says_so():
    with pytest.raises(NotImplementedError, match="return_intermediate_states"):
        chunk(*unit_case("cpu", 1), return_intermediate_states=True)
    for name in "fla.layers", "fla.models", "fla.ops.kda", "fla.modules.l2norm", "fla.utils":
        with pytest.raises(ModuleNotFoundError, match=name):
            importlib.import_module(name)


@pytest.mark.gpu
def test_gradients_repeat_and_a_graph_replays():
    inputs = random_inputs("cuda", BF16, 1, 700, 2, 4, 128, 128, sequences=2)
    inputs["cu_seqlens"] = torch.tensor([0, 300, 700], device="cuda")
    results_of(chunk, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, _ = chunk(**inputs)
    inputs["cu_seqlens"][1] = 77
    graph.replay()
    first = results_of(chunk, inputs)
    assert torch.equal(out, first["out"])
    for _ in range(5):
        torch.testing.assert_close(results_of(chunk, inputs), first, rtol=0, atol=0)


@pytest.mark.parametrize("activation", ["swish", "sigmoid"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_gated_norm(device, activation, has_residual, providers):
    module = pickle.loads(pickle.dumps(FusedRMSNormGated(24, eps=0.1, activation=activation, device=device)))
    assert list(module.state_dict()) == ["weight"] and module.weight.eq(1).all()
    torch.nn.init.normal_(module.weight)
    inputs = [x.requires_grad_() for x in torch.randn(3, 2, 5, 24, device=device)][: 2 + has_residual]
    x, g, *residual = inputs
    total = (x + sum(residual)).double()
    gate = F.silu(g.double()) if activation == "swish" else g.double().sigmoid()
    expected = total / (total.square().mean(-1, keepdim=True) + 0.1).sqrt() * module.weight * gate, total
    got = module(x, g.flatten(0, 1), *residual, prenorm=True)
    gradients = [
        torch.autograd.grad((out.sin() * s).sum(), [*inputs, module.weight]) for out, s in (got, expected)
    ]
    torch.testing.assert_close(
        (got, gradients[0]), (expected, gradients[1]), rtol=1e-4, atol=1e-4, check_dtype=False
    )
    assert providers.of("norm.gated_backward") == {f"norm.{device}"}


def test_gated_norms_dtypes(device):
    module, x = FusedRMSNormGated(8, elementwise_affine=False), torch.randn(2, 8).to(device, BF16)
    assert not module.state_dict() and module(x, x).dtype == BF16
    assert [y.dtype for y in module(x, x, prenorm=True, residual_in_fp32=True)] == [BF16, F32]
    assert [y.dtype for y in module(x, x, x.float(), prenorm=True)] == [BF16, F32]
    assert [y.dtype for y in module(x, x, x, prenorm=True)] == [BF16, BF16]
    with pytest.raises(ValueError, match="relu"):
        FusedRMSNormGated(8, activation="relu")


@pytest.mark.gpu
def test_a_gated_norm_made_on_the_gpu_serves_a_model_on_the_cpu():
    x = torch.randn(2, 8)
    assert torch.equal(FusedRMSNormGated(8, device=0)(x, x), FusedRMSNormGated(8)(x, x))


def summing_convolution(device):
    """out[t] = 0.5 + 100 x[t - 2] + 10 x[t - 1] + x[t]"""
    module = ShortConvolution(1, 3, bias=True, activation=None, device=device)
    module.load_state_dict({"weight": torch.tensor([[[100.0, 10, 1]]]), "bias": torch.tensor([0.5])})
    return module, torch.arange(1.0, 6, device=device).view(1, 5, 1)


def test_short_convolution_continues_from_its_cache(device):
    module, x = summing_convolution(device)
    first, cache = module(x[:, :2], output_final_state=True)
    second, later = module(x[:, 2:4], cache=cache, output_final_state=True, use_precomputed=True)
    with torch.no_grad():
        third, nothing = module(x[:, 4:], cache=later)
    assert torch.cat([first, second, third], 1).flatten().tolist() == [1.5, 12.5, 123.5, 234.5, 345.5]
    assert (cache.flatten().tolist(), later.flatten().tolist(), nothing) == ([0, 1, 2], [3, 4, 5], None)


@pytest.mark.parametrize(("bounds", "expected"), [([0, 1, 2], [0, 0, 1, 0, 0, 2]), ([0, 0, 2], [0] * 6)])
@torch.no_grad()
def test_short_convolution_writes_to_its_cache_only_for_one_token_each(device, bounds, expected):
    (module, x), cache = summing_convolution(device), torch.zeros(2, 1, 3, device=device)
    module(x[:, :2], cache=cache, cu_seqlens=torch.tensor(bounds, device=device))
    assert cache.flatten().tolist() == expected


def test_short_convolutions_options(device):
    module, x = summing_convolution(device)
    bounds = torch.tensor([0, 2, 2, 5], device=device)
    out, cache = module(x, residual=-x, cu_seqlens=bounds, output_final_state=True)
    assert out.flatten().tolist() == [0.5, 10.5, 0.5, 30.5, 340.5]
    assert cache.squeeze(1).tolist() == [[0, 1, 2], [0, 0, 0], [3, 4, 5]]
    module.activation = "silu"
    expected = F.silu(torch.tensor([0.5, 0.5, 3.5, 34.5, 345.5], device=device))
    torch.testing.assert_close(module(x, mask=x[..., 0] > 2)[0].flatten(), expected)
    with pytest.raises(kiln.InvalidError, match="cache must"):
        module(x, cache=cache)
