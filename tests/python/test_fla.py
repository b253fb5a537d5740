"""fla.ops.gated_delta_rule against an fp64 recurrence, within FLA's own bounds; and the gated norm."""

import importlib
import math
import pickle

import pytest
import torch.nn.functional as F

import kiln
import torch
from delta_rule_oracle import recurrence
from fla.modules import FusedRMSNormGated
from fla.ops.gated_delta_rule import chunk_gated_delta_rule as chunk
from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as recurrent

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
LOG_HALF = math.log(0.5)
# On the RMS error over the RMS of the exact value. The others are 0.008.
BOUNDS = {"out": 0.005, "dg": 0.02, "dbeta": 0.02, "dA_log": 0.02, "ddt_bias": 0.02}
both_rules = pytest.mark.parametrize("rule", [chunk, recurrent], ids=["chunk", "recurrent"])


@pytest.fixture
def place(way):
    return "cuda" if way == "cuda" else "cpu"


def providers_for(way):
    return set() if way == "formula" else {f"delta_rule.{way}"}


def random_inputs(device, dtype, batch, length, key_heads, heads, key_dim, value_dim, sequences=None):
    """q, k and v are slices of one row, as models have them."""
    widths = [key_heads * key_dim] * 2 + [heads * value_dim]
    q, k, v = torch.randn(batch, length, sum(widths)).to(device, dtype).split(widths, -1)
    return {
        "q": q.unflatten(-1, (key_heads, -1)),
        "k": k.unflatten(-1, (key_heads, -1)),
        "v": v.unflatten(-1, (heads, -1)),
        "g": F.logsigmoid(torch.randn(batch, length, heads) + 3).to(device),
        "beta": torch.rand(batch, length, heads).to(device, dtype),
        "initial_state": torch.randn(sequences or batch, heads, key_dim, value_dim).to(device),
        "use_qk_l2norm_in_kernel": True,
    }


def results_of(rule, inputs, widen=False):
    """The outputs, and the gradient of each real input, by name."""
    leaves = {
        name: (value.double() if widen else value).detach().requires_grad_()
        for name, value in inputs.items()
        if torch.is_tensor(value) and value.is_floating_point()
    }
    out, state = rule(**(inputs | leaves), output_final_state=True)
    generator = torch.Generator().manual_seed(1)
    douts = [torch.randn(x.shape, generator=generator).to(inputs["v"]).to(x.dtype) for x in (out, state)]
    gradients = torch.autograd.grad([out, state], list(leaves.values()), douts)
    return {"out": out, "state": state} | {f"d{name}": value for name, value in zip(leaves, gradients)}


def check(rule, inputs, slack=1):
    got, expected = results_of(rule, inputs), results_of(recurrence, inputs, widen=True)
    assert (got["out"].dtype, got["state"].dtype) == (inputs["q"].dtype, F32)
    errors = {name: ((got[name] - exact).norm() / exact.norm()).item() for name, exact in expected.items()}
    print({name: round(error, 5) for name, error in errors.items()})
    assert not {name: e for name, e in errors.items() if not e <= slack * BOUNDS.get(name, 0.008)}


# Batch, length, key heads, heads, key_dim and value_dim.
SMALL = {"one_token": (2, 1, 2, 2, 16, 16), "grouped": (2, 70, 1, 2, 16, 24), "odd": (1, 131, 3, 3, 20, 7)}
LARGE = {
    "qwen": (2, 300, 2, 4, 128, 128),
    "olmo": (1, 200, 2, 2, 96, 192),
    "sixty": (1, 63, 3, 3, 60, 60),
    "widest": (1, 130, 1, 1, 256, 256),
    "long": (1, 2000, 2, 2, 128, 128),
}
every_dtype = pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)


@every_dtype
@pytest.mark.parametrize("shape", SMALL.values(), ids=SMALL)
def test_values_and_gradients(place, way, shape, dtype, providers):
    check(chunk, random_inputs(place, dtype, *shape))
    assert providers.of("delta_rule.forward") == providers.of("delta_rule.backward") == providers_for(way)


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize("shape", LARGE.values(), ids=LARGE)
def test_the_sizes_of_real_models(shape, dtype):
    check(chunk, random_inputs("cuda", dtype, *shape))


@pytest.mark.parametrize("spread", [0.3, 0.03, 0])
def test_near_equal_keys_with_beta_near_1_and_no_decay(place, spread):
    width, length = (128, 512) if place == "cuda" else (16, 130)
    inputs = random_inputs(place, BF16, 1, length, 2, 2, width, width)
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
