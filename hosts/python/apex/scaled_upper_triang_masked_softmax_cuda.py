"""Apex's causal softmax. Nothing above the diagonal counts, and the results there are zeros."""

from typing import SupportsFloat

from apex import _softmax
from torch import Tensor


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    _softmax.require_square(input)
    return _softmax.forward(input, None, scale_factor, causal=True)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    _softmax.require_square(output_grads)
    return _softmax.backward(output_grads, softmax_results, scale_factor, causal=True)
