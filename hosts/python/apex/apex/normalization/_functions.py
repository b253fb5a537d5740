"""Apex's autograd functions, which Megatron-LM applies itself, after reading the signature of `forward`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kiln.torch.norm import NormFunction
from torch import Tensor


class FusedLayerNormFunction(NormFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, input: Tensor, normalized_shape: Sequence[int], eps: float, memory_efficient: bool = False
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, None, None, normalized_shape, eps, False, None, memory_efficient
        )


class FusedLayerNormAffineFunction(NormFunction):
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
            ctx, input, weight, bias, normalized_shape, eps, False, weight.dtype, memory_efficient
        )


class FusedRMSNormFunction(NormFunction):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, input: Tensor, normalized_shape: Sequence[int], eps: float, memory_efficient: bool = False
    ) -> Tensor:
        return NormFunction.forward(
            ctx, input, None, None, normalized_shape, eps, True, None, memory_efficient
        )


class FusedRMSNormAffineFunction(NormFunction):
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
            ctx, input, weight, None, normalized_shape, eps, True, weight.dtype, memory_efficient
        )


class FusedRMSNormAffineMixedDtypesFunction(FusedRMSNormAffineFunction):
    """The result of either has the weight's dtype."""
