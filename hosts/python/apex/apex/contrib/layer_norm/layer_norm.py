"""Apex's LayerNorm for a list of widths. Here it runs the kernels of apex.normalization, at any width."""

from __future__ import annotations

from typing import Any

import torch
from apex.normalization._functions import RoutedFunction, result_dtype
from apex.normalization.fused_layer_norm import mixed_dtype_fused_layer_norm_affine
from kiln.torch.norm import NormFunction
from torch import Tensor


class FastLayerNormFN(RoutedFunction):
    """Megatron-LM applies it itself, after reading the signature of `forward`."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, memory_efficient: bool = False
    ) -> Tensor:
        return NormFunction.forward(
            ctx, x, gamma, beta, gamma.shape, epsilon, False, result_dtype(gamma), memory_efficient
        )


def _fast_layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, memory_efficient: bool = False
) -> Tensor:
    return mixed_dtype_fused_layer_norm_affine(x, weight, bias, weight.shape, epsilon, memory_efficient)


class FastLayerNorm(torch.nn.Module):
    """LayerNorm over the last axis, whose result has the weight's dtype."""

    memory_efficient = False  # which the pickles of older releases lack

    def __init__(self, hidden_size: int, eps: float = 1e-5, memory_efficient: bool = False) -> None:
        super().__init__()
        self.epsilon, self.memory_efficient = eps, memory_efficient
        self.weight = torch.nn.Parameter(torch.empty(hidden_size))
        self.bias = torch.nn.Parameter(torch.empty(hidden_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return _fast_layer_norm(x, self.weight, self.bias, self.epsilon, self.memory_efficient)
