"""kiln.torch.norm against fp64: values, gradients, dtypes, sizes and layouts."""

import pytest

import kiln
import torch
from gpu_memory import needs_memory
from kiln.torch.norm import (
    AddLayerNorm,
    AddRMSNorm,
    NormFunction,
    add_layer_norm,
    add_rms_norm,
    normalize,
)
from norm_oracle import ROUNDING, assert_near, gradients, in_fp64, leaf, norm

F64, F32, F16, BF16 = ROUNDING
both_norms = pytest.mark.parametrize("rms", [False, True], ids=["layer", "rms"])


def check(x, shape, rms, *, affine=True, weight_dtype=None, dtype=None, memory_efficient=False):
    like = {"device": x.device, "dtype": weight_dtype or x.dtype}
    weight = (torch.rand(shape, **like) + 0.5).requires_grad_() if affine else None
    bias = leaf(*shape, **like) if affine and not rms else None
    inputs, exact = (x, weight, bias), in_fp64(x, weight, bias)
    out = normalize(x, shape, weight, bias, 1e-5, rms, dtype, memory_efficient)
    expected = norm(exact[0], shape, *exact[1:], rms=rms)
    assert out.dtype == (dtype or x.dtype) and out.is_contiguous()
    assert_near(out, expected, ROUNDING[F64 if x.dtype == F64 else F32])
    douts = [torch.randn_like(out)]
    rounding = 4 * ROUNDING[out.dtype] if memory_efficient else ROUNDING[F64 if x.dtype == F64 else F32]
    for got, wanted in zip(gradients([out], inputs, douts), gradients([expected], exact, douts)):
        assert_near(got, wanted, rounding)


@both_norms
@pytest.mark.parametrize("width", [5, 64, 250, 1152, 3072, 4099, 16384, 16392, 70000])
def test_widths(device, providers, rms, width):
    check(leaf(min(1500, 400000 // width), width, device=device, dtype=BF16), (width,), rms)
    assert providers.of("norm.forward") == providers.of("norm.backward") == {f"norm.{device}"}


@both_norms
@pytest.mark.parametrize("dtype", [F64, F32, F16], ids=str)
@pytest.mark.parametrize(("affine", "memory_efficient"), [(True, False), (True, True), (False, True)])
def test_dtypes(device, rms, dtype, affine, memory_efficient):
    x = leaf(3, 11, 8, 40, device=device, dtype=dtype)
    check(x, (8, 40), rms, affine=affine, memory_efficient=memory_efficient)


@pytest.mark.parametrize(
    "dtypes", [(F32, F16, F16), (BF16, F32, BF16), (F16, F32, F32), (F64, BF16, F32)], ids=str
)
@pytest.mark.parametrize("memory_efficient", [False, True])
def test_mixed_dtypes(device, dtypes, memory_efficient):
    x = leaf(33, 320, device=device, dtype=dtypes[0])
    check(x, (320,), False, weight_dtype=dtypes[1], dtype=dtypes[2], memory_efficient=memory_efficient)


VIEWS = {
    "heads_of_qkv": lambda x: x[:, :, 1].transpose(1, 2),
    "unaligned": lambda x: x[..., 1:33],
    "channels_first": lambda x: x.movedim(1, -1),
    "broadcast_rows": lambda x: x[:1, :, 0].expand(4, -1, -1, -1),
    "one_row": lambda x: x[1, 2, 0, 3],
    "no_rows": lambda x: x[:0],
    "no_columns": lambda x: x[..., :0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_layouts(device, view):
    x = VIEWS[view](leaf(2, 9, 3, 4, 64, device=device))
    check(x, x.shape[-1:], False)


def test_one_column(device):
    x, bias = leaf(5, 1, device=device), leaf(1, device=device)
    out = normalize(x, (1,), None, bias)
    out.sum().backward()
    assert torch.equal(out, bias.expand(5, 1)) and not x.grad.any() and bias.grad.item() == 5


@pytest.mark.parametrize("width", [96, 4096, 50000])
def test_a_mean_that_dwarfs_the_spread(device, width):
    check((torch.randn(4, width, device=device) + 1e6).requires_grad_(), (width,), False)


def test_fp16_squares_do_not_overflow(device):
    x = torch.tensor([60000, -60000], device=device, dtype=F16)
    assert normalize(x, (2,), rms=True).tolist() == normalize(x, (2,)).tolist() == [1, -1]


def test_a_zero_weight_gives_finite_gradients_from_the_output(device):
    x, weight = leaf(3, 4, device=device), torch.tensor([1.0, 0, -0.0, 2], device=device, requires_grad=True)
    normalize(x, (4,), weight, memory_efficient=True).sum().backward()
    assert x.grad.isfinite().all() and weight.grad.isfinite().all()


def add_norm(x, residual, weight, bias, rms):
    shape = x.shape[-1:]
    return (
        add_rms_norm(x, residual, shape, weight) if rms else add_layer_norm(x, residual, shape, weight, bias)
    )


@both_norms
@pytest.mark.parametrize("dtypes", [(BF16, BF16), (BF16, F32), (F32, F16), (F32, F64)], ids=str)
def test_residual(device, rms, dtypes):
    x, residual = (leaf(3, 17, 768, device=device, dtype=dtype) for dtype in dtypes)
    inputs = x, residual, leaf(768, device=device), None if rms else leaf(768, device=device)
    out, total = add_norm(*inputs, rms)
    assert out.dtype == x.dtype and total.dtype == (x + residual).dtype and torch.equal(total, x + residual)
    with torch.no_grad():
        assert all(map(torch.equal, add_norm(*inputs, rms), (out, total)))
    exact = in_fp64(total, *inputs[2:])
    expected = norm(exact[0], (768,), *exact[1:], rms=rms)
    assert_near(out, expected)
    douts = torch.randn_like(out), torch.randn_like(total)
    dsum, *others = gradients([expected, exact[0]], exact, douts)
    for got, wanted in zip(gradients([out, total], inputs, douts), [dsum, dsum, *others]):
        assert_near(got, wanted)


@both_norms
def test_either_result_alone_and_second_derivatives(device, rms, fallbacks):
    inputs = [leaf(*shape, device=device, dtype=F64) for shape in [(2, 3), (2, 3), (3,), (3,)]]

    def twice(x, residual, weight, bias):
        out, total = add_norm(x, residual, weight, bias, rms)
        return normalize(out, (3,), weight, bias, rms=rms), total

    assert torch.autograd.gradcheck(twice, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(twice, inputs)


def test_no_second_derivative_from_the_output():
    x = leaf(2, 3, device="cpu")
    with pytest.raises(kiln.UnsupportedError, match="memory_efficient=False"):
        torch.autograd.grad(normalize(x, (3,), memory_efficient=True).sum(), x, create_graph=True)


@pytest.mark.parametrize(
    ("fused", "plain"), [(AddLayerNorm, torch.nn.LayerNorm), (AddRMSNorm, torch.nn.RMSNorm)]
)
def test_modules_load_pytorchs_weights_and_compile(device, fused, plain):
    module, reference = fused(32, device=device), plain(32, eps=1e-5, device=device)
    torch.nn.init.normal_(reference.weight)
    module.load_state_dict(reference.state_dict())
    x, residual = torch.randn(2, 5, 32, device=device)
    torch.testing.assert_close(module(x), (reference(x), x))
    for call in module, torch.compile(module, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(call(x, residual), (reference(x + residual), x + residual))


def test_a_compiled_autograd_function_keeps_its_gradients_when_the_formula_ends_in_a_needless_cast(device):
    inputs = [leaf(*shape, device=device) for shape in ((3, 8), (8,), (8,))]
    call = lambda *inputs: NormFunction.apply(*inputs, (8,), 1e-5, True, F32, False)  # noqa: E731
    out = torch.compile(call, fullgraph=True, backend="aot_eager")(*inputs)
    exact = in_fp64(*inputs)
    expected = norm(exact[0], (8,), *exact[1:], rms=True)
    for got, wanted in zip(
        *(torch.autograd.grad(y.sin().sum(), x) for y, x in ((out, inputs), (expected, exact)))
    ):
        torch.testing.assert_close(got, wanted.float())


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_wrong_shapes_are_refused(device):
    x = torch.ones(2, 4, device=device)
    for wrong in (x, x[0], (4,)), (x, x, (3,)), (x, x, (4,), x[0, :1]):
        with pytest.raises(kiln.InvalidError, match="has shape"):
            add_rms_norm(*wrong)


@pytest.mark.parametrize("dtype", [F64, F32, BF16], ids=str)
def test_an_eps_of_none_is_pytorchs_or_refused(dtype):
    x = torch.randn(2, 8, dtype=dtype) * (1e-8 if dtype == F64 else 1e-3)
    out, total = AddRMSNorm(8, eps=None, dtype=dtype)(x, x)
    assert_near(out, norm(total.double(), [8], eps=torch.finfo(F64 if dtype == F64 else F32).eps, rms=True))
    for call in lambda: normalize(x, 8, eps=None), lambda: add_layer_norm(x, x, 8, eps=None):
        with pytest.raises(kiln.InvalidError, match="eps must be a number"):
            call()


def test_an_int_is_a_shape():
    x = torch.randn(8, 3).T
    assert_near(add_rms_norm(x, x, 8)[0], norm(2 * x.double(), (8,), rms=True))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors(fallbacks):
    parts = [torch.randn(2, 8), torch.randn(3, 8)]
    out = normalize(torch.nested.nested_tensor(parts), 8, torch.ones(8, requires_grad=True), torch.zeros(8))
    for got, part in zip(out.unbind(), parts):
        assert_near(got, norm(part.double(), (8,)))


def test_too_many_rows_are_refused():
    x = torch.ones(1, 1).expand(2**31, 1)
    with pytest.raises(kiln.UnsupportedError, match="2,000,000,000"):
        kiln.call("norm.forward", x)


def backward_of(x):
    rows, width = x.shape
    weight, rstd = x.new_ones(width), torch.ones(rows, device=x.device)
    return lambda: kiln.call(
        "norm.backward", x, weight, dout=x, mean=rstd, rstd=rstd, dweight=kiln.NEW, dbias=kiln.NEW
    )


@pytest.mark.gpu
@pytest.mark.parametrize("width", [128, 16392])
def test_gradients_repeat_and_scratch_is_bounded(width):
    def scratch(rows):
        run = backward_of(torch.randn(rows, width, device="cuda", dtype=BF16))
        torch.cuda.reset_peak_memory_stats()
        first = run()
        used = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        assert all(all(map(torch.equal, run(), first)) for _ in range(5))
        return used

    assert scratch(160000) <= 1.25 * scratch(40000)


@pytest.mark.gpu
def test_many_wide_rows():
    check(leaf(16500, 4099, device="cuda", dtype=BF16), (4099,), False)


@pytest.mark.gpu
def test_offsets_past_32_bits():
    needs_memory(9)
    storage = torch.empty(2**32 + 64, device="cuda", dtype=F16)
    x = storage.as_strided((3, 64), (2**31, 1)).copy_(torch.randn(3, 64))
    check(x.requires_grad_(), (64,), False)


@pytest.mark.gpu
def test_cuda_graph():
    x = torch.randn(300, 128, device="cuda", dtype=BF16)
    run, graph = backward_of(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = *run(), normalize(x, (128,))
    x.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, (*run(), normalize(x, (128,)))))


small_and_large = pytest.mark.parametrize("rows", [5, 2**18 // 24 + 1])


@small_and_large
@pytest.mark.parametrize("memory_efficient", [False, True])
@both_norms
def test_rounding_x_first_is_as_a_cast(device, rms, memory_efficient, rows):
    x, weight = leaf(rows, 24, device=device), (torch.rand(24, device=device) + 1).requires_grad_()
    options, saved = (24, weight, None, 1e-5, rms, torch.bfloat16, memory_efficient), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        out = normalize(x, *options, round_x=True)
    (kept,) = (t for t in saved if t.shape == x.shape)
    assert kept is x if rows == 5 and not memory_efficient else kept.dtype == torch.bfloat16
    expected = normalize(x.bfloat16(), *options)
    assert_near(out, expected)
    with torch.no_grad():
        assert torch.equal(normalize(x, *options, round_x=True), out)
    for got, wanted in zip(*(gradients([y], [x, weight], [x.detach().cos()]) for y in (out, expected))):
        assert got.dtype == torch.float32
        assert_near(got, wanted, 8e-3)
    far = torch.tensor([[256, 256.5]], device=device)  # which bf16 cannot tell apart
    assert not normalize(far, 2, dtype=torch.bfloat16, round_x=True).any()


@small_and_large
@both_norms
def test_a_second_derivative_passes_through_the_rounding(device, rms, rows, request):
    """As a gradient penalty does under autocast. The input is rounded already, so fp64 has the same one."""
    x = leaf(rows, 24, device=device).detach().half().float().requires_grad_()
    weight, dout = leaf(24, device=device), torch.randn_like(x).half()

    def penalized(out, x, weight):
        (dx,) = torch.autograd.grad(out, x, dout.to(out.dtype), create_graph=True)
        request.getfixturevalue("fallbacks")
        return torch.autograd.grad(dx.square().sum() + (out * dout).sum(), [x, weight])

    out, exact = normalize(x, 24, weight, None, 1e-5, rms, torch.half, round_x=True), in_fp64(x, weight)
    got = penalized(out, x, weight)
    for ours, wanted in zip(got, penalized(norm(exact[0], [24], exact[1], rms=rms), *exact)):
        assert_near(ours, wanted, 5e-3)
