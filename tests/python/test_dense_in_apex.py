"""Apex's dense modules, as PyTorch programs use them."""

import contextlib
import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.nn.functional as F
from torch.nn import Linear

import fused_dense_cuda
import fused_weight_gradient_mlp_cuda as wgrad
import kiln
import mlp_cuda
import torch
from apex.fused_dense import DenseNoBiasFunc, FusedDense, FusedDenseGeluDense
from apex.mlp import MLP, mlp_function
from dense_oracle import DTYPES, assert_agrees, gelu_layers, wide
from gpu_memory import needs_memory
from unusual_backwards import UNUSUAL_BACKWARDS


def stack(activation, has_bias):
    def run(x, *parameters):
        layers = zip(parameters[::2], parameters[1::2]) if has_bias else zip(parameters)
        for layer in layers:
            x = activation(F.linear(x, *layer))
        return x

    return run


# A module of 24 inputs, and the same as a function of the input and the module's parameters.
MODULES = {
    "dense": (lambda: FusedDense(24, 17), F.linear),
    "dense_without_bias": (lambda: FusedDense(24, 17, bias=False), F.linear),
    "gelu": (lambda: FusedDenseGeluDense(24, 40, 9), gelu_layers),
    "gelu_without_bias": (
        lambda: FusedDenseGeluDense(24, 40, 9, bias=False),
        lambda x, weight1, weight2: gelu_layers(x, weight1, None, weight2, None),
    ),
    "mlp_relu": (lambda: MLP([24, 8, 5]), stack(torch.relu, True)),
    "mlp_sigmoid": (lambda: MLP([24, 32, 7, 1], activation="sigmoid"), stack(torch.sigmoid, True)),
    "mlp_without_bias": (lambda: MLP([24, 16, 3], False, "none"), stack(lambda z: z, False)),
}


@pytest.fixture(params=MODULES)
def name(request):
    return request.param


@pytest.fixture
def module(name, device, seed):
    return MODULES[name][0]().to(device)


@pytest.fixture
def x(device, seed):
    return torch.randn(3, 5, 24).to(device).requires_grad_()


def step(module, x):
    out = module(x)
    return out, *torch.autograd.grad(out, [x, *module.parameters()], out.detach())


def assert_identical(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_results_and_gradients(name, module, x, dtype, providers):
    module, x = module.to(dtype), x.to(dtype)
    out, *gradients = step(module, x)
    exact = wide([x, *module.parameters()])
    expected = MODULES[name][1](*exact)
    assert_agrees(out, expected, dtype, 4)
    for got, wanted in zip(gradients, torch.autograd.grad(expected, exact, out.double())):
        assert_agrees(got, wanted, dtype, 8)
    with torch.inference_mode():
        assert_agrees(module(x), expected, dtype, 4)
    ran = {row["provider"] for row in providers.rows if row.get("chosen")}
    assert ran == {"dense.cublaslt" if x.is_cuda else "dense.cpu"}


def test_each_gradient_can_be_had_alone(module, x):
    _, *expected = step(module, x)
    tensors = [x, *module.parameters()]
    for only, gradient in zip(tensors, expected):
        for tensor in tensors:
            tensor.requires_grad_(tensor is only)
        out = module(x)
        torch.testing.assert_close(torch.autograd.grad(out, only, out.detach())[0], gradient)


def test_second_derivatives(name, module, x, fallbacks):
    module, x = module.double(), x.double()

    def penalty(function):
        (dx,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, *module.parameters()])

    torch.testing.assert_close(penalty(module), penalty(lambda x: MODULES[name][1](x, *module.parameters())))


@pytest.mark.parametrize("backward", UNUSUAL_BACKWARDS)
def test_gradients_that_are_not_plain_storage(name, module, x, backward, request):
    if backward == "vmap":
        request.getfixturevalue("fallbacks")
    inputs = [x.double(), *module.double().parameters()]
    got = UNUSUAL_BACKWARDS[backward](module(inputs[0]), inputs)
    expected = UNUSUAL_BACKWARDS[backward](MODULES[name][1](*inputs), inputs)
    torch.testing.assert_close(got, expected)


def test_plain_gradients_run_in_the_plugin(module, x, providers):
    module(x).sum().backward()
    assert any(row.get("op", "").endswith("backward") for row in providers.rows if row.get("chosen"))


def test_the_last_bias_may_change_before_the_backward_pass(x, device):
    for module in (FusedDense(24, 3).to(device), FusedDenseGeluDense(24, 8, 3).to(device)):
        *_, bias = module.parameters()
        out = module(x)
        bias.detach().add_(1)
        out.sum().backward()
        assert bias.grad.tolist() == [15, 15, 15]


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_function_without_a_bias_follows_autocast(device, create_graph):
    x = torch.ones(3, 4, device=device, dtype=torch.bfloat16, requires_grad=True)
    weight = torch.ones(2, 4, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        out = DenseNoBiasFunc.apply(x, weight)
    assert_identical(out, torch.full_like(x[:, :2], 4))
    gradients = torch.autograd.grad(out.sum(), [x, weight], create_graph=create_graph)
    assert_identical(gradients, [2 * x, 3 * weight])


def test_a_weight_used_twice_under_create_graph(device):
    x, weight = torch.randn(2, 4, 4, device=device, requires_grad=True)
    twice = DenseNoBiasFunc.apply(DenseNoBiasFunc.apply(x, weight), weight)
    expected = torch.autograd.grad((x @ weight.T @ weight.T).sum(), weight)
    torch.testing.assert_close(torch.autograd.grad(twice.sum(), weight, create_graph=True), expected)
    torch.testing.assert_close(torch.autograd.grad(twice.sum(), weight), expected)


def test_autocast(module, x, device):
    with torch.autocast(device, torch.bfloat16):
        out, *gradients = step(module, x)
        assert copy.deepcopy(module).double()(x.double()).dtype == torch.float64
    expected, *lowered = step(module.bfloat16(), x.bfloat16())
    assert_identical(out, expected)
    assert_identical(gradients, [gradient.float() for gradient in lowered])


def test_compiles_as_one_graph(module, x):
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(step(compiled, x), step(module, x))


def test_torch_func_and_meta_tensors(module, x, fallbacks):
    doubled = copy.deepcopy(module)
    doubled.load_state_dict({key: 2 * value for key, value in module.state_dict().items()}, assign=True)
    swapped = torch.func.functional_call(module, dict(doubled.named_parameters()), x)
    assert not torch.equal(swapped, module(x))
    assert_identical(swapped, doubled(x))
    torch.testing.assert_close(torch.vmap(module)(x), module(x))
    assert module.to("meta")(x.to("meta")).shape == swapped.shape


def test_modules_can_be_saved_whole(module, x):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    assert_identical(torch.load(file, weights_only=False)(x), module(x))


def test_parameters_start_as_those_of_linear():
    torch.manual_seed(1)
    expected = [*Linear(30, 20).parameters(), *Linear(20, 10).parameters()]
    torch.manual_seed(1)
    torch.testing.assert_close(list(FusedDenseGeluDense(30, 20, 10).parameters()), expected)
    assert list(MLP([4, 3, 2]).state_dict()) == ["weight_0", "bias_0", "weight_1", "bias_1"]


def test_a_linear_result_may_be_changed_in_place(device):
    mlp = MLP([4, 3], activation="none").to(device)
    mlp(torch.ones(2, 4, device=device)).mul_(3).sum().backward()
    assert mlp.bias_0.grad.tolist() == [6, 6, 6]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_more_than_two_dimensions(device, dtype):
    module = FusedDenseGeluDense(4, 4, 4).to(device, dtype)
    for parameter in module.parameters():
        (torch.nn.init.eye_ if parameter.dim() == 2 else torch.nn.init.zeros_)(parameter)
    out = module(torch.ones(2, 3, 4, device=device, dtype=dtype))
    expected = torch.full((2, 3, 4), 0.841192, device=device, dtype=dtype)
    torch.testing.assert_close(out, expected, rtol=0, atol=max(torch.finfo(dtype).eps / 2, 1e-6))


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_zero_strides(device, dtype, outputs):
    module = FusedDense(400, outputs).to(device, dtype)
    torch.nn.init.ones_(module.weight)
    x = torch.ones(13824, 400, device=device, dtype=dtype, requires_grad=True)
    module(x).sum().backward()
    assert x.grad.eq(outputs).all()
    assert module.weight.grad.eq(13824).all()
    assert module.bias.grad.eq(13824).all()


def test_the_native_modules_give_what_the_layers_give(x, device):
    dense = FusedDense(24, 9).to(device)
    out = fused_dense_cuda.linear_bias_forward(x, dense.weight, dense.bias)
    assert_identical([out, *fused_dense_cuda.linear_bias_backward(x, dense.weight, out)], step(dense, x))

    pair = FusedDenseGeluDense(24, 40, 9).to(device)
    hidden, out, gelu_in = fused_dense_cuda.linear_gelu_linear_forward(x, *pair.parameters())
    gradients = fused_dense_cuda.linear_gelu_linear_backward(
        x, gelu_in, hidden, pair.weight1, pair.weight2, out
    )
    torch.testing.assert_close(gelu_in, F.linear(x, pair.weight1, pair.bias1))
    assert_identical([out, *gradients], step(pair, x))

    for use_bias in (0, 1):
        mlp = MLP([24, 8, 5], use_bias).to(device)
        inputs = [x, *mlp.weights, *mlp.biases]
        out, _ = saved = mlp_cuda.forward(use_bias, 1, inputs)
        expected = torch.autograd.grad(mlp(x), inputs, out)
        assert_identical(mlp_cuda.backward(use_bias, 1, out, saved, inputs), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_weight_gradients_accumulate(device, dtype):
    x, dout = torch.ones(3, 5, 8, device=device, dtype=dtype), torch.ones(15, 4, device=device, dtype=dtype)
    single, half = torch.full((4, 8), 1e5, device=device), torch.ones(4, 8, device=device, dtype=dtype)
    assert wgrad.wgrad_gemm_accum_fp32(x, dout, single) is None
    assert wgrad.wgrad_gemm_accum_fp16(x, dout, half) is None
    assert single.eq(100015).all()
    assert half.eq(16).all()
    with pytest.raises(kiln.InvalidError, match="must be float32"):
        wgrad.wgrad_gemm_accum_fp32(x, dout, half)
    with pytest.raises(kiln.InvalidError, match="must be float16 or"):
        wgrad.wgrad_gemm_accum_fp16(x, dout, single)
    with pytest.raises(kiln.InvalidError, match="leading axes"):
        wgrad.wgrad_gemm_accum_fp32(x, dout[1:], single)


def test_wrong_arguments():
    with pytest.raises(TypeError, match="'tanh'"):
        MLP([2, 2], activation="tanh")
    with pytest.raises(kiln.InvalidError, match="two tensors for each layer"):
        mlp_function(1, 1, torch.ones(2, 2), torch.ones(2, 2))
    with pytest.raises(kiln.InvalidError, match="x gives inputs = 5"):
        FusedDense(4, 3)(torch.ones(2, 5))
    with pytest.raises(kiln.InvalidError, match="weight is f32, but must be f16"):
        FusedDense(4, 3)(torch.ones(2, 4).half())


@contextlib.contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.gpu
def test_tf32_follows_pytorch():
    x, weight = torch.randn(2, 512, 512, device="cuda")

    def error():
        exact = x.double() @ weight.double().T
        return ((DenseNoBiasFunc.apply(x, weight) - exact).norm() / exact.norm()).item()

    assert error() < 2e-6
    with tf32():
        assert (error() > 5e-5) == (torch.cuda.get_device_capability() >= (8, 0))


@pytest.mark.gpu
def test_relu_keeps_nan_under_tf32():
    x = torch.ones(100, 72, device="cuda")
    x[1, 2] = torch.nan
    with tf32():
        assert MLP([72, 2168]).cuda()(x)[1].isnan().all()


@pytest.fixture(params=["dense.cublaslt", "dense.cublas"])
def large_mlp(request, cold_cache):
    for op in ("dense.mlp_forward", "dense.mlp_backward"):
        kiln.configure(op, "provider", request.param)
    return MLP([200, 512, 64, 1], activation="sigmoid").cuda().half()


def batch_for_large_mlp():
    return torch.randn(20000, 200, device="cuda", dtype=torch.float16, requires_grad=True)


@pytest.mark.gpu
def test_the_first_call_can_be_captured(large_mlp):
    x, graph = batch_for_large_mlp(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = [tensor.detach() for tensor in step(large_mlp, x)]
    x.detach().normal_()
    graph.replay()
    assert_identical(captured, step(large_mlp, x))


@pytest.mark.gpu
def test_streams_and_threads_give_the_same_bits(large_mlp):
    jobs = [(copy.deepcopy(large_mlp), batch_for_large_mlp()) for _ in range(4)]
    expected = [[tensor.detach() for tensor in step(*job)] for job in jobs]
    torch.cuda.synchronize()

    def repeat(job):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [step(*job) for _ in range(5)]
            torch.cuda.current_stream().synchronize()
        return results

    with ThreadPoolExecutor(len(jobs)) as pool:
        for results, wanted in zip(pool.map(repeat, jobs), expected):
            assert_identical(results, [wanted] * 5)


@pytest.mark.gpu
@pytest.mark.parametrize("provider", ["dense.cublaslt", "dense.cublas"])
def test_workspace_is_at_most_32_mib(reopen, provider):
    reopen({"dense.gemm": {"provider": provider}})
    a, out = torch.ones(256, 65536, device="cuda").bfloat16(), torch.ones(256, 256, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert kiln.call("dense.gemm", a, a.T, out=out) is out
    assert torch.cuda.max_memory_allocated() - before <= 32 << 20
    assert out.eq(65536).all()


@pytest.mark.gpu
def test_strides_past_32_bits():
    needs_memory(9)
    x = torch.empty(2**32 + 64, device="cuda", dtype=torch.float16).as_strided((3, 8, 8), (2**31, 8, 1))
    for i in range(3):
        x[i] = i + 1
    ones = torch.ones(8, 8, device="cuda", dtype=torch.float16)
    assert kiln.call("dense.gemm", x, ones.expand(3, 8, 8))[:, 7, 7].tolist() == [8, 16, 24]
    assert kiln.call("dense.linear_forward", x[:, 0], ones)[:, 7].tolist() == [8, 16, 24]


@pytest.mark.gpu
def test_more_than_2_31_elements():
    needs_memory(15)
    mlp = MLP([8, 512, 1]).cuda().bfloat16()
    x = torch.randn(2**22 + 8, 8, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    dout = torch.zeros(len(x), 1, device="cuda", dtype=torch.bfloat16)
    dout[-8:] = 1
    torch.nn.init.constant_(mlp.bias_1, 4)
    tail = x[-8:].detach().requires_grad_()
    dx, *gradients = torch.autograd.grad(mlp(x), [x, *mlp.parameters()], dout)
    expected = torch.autograd.grad(mlp(tail), [tail, *mlp.parameters()], dout[-8:])
    for got, wanted in zip([dx[-8:], *gradients], expected):
        assert_agrees(got, wanted.double(), torch.bfloat16, 2)
