"""The lower entry points of causal-conv1d, which mamba_ssm and others call, in each release's form."""

import pytest

import causal_conv1d_cuda as cuda
import torch
from causal_conv1d import cpp_functions
from causal_conv1d.causal_conv1d_interface import CausalConv1dFn
from conv1d_oracle import assert_rounds_to, convolve, exact, random_input, random_taps


@pytest.fixture
def case(device):
    """x, weight and bias; dout; and the exact output and gradients, with SiLU."""
    x, dout = (random_input((2, 8, 16), torch.float16, device, "channel_last") for _ in range(2))
    inputs = (x, *random_taps(8, 4, torch.float16, device))
    leaves = [exact(tensor).requires_grad_() for tensor in inputs]
    out, _ = convolve(*leaves, activation="silu")
    return inputs, dout, out.detach(), torch.autograd.grad(out, leaves, exact(dout))


@pytest.mark.parametrize("absent", [0, 1, 3])
def test_forward_that_returns(case, absent):
    inputs, _, expected, _ = case
    assert_rounds_to(cuda.causal_conv1d_fwd(*inputs, *[None] * absent, True), expected)


def test_forward_that_fills(case):
    inputs, dout, expected, _ = case
    out, final = torch.empty_like(dout), torch.empty_like(dout[..., :3])
    assert cuda.causal_conv1d_fwd(*inputs, None, None, out, final, True) is None
    assert_rounds_to(out, expected)
    assert torch.equal(final, inputs[0][..., -3:])


@pytest.mark.parametrize(
    ("absent", "flags", "results"), [(0, [True], 3), (1, [True], 3), (3, [False, True], 4)]
)
def test_backward_that_returns_fills_a_given_view(case, absent, flags, results):
    inputs, dout, _, expected = case
    dx, untouched = dout.new_zeros(2, 16, 16).chunk(2, 1)
    gradients = cuda.causal_conv1d_bwd(*inputs, dout, *[None] * absent, dx, *flags)
    assert len(gradients) == results and gradients[0] is dx and not untouched.any()
    for actual, wanted in zip(gradients, expected):
        assert actual.dtype == torch.float16
        assert_rounds_to(actual, wanted)


def test_backward_that_adds_to_fp32(case):
    inputs, dout, _, expected = case
    dx, dweight, dbias = (torch.ones_like(tensor, dtype=torch.float32) for tensor in inputs)
    dx = dx.half()
    assert cuda.causal_conv1d_bwd(*inputs, dout, None, None, None, dx, dweight, dbias, None, True) is None
    for actual, wanted in zip((dx, dweight - 1, dbias - 1), expected):
        assert_rounds_to(actual, wanted)


@pytest.mark.parametrize("count", [5, 6, 7, 8])
def test_update(case, count):
    (x, weight, bias), _, expected, _ = case
    state, step = x[..., :4].clone(), x[..., 4] if count == 5 else x[..., 4:5]
    out = torch.empty_like(step)
    if count == 8:
        assert cuda.causal_conv1d_update(step, state, weight, bias, out, True, None, None) is None
    else:
        out = cuda.causal_conv1d_update(step, state, weight, bias, True, *[None] * (count - 5))
    assert_rounds_to(out, expected[..., 4].view(step.shape))
    assert torch.equal(state, x[..., 1:5])


def test_an_unknown_number_of_arguments():
    with pytest.raises(TypeError, match="takes one of 4, 5, 7, 8 arguments, but got 2"):
        cuda.causal_conv1d_fwd(None, None)


def test_functions_take_keywords_and_stay_out_of_autograd(case):
    (x, weight, bias), dout, expected, gradients = case
    named = {"x": x, "weight": weight.requires_grad_(), "bias": bias, "silu_activation": True}
    named |= {"seq_idx": None, "initial_states": None}
    out = cpp_functions.causal_conv1d_fwd_function(**named, final_states_out=None)
    assert not out.requires_grad
    assert_rounds_to(out, expected)
    dx, *_, dinitial = cpp_functions.causal_conv1d_bwd_function(
        **named, dout=dout, dfinal_states=None, dx=None, return_dinitial_states=True
    )
    assert_rounds_to(dx, gradients[0])
    assert dinitial.shape == (2, 8, 3) and dinitial.stride(1) == 1


def test_the_autograd_function_has_defaults(device):
    x = torch.ones(1, 8, 5, device=device, requires_grad=True)
    CausalConv1dFn.apply(x, torch.ones(8, 4, device=device)).sum().backward()
    assert x.grad[0, 0].tolist() == [4, 4, 3, 2, 1]
