"""Compares a result with fp64, as closely as its dtype allows."""

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def assert_rounded(actual, expected, slack=1e-5):
    """Allows one unit in the last place, plus `slack` times the largest expected value for fp32's errors."""
    info = torch.finfo(actual.dtype)
    largest = expected.abs().max().item() if expected.numel() else 0
    atol = slack * largest + info.tiny * info.eps
    torch.testing.assert_close(actual.cpu().double(), expected.cpu(), rtol=info.eps, atol=atol)


def in_fp64(tensor):
    return tensor.detach().cpu().double()
