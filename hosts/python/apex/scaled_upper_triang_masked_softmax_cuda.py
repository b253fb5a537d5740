"""Apex's causal softmax. Nothing above the diagonal counts, and the results there are zeros."""

from typing import SupportsFloat

from apex import _softmax
from torch import Tensor


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.softmax.run(_softmax.square(input), None, float(scale_factor), True)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.gradient.run(_softmax.square(output_grads), softmax_results, float(scale_factor), True)
