"""What a kernel allows its caller beyond autograd's rules, its formula on the CPU allows too."""

import pytest
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint

import amp_C
import torch
from apex.contrib.clip_grad import clip_grad_norm_
from apex.fused_dense import FusedDenseFunc
from apex.normalization import FusedLayerNorm, FusedRMSNorm
from apex.optimizers import FusedSGD
from apex.transformer.functional.fused_softmax import scaled_masked_softmax
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from mamba_ssm.ops.triton.layernorm_gated import rmsnorm_fn

pytestmark = pytest.mark.usefixtures("fallbacks")

for_inference = torch.inference_mode()(torch.clone)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("form", ["cache_seqlens", "conv_state_indices"])
def test_a_ring_or_a_pool_stays_out_of_the_graph(form):
    x, state = torch.ones(2, 4, requires_grad=True), torch.zeros(2, 4, 3)
    out = causal_conv1d_update(x, state, torch.ones(4, 3), **{form: ints(0, 1)})
    assert state.sum() == 8 and not (out.requires_grad or state.requires_grad)


def test_padding_rows_add_nothing_to_a_transformed_pools_gradient():
    def next_step(x):
        rest = torch.zeros(2, 1, 1), torch.ones(1, 2)
        causal_conv1d_update(x, *rest, conv_state_indices=ints(0, -1, -1))
        return causal_conv1d_update(torch.zeros(3, 1), *rest, conv_state_indices=ints(0, -1, -1)).sum()

    assert torch.func.grad(next_step)(torch.ones(3, 1)).flatten().tolist() == [1, 0, 0]


def test_an_inference_bias_drops_no_gradient():
    x, bias = torch.ones(1, 1, requires_grad=True), for_inference(torch.zeros(1))
    causal_conv1d_update(x, torch.zeros(1, 1, 1), torch.full((1, 2), 3.0), bias).backward()
    assert x.grad == 3


@pytest.mark.parametrize("make_buffer", [for_inference, torch.nn.Parameter, torch.clone])
@pytest.mark.parametrize("trains", [False, True])
def test_final_states_fill_any_buffer(make_buffer, trains):
    buffer = make_buffer(torch.zeros(2, 4, 2))
    x = torch.randn(2, 4, 5, requires_grad=trains)
    _, final = causal_conv1d_fn(x, torch.ones(4, 3), return_final_states=True, final_states_out=buffer)
    assert torch.equal(buffer, x[..., 3:]) and final.data_ptr() == buffer.data_ptr()


def test_final_states_are_channel_last():
    x = torch.randn(2, 4, 5)
    _, final = causal_conv1d_fn(x, torch.ones(4, 3), return_final_states=True)
    assert final.mT.is_contiguous() and torch.equal(final, x[..., 3:])


@pytest.mark.parametrize("kind", [FusedLayerNorm, FusedRMSNorm])
def test_the_input_of_a_memory_efficient_norm_may_change(kind):
    x, norm = torch.randn(3, 4, requires_grad=True), kind(4, memory_efficient=True)
    hidden = x.clone()
    hidden += norm(hidden)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (hidden, x + norm(x))))


def test_a_mask_may_change_after_the_softmax():
    x, mask = torch.zeros(1, 1, 1, 3, requires_grad=True), torch.tensor([[[[False, False, True]]]])
    y = scaled_masked_softmax(x, mask, 1.0)
    mask.zero_()
    y[..., 0].backward()
    assert x.grad.flatten().tolist() == [0.25, -0.25, 0]


def test_an_optimizer_writes_to_inference_tensors():
    param = torch.zeros(1, requires_grad=True)
    optimizer = FusedSGD([param], lr=1, momentum=0.5)
    param.grad = for_inference(torch.full((1,), 4.0))
    assert clip_grad_norm_(param, 1) == 4
    with torch.inference_mode():  # which makes the momentum
        optimizer.step()
    optimizer.step()
    assert param.item() == pytest.approx(-2.5, 1e-5)


def test_halves_are_scaled_under_autocast():
    out, overflow = torch.empty(2), ints(0)
    with torch.autocast("cpu"):
        amp_C.multi_tensor_scale(1, overflow, [[torch.tensor([1, torch.inf]).half()], [out]], 2.0)
    assert out.tolist() == [2, torch.inf] and overflow == 1


def test_a_traced_autograd_function_keeps_its_gradient():
    x = torch.randn(2, 3, 4, requires_grad=True)
    make_fx(lambda x: FusedDenseFunc.apply(x, torch.ones(5, 4), torch.zeros(5)))(x)(x).sum().backward()
    assert (x.grad == 5).all()


@pytest.mark.skipif(torch.__version__ < "2.5", reason="no selective checkpointing before PyTorch 2.5")
@pytest.mark.parametrize(
    "frozen",
    [lambda x: rmsnorm_fn(x, torch.ones(4), None, x), lambda x: causal_conv1d_fn(x, torch.ones(3, 2))],
    ids=["gated norm", "convolution"],
)
def test_selective_checkpointing_may_keep_a_formulas_products(frozen):
    def block(x):
        return (x * torch.no_grad()(frozen)(x)).sin().sum()

    def contexts():
        return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.mul.Tensor])

    x = torch.randn(2, 3, 4, requires_grad=True)
    losses = checkpoint.checkpoint(block, x, use_reentrant=False, context_fn=contexts), block(x)
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
