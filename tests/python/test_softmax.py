"""The four softmax modules and their wrappers, against fp64."""

import pytest

import generic_scaled_masked_softmax_cuda as generic
import kiln
import scaled_masked_softmax_cuda as masked
import scaled_softmax_cuda as plain
import scaled_upper_triang_masked_softmax_cuda as causal
import torch
from apex.transformer import AttnMaskType
from apex.transformer.functional import FusedScaleMaskSoftmax, fused_softmax
from gpu_memory import needs_memory
from rounding import FLOATS, assert_rounded, in_fp64


def exact(x, mask, scale):
    scores = x * scale
    if mask is None:
        return scores.softmax(-1)
    mask = mask.cpu().bool().expand(x.shape)
    return scores.masked_fill(mask, -1e300).softmax(-1) * ~mask


def above_diagonal(size, device="cpu"):
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(1)


def assert_gradient(dx, dy, y, scale):
    """From the rounded y, which is all that the backward pass is given."""
    assert_rounded(dx, scale * torch._softmax_backward_data(in_fp64(dy), in_fp64(y), -1, torch.float64))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("keys", [1, 7, 24, 214, 1024, 4100, 16384, 40000])
def test_takes_any_length(device, dtype, keys, providers):
    x, dy = (3 * torch.randn(2, 2, 1, 3, keys)).to(device, dtype)
    mask = torch.rand(2, 1, 3, keys).to(device) < 0.3
    kept = dy.clone()
    for module, masks in [(plain, ()), (masked, (mask,)), (generic, (mask.byte(),))]:
        y = module.forward(x, *masks, 0.3)
        assert_rounded(y, exact(in_fp64(x), mask if masks else None, 0.3))
        assert_gradient(module.backward(dy, y, 0.3), dy, y, 0.3)
    assert torch.equal(dy, kept)
    assert providers.of("softmax.forward") == providers.of("softmax.backward") == {f"softmax.{device}"}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [1, 13, 64, 300])
def test_causal_ignores_what_is_above_the_diagonal(device, dtype, size):
    x, dy = torch.randn(2, 3, size, size).to(device, dtype)
    above = above_diagonal(size, device)
    y = causal.forward(x.masked_fill(above, torch.nan), torch.tensor([2.0])[0])
    dx = causal.backward(dy.masked_fill(above, torch.nan), y, 2.0)
    assert_rounded(y, exact(in_fp64(x), above, 2))
    assert_gradient(dx, dy, y, 2)
    assert not y[:, above].any() and not dx[:, above].any()


@pytest.mark.parametrize(
    "shape", [(2, 3, 5, 16), (1, 1, 5, 16), (2, 1, 1, 16), (1, 3, 5, 1), (5, 16), (16,), ()]
)
def test_broadcasts_masks_with_any_strides(device, shape):
    x = torch.randn(2, 5, 3, 24).to(device, torch.bfloat16)[..., 8:].transpose(1, 2)
    reversed_axes = tuple(reversed(range(len(shape))))
    for mask in [
        torch.rand(shape).to(device) < 0.4,
        (torch.rand(shape[::-1]).to(device) < 0.4).permute(reversed_axes),
    ]:
        y = masked.forward(x, mask, -1.5)
        assert y.is_contiguous()
        assert_rounded(y, exact(in_fp64(x), mask, -1.5))


def test_a_fully_masked_row_and_its_gradient_are_zeros(device):
    x = torch.zeros(1, 1, 8, 32, dtype=torch.float16, device=device)
    mask = torch.zeros_like(x, dtype=torch.bool)
    mask[0, 0, 0] = True
    y = masked.forward(x, mask, 1.0)
    assert not y[0, 0, 0].any() and (y[0, 0, 1:] == 1 / 32).all()
    assert not masked.backward(torch.randn_like(x), y, 1.0)[0, 0, 0].any()


def layer(mask_type, fused=True):
    return FusedScaleMaskSoftmax(
        False, True, mask_type, fused, lambda x, mask: x.masked_fill(mask, -1e4), True, 0.5
    )


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("mask_type", AttnMaskType)
def test_layer_differentiates(device, mask_type, fused, providers):
    x = torch.randn(1, 3, 5, 5).to(device, torch.bfloat16).requires_grad_()
    mask, dy, reference = above_diagonal(5, device), torch.randn_like(x), in_fp64(x).requires_grad_()
    y, expected = layer(mask_type, fused)(x, mask), exact(reference, mask, 0.5)
    y.backward(dy)
    expected.backward(in_fp64(dy))
    assert_rounded(y, expected)
    assert_rounded(x.grad, reference.grad, slack=0.01)
    assert providers.of("softmax.backward") == ({f"softmax.{device}"} if fused else set())


def test_causal_layer_uses_the_mask_when_decoding(device):
    x = torch.randn(2, 3, 1, 9).to(device, torch.bfloat16)
    mask = torch.arange(9, device=device) < 4
    assert_rounded(layer(AttnMaskType.causal)(x, mask), exact(in_fp64(x), mask, 0.5))


@pytest.mark.parametrize(
    ("heads", "size", "counts"),
    [(8, 16, True), (8, 21, True), (4, 128, True), (3, 132, True), (8, 20, False), (4, 132, False)],
)
def test_causal_layer_sees_padding_where_apex_does(device, heads, size, counts, providers):
    x = torch.randn(1, heads, size, size).to(device, torch.bfloat16)
    padded = above_diagonal(size, device)
    padded[1:, 0] = True
    expected = exact(in_fp64(x), padded if counts else above_diagonal(size, device), 0.5)
    assert_rounded(layer(AttnMaskType.causal)(x, padded), expected)
    assert providers.of("softmax.forward") == {f"softmax.{device}"}


@pytest.mark.parametrize("mask_type", AttnMaskType)
def test_layer_leaves_other_masks_to_mask_func(device, mask_type):
    x = torch.randn(1, 3, 5, 5).to(device, torch.bfloat16)
    mask = above_diagonal(5, device)
    for given, mask_func in [
        (-1e4 * mask, torch.add),
        (above_diagonal(9, device), lambda scores, longer: scores.masked_fill(longer[:5, :5], -1e4)),
    ]:
        softmax = FusedScaleMaskSoftmax(False, True, mask_type, True, mask_func, True, 0.5)
        assert_rounded(softmax(x, given), exact(in_fp64(x), mask, 0.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_follows_autocast(device, dtype):
    x = torch.randn(1, 2, 4, 4, device=device, dtype=dtype, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        y = layer(AttnMaskType.padding)(x, None)
    y[..., 0].sum().backward()
    assert_rounded(y, exact(in_fp64(x.bfloat16()), None, 0.5))
    assert (y.dtype, x.grad.dtype) == (torch.bfloat16, dtype)


@pytest.mark.parametrize("mask_type", AttnMaskType)
def test_compiles_to_one_graph(device, mask_type):
    torch.compiler.reset()
    softmax = layer(mask_type)

    def eager(x, mask):
        """PyTorch 2.4 differentiates the second autograd.Function of a chain by tracing through it."""
        return softmax(softmax(x, mask), mask)

    compiled = torch.compile(eager, fullgraph=True, backend="aot_eager")
    for size in (5, 7):
        x = torch.randn(2, 2, size, size).to(device, torch.bfloat16).requires_grad_()
        dy, mask = torch.randn_like(x), above_diagonal(size, device)
        got, expected = compiled(x, mask), eager(x, mask)
        assert torch.equal(got, expected)
        assert torch.equal(*torch.autograd.grad(got, x, dy), *torch.autograd.grad(expected, x, dy))


@pytest.mark.parametrize("function", ["ScaledMaskedSoftmax", "ScaledUpperTriangMaskedSoftmax"])
def test_apexs_autograd_functions(device, function):
    x, mask = torch.randn(2, 4, 4, device=device, requires_grad=True), above_diagonal(4, device)
    masks, dy, reference = (
        [mask] * ("Upper" not in function),
        torch.randn_like(x),
        in_fp64(x).requires_grad_(),
    )
    (expected,) = torch.autograd.grad(exact(reference, mask, 2), reference, in_fp64(dy))

    def call(x):
        return getattr(fused_softmax, function).apply(x, *masks, 2.0)

    torch.compiler.reset()
    for run in call, torch.compile(call, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(in_fp64(*torch.autograd.grad(run(x), x, dy)), expected, rtol=0, atol=1e-5)


def test_fp64_and_second_derivatives_fall_back(device, fallbacks):
    x = torch.randn(1, 1, 3, 3, device=device, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[0, 1, 0], [1, 1, 1], [0, 0, 0]], device=device).bool()
    for function, hidden in [
        (lambda x: fused_softmax.scaled_masked_softmax(x, mask, 0.7), mask),
        (lambda x: fused_softmax.ScaledUpperTriangMaskedSoftmax.apply(x, 0.7), above_diagonal(3)),
    ]:
        assert_rounded(function(x).float(), exact(in_fp64(x), hidden, 0.7))
        assert torch.autograd.gradcheck(function, x) and torch.autograd.gradgradcheck(function, x)


def test_batch_per_block_is_apexs():
    assert [masked.get_batch_per_block(8, keys, 1, 1) for keys in (1, 16, 17, 128, 129)] == [256, 16, 8, 8, 4]


def test_refuses_wrong_arguments():
    with pytest.raises(kiln.InvalidError, match="as many queries as keys"):
        causal.forward(torch.ones(1, 2, 3), 1.0)
    with pytest.raises(kiln.InvalidError, match="must be bool or u8"):
        masked.forward(torch.ones(1, 1, 2, 3), torch.ones(1, 1, 2, 3), 1.0)
    with pytest.raises(kiln.InvalidError, match="softmax_in_fp32"):
        FusedScaleMaskSoftmax(True, False, AttnMaskType.padding, True, None, False, 2.0)


@pytest.mark.gpu
def test_reaches_past_32_bit_offsets():
    needs_memory(9)
    x = torch.empty(2**32 + 64, dtype=torch.float16, device="cuda").as_strided((3, 1, 4, 8), (2**31, 0, 8, 1))
    x.copy_(torch.randn(x.shape))
    assert_rounded(plain.forward(x, 1.0), exact(in_fp64(x), None, 1))
