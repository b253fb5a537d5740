"""Apex's softmax of scaled scores."""

from typing import SupportsFloat

from apex._softmax import gradient, softmax
from torch import Tensor


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return softmax.run(input, None, float(scale_factor), False)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return gradient.run(output_grads, softmax_results, float(scale_factor), False)
