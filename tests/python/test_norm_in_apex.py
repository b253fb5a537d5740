"""apex.normalization and fused_layer_norm_cuda, as their callers use them."""

import copy
import inspect
import pickle

import pytest
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fused_layer_norm_cuda as native
import torch
from apex.normalization import FusedLayerNorm, FusedRMSNorm, MixedFusedLayerNorm, MixedFusedRMSNorm
from apex.normalization import fused_layer_norm as functions
from norm_oracle import assert_near, gradients, in_fp64, leaf, norm

MODULES = [FusedLayerNorm, FusedRMSNorm, MixedFusedLayerNorm, MixedFusedRMSNorm]
every_module = pytest.mark.parametrize("kind", MODULES)
SHAPE = (4, 6)


def trained(kind, device, **options):
    module = kind(SHAPE, **options).to(device)
    for parameter in module.parameters():
        torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return module


def check(call, x, parameters, rms, eps=1e-5):
    exact = in_fp64(x, *parameters)
    out, expected = call(x), norm(exact[0], SHAPE, *exact[1:], eps=eps, rms=rms)
    assert_near(out, expected)
    douts = [torch.randn_like(out)]
    for got, wanted in zip(gradients([out], [x, *parameters], douts), gradients([expected], exact, douts)):
        assert_near(got, wanted)


def check_module(call, module, device, rows=5):
    check(
        call, leaf(rows, *SHAPE, device=device), list(module.parameters()), isinstance(module, FusedRMSNorm)
    )


@every_module
@pytest.mark.parametrize("memory_efficient", [False, True])
def test_modules(device, providers, kind, memory_efficient):
    module = trained(kind, device, memory_efficient=memory_efficient)
    check_module(module, module, device)
    assert providers.of("norm.forward") == providers.of("norm.backward") == {f"norm.{device}"}


@pytest.mark.parametrize("kind", MODULES[:2])
def test_modules_without_weights(device, kind):
    module = kind(normalized_shape=SHAPE, elementwise_affine=False)
    assert module.weight is None and not module.state_dict()
    check_module(module, module, device)


def test_what_a_new_module_holds():
    layer, rms = pickle.loads(pickle.dumps(FusedLayerNorm(2))), copy.deepcopy(MixedFusedRMSNorm(2))
    assert {name: value.tolist() for name, value in layer.state_dict().items()} == {
        "weight": [1, 1],
        "bias": [0, 0],
    }
    assert rms.weight.tolist() == [1, 1] and not hasattr(rms, "bias")
    assert repr(layer) == "FusedLayerNorm(torch.Size([2]), eps=1e-05, elementwise_affine=True)"
    with pytest.raises(RuntimeError, match="elementwise_affine"):
        MixedFusedLayerNorm(2, elementwise_affine=False)
    with pytest.warns(UserWarning, match="elementwise_affine"):
        MixedFusedRMSNorm(2, elementwise_affine=True)


@pytest.mark.parametrize("memory_efficient", [False, True])
def test_memory_efficient_keeps_the_output_instead(memory_efficient):
    x, kept = leaf(5, 8, device="cpu"), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.data_ptr()), lambda _: None
    ):
        out = FusedLayerNorm(8, memory_efficient=memory_efficient)(x)
    assert (x.data_ptr() in kept, out.data_ptr() in kept) == (not memory_efficient, memory_efficient)


def test_mixed_dtypes_as_t5_feeds_them(device):
    x = torch.tensor([300000.0, 400000.0], device=device)
    out = FusedRMSNorm(2).half().to(device)(x)
    assert out.dtype == torch.half and out.tolist() == [0.8486328125, 1.1318359375]
    assert torch.equal(out, functions.manual_rms_norm(x, (2,), out.new_ones(2), 1e-5))
    assert MixedFusedLayerNorm(2).half().to(device)(x).dtype == torch.half
    assert FusedLayerNorm(2).half().to(device)(x).dtype == torch.float


@pytest.mark.parametrize(
    ("function", "autograd_function", "count"),
    [
        ("fused_layer_norm", "FusedLayerNormFunction", 0),
        ("fused_layer_norm_affine", "FusedLayerNormAffineFunction", 2),
        ("mixed_dtype_fused_layer_norm_affine", "FusedLayerNormAffineMixedDtypesFunction", 2),
        ("fused_rms_norm", "FusedRMSNormFunction", 0),
        ("fused_rms_norm_affine", "FusedRMSNormAffineFunction", 1),
        ("mixed_dtype_fused_rms_norm_affine", "FusedRMSNormAffineMixedDtypesFunction", 1),
    ],
)
def test_functions(device, function, autograd_function, count):
    call, applied = getattr(functions, function), getattr(functions, autograd_function)
    x, parameters = leaf(5, *SHAPE, device=device), list(trained(FusedLayerNorm, device).parameters())[:count]
    rms = "rms" in function
    check(lambda x: call(x, *parameters, SHAPE), x, parameters, rms, 1e-6)
    check(lambda x: applied.apply(x, *parameters, SHAPE, 0.1), x, parameters, rms, 0.1)
    check(lambda x: applied.apply(x, *parameters, SHAPE, 0.1, True), x, parameters, rms, 0.1)
    assert "memory_efficient" in inspect.getfullargspec(applied.forward).args


@pytest.mark.parametrize(("prefix", "count"), [("", 0), ("", 2), ("rms_", 0), ("rms_", 1)])
@pytest.mark.parametrize("memory_efficient", [False, True])
def test_native_module(device, prefix, count, memory_efficient):
    x, dout = torch.randn(2, 3, 5, *SHAPE, device=device)
    parameters, suffix = (
        list(trained(FusedLayerNorm, device).parameters())[:count],
        "_affine" if count else "",
    )
    exact = in_fp64(x, *parameters)
    expected = norm(exact[0], SHAPE, *exact[1:], eps=0.1, rms=bool(prefix))
    out, *statistics = getattr(native, f"{prefix}forward{suffix}")(x, SHAPE, *parameters, 0.1)
    assert_near(out, expected)
    rows = exact[0].reshape(15, 24)
    variance = rows.square().mean(1) if prefix else rows.var(1, correction=0)
    for got, wanted in zip(statistics[::-1], [(variance + 0.1).rsqrt(), rows.mean(1)]):
        assert_near(got, wanted)
    saved = out if memory_efficient else x
    results = getattr(native, f"{prefix}backward{suffix}")(
        dout, *statistics, saved, SHAPE, *parameters, 0.1, memory_efficient
    )
    for got, wanted in zip(results if count else [results], gradients([expected], exact, [dout])):
        assert_near(got, wanted)
    if count:
        halves = [parameter.half() for parameter in parameters]
        out, *_ = getattr(native, f"{prefix}forward_affine_mixed_dtypes")(x, SHAPE, *halves, 0.1)
        assert out.dtype == torch.half
        assert_near(out, expected)


@every_module
def test_compiles_whole_for_any_row_count(device, kind):
    torch.compiler.reset()
    module = trained(kind, device)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for rows in 5, 7:
        check_module(compiled, module, device, rows)


@every_module
@pytest.mark.filterwarnings("error:.*trace", "ignore::DeprecationWarning")
def test_traces_scripts_exports_and_maps(kind, fallbacks):
    module, x = trained(kind, "cpu"), torch.randn(5, *SHAPE)
    exported = torch.export.export(module, (x,)).module()
    calls = [exported, torch.vmap(module)]
    if hasattr(getattr(torch, "jit", None), "trace"):
        calls += torch.jit.trace(module, x), torch.jit.script(module)
    for call in calls:
        torch.testing.assert_close(call(2 * x + 1), module(2 * x + 1))


@pytest.mark.gpu
@every_module
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rows", [5, 2**18 // 24 + 1])
def test_autocast_lowers_the_input_and_the_result(kind, dtype, rows):
    torch.compiler.reset()
    module, x = trained(kind, "cuda"), leaf(rows, *SHAPE, device="cuda")
    with torch.autocast("cuda", dtype):
        out, compiled = module(x), torch.compile(module, fullgraph=True, backend="aot_eager")(x)
    assert out.dtype == compiled.dtype == dtype
    exact = in_fp64(x.to(dtype), *module.parameters())
    expected = norm(exact[0], SHAPE, *exact[1:], rms=isinstance(module, FusedRMSNorm))
    assert_near(out, expected)
    assert_near(compiled, out)
    douts = [torch.randn_like(out)]
    for got, wanted in zip(
        gradients([out], [x, *module.parameters()], douts), gradients([expected], exact, douts)
    ):
        assert got.dtype == torch.float
        assert_near(got, wanted, 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", MODULES[:2])
def test_a_small_call_under_autocast_is_the_same_by_every_route(kind, fallbacks):
    module, x = trained(kind, "cuda"), leaf(5, *SHAPE, device="cuda")
    dout = torch.randn_like(x).half()
    with torch.autocast("cuda"):
        out = module(x)
        with FlopCounterMode(display=False):
            watched = checkpoint(module, x, use_reentrant=False)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.detach()))).tangent
    (batched,) = torch.autograd.grad(out, x, dout[None], retain_graph=True, is_grads_batched=True)
    (dx,) = gradients([out], [x], [dout])
    assert_near(gradients([watched], [x], [dout])[0], dx, 1e-4)
    assert_near(batched[0], dx, 1e-4)
    assert tangent.abs().max() < 0.01  # since scaling x changes no norm


def test_t5_generates_the_same_tokens(providers):
    transformers = pytest.importorskip("transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    except OSError as error:
        pytest.skip(f"google-t5/t5-small cannot be downloaded: {error}")
    prompts = [
        "translate English to German: The oven is hot.",
        "translate English to French: I fire clay pots.",
    ]
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    expected = model.generate(**inputs, max_new_tokens=16)
    assert expected.shape[1] > 5 and not providers.of("norm.forward")

    norms = {name: module for name, module in model.named_modules() if name.endswith("layer_norm")}
    assert len(norms) == 32
    for name, original in norms.items():
        fused = FusedRMSNorm(model.config.d_model, eps=model.config.layer_norm_epsilon)
        fused.load_state_dict(original.state_dict())
        model.set_submodule(name, fused)
    assert torch.equal(model.generate(**inputs, max_new_tokens=16), expected)
    assert providers.of("norm.forward") == {"norm.cpu"}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@every_module
def test_only_a_small_call_with_gradients_takes_pytorchs_op(kind, dtype, fallbacks, providers):
    module = trained(kind, "cuda").to(dtype)

    def runs_kernel(rows, x_dtype=dtype):
        providers.rows.clear()
        x = torch.randn(rows, *SHAPE, device="cuda", dtype=x_dtype)
        exact = in_fp64(x, *module.parameters())
        assert_near(module(x), norm(exact[0], SHAPE, *exact[1:], rms=isinstance(module, FusedRMSNorm)))
        return bool(providers.kernels())

    is_fused = issubclass(kind, FusedLayerNorm) or torch.__version__ >= "2.9"
    assert runs_kernel(5) != is_fused
    assert runs_kernel(2**18 // 24 + 1) and runs_kernel(5, torch.half)
    with torch.no_grad():
        assert runs_kernel(5)
    with torch.autocast("cuda", torch.bfloat16):
        assert runs_kernel(5, torch.bfloat16)


def test_fp32_parameters_for_a_16_bit_input_on_the_cpu(fallbacks):
    module, x = trained(FusedLayerNorm, "cpu"), leaf(5, *SHAPE, device="cpu", dtype=torch.bfloat16)
    exact = in_fp64(x, *module.parameters())
    out, expected = module(x), norm(exact[0], SHAPE, *exact[1:])
    assert out.dtype == x.dtype
    assert_near(out, expected)
    dx = torch.vmap(torch.func.grad(lambda row: module(row).sum()))(x)
    assert_near(dx, torch.autograd.grad(expected.sum(), exact[0])[0])
