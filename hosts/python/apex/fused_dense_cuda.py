"""Apex's linear layers, without autograd. Inputs may have any leading axes and any strides."""

from __future__ import annotations

from apex import _dense
from kiln import NEW
from torch import Tensor


def linear_bias_forward(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out: Tensor = _dense.linear_forward(input, weight, bias)
    return out


def linear_bias_backward(input: Tensor, weight: Tensor, d_output: Tensor) -> list[Tensor]:
    """The gradients of input, weight and bias."""
    return list(_dense.linear_backward(input, weight, d_output, NEW, NEW, NEW))


def linear_gelu_linear_forward(
    input: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
) -> list[Tensor]:
    """GELU's output, the result, and GELU's input."""
    return list(_dense.gelu_forward(input, weight1, weight2, bias1, bias2, NEW, NEW, NEW))


def linear_gelu_linear_backward(
    input: Tensor, gelu_in: Tensor, output1: Tensor, weight1: Tensor, weight2: Tensor, d_output2: Tensor
) -> list[Tensor]:
    """The gradients of input, weight1, bias1, weight2 and bias2."""
    return list(
        _dense.gelu_backward(input, weight1, weight2, output1, gelu_in, d_output2, NEW, NEW, NEW, NEW, NEW)
    )
