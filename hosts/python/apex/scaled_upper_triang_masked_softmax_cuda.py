"""Apex's causal softmax. Nothing above the diagonal counts, and the results there are zeros."""

from typing import SupportsFloat

from apex._softmax import gradient, softmax
from kiln import InvalidError
from torch import Tensor


def _square(scores: Tensor) -> Tensor:
    """Callers disagree about where the diagonal of any other shape lies."""
    if scores.dim() >= 2 and scores.shape[-2] != scores.shape[-1]:
        raise InvalidError(f"a causal softmax needs as many queries as keys, not {tuple(scores.shape)}")
    return scores


def forward(input: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return softmax.run(_square(input), None, float(scale_factor), True)


def backward(output_grads: Tensor, softmax_results: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return gradient.run(_square(output_grads), softmax_results, float(scale_factor), True)
