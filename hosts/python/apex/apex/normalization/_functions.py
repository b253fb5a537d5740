"""Apex's autograd functions, which Megatron-LM applies itself, after reading the signature of `forward`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from kiln.torch.norm import NormFunction
from torch import Tensor

# Weights are only stored in these, so a result does not follow them there.
FP8 = frozenset((torch.float8_e4m3fn, torch.float8_e5m2))


def result_dtype(weight: Tensor) -> torch.dtype | None:
    """For a norm whose result has the weight's dtype. None is the input's."""
    return None if weight.dtype in FP8 else weight.dtype


class RoutedFunction(NormFunction):
    """Megatron-LM leaves torch.nn.LayerNorm for `apply`, so that takes every route that the functions do."""

    @classmethod
    def apply(cls, *args: Any) -> Any:
        if cls.__module__.startswith("apex."):  # another's subclass may have passes of its own
            return cls.forward(None, *args)
        return super().apply(*args)  # type: ignore[no-untyped-call]


class FusedLayerNormFunction(RoutedFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, input: Tensor, normalized_shape: Sequence[int], eps: float, memory_efficient: bool = False
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, None, None, normalized_shape, eps, False, None, memory_efficient
        )


class FusedLayerNormAffineFunction(RoutedFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        normalized_shape: Sequence[int],
        eps: float,
        memory_efficient: bool = False,
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, weight, bias, normalized_shape, eps, False, None, memory_efficient
        )


class FusedLayerNormAffineMixedDtypesFunction(FusedLayerNormAffineFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor,
        normalized_shape: Sequence[int],
        eps: float,
        memory_efficient: bool = False,
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, weight, bias, normalized_shape, eps, False, result_dtype(weight), memory_efficient
        )


class FusedRMSNormFunction(RoutedFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, input: Tensor, normalized_shape: Sequence[int], eps: float, memory_efficient: bool = False
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, None, None, normalized_shape, eps, True, None, memory_efficient
        )


class FusedRMSNormAffineFunction(RoutedFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        normalized_shape: Sequence[int],
        eps: float,
        memory_efficient: bool = False,
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, weight, None, normalized_shape, eps, True, result_dtype(weight), memory_efficient
        )


class FusedRMSNormAffineMixedDtypesFunction(FusedRMSNormAffineFunction):
    """The result of either has the weight's dtype."""
