"""Uses the installed wheels on the CPU. It needs no test tools, so it runs wherever they are installed."""

import concurrent.futures

import numpy as np
from torch.nn import functional

import kiln
import torch
from apex.normalization import FusedLayerNorm
from apex.optimizers import FusedAdam
from causal_conv1d import causal_conv1d_fn


def numpy_arrays():
    x, weight = np.float32([[[1, 2, 3, 4]]]), np.float32([[100, 10, 1]])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for out in pool.map(lambda _: kiln.call("conv1d.forward", x, weight), range(16)):
            assert out.tolist() == [[[1, 12, 123, 234]]]
    try:
        kiln.call("conv1d.forward", x, np.zeros((2, 3), np.float32))
    except kiln.InvalidError as error:
        assert "weight" in str(error)
    else:
        raise AssertionError("a wrong shape was accepted")


def nvrtc_of_the_environment():
    [nvrtc] = [row for row in kiln.report("libraries") if row["library"] == "nvrtc" and row["chosen"]]
    assert "site-packages" in nvrtc["path"], nvrtc


def compare(ours, theirs, *shapes):
    """Values and gradients, against PyTorch in double precision."""
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    got, expected = ours(*inputs), theirs(*exact)
    upstream = torch.randn_like(got)
    torch.testing.assert_close(
        (got, *torch.autograd.grad(got, inputs, upstream)),
        (expected, *torch.autograd.grad(expected, exact, upstream.double())),
        check_dtype=False,
        rtol=1e-5,
        atol=1e-5,
    )


def convolution():
    compare(
        lambda x, weight, bias: causal_conv1d_fn(x, weight, bias, activation="silu"),
        lambda x, weight, bias: functional.silu(
            functional.conv1d(functional.pad(x, (3, 0)), weight[:, None], bias, groups=8)
        ),
        (2, 8, 19),
        (8, 4),
        (8,),
    )


def layer_norm():
    compare(FusedLayerNorm(37), torch.nn.LayerNorm(37).double(), (5, 37))


def adam():
    """One step from zero moments moves each parameter by the learning rate, against its gradient."""
    parameters = [torch.nn.Parameter(torch.ones(size)) for size in (3, 1000)]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, 0.5)
    FusedAdam(parameters, lr=0.25).step()
    for parameter in parameters:
        torch.testing.assert_close(parameter.detach(), torch.full_like(parameter, 0.75))


if __name__ == "__main__":
    torch.manual_seed(0)
    for check in (numpy_arrays, nvrtc_of_the_environment, convolution, layer_norm, adam):
        check()
    print("all is well")
