"""Apex's linear layers, without autograd. Inputs may have any leading axes and any strides."""

from __future__ import annotations

from apex import _dense
from torch import Tensor


def linear_bias_forward(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _dense.linear.run(input, weight, bias)


def linear_bias_backward(input: Tensor, weight: Tensor, d_output: Tensor) -> list[Tensor]:
    """The gradients of input, weight and bias."""
    return list(_dense.linear_backward.run(input, weight, d_output, True, True, True))


def linear_gelu_linear_forward(
    input: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
) -> list[Tensor]:
    """GELU's output, the result, and GELU's input."""
    out, hidden, gelu_input = _dense.gelu_forward.run(input, weight1, bias1, weight2, bias2, True, True)
    return [hidden, out, gelu_input]


def linear_gelu_linear_backward(
    input: Tensor, gelu_in: Tensor, output1: Tensor, weight1: Tensor, weight2: Tensor, d_output2: Tensor
) -> list[Tensor]:
    """The gradients of input, weight1, bias1, weight2 and bias2."""
    given = input, weight1, weight2, output1, gelu_in, d_output2
    dx, dweight1, dweight2, dbias1, dbias2 = _dense.gelu_backward.run(*given, *[True] * 5)
    return [dx, dweight1, dbias1, dweight2, dbias2]
