"""LayerNorm and RMSNorm for PyTorch, alone or fused with a residual add. See docs/norm.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.fx import Proxy
from torch.overrides import handle_torch_function

import torch
from kiln import InvalidError
from kiln.torch import Op, _norm_ops, is_compiling, quick_apply
from kiln.torch import _norm_autograd as autograd
from kiln.torch._fallback import are_allowed
from kiln.torch._native_norm import HOST_BOUND_ELEMENTS, PLAIN_TYPES, by_pytorch
from kiln.torch._norm_autograd import dense
from torch import Tensor

__all__ = ["AddLayerNorm", "AddRMSNorm", "NormFunction", "add_layer_norm", "add_rms_norm", "normalize"]


def _checked(normalized_shape: int | Sequence[int], eps: float | None) -> Sequence[int]:
    """The shape as a sequence. The op would take an eps of None for its own default."""
    if eps is None:
        raise InvalidError("norm: eps must be a number, but is None")
    return (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape


class NormFunction(autograd.KeepsInput):
    """The eager part of `normalize`. A subclass's `forward` may omit bias, or both weight and bias.

    With None for ctx, `forward` is all of `normalize`.
    """

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        shape: Sequence[int],
        eps: float,
        rms: bool,
        dtype: torch.dtype | None,
        memory_efficient: bool,
    ) -> Tensor:
        if ctx is None or isinstance(x, Proxy):
            return normalize(x, shape, weight, bias, eps, rms, dtype, memory_efficient)
        forward = autograd.KeepsOutput.forward if memory_efficient else autograd.KeepsInput.forward
        options = _checked(shape, eps), eps, rms, dtype, False
        out: Tensor = forward(ctx, x, weight, bias, *options, run=autograd.run_anyhow)
        return out


def _op(function: Any, adapter: Callable[..., Any] | None = None) -> Op[Tensor]:
    """The adapter calls an autograd function whose arguments or results are not the formula's."""
    applies = [quick_apply(autograd.routed(function)), quick_apply(function)]
    routed, bare = [partial(adapter, each) for each in applies] if adapter else applies
    return Op("norm.forward", _norm_ops.normalize, differentiable=routed, _apply_to_kernel=bare, **_INLINE)


def _add_with_autograd(x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    *options, residual, _ = rest
    return _keeping_sum(x, weight, bias, residual, options)


_INLINE: dict[str, Any] = {"inline": True, "cpu_formula": True}
_norm = _op(autograd.KeepsInput)
_memory_efficient_norm = _op(autograd.KeepsOutput)
_rounding_norm = _op(autograd.KeepsRoundedInput, lambda apply, *args: apply(*args)[0])
_small_rounding_norm = _op(autograd.RoundsInputAgain, lambda apply, *args: apply(*args[:3], args[3:7]))
_keeping_sum = quick_apply(autograd.KeepsSum)
_add_norm = Op("norm.forward", _norm_ops.add_and_normalize, differentiable=_add_with_autograd, **_INLINE)


def normalize(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    rms: bool = False,
    dtype: torch.dtype | None = None,
    memory_efficient: bool = False,
    round_x: bool = False,
) -> Tensor:
    """LayerNorm, or with `rms` RMSNorm, over the last axes of x. The result has `dtype`, by default x's.

    With `memory_efficient`, the backward pass works from the result, so x is not kept. It divides by the
    weight, which should therefore stay clear of zero. With `round_x`, x is rounded to `dtype` first.
    """
    shape = _checked(normalized_shape, eps)
    op = _memory_efficient_norm if memory_efficient else _rounding_norm if round_x else _norm
    if is_compiling():
        return op(x, weight, bias, shape, eps, rms, dtype, round_x)
    if type(x) in PLAIN_TYPES:
        trains = torch.is_grad_enabled() and (x.requires_grad or getattr(weight, "requires_grad", False))
        if memory_efficient and trains and x.is_cpu:
            x = x.clone()  # the formula keeps its input, and the caller is free to change this one
        if (x.is_cpu or (trains and not memory_efficient)) and (dtype is None or dtype is x.dtype):
            out = by_pytorch(x, shape, weight, bias, eps, rms)
            if out is not None:
                return out
        if op is _rounding_norm and x.numel() <= HOST_BOUND_ELEMENTS:
            op = _small_rounding_norm
    elif isinstance(x, Proxy):  # torch.fx records the whole call
        recorded: Tensor = handle_torch_function(
            normalize, (x,), x, shape, weight, bias, eps, rms, dtype, memory_efficient, round_x
        )
        return recorded
    if not x.is_contiguous():  # asked here, since a small call would feel the two frames of `dense`
        x = dense(x, shape)
    return op.eager(x, weight, bias, shape, eps, rms, dtype, round_x)


def _add_and_normalize(
    x: Tensor,
    residual: Tensor | None,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    rms: bool,
) -> tuple[Tensor, Tensor]:
    if residual is None:
        return normalize(x, shape, weight, bias, eps, rms), x
    if isinstance(x, Proxy):
        both: tuple[Tensor, Tensor] = handle_torch_function(
            _add_and_normalize, (x,), x, residual, shape, weight, bias, eps, rms
        )
        return both
    if residual.dtype is not x.dtype:
        residual = residual.to(torch.promote_types(x.dtype, residual.dtype))
        # The kernels compute in fp64 only for an fp64 x.
        if residual.dtype is torch.float64 and x.dtype is not torch.float64:
            total = _norm_ops.added(x, residual)
            return normalize(total, shape, weight, bias, eps, rms, x.dtype), total
    elif not is_compiling() and type(x) is type(residual) is Tensor and x.is_cpu and are_allowed():
        total = _norm_ops.added(x, residual)  # the CPU fuses nothing, and PyTorch's own norm is the quickest
        return normalize(total, shape, weight, bias, eps, rms), total
    return _add_norm(dense(x, shape), weight, bias, shape, eps, rms, dense(residual, shape), True)


def add_layer_norm(
    x: Tensor,
    residual: Tensor | None,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """The LayerNorm of x + residual, in x's dtype, and x + residual itself. None adds nothing."""
    return _add_and_normalize(x, residual, _checked(normalized_shape, eps), weight, bias, eps, False)


def add_rms_norm(
    x: Tensor,
    residual: Tensor | None,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = 1e-5,
) -> tuple[Tensor, Tensor]:
    """The RMSNorm of x + residual, in x's dtype, and x + residual itself. None adds nothing.

    An eps of None is the machine epsilon of the arithmetic, as in torch.nn.RMSNorm.
    """
    if eps is None:
        is_double = x.dtype is torch.float64 or (residual is not None and residual.dtype is torch.float64)
        eps = torch.finfo(torch.float64 if is_double else torch.float32).eps
    return _add_and_normalize(x, residual, _checked(normalized_shape, eps), weight, None, eps, True)


class AddLayerNorm(torch.nn.LayerNorm):
    """torch.nn.LayerNorm, called as `out, residual = norm(x, residual)`."""

    def forward(self, x: Tensor, residual: Tensor | None = None) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return add_layer_norm(x, residual, self.normalized_shape, self.weight, self.bias, self.eps)


class AddRMSNorm(torch.nn.RMSNorm):
    """torch.nn.RMSNorm, called as `out, residual = norm(x, residual)`. `eps` is 1e-5 by default."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float | None = 1e-5,
        elementwise_affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return add_rms_norm(x, residual, self.normalized_shape, self.weight, self.eps)
