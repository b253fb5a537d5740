"""How well-known projects import, probe and call the drop-ins."""

import inspect
import subprocess
import sys

import pytest

import fast_layer_norm
import fused_layer_norm_cuda as native
import torch
from apex._autocast_utils import _cast_if_autocast_enabled
from apex.contrib.layer_norm.layer_norm import FastLayerNormFN
from apex.optimizers import FusedAdam, FusedSGD
from apex.transformer.functional import FusedScaleMaskSoftmax
from norm_oracle import assert_near, gradients, in_fp64, leaf, norm


def test_probing_for_amp_loads_and_changes_nothing():
    """DeepSpeed and timm try `from apex import amp` in every process."""
    probe = """
import sys, apex
print(hasattr(apex, "fp16_utils"), "torch" in sys.modules)
import torch
from apex import amp
print("kiln" in sys.modules, torch.is_autocast_enabled(), hasattr(amp._amp_state, "loss_scalers"))
import apex.normalization, causal_conv1d
print("torch._dynamo" in sys.modules)  # which takes a second to import
"""
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["False"] * 6


@pytest.mark.parametrize("memory_efficient", [False, True])
def test_the_fast_layer_norm_at_a_width_that_apex_lacks(device, memory_efficient):
    """Megatron-LM applies the autograd function, and others call the native module."""
    x, weight, bias = leaf(3, 37, device=device), torch.rand(37, device=device) + 1, leaf(37, device=device)
    dout, exact = torch.randn_like(x), in_fp64(x, weight, bias)
    expected = norm(exact[0], [37], *exact[1:])
    assert "memory_efficient" in inspect.getfullargspec(FastLayerNormFN.forward).args
    assert FastLayerNormFN.apply(x, weight.half(), bias.half(), 1e-5, memory_efficient).dtype == torch.half
    out, mu, rsigma = fast_layer_norm.ln_fwd(x, weight, bias, 1e-5)
    got = fast_layer_norm.ln_bwd(
        dout, out if memory_efficient else x, mu, rsigma, weight, bias, memory_efficient
    )
    assert len(got) == 5
    for ours, theirs in zip((out, *got), (expected, *gradients([expected], exact, [dout]))):
        assert_near(ours, theirs)


def test_the_fast_layer_norm_recovers_its_input_through_a_tiny_weight(device):
    x, weight = torch.tensor([[[3.0, 1]], [[1e-7, 0]]], device=device)
    out, mu, rsigma = fast_layer_norm.ln_fwd(x, weight[0], 0 * weight[0], 1e-12)
    dweight = fast_layer_norm.ln_bwd(torch.ones_like(x), out, mu, rsigma, weight[0], None, True)[1]
    assert dweight.tolist() == pytest.approx([1, 0])


def test_the_norm_backward_of_older_releases(device):
    """Copies of Apex's autograd functions that predate memory_efficient."""
    x, weight, bias = leaf(3, 8, device=device), leaf(8, device=device), leaf(8, device=device)
    dout, exact = torch.randn_like(x), in_fp64(x, weight, bias)
    _, mean, invvar = native.forward(x, [8], 1e-5)
    _, rms_invvar = native.rms_forward(x, [8], 1e-5)
    for got, count, rms in (
        ([native.backward(dout, mean, invvar, x, [8], 1e-5)], 1, False),
        (native.backward_affine(dout, mean, invvar, x, [8], weight, bias, 1e-5), 3, False),
        ([native.rms_backward(dout, rms_invvar, x, [8], 1e-5)], 1, True),
        (native.rms_backward_affine(dout, rms_invvar, x, [8], weight, 1e-5), 2, True),
    ):
        expected = gradients([norm(exact[0], [8], *exact[1:count], rms=rms)], exact[:count], [dout])
        assert len(got) == count
        for ours, theirs in zip(got, expected):
            assert_near(ours, theirs)


def test_wrappers_can_cast_as_apex_does(device):
    x = torch.ones(2, device=device)
    args = x, [x.half(), x.double()], x.bool(), torch.Size([2]), 1e-5, None
    assert all(a is b for a, b in zip(_cast_if_autocast_enabled(*args), args))
    with torch.autocast(device, torch.bfloat16):
        single, (half, double), mask, *rest = _cast_if_autocast_enabled(*args)
    dtypes = [tensor.dtype for tensor in (single, half, double, mask)]
    assert dtypes == [torch.bfloat16, torch.bfloat16, torch.float64, torch.bool]
    assert rest == [(2,), 1e-5, None]


def test_a_subclass_can_step_sgd_itself(device):
    param = torch.ones(2, device=device, requires_grad=True)
    optimizer, firsts = FusedSGD([param], lr=1), []
    for _ in range(2):
        momenta, is_first = optimizer.get_momentums([param])
        lists, rule = ([torch.ones_like(param)], [param], momenta), (0, 0.5, 0, 1, False, is_first, False, 1)
        optimizer.multi_tensor_sgd(0, optimizer._dummy_overflow_buf, lists, *rule)
        firsts.append(is_first)
    assert firsts == [True, False] and param.tolist() == [-1.5, -1.5]


def test_groups_can_be_stepped_one_at_a_time_on_flat_partitions(device):
    """ZeRO replaces the parameters of each group, and hides the other groups during its step."""
    optimizer = FusedAdam([{"params": [leaf(3, device=device)], "lr": lr} for lr in (0.25, 0.5)])
    groups, flats = optimizer.param_groups, [torch.zeros(5, device=device) for _ in range(2)]
    for _ in range(2):
        for group, flat in zip(groups, flats):
            group["params"], flat.grad = [flat], torch.ones_like(flat)
            optimizer.param_groups = [group]
            optimizer.step()
    assert torch.cat(flats).tolist() == pytest.approx([-0.5] * 5 + [-1] * 5, rel=1e-4)


def test_signatures_that_callers_read():
    assert "set_to_none" in inspect.signature(FusedAdam.zero_grad).parameters  # Accelerate
    assert FusedScaleMaskSoftmax.get_batch_per_block(sq=64, sk=64, b=1, np=1) == 8
