"""Apex's softmax of scaled scores."""

from typing import SupportsFloat

from apex import _softmax
from torch import Tensor


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.forward(input, None, scale_factor)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return _softmax.backward(output_grads, softmax_results, scale_factor)
