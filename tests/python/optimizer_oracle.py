"""The update rules in fp64 PyTorch. Each takes and returns tensors, and changes none."""

import torch

PRECISION = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def wide(tensors):
    return [tensor.detach().to("cpu", torch.float64, copy=True) for tensor in tensors]


def assert_near(got, expected, slack=1):
    """Lists, each tensor to the precision of its own dtype."""
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected):
        tolerance = slack * PRECISION[ours.dtype]
        torch.testing.assert_close(*wide([ours, theirs]), rtol=tolerance, atol=tolerance)


def adam_update(g, p, m, v, step, betas, eps, decay, decoupled, corrects=True, averages=True):
    g = g if decoupled else g + decay * p
    m = betas[0] * m + (1 - betas[0] if averages else 1) * g
    v = betas[1] * v + (1 - betas[1]) * g * g
    c1, c2 = (1 - beta**step if corrects else 1 for beta in betas)
    return m / c1 / ((v / c2).sqrt() + eps) + (decay * p if decoupled else 0), m, v


def lamb_step(p, update, lr, adapts):
    ratio = p.norm() / update.norm() if adapts and p.norm() > 0 and update.norm() > 0 else 1
    return p - lr * ratio * update


def gradient_norm(g, norm_type):
    return g.norm() if norm_type == 2 or not g.numel() else g.abs().max()


def novograd(g, p, m, norm, lr, step, betas, eps, decay, decoupled, norm_type, averages=True):
    power = 2 if norm_type == 2 else 1
    norm = (betas[1] * norm**power + (1 - betas[1]) * gradient_norm(g, norm_type) ** power) ** (1 / power)
    q = norm / (1 - betas[1] ** step) ** 0.5 + eps
    m = betas[0] * m + (1 - betas[0] if averages else 1) * (g if decoupled else g / q + decay * p)
    mean = m / (1 - betas[0] ** step)
    return p - lr * (mean / q + decay * p if decoupled else mean), m, norm
