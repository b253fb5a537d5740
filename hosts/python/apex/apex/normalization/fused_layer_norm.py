"""Apex's LayerNorm and RMSNorm, as functions and as modules."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Optional

from torch.autograd import forward_ad
from torch.fx import Proxy
from torch.overrides import handle_torch_function

import torch
from apex.amp import _amp_state
from apex.normalization._functions import (
    FP8,
    FusedLayerNormAffineFunction,
    FusedLayerNormAffineMixedDtypesFunction,
    FusedLayerNormFunction,
    FusedRMSNormAffineFunction,
    FusedRMSNormAffineMixedDtypesFunction,
    FusedRMSNormFunction,
)
from kiln import KilnError
from kiln.torch import AUTOGRAD, is_compiling, quick_apply, route
from kiln.torch._native_norm import HOST_BOUND_ELEMENTS
from kiln.torch._norm_autograd import RoundsInputAgain
from kiln.torch._torchscript import is_scripting
from kiln.torch.norm import normalize
from torch import Tensor, float64, get_autocast_dtype, is_autocast_enabled

__all__ = [
    "FusedLayerNorm",
    "FusedLayerNormAffineFunction",
    "FusedLayerNormAffineMixedDtypesFunction",
    "FusedLayerNormFunction",
    "FusedRMSNorm",
    "FusedRMSNormAffineFunction",
    "FusedRMSNormAffineMixedDtypesFunction",
    "FusedRMSNormFunction",
    "MixedFusedLayerNorm",
    "MixedFusedRMSNorm",
    "fused_layer_norm",
    "fused_layer_norm_affine",
    "fused_rms_norm",
    "fused_rms_norm_affine",
    "manual_rms_norm",
    "mixed_dtype_fused_layer_norm_affine",
    "mixed_dtype_fused_rms_norm_affine",
]

_apply_small = quick_apply(RoundsInputAgain)


def _norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    shape: Sequence[int],
    eps: float,
    memory_efficient: bool,
    rms: bool,
    mixed: bool,
) -> Tensor:
    """With `mixed`, the result has the weight's dtype."""
    if isinstance(x, Proxy):  # torch.fx records the whole call, since dtypes and autocast may change later
        recorded: Tensor = handle_torch_function(
            _norm, (x,), x, weight, bias, shape, eps, memory_efficient, rms, mixed
        )
        return recorded
    dtype = weight.dtype if mixed and weight is not None else None
    # Apex lowers all three tensors, with a kernel for each. Ours rounds x as it reads, and takes any weights.
    # The casts of apex.amp are autocast here, but Apex's leave its norms alone.
    if is_autocast_enabled() and x.is_cuda and not _amp_state.is_casting:
        own, low = x.dtype, get_autocast_dtype("cuda")
        if dtype is not float64 and own is not float64:
            # What `normalize` would come to for a small call with gradients, in five sixths of the time.
            if (
                not (own is low or memory_efficient or eps is None or is_compiling())
                and route(x, weight, bias) == AUTOGRAD
                and forward_ad._current_level < 0
                and x.numel() <= HOST_BOUND_ELEMENTS
                and x.is_contiguous()
            ):
                try:
                    return _apply_small(x, weight, bias, (shape, eps, rms, low))  # type: ignore[no-any-return]
                except KilnError:
                    pass
            return normalize(x, shape, weight, bias, eps, rms, low, memory_efficient, own is not low)
    return normalize(x, shape, weight, bias, eps, rms, None if dtype in FP8 else dtype, memory_efficient)


def fused_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(input, None, None, normalized_shape, eps, memory_efficient, rms=False, mixed=False)


def fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, bias, normalized_shape, eps, memory_efficient, rms=False, mixed=False)


def mixed_dtype_fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, bias, normalized_shape, eps, memory_efficient, rms=False, mixed=True)


def fused_rms_norm(
    input: Tensor, normalized_shape: Sequence[int], eps: float = 1e-6, memory_efficient: bool = False
) -> Tensor:
    return _norm(input, None, None, normalized_shape, eps, memory_efficient, rms=True, mixed=False)


def fused_rms_norm_affine(
    input: Tensor,
    weight: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    """The result has the weight's dtype, which T5 relies on."""
    return _norm(input, weight, None, normalized_shape, eps, memory_efficient, rms=True, mixed=True)


mixed_dtype_fused_rms_norm_affine = fused_rms_norm_affine


# TorchScript cannot read `Tensor | None` before Python 3.10.
def manual_rms_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Optional[Tensor],  # noqa: UP045
    eps: float,
) -> Tensor:
    """RMSNorm in plain PyTorch. It rounds to a 16-bit weight's dtype before it scales, as T5 does."""
    wide = input if input.dtype == torch.float64 else input.float()
    axes = [-1 - axis for axis in range(len(normalized_shape))]
    x_hat = wide * (wide.square().mean(axes, keepdim=True) + eps).rsqrt()
    if weight is None:
        return x_hat
    return weight * (x_hat.to(weight.dtype) if weight.element_size() == 2 else x_hat)


class _FusedNorm(torch.nn.Module):
    if TYPE_CHECKING:  # TorchScript would fail to read these
        weight: Tensor
        bias: Tensor

    memory_efficient = False  # which the pickles of older releases lack

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        sizes: Any = (
            [normalized_shape] if isinstance(normalized_shape, numbers.Integral) else normalized_shape
        )
        self.normalized_shape = torch.Size(sizes)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.memory_efficient = memory_efficient
        for name in self._initial_values():
            values = torch.nn.Parameter(torch.empty(self.normalized_shape)) if elementwise_affine else None
            self.register_parameter(name, values)
        self.reset_parameters()

    def _initial_values(self) -> dict[str, float]:
        return {"weight": 1}

    def reset_parameters(self) -> None:
        if self.elementwise_affine:
            for name, value in self._initial_values().items():
                torch.nn.init.constant_(getattr(self, name), value)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class FusedLayerNorm(_FusedNorm):
    """torch.nn.LayerNorm. With `memory_efficient`, the backward pass works from the result, not the input."""

    def _initial_values(self) -> dict[str, float]:
        return {"weight": 1, "bias": 0}

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        if is_scripting():
            return torch.nn.functional.layer_norm(input, shape, self.weight, self.bias, self.eps)
        own: Any = self._parameters  # getattr searches everywhere else first, for a twentieth of a small call
        weight = own["weight"] if "weight" in own else self.weight  # noqa: SIM401
        bias = own["bias"] if "bias" in own else self.bias  # noqa: SIM401
        return _norm(input, weight, bias, shape, self.eps, self.memory_efficient, False, False)


class FusedRMSNorm(_FusedNorm):
    """RMSNorm, whose result has the weight's dtype. `memory_efficient` is as for FusedLayerNorm."""

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        if is_scripting():
            return manual_rms_norm(input, list(shape), self.weight, self.eps)
        own: Any = self._parameters
        weight = own["weight"] if "weight" in own else self.weight  # noqa: SIM401
        return _norm(input, weight, None, shape, self.eps, self.memory_efficient, True, True)


class _AlwaysAffine(_FusedNorm):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        *,
        memory_efficient: bool = False,
        **kwargs: Any,
    ) -> None:
        if "elementwise_affine" in kwargs:
            message = f"{type(self).__name__} always has a weight, and takes no elementwise_affine"
            if not kwargs["elementwise_affine"]:
                raise RuntimeError(message)
            warnings.warn(message, stacklevel=2)
        super().__init__(normalized_shape, eps, True, memory_efficient)


class MixedFusedLayerNorm(_AlwaysAffine, FusedLayerNorm):
    """FusedLayerNorm, whose result has the weight's dtype."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias, shape = self.weight, self.bias, self.normalized_shape
        if is_scripting():
            x_hat = torch.nn.functional.layer_norm(input, shape, None, None, self.eps)
            return torch.addcmul(bias, x_hat, weight).to(weight.dtype)
        return _norm(input, weight, bias, shape, self.eps, self.memory_efficient, False, True)


class MixedFusedRMSNorm(_AlwaysAffine, FusedRMSNorm):
    """FusedRMSNorm that always has a weight."""
