"""The norms by their definition, in fp64, and how close a result must come."""

import torch

ROUNDING = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def norm(x, shape, weight=None, bias=None, eps=1e-5, rms=False):
    axes = tuple(range(-len(shape), 0))
    x = x if rms else x - x.mean(axes, keepdim=True)
    out = x / (x.square().mean(axes, keepdim=True) + eps).sqrt()
    return out * (1 if weight is None else weight) + (0 if bias is None else bias)


def in_fp64(*tensors):
    return [None if tensor is None else tensor.detach().double().requires_grad_() for tensor in tensors]


def leaf(*shape, device, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype).requires_grad_()


def gradients(outputs, inputs, douts):
    douts = [dout.to(out.dtype) for out, dout in zip(outputs, douts)]
    return torch.autograd.grad(outputs, [tensor for tensor in inputs if tensor is not None], douts)


def assert_near(got, expected, rounding=0):
    """The error allowed is relative to the element plus a typical one, and at least the dtype's."""
    tolerance = max(rounding, ROUNDING[got.dtype])
    typical = expected.square().mean().sqrt().item() if expected.numel() else 0
    torch.testing.assert_close(got.double(), expected.double(), rtol=tolerance, atol=tolerance * typical)
