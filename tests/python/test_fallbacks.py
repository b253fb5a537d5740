"""The drop-ins where no kernel can serve: each formula against its kernel, and some hard inputs."""

import pickle

import pytest
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fused_layer_norm_cuda
import fused_weight_gradient_mlp_cuda as wgrad
import kiln
import syncbn
import torch
from apex.contrib.layer_norm.layer_norm import FastLayerNormFN
from apex.fused_dense import FusedDense, FusedDenseGeluDense
from apex.mlp import MLP
from apex.normalization import FusedLayerNorm, FusedRMSNorm
from apex.normalization import fused_layer_norm as norms
from apex.optimizers import FusedAdam
from apex.transformer import functional
from apex.transformer.functional import fused_softmax
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update, cpp_functions
from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
from kiln.torch import add_layer_norm, add_rms_norm


def ints(like, values):
    return torch.tensor(values, dtype=torch.int32, device=like.device)


def updated(x, state, weight, **options):
    state = state.detach().clone()
    options = {name: ints(x, values) for name, values in options.items()}
    with torch.no_grad():
        return causal_conv1d_update(x, state, weight, None, "silu", **options), state


def layer(make):
    def call(x):
        torch.manual_seed(2)
        module = make().to(x.device)
        out = module(x)
        return out, *torch.autograd.grad(out.sin().sum(), list(module.parameters()), retain_graph=True)

    return call


def accumulated(x, dout, total):
    total = total.detach().clone()
    wgrad.wgrad_gemm_accum_fp32(x, dout, total)
    return total


def batch_norm_steps(x, dy, weight, bias):
    counts = ints(x, [6, 0, 3])
    mean, var = syncbn.welford_mean_var(x)
    merged = syncbn.welford_parallel(torch.stack([mean, mean / 0, bias]), var.expand(3, -1), counts, 0.1)
    given = mean, merged[2], weight
    sums, (last_x, last_dy) = syncbn.reduce_bn(dy, x, *given), (x.mT, dy.mT)
    return (
        *merged,
        *sums,
        syncbn.batchnorm_forward(x, *given, bias),
        syncbn.batchnorm_forward_c_last(last_x, last_dy, *given, bias, True),
        syncbn.relu_bw_c_last(last_dy, last_x, last_dy, *given, bias),
        syncbn.batchnorm_backward_c_last(last_dy, last_x, *given, *sums[:2], counts),
    )


def native_norm(x, weight, bias):
    out, *statistics = fused_layer_norm_cuda.forward_affine(x, (4,), weight, bias, 0.1)
    return (
        out,
        *statistics,
        *fused_layer_norm_cuda.backward_affine(x, *statistics, out, (4,), weight, bias, 0.1, True),
    )


CONV = [(2, 3, 5), (3, 4), (3,), (2, 3, 3)]
# The inputs' shapes, and the function.
CASES = {
    "conv": (CONV, lambda x, w, b, before: causal_conv1d_fn(x, w, b, None, before, True, None, "silu")),
    "conv_packed": (CONV[:3], lambda x, w, b: causal_conv1d_fn(x, w, b, ints(x, [[0, 0, 1, 1, -1]] * 2))),
    "conv_empty": ([(2, 3, 0), (3, 4)], lambda x, w: causal_conv1d_fn(x, w, return_final_states=True)),
    "conv_backward": (
        CONV[:3],
        torch.no_grad()(
            lambda x, w, b: cpp_functions.causal_conv1d_bwd_function(
                x, w, b, x.cos(), None, None, x[..., :3], torch.empty_like(x), True, True
            )
        ),
    ),
    "update": ([(2, 3), (2, 3, 5), (3, 4)], updated),
    "update_ring": ([(2, 3, 2), (2, 3, 5), (3, 4)], lambda *args: updated(*args, cache_seqlens=[4, 7])),
    "update_pool": (
        [(4, 3), (3, 3, 3), (3, 4)],
        lambda *args: updated(*args, conv_state_indices=[-1, 0, 3, 2]),
    ),
    "update_padding": ([(1, 3), (2, 3, 3), (3, 4)], lambda *args: updated(*args, conv_state_indices=[-1])),
    "varlen_states": ([(7, 3)], lambda x: causal_conv1d_varlen_states(x, ints(x, [0, 2, 2, 9]), 3)),
    "softmax": ([(2, 1, 3, 5)], lambda x: fused_softmax.scaled_masked_softmax(x, x[..., :1, :] > 0, 0.3)),
    "softmax_causal": ([(2, 4, 4)], lambda x: fused_softmax.ScaledUpperTriangMaskedSoftmax.apply(x, -2.0)),
    "rope": ([(3, 2, 2, 7), (5, 1, 1, 4)], lambda x, f: functional.fused_apply_rotary_pos_emb(x, f, True)),
    "rope_cached": ([(3, 2, 2, 4), *[(3, 1, 1, 4)] * 2], functional.fused_apply_rotary_pos_emb_cached),
    "rope_packed": (
        [(8, 2, 6), (3, 1, 1, 4)],
        lambda x, f: functional.fused_apply_rotary_pos_emb_thd(x, ints(x, [1, 3, 3, 7]), f),
    ),
    "rope_2d": (
        [(2, 6, 2, 8), *[(1, 4, 1, 4)] * 4],
        lambda x, *tables: functional.fused_rope.FusedRoPE2DFunc.apply(x, 2, 3, *tables),
    ),
    "add_layer_norm": ([(3, 4), (3, 4), (4,), (4,)], lambda x, r, w, b: add_layer_norm(x, r, 4, w, b)),
    "add_rms_norm": ([(3, 4), (3, 4), (4,)], lambda x, r, w: add_rms_norm(x, r, 4, w)),
    "native_norm": ([(3, 4), (4,), (4,)], native_norm),
    "dense": ([(2, 3, 4)], layer(lambda: FusedDense(4, 5))),
    "gelu": ([(2, 3, 4)], layer(lambda: FusedDenseGeluDense(4, 6, 5))),
    "mlp": ([(2, 3, 4)], layer(lambda: MLP([4, 6, 7, 5]))),
    "mlp_of_one_layer": ([(3, 4)], layer(lambda: MLP([4, 5], False, "sigmoid"))),
    "accumulate_dweight": ([(2, 3, 4), (2, 3, 5), (5, 4)], accumulated),
    "batch_norm": ([(2, 4, 3), (2, 4, 3), (4,), (4,)], batch_norm_steps),
}


def results_and_gradients(case, device):
    shapes, function = CASES[case]
    torch.manual_seed(1)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    losses = [result.nan_to_num().sin().sum() for result in results if result.requires_grad]
    return results, torch.autograd.grad(sum(losses), inputs, materialize_grads=True) if losses else ()


@pytest.fixture
def no_kernels(reopen, device):
    """Calling it makes every op decline, as on a machine where none can run."""

    def refuse(*args, **outputs):
        raise kiln.MissingError("no kernel is in the cache, and NVRTC was not found")

    with pytest.MonkeyPatch.context() as patch:

        def remove():
            reopen({"kiln": {"fallback": "allow"}})
            patch.setattr(kiln._schemas, "find_op", refuse)

        yield remove


@pytest.mark.parametrize("case", CASES)
def test_each_formula_gives_what_its_kernel_gives(device, case, no_kernels, providers):
    expected = results_and_gradients(case, device)
    assert providers.rows
    providers.rows.clear()
    no_kernels()
    torch.testing.assert_close(
        results_and_gradients(case, device), expected, rtol=1e-4, atol=1e-4, equal_nan=True
    )
    assert not providers.rows


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_a_weight_that_was_offloaded_is_an_error_when_compiled(fallbacks):
    torch.compiler.reset()
    for function in causal_conv1d_fn, torch.compile(causal_conv1d_fn, backend="aot_eager"):
        with pytest.raises(RuntimeError, match="is on meta"):
            function(torch.ones(1, 8, 5), torch.ones(8, 4, device="meta"))
    with pytest.raises(kiln.InvalidError, match="is on meta"):
        torch.compile(FusedRMSNorm(8).to("meta"), backend="eager")(torch.ones(1, 8))


def test_symbolic_trace(device, providers):
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            out, total = add_rms_norm(causal_conv1d_fn(x, weight), x, 2)
            return fused_softmax.scaled_masked_softmax(out, None, 2.0), total

    traced = torch.fx.symbolic_trace(FusedRMSNorm(2).to(device))
    assert traced(torch.tensor([[3.0, 4]], device=device))[0].tolist() == pytest.approx(
        [0.848528, 1.131371], 1e-5
    )
    assert providers.of("norm.forward") == {f"norm.{device}"}
    assert traced.half()(torch.ones(2, device=device).half()).dtype == torch.half
    x, weight = torch.randn(1, 2, 2, device=device), torch.randn(2, 2, device=device)
    torch.testing.assert_close(torch.fx.symbolic_trace(Model())(x, weight), Model()(x, weight))
    for module in FusedLayerNorm(2), FusedDense(2, 3), FusedDenseGeluDense(2, 3, 4), MLP([2, 3, 4]):
        torch.testing.assert_close(torch.fx.symbolic_trace(module.to(device))(x), module(x))


MODULES = {
    "layer_norm": lambda: FusedLayerNorm(8),
    "rms_norm": lambda: FusedRMSNorm(8, memory_efficient=True),
    "dense": lambda: FusedDense(8, 3),
    "gelu": lambda: FusedDenseGeluDense(8, 5, 3),
    "mlp": lambda: MLP([8, 5, 3]),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_checkpoint_is_recomputed_outside_the_mode_that_watched_it(device, name):
    module, x = MODULES[name]().to(device), torch.randn(4, 8, device=device, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        out = checkpoint(module, x.clone(), use_reentrant=False)  # the counter of PyTorch 2.4 fails on a leaf
    assert counter.get_total_flops() == sum(8 * p.numel() for p in module.parameters() if p.dim() == 2)
    inputs = [x, *module.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (out, module(x))))


def test_a_state_of_another_dtype(device, fallbacks):
    state = torch.tensor([[[1.0, 2, 3, 4]]], device=device)
    out = causal_conv1d_update(state.new_full((1, 1), 5).bfloat16(), state, state.new_ones(1, 4))
    assert (out.dtype, out.item(), state.tolist()) == (torch.bfloat16, 14, [[[2, 3, 4, 5]]])


@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.float64, 4), (torch.float32, 1), (torch.float32, 16)], ids=str
)
def test_convolutions_that_the_kernel_lacks(device, fallbacks, dtype, width):
    inputs = [
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
        for shape in [(2, 3, 9), (3, width)]
    ]
    x, weight = inputs
    expected = F.conv1d(x, weight[:, None], padding=width - 1, groups=3)[..., :9]
    gradients = torch.autograd.grad(expected.square().sum(), inputs)
    torch.compiler.reset()
    for function in causal_conv1d_fn, torch.compile(causal_conv1d_fn, fullgraph=True, backend="aot_eager"):
        out = function(*inputs)
        got = out, torch.autograd.grad(out.square().sum(), inputs)
        torch.testing.assert_close(got, (expected, gradients), rtol=1e-4, atol=1e-4)
    state = x.new_zeros(2, 3, width)
    with torch.no_grad():
        steps = [causal_conv1d_update(step, state, weight) for step in x.unbind(2)]
    torch.testing.assert_close(torch.stack(steps, 2), expected)


@pytest.mark.parametrize("kind", [FusedLayerNorm, FusedRMSNorm])
def test_fp8_norm_weights(device, fallbacks, kind):
    module, x = kind(8).to(device), torch.randn(3, 8, device=device, dtype=torch.bfloat16)
    expected = module(x).to(x.dtype)
    torch.testing.assert_close(module.to(torch.float8_e4m3fn)(x), expected)


def test_fp8_weights_in_the_functions_whose_result_follows_the_weight(device, fallbacks):
    x = torch.tensor([[3.0, 4]], device=device)
    ones, zeros = torch.tensor([[1.0, 1], [0, 0]], device=device).to(torch.float8_e4m3fn)
    for out, expected in [
        (norms.FusedRMSNormAffineFunction.apply(x, ones, (2,), 0.0), [0.848528, 1.131371]),
        (norms.FusedLayerNormAffineMixedDtypesFunction.apply(x, ones, zeros, (2,), 0.0), [-1, 1]),
        (FastLayerNormFN.apply(x, ones, zeros, 0.0), [-1, 1]),
    ]:
        torch.testing.assert_close(out, x.new_tensor([expected]))


@pytest.mark.parametrize("shape", [(0, 2, 5), (1, 2, 0)])
def test_an_empty_convolution_gives_zero_gradients_by_its_formula_too(fallbacks, shape):
    """DistributedDataParallel waits for a gradient from every rank."""
    taps = torch.ones(2, 4, requires_grad=True), torch.ones(2, requires_grad=True)
    out = causal_conv1d_fn(torch.ones(shape), *taps)
    assert out.shape == shape and not any(grad.any() for grad in torch.autograd.grad(out.sum(), taps))


def test_the_rope_op_of_exported_programs(device):
    x, freqs = (
        torch.randn(3, 2, 2, 4, device=device, requires_grad=True),
        torch.randn(3, 1, 1, 4, device=device),
    )
    got = torch.ops.kiln.rope("forward", x, True, freqs, None, None, None)
    expected = functional.fused_apply_rotary_pos_emb(x, freqs, True)
    assert torch.equal(got, expected) and got.stride() == expected.stride()
    assert torch.equal(*(torch.autograd.grad(y, x, x)[0] for y in (got, expected)))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("channel_last", [False, True])
@pytest.mark.parametrize("length", [1, 2, 9])
def test_the_convolution_on_the_cpu_has_the_kernels_values_and_layout(
    length, channel_last, requires_grad, request
):
    x = torch.randn(2, length, 5).mT if channel_last else torch.randn(2, 5, length)
    inputs = x.requires_grad_(requires_grad), torch.randn(5, 4), torch.randn(5), None

    def run():
        return [causal_conv1d_fn(*inputs, before, True) for before in (None, torch.ones(2, 5, 3))]

    expected = run()
    request.getfixturevalue("fallbacks")
    torch.testing.assert_close(run(), expected)
    assert length == 1 or run()[0][0].stride() == x.stride()


def test_wrong_arguments_on_the_cpu_are_errors_although_pytorch_would_broadcast(fallbacks):
    for call, message in [
        (lambda: causal_conv1d_fn(torch.ones(1, 2, 5), torch.ones(2, 4), torch.ones(1)), "bias has shape"),
        (lambda: causal_conv1d_fn(torch.ones(1, 2, 5).int(), torch.ones(2, 4)), "x is i32"),
        (lambda: FusedRMSNorm(1)(torch.ones(2, 3)), "normalized_shape"),
    ]:
        with pytest.raises(kiln.InvalidError, match=message):
            call()


def test_what_is_no_tensor_is_named():
    for x in torch.ones(1, 8, 5), torch.ones(1, 8, 5, requires_grad=True):
        with pytest.raises(kiln.InvalidError, match="seq_idx must be a tensor, but is a list"):
            causal_conv1d_fn(x, torch.ones(8, 4), seq_idx=[[0] * 5])


def test_a_checkpoint_of_a_call_that_falls_back(device, fallbacks):
    x, weight = torch.randn(1, 2, 9, device=device, requires_grad=True), torch.randn(2, 16, device=device)
    with FlopCounterMode(display=False):
        out = checkpoint(causal_conv1d_fn, x, weight, use_reentrant=False)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), x) for y in (out, causal_conv1d_fn(x, weight)))
    )


@pytest.mark.gpu
def test_without_nvrtc_training_goes_on_with_one_warning(reopen, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(kiln.torch._fallback, "_warned", set())
    reopen({"kiln": {"fallback": "allow", "cache": tmp_path}, "libraries": {"nvrtc": "none"}})
    layer, x = FusedRMSNorm(2).cuda(), torch.tensor([[[3.0, 4]]], device="cuda")
    layer(causal_conv1d_fn(x, x.new_tensor([[0, 1]]))).sum().backward()
    FusedAdam(layer.parameters(), lr=0.25).step()
    assert layer.weight.tolist() == pytest.approx([0.75, 0.75])
    assert sum("Plain PyTorch stands in" in record.message for record in caplog.records) == 1


def test_a_norm_that_an_older_apex_pickled():
    old = FusedLayerNorm(2)
    del old.memory_efficient
    assert pickle.loads(pickle.dumps(old))(torch.tensor([[3.0, 4]]))[0].tolist() == pytest.approx(
        [-1, 1], 1e-4
    )
