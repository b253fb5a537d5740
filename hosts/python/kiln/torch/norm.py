"""LayerNorm and RMSNorm for PyTorch, alone or fused with a residual add. See docs/norm.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Proxy
from torch.overrides import handle_torch_function

import torch
from kiln import InvalidError, UnsupportedError
from kiln.torch import Op, _norm_ops, is_compiling, quick_apply
from kiln.torch._native_norm import PLAIN_TYPES, by_pytorch
from kiln.torch._op import Result
from torch import Tensor

__all__ = ["AddLayerNorm", "AddRMSNorm", "NormFunction", "add_layer_norm", "add_rms_norm", "normalize"]


def _dense(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The kernels take any strides, but a copy is faster than gaps within a row."""
    is_fast = x.is_contiguous() or (len(shape) == 1 and x.stride(-1) == 1) or is_compiling()
    return x if is_fast else x.contiguous()


def _checked(normalized_shape: int | Sequence[int], eps: float | None) -> Sequence[int]:
    """The shape as a sequence. The op would take an eps of None for its own default."""
    if eps is None:
        raise InvalidError("norm: eps must be a number, but is None")
    return (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape


def _differentiate(
    ctx: Any, dout: Tensor, dsum: Tensor | None = None, wants_dresidual: bool = False
) -> tuple[Tensor | None, ...]:
    """dx, dweight, dbias and dresidual. The first three arguments of `forward` are x, weight and bias."""
    x, weight, bias, mean, rstd = ctx.saved_tensors
    shape, eps, rms, from_output, x_dtype = ctx.options
    _, wants_dweight, wants_dbias = ctx.needs_input_grad[:3]
    if from_output and torch.is_grad_enabled():
        raise UnsupportedError("norm: second derivatives need memory_efficient=False")
    backward = _norm_ops.backward if is_compiling() else _norm_ops.backward.eager
    dx, dweight, dbias, dresidual = backward(
        *(_dense(x, shape), weight, bias, shape, eps, rms),
        *(_dense(dout, shape), mean, rstd, from_output, None if dsum is None else _dense(dsum, shape)),
        *(x_dtype, wants_dweight, wants_dbias, wants_dresidual and x_dtype is not x.dtype),
    )
    return dx, dweight, dbias, dx if dresidual is None else dresidual


class NormFunction(torch.autograd.Function):
    """The eager part of `normalize`. A subclass's `forward` may omit bias, or both weight and bias."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        shape: Sequence[int],
        eps: float,
        rms: bool,
        dtype: torch.dtype | None,
        memory_efficient: bool,
        round_x: bool = False,
    ) -> Tensor:
        if isinstance(x, Proxy):
            return normalize(x, shape, weight, bias, eps, rms, dtype, memory_efficient, round_x)
        shape = _checked(shape, eps)
        wanted = not (rms or memory_efficient), True, round_x and not memory_efficient
        out, mean, rstd, rounded = _norm_ops.forward_to_save.run(
            _dense(x, shape), weight, bias, shape, eps, rms, dtype, round_x, *wanted
        )
        kept = out if memory_efficient else rounded if round_x else x
        ctx.save_for_backward(kept, weight, bias, mean, rstd)
        ctx.options = shape, eps, rms, memory_efficient, x.dtype
        return out  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        return *_differentiate(ctx, dout)[:3], None, None, None, None, None, None


class _KernelFunction(NormFunction):
    """NormFunction for a call that is checked and routed already. A small call is mostly such work."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        x: Tensor,
        weight: Any,
        bias: Any,
        shape: Any,
        eps: float,
        rms: bool,
        dtype: Any,
        round_x: bool,
    ) -> Any:
        out, mean, rstd, rounded = _kernel(
            x, weight, bias, shape, eps, rms, dtype, round_x, not rms, True, round_x
        )
        ctx.save_for_backward(rounded if round_x else x, weight, bias, mean, rstd)
        ctx.options = shape, eps, rms, False, x.dtype
        return out


class _AddNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        shape: Sequence[int],
        eps: float,
        rms: bool,
        residual: Tensor,
    ) -> tuple[Tensor, Tensor]:
        out, mean, rstd, total = _norm_ops.forward.run(
            x, weight, bias, shape, eps, rms, residual, None, not rms, True, True
        )
        ctx.save_for_backward(total, weight, bias, mean, rstd)
        ctx.options = shape, eps, rms, False, x.dtype
        ctx.set_materialize_grads(False)
        return out, total

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dsum: Tensor | None) -> tuple[Tensor | None, ...]:
        if dout is None:
            return dsum, None, None, None, None, None, dsum
        dx, dweight, dbias, dresidual = _differentiate(ctx, dout, dsum, ctx.needs_input_grad[6])
        return dx, dweight, dbias, None, None, None, dresidual


_kernel = _norm_ops.forward_to_save._kernel
_norm_with_autograd = quick_apply(NormFunction)
_add_norm_with_autograd = quick_apply(_AddNormFunction)


def _op(formula: Callable[..., Result], differentiable: Callable[..., Any], quick: Any = None) -> Op[Result]:
    return Op(
        "norm.forward",
        formula,
        differentiable=differentiable,
        inline=True,
        cpu_formula=True,
        _apply_to_kernel=quick,
    )


_norm = _op(
    _norm_ops.normalize,
    lambda *args: _norm_with_autograd(*args[:-1], False, args[-1]),
    quick_apply(_KernelFunction),
)
_memory_efficient_norm = _op(
    _norm_ops.normalize, lambda *args: _norm_with_autograd(*args[:-1], True, args[-1])
)
_add_norm = _op(_norm_ops.add_and_normalize, lambda *args: _add_norm_with_autograd(*args[:-1]))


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
    op = _memory_efficient_norm if memory_efficient else _norm
    if is_compiling():
        return op(x, weight, bias, shape, eps, rms, dtype, round_x)
    if type(x) in PLAIN_TYPES:
        keeps_dtype = dtype is None or dtype is x.dtype
        if keeps_dtype and (x.is_cpu or (torch.is_grad_enabled() and not memory_efficient)):
            out = by_pytorch(x, shape, weight, bias, eps, rms)
            if out is not None:
                return out
    elif isinstance(x, Proxy):  # torch.fx records the whole call
        recorded: Tensor = handle_torch_function(
            normalize, (x,), x, shape, weight, bias, eps, rms, dtype, memory_efficient, round_x
        )
        return recorded
    return op.eager(_dense(x, shape), weight, bias, shape, eps, rms, dtype, round_x)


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
    return _add_norm(_dense(x, shape), weight, bias, shape, eps, rms, _dense(residual, shape), True)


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
