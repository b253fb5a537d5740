"""causal_conv1d among PyTorch's features: autograd, autocast, streams, threads, graphs and the compiler."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update, cpp_functions
from causal_conv1d.causal_conv1d_interface import CausalConv1dFn
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
from conv1d_oracle import assert_rounds_to, convolve, exact, random_ids, random_input, random_taps

F32 = torch.float32


def random_leaves(device, length=16, batch=2):
    x = random_input((batch, 8, length), F32, device, "channel_last")
    return [tensor.requires_grad_() for tensor in (x, *random_taps(8, 4, F32, device))]


def silu_conv(x, weight, bias):
    return causal_conv1d_fn(x, weight, bias, activation="silu")


def train(leaves, function=silu_conv):
    """The output, then the gradients, with x as dout."""
    out = function(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, leaves[0].detach())]


def assert_trained(results, leaves):
    expected = train(list(map(exact, leaves)), lambda *inputs: convolve(*inputs, activation="silu")[0])
    for actual, wanted in zip(results, expected):
        assert_rounds_to(actual, wanted)


@pytest.fixture
def compiler():
    torch.compiler.reset()
    return lambda function, backend="aot_eager", **options: torch.compile(
        function, backend=backend, fullgraph=True, **options
    )


def test_outputs_may_change_in_place(device):
    leaves = random_leaves(device)
    assert_trained(train(leaves, lambda *inputs: silu_conv(*inputs).add_(0)), leaves)


def test_autograd_sees_that_a_state_changed(device):
    x, weight, _ = random_leaves(device)
    state = torch.ones(2, 8, 4, device=device)
    loss = (state * weight).sum()
    with torch.no_grad():
        causal_conv1d_update(x, state, weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def plain_silu_conv(*inputs):
    return convolve(*inputs, activation="silu")[0]


def test_second_derivatives(device, fallbacks):
    def penalty(function, leaves):
        (dx,) = torch.autograd.grad(function(*leaves).square().sum(), leaves[0], create_graph=True)
        return torch.autograd.grad(dx.square().sum(), leaves)

    leaves = random_leaves(device)
    got, expected = penalty(silu_conv, leaves), penalty(plain_silu_conv, list(map(exact, leaves)))
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3, check_dtype=False, check_device=False)


def test_tangents(device, fallbacks):
    """Without a bias or an activation, the convolution is linear in x."""
    x, weight, _ = (leaf.detach() for leaf in random_leaves(device))
    tangent = torch.randn_like(x)
    expected = causal_conv1d_fn(tangent, weight)
    for function in causal_conv1d_fn, lambda x, weight: causal_conv1d_update(x, x.new_zeros(2, 8, 4), weight):
        torch.testing.assert_close(
            torch.func.jvp(lambda x, f=function: f(x, weight), (x,), (tangent,))[1], expected
        )
        with forward_ad.dual_level():
            dual = function(forward_ad.make_dual(x, tangent), weight)
            torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, expected)
    out = causal_conv1d_fn(x.requires_grad_(), weight)
    (dx,) = torch.autograd.grad(out, x, tangent, retain_graph=True)
    with forward_ad.dual_level():
        assert torch.equal(torch.autograd.grad(out, x, tangent, retain_graph=True)[0], dx)
        (dual,) = torch.autograd.grad(out, x, forward_ad.make_dual(torch.ones_like(x), tangent))
        torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, dx)


@pytest.mark.parametrize(
    "make_state",
    [
        lambda pool: pool.unbind()[1],
        torch.no_grad()(lambda pool: pool[1]),
        torch.inference_mode()(lambda pool: pool[1].clone()),
        lambda pool: torch.nn.Parameter(pool[1]),
        lambda pool: torch.nn.Parameter(pool)[1],
    ],
    ids=["unbound", "no_grad view", "inference", "parameter", "view of a parameter"],
)
@pytest.mark.parametrize("records", [True, False], ids=["gradients", "no_grad"])
def test_decoding_with_a_state_that_autograd_may_not_write(place, make_state, records):
    state = make_state(torch.ones(2, 1, 8, 4, device=place))
    x = torch.full((1, 8), 2.0, device=place, requires_grad=True)
    with torch.set_grad_enabled(records):
        outs = [causal_conv1d_update(x, state, torch.ones(8, 4, device=place))[0, 0] for _ in range(2)]
    assert [(out.item(), out.requires_grad) for out in outs] == [(5, False), (6, False)]
    assert not any(out.is_inference() for out in outs)
    assert state.detach()[0, 0].tolist() == [1, 1, 2, 2]


def test_gradients_flow_through_a_view_of_a_cache(device):
    cache, x = torch.zeros(2, 1, 8, 4, device=device), torch.ones(1, 8, device=device, requires_grad=True)
    sum(causal_conv1d_update(x, cache[1], torch.ones(8, 4, device=device)) for _ in range(2)).sum().backward()
    assert x.grad.tolist() == [[3] * 8]


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_tracing_real_tensors_records_the_op(pre_dispatch):
    first, second = ([leaf.detach() for leaf in random_leaves("cpu")] for _ in range(2))
    assert torch.equal(make_fx(silu_conv, pre_dispatch=pre_dispatch)(*first)(*second), silu_conv(*second))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    leaves = random_leaves(device)
    out = checkpoint(silu_conv, *leaves, use_reentrant=reentrant)
    out.backward(leaves[0].detach())
    assert_trained([out, *(leaf.grad for leaf in leaves)], leaves)


def test_autocast_keeps_fp32_weights(device):
    x, weight, bias = random_leaves(device)
    with torch.autocast(device, torch.bfloat16):
        lowered = torch.eye(8, device=device) @ x
        assert lowered.dtype == torch.bfloat16
        results = train([lowered, weight, bias])
    assert [result.dtype for result in results] == [torch.bfloat16, torch.bfloat16, F32, F32]
    assert_trained(results, [lowered, weight, bias])


def test_threads_share_a_cold_cache(device, cold_cache, providers):
    jobs = [random_leaves(device) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for results, leaves in zip(pool.map(train, jobs), jobs):
            assert_trained(results, leaves)
    assert providers.of("conv1d.backward") == {f"conv1d.{device}"}


def test_a_thread_whose_first_cuda_work_is_kilns(device):
    x, weight, bias = (leaf.detach() for leaf in random_leaves(device))
    expected = silu_conv(x, weight, bias)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(silu_conv, x, weight, bias).result(), expected)


@pytest.mark.gpu
def test_work_follows_the_current_stream(either_way_of_reading):
    """The input arrives late on a side stream, so a kernel on any other would read zeros."""
    x, *taps = leaves = random_leaves("cuda", length=4096)
    late = torch.zeros_like(x).requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        train([late, *taps])  # so that compiling does not outlast the wait
        torch.cuda._sleep(200_000_000)
        late.detach().copy_(x.detach())
        results = train([late, *taps])
    torch.cuda.synchronize()
    assert_trained(results, leaves)


@pytest.mark.gpu
def test_tensors_on_a_device_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    leaves = random_leaves("cuda:1")
    results = train(leaves)
    assert results[0].device.index == 1 and torch.cuda.current_device() == 0
    assert_trained(results, leaves)


@pytest.mark.gpu
def test_graph_capture_on_a_cold_cache(either_way_of_reading, cold_cache, providers):
    x, weight, bias = leaves = random_leaves("cuda", length=4096)
    state, graph = torch.zeros(2, 8, 4, device="cuda"), torch.cuda.CUDAGraph()
    train(
        random_leaves("cuda"), lambda x, weight, bias: x * weight.sum() * bias.sum()
    )  # starts autograd's thread
    with torch.cuda.graph(graph):
        results = train(leaves)
        with torch.no_grad():
            causal_conv1d_update(x[..., 0], state, weight, bias)
    assert {row["origin"] for row in providers.kernels()} - {"memory"} == {"compiled"}
    firsts = []
    for _ in range(3):
        x.detach().normal_()
        firsts.append(x.detach()[..., 0].clone())
        graph.replay()
        assert_trained(results, leaves)
    assert torch.equal(state[..., 1:], torch.stack(firsts, 2))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_training_with_dynamic_shapes(device, compiler, providers, backend):
    compiled = compiler(silu_conv, backend, dynamic=True)
    for count, (batch, length) in enumerate([(2, 5), (3, 7), (5, 33)]):
        leaves = random_leaves(device, length, batch)
        with torch._dynamo.config.patch(error_on_recompile=count > 0):
            assert_trained(train(leaves, compiled), leaves)
    assert providers.of("conv1d.backward") == {f"conv1d.{device}"}


def test_compiled_autograd_function(device, compiler):
    leaves = random_leaves(device)
    compiled = compiler(lambda *inputs: CausalConv1dFn.apply(*inputs, None, None, False, None, "silu"))
    assert_trained(train(leaves, compiled), leaves)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    class Model(torch.nn.Module):
        def forward(self, x, weight, bias):
            return silu_conv(x, weight, bias)

    exported = torch.export.export(Model(), tuple(random_leaves("cpu")), strict=strict).module()
    leaves = random_leaves("cpu")
    assert_trained(train(leaves, exported), leaves)


def test_compiled_gradient_of_ones(device, compiler):
    compiled = compiler(causal_conv1d_fn)
    for expected in ([4, 4, 3, 2, 1], [4, 4, 4, 4, 3, 2, 1]):
        x = torch.ones(2, 8, len(expected), device=device, requires_grad=True)
        compiled(x, torch.ones(8, 4, device=device)).sum().backward()
        assert x.grad.tolist() == [[expected] * 8] * 2


def assert_compiles_to_the_same(compiled, function, make_inputs):
    """Compares the results, the inputs afterwards, and the gradients."""
    runs = []
    for run in (compiled, function):
        torch.manual_seed(1)
        inputs = make_inputs()
        results = run(*inputs)
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        loss = sum((result * result).sum() for result in results)
        runs.append([*results, *inputs, *(torch.autograd.grad(loss, leaves) if leaves else ())])
    torch.testing.assert_close(*runs)


def test_compiled_states_and_packing(device, compiler):
    def function(x, weight, bias, initial, buffer, seq_idx):
        out, final = causal_conv1d_fn(x, weight, bias, None, initial, True, buffer, "silu")
        return out, final, causal_conv1d_fn(x, weight, None, seq_idx, initial)

    def make_inputs():
        initial, buffer = (random_input((2, 8, 3), F32, device) for _ in range(2))
        return *random_leaves(device), initial.requires_grad_(), buffer, random_ids(2, 16, device)

    assert_compiles_to_the_same(compiler(function, dynamic=True), function, make_inputs)


def test_compiled_chunks_keep_their_states_in_the_buffer(device, compiler):
    def function(x, weight, states):
        for chunk in x.chunk(2, 2):
            out, states = causal_conv1d_fn(chunk, weight, None, None, states, True, states)
        return [out]

    def make_inputs():
        return *(leaf.detach() for leaf in random_leaves(device)[:2]), random_input((2, 8, 3), F32, device)

    assert_compiles_to_the_same(compiler(function), function, make_inputs)


def test_compiled_decoding(device, compiler):
    backend = "inductor" if device == "cuda" else "aot_eager"  # its C++ takes half a minute to compile

    def function(x, weight, bias, state, ring, bounds):
        first = causal_conv1d_update(x[..., 0], state, weight, bias, "silu")
        second = causal_conv1d_update(x[..., 1:3], ring, weight, None, None, bounds[1:], bounds[:2] // 9)
        return first, second, causal_conv1d_varlen_states(x[0].T, bounds, 3)

    def make_inputs():
        states = (random_input((2, 8, 4), F32, device) for _ in range(2))
        bounds = torch.tensor([0, 9, 16], dtype=torch.int32, device=device)
        return *(leaf.detach() for leaf in random_leaves(device)), *states, bounds

    assert_compiles_to_the_same(compiler(function, backend, dynamic=True), function, make_inputs)


def test_compiled_function_of_a_caller(device, compiler):
    """mamba_ssm calls the kernels like this."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias):
            ctx.save_for_backward(x, weight, bias)
            return cpp_functions.causal_conv1d_fwd_function(x, weight, bias, None, None, None, True)

        @staticmethod
        def backward(ctx, dout):
            dx = torch.empty_like(dout)
            arguments = (*ctx.saved_tensors, dout, None, None, None, dx, False, True)
            _, dweight, dbias, _ = cpp_functions.causal_conv1d_bwd_function(*arguments)
            return dx, dweight, dbias

    leaves = random_leaves(device)
    assert_trained(train(leaves, compiler(lambda *inputs: Fused.apply(*inputs))), leaves)


@pytest.mark.gpu
def test_compiled_with_cuda_graphs(compiler):
    compiled = compiler(silu_conv, "inductor", mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        leaves = random_leaves("cuda", length=4096)
        assert_trained(train(leaves, compiled), leaves)


def test_subclasses_and_meta_tensors_reach_the_dispatcher(device):
    x, weight, bias = (leaf.detach().contiguous() for leaf in random_leaves(device))
    pair = silu_conv(TwoTensor(x, -x), weight, bias)
    assert torch.equal(pair.a, silu_conv(x, weight, bias)) and torch.equal(
        pair.b, silu_conv(-x, weight, bias)
    )
    out, final = causal_conv1d_fn(x.to("meta"), weight.to("meta"), return_final_states=True)
    assert (out.shape, final.shape, out.is_meta) == (x.shape, (2, 8, 3), True)


def sample_arguments(name, device):
    x, weight, bias = leaves = random_leaves(device)
    plain = [leaf.detach() for leaf in leaves]
    state, final = (random_input((2, 8, 3), F32, device) for _ in range(2))
    out, dout = torch.zeros_like(plain[0]), torch.randn_like(plain[0])
    gradients = list(map(torch.zeros_like, [*plain, state]))
    return {
        "kiln.conv1d_forward": (x, weight, bias, None, state.clone().requires_grad_(), True, True),
        "kiln.conv1d_backward": (*plain, None, state, True, dout, final, True),
        "kiln.conv1d_update": (*plain, state, None, None, True),
        "kiln.conv1d_varlen_states": (plain[0][0].T, torch.tensor([0, 2, 16], device=device), 3),
        "DaoAILab._causal_conv1d_fwd_cpp": (*plain, None, state, out, final, True),
        "DaoAILab._causal_conv1d_bwd_cpp": (*plain, dout, None, state, final, *gradients, True),
        "DaoAILab._causal_conv1d_update_cpp": (plain[0], state, *plain[1:], out, True, None, None),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        *(f"kiln.conv1d_{name}" for name in ("forward", "backward", "update", "varlen_states")),
        *(f"DaoAILab._causal_conv1d_{name}_cpp" for name in ("fwd", "bwd", "update")),
    ],
)
def test_opcheck(device, name):
    namespace, op = name.split(".")
    results = torch.library.opcheck(
        getattr(getattr(torch.ops, namespace), op), sample_arguments(name, device)
    )
    assert set(results.values()) == {"SUCCESS"}
