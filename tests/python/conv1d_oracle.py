"""The convolution in fp64 on the CPU, through F.conv1d, and inputs to try it on."""

import torch.nn.functional as F

import torch

ROUNDING = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def exact(tensor):
    return None if tensor is None else tensor.detach().cpu().double().requires_grad_(tensor.requires_grad)


def convolve(x, weight, bias=None, seq_idx=None, initial_states=None, activation=None):
    """Returns the output and the final states. Each id of `seq_idx` is convolved alone."""
    past = weight.shape[1] - 1
    before = x.new_zeros(*x.shape[:2], past) if initial_states is None else initial_states
    steps = torch.cat([before, x], 2)
    ids = x.new_zeros(x.shape[0], x.shape[2]) if seq_idx is None else seq_idx.cpu()
    ids = torch.cat([ids[:, :1].repeat(1, past), ids], 1)[:, None]
    out = sum(
        F.conv1d(steps * (ids == name), weight[:, None], bias, groups=x.shape[1]) * (ids[..., past:] == name)
        for name in range(int(ids.max()) + 1)
    )
    return F.silu(out) if activation else out, steps[..., -past:]


def assert_rounds_to(actual, expected):
    """Allows the rounding of `actual`'s dtype, and fp32's error in a sum of such values."""
    scale = expected.abs().max().item() if expected.numel() else 0
    slack = min(ROUNDING[actual.dtype], ROUNDING[torch.float32]) * max(scale, 1)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=ROUNDING[actual.dtype], atol=slack)


def random_input(shape, dtype, device, layout="rows"):
    """A (batch, dim, length) tensor: "rows" is contiguous, and "odd" has no unit stride or aligned base."""
    batch, dim, length = shape
    if layout == "rows":
        return torch.randn(shape).to(device, dtype)
    if layout == "channel_last":
        return torch.randn(batch, length, dim + 8).to(device, dtype)[..., 8:].mT
    return torch.randn(batch, dim + 1, 2 * length + 1).to(device, dtype)[:, 1:, 1::2]


def random_taps(dim, width, dtype, device):
    return torch.randn(dim, width).to(device, dtype), torch.randn(dim).to(device, dtype)


def random_ids(batch, length, device):
    """Sequences of about five steps, then padding in the last row."""
    ids = (torch.rand(batch, length) < 0.2).cumsum(1).int()
    ids[-1, length - length // 4 :] = -1
    return ids.to(device)
