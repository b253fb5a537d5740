"""Apex's softmax of scaled scores."""

from typing import SupportsFloat

from apex import _softmax
from torch import Tensor


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.softmax.run(input, None, float(scale_factor), False)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.gradient.run(output_grads, softmax_results, float(scale_factor), False)
