"""Scans of one channel and one state, whose values are known. The kernels and the formulas must both hold."""

import math

import pytest

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined, ssd_chunk_scan_combined_ref

HALVING = -math.log(2)


def mamba1(function):
    def scan(x, dt, A, bias):
        ones = torch.ones_like(x)[None, None]
        return function(
            x[None, None], dt[None, None], A[None], ones, ones, None, None, bias, bias is not None
        )

    return scan


def mamba2(function):
    def scan(x, dt, A, bias):
        x, dt = x.view(1, -1, 1, 1), dt.view(1, -1, 1)
        ones = torch.ones_like(x)
        return function(x, dt, A, ones, ones, 40, dt_bias=bias, dt_softplus=bias is not None)

    return scan


SCANS = {
    "mamba1": mamba1(selective_scan_fn),
    "mamba1 formula": mamba1(selective_scan_ref),
    "mamba2": mamba2(mamba_chunk_scan_combined),
    "mamba2 formula": mamba2(ssd_chunk_scan_combined_ref),
}


@pytest.fixture(params=SCANS)
def run(request, device):
    """y and the gradients of its sum: those of x, dt, A, and the bias if given, which brings softplus."""

    def run(x, dt, A, bias=None, dtype=torch.float32):
        leaves = [torch.tensor(steps, device=device, dtype=dtype, requires_grad=True) for steps in (x, dt)]
        scalars = [value for value in (A, bias) if value is not None]
        leaves += [torch.tensor([value], device=device, requires_grad=True) for value in scalars]
        y = SCANS[request.param](*leaves[:3], None if bias is None else leaves[3])
        return [each.flatten().tolist() for each in (y, *torch.autograd.grad(y.sum(), leaves))]

    return run


def near(values, tolerance=2e-3):
    """The tolerance is that of TF32, in which Mamba-2's kernels multiply."""
    return pytest.approx(values, rel=tolerance, abs=tolerance)


def test_three_steps(run):
    y, dx, ddt, dA = run([1] * 3, [1] * 3, HALVING)
    assert y + dx + ddt + dA == near([1, 1.5, 1.75, 1.75, 1.5, 1, 1.75, 0.980140, 0.480140, 1.5])


@pytest.mark.parametrize("length", [3, 129, 200])
def test_the_padding_of_a_chunk_takes_no_step(run, length):
    y, dx, _, dA, dbias = run([1] * length, [0] * length, HALVING, math.log(math.e - 1))
    assert y == near([2 - 0.5**t for t in range(length)]) and dx == near(y[::-1])
    assert dA == near([sum(age * (length - age) * 0.5**age for age in range(length))])
    assert length > 3 or dbias == near([2.029284])


def test_a_decay_that_underflows_leaves_no_nan(run):
    y, dx, ddt, dA = run([1] * 300, [20] * 300, -16.0, dtype=torch.bfloat16)
    assert y + dx + ddt + dA == near([20] * 600 + [1] * 300 + [0])


def test_a_huge_step_does_not_swallow_those_after_it(run):
    assert run([0, 1, 1, 1], [1e9, 1, 1, 1], HALVING)[0] == near([0, 1, 1.5, 1.75])
