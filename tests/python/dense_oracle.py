"""The dense layers in fp64 PyTorch, and what their tests share."""

import torch.nn.functional as F

import torch

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OPS = ["gemm", "accumulate_dweight"] + [
    f"{layer}_{way}" for layer in ("linear", "gelu", "mlp") for way in ("forward", "backward")
]


def gelu(z):
    return F.gelu(z, approximate="tanh")


def gelu_layers(x, weight1, bias1, weight2, bias2):
    return F.linear(gelu(F.linear(x, weight1, bias1)), weight2, bias2)


def wide(tensors):
    return [None if t is None else t.detach().double().requires_grad_() for t in tensors]


def assert_agrees(got, expected, dtype, roundings=1, terms=1, added=0):
    """Each element is within a few roundings to `dtype` of its own size plus its neighbours' typical size.

    Sums in fp32 and fp64 round at every term, so those dtypes get more room. A few elements may all
    have cancelled by chance, so there the typical size is at least that of a sum of `terms` unit normals.
    The libraries may round a product before they add to it, so the size of what was `added` counts too.
    """
    assert got.dtype == dtype
    assert got.shape == expected.shape
    room = torch.finfo(dtype).eps * roundings * (1 if dtype.itemsize == 2 else 256)
    expected = expected.detach()
    # ReLU can silence most rows, and the errors of the others follow their own size.
    squares = torch.maximum(expected.square().mean(), expected.square().mean(-1, keepdim=True))
    typical = squares.clamp(min=terms if expected.numel() < 32 else 0).sqrt()
    wrong = ~((got.double() - expected).abs() <= room * (expected.abs() + typical + abs(added)))
    assert not wrong.any(), f"at {wrong.nonzero()[:4].tolist()}: {got[wrong][:4]}, not {expected[wrong][:4]}"


def scattered(tensor, layout):
    """The same values in another layout."""
    if layout == "turned" and tensor.dim() > 1:
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)
    if layout == "unaligned":
        return F.pad(tensor, (1, 2), value=torch.nan)[..., 1:-2]
    if layout == "spaced":
        return torch.stack([tensor, torch.full_like(tensor, torch.nan)], -1)[..., 0]
    return tensor
