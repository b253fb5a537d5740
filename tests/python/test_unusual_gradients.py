"""Gradients that are batched, known to be zero or negated, against the formulas in fp64."""

import pytest
import torch.nn.functional as F

import kiln
import torch
from apex.transformer import functional as rope
from apex.transformer.functional import fused_softmax as softmax
from causal_conv1d import causal_conv1d_fn
from kiln.torch import bind, try_backward
from kiln.torch.norm import add_layer_norm, add_rms_norm, normalize
from norm_oracle import in_fp64, leaf, norm
from unusual_backwards import UNUSUAL_BACKWARDS

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def conv(x, weight, bias, before):
    return F.silu(F.conv1d(torch.cat([before, x], 2), weight[:, None], bias, groups=len(weight)))


def fused_conv(x, weight, bias, before):
    return causal_conv1d_fn(x, weight, bias, None, before, True, activation="silu")


def angles(like, *shape):
    return torch.arange(shape[-1] * max(shape[:-1]), device=like.device).view(shape) / 3


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def cos_sin(angles):
    return angles.cos(), angles.sin()


def fused_rope_2d(x):
    return rope.fused_apply_rotary_pos_emb_2d(x, 2, 2, *2 * cos_sin(angles(x, 1, 2, 1, 4)))


def rope_2d(x):
    by_row, by_column = x.unflatten(1, (2, 2)).chunk(2, -1)
    halves = rotated(by_row, angles(x, 2, 1, 1, 4)), rotated(by_column, angles(x, 2, 1, 4))
    return torch.cat(halves, -1).flatten(1, 2)


def above_diagonal(x):
    return torch.ones(4, 4, dtype=torch.bool, device=x.device).triu(1)


def causal_softmax(x):
    return (x / 2).masked_fill(above_diagonal(x), -torch.inf).softmax(-1)


def scale(weight):
    """Clear of zero, and of either sign."""
    return weight + weight.detach().sign()


CONV, TOKENS, SCORES = [(2, 3, 5), (3, 4), (3,), (2, 3, 3)], [(3, 4, 2, 8)], [(2, 2, 4, 4)]
ROWS, ADDED = [(2, 3, 2, 4), (2, 4), (2, 4)], [(3, 8), (3, 8), (8,)]
# The inputs' shapes, the function, and its formula.
CASES = {
    "conv": (CONV, lambda *args: fused_conv(*args)[0], conv),
    "conv_final_states": (
        CONV[:1],
        lambda x: causal_conv1d_fn(x, x.new_ones(3, 4), return_final_states=True)[1],
        lambda x: x[..., 2:],
    ),
    "rope": (
        TOKENS,
        lambda x: rope.fused_apply_rotary_pos_emb(x, angles(x, 3, 1, 1, 8), True),
        lambda x: rotated(x, angles(x, 3, 1, 1, 8)),
    ),
    "rope_cached": (
        TOKENS,
        lambda x: rope.fused_apply_rotary_pos_emb_cached(x, *cos_sin(angles(x, 3, 1, 1, 8))),
        lambda x: rotated(x, angles(x, 3, 1, 1, 8)),
    ),
    "rope_packed": (
        [(3, 2, 8)],
        lambda x: rope.fused_apply_rotary_pos_emb_thd(x, x.new_tensor([0, 3]).int(), angles(x, 3, 1, 1, 8)),
        lambda x: rotated(x, angles(x, 3, 1, 8)),
    ),
    "rope_2d": (TOKENS, fused_rope_2d, rope_2d),
    "softmax_masked": (
        SCORES,
        lambda x: softmax.scaled_masked_softmax(x, above_diagonal(x), 0.5),
        causal_softmax,
    ),
    "softmax_causal": (
        SCORES,
        lambda x: softmax.scaled_upper_triang_masked_softmax(x, None, 0.5),
        causal_softmax,
    ),
    "layer_norm": (ROWS, lambda x, w, b: normalize(x, (2, 4), w, b), lambda x, w, b: norm(x, (2, 4), w, b)),
    "layer_norm_from_output": (
        ROWS,
        lambda x, w, b: normalize(x, (2, 4), scale(w), b, memory_efficient=True),
        lambda x, w, b: norm(x, (2, 4), scale(w), b),
    ),
    "rms_norm_from_output": (
        [(8,)],
        lambda x: normalize(x, 8, rms=True, memory_efficient=True),
        lambda x: norm(x, (8,), rms=True),
    ),
    "add_layer_norm": (
        ADDED,
        lambda x, residual, w: add_layer_norm(x, residual, 8, w)[0],
        lambda x, residual, w: norm(x + residual, (8,), w),
    ),
    "add_rms_norm_and_sum": (
        ADDED,
        lambda x, residual, w: sum(add_rms_norm(x, residual, 8, w)),
        lambda x, residual, w: norm(x + residual, (8,), w, rms=True) + x + residual,
    ),
}


@pytest.mark.usefixtures("either_way_of_reading")
@pytest.mark.parametrize("backward", UNUSUAL_BACKWARDS)
@pytest.mark.parametrize("case", CASES)
def test_gradients_that_are_not_plain_storage(device, case, backward, request):
    if backward == "vmap":
        request.getfixturevalue("fallbacks")
    shapes, fused, formula = CASES[case]
    inputs = [leaf(*shape, device=device) for shape in shapes]
    exact = in_fp64(*inputs)
    got = UNUSUAL_BACKWARDS[backward](fused(*inputs), inputs)
    expected = UNUSUAL_BACKWARDS[backward](formula(*exact), exact)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_a_zero_weight_is_bounded_as_in_the_kernel(device):
    x, weight = leaf(3, 4, device=device), torch.tensor([0, -1e-7, 1, -2], device=device, requires_grad=True)
    y = normalize(x, 4, weight, memory_efficient=True)
    plain = torch.autograd.grad(y, (x, weight), y.detach() + 1, retain_graph=True)
    batched = torch.autograd.grad(y, (x, weight), y.detach()[None] + 1, is_grads_batched=True)
    torch.testing.assert_close([gradient[0] for gradient in batched], list(plain), rtol=1e-4, atol=1e-4)


def test_try_backward_hides_no_other_refusal():
    dy, y = torch.ones(2, 3), torch.ones(2, 4)
    with pytest.raises(kiln.InvalidError, match="shape"):
        try_backward(bind("softmax.backward"), (dy, y), dy, y)
