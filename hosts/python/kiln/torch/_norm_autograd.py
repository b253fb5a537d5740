"""The norms' autograd functions, which differ in what they keep for the backward pass.

Their `options` are shape, eps, rms, dtype and round_x. By default they `run` the bare op, which is for a call
that is routed already, and leaves any refusal to the caller.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Optional

import torch
from kiln import KilnError, UnsupportedError
from kiln.torch import _norm_ops, is_compiling, route
from torch import Tensor

Gradients = tuple[Optional[Tensor], ...]

_bare, _routed = _norm_ops.forward_to_save._kernel, _norm_ops.forward_to_save.run
_bare_backward = _norm_ops.backward._kernel
_FOR_OPTIONS = (None,) * 5


def dense(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The kernels take any strides, but a copy is faster than gaps within a row."""
    # PyTorch 2.4 cannot compile a question about strides in a backward pass.
    is_fast = is_compiling() or x.is_contiguous() or (len(shape) == 1 and x.stride(-1) == 1)
    return x if is_fast else x.contiguous()


def run_anyhow(x: Tensor, weight: Any, bias: Any, shape: Sequence[int], *rest: Any) -> Any:
    """The `run` for a call that may be traced, be watched, or need the fallback."""
    return _routed(dense(x, shape), weight, bias, shape, *rest)


def routed(function: Any) -> Any:
    """The same autograd function, for such a call."""
    forward = staticmethod(partial(function.forward, run=run_anyhow))
    return type(function.__name__, (function,), {"forward": forward})


def _differentiate(
    ctx: Any, saved: Sequence[Any], dout: Tensor, dsum: Tensor | None = None, wants_dresidual: bool = False
) -> Gradients:
    """dx, dweight, dbias and dresidual."""
    x, weight, bias, mean, rstd = saved
    (shape, eps, rms, *_), from_output, x_dtype = ctx.call
    x, dout, dsum = dense(x, shape), dense(dout, shape), None if dsum is None else dense(dsum, shape)
    wanted = *ctx.needs_input_grad[1:3], wants_dresidual and x_dtype is not x.dtype
    backward = _norm_ops.backward if is_compiling() else _norm_ops.backward.eager
    return backward(x, weight, bias, shape, eps, rms, dout, mean, rstd, from_output, dsum, x_dtype, *wanted)


class KeepsInput(torch.autograd.Function):
    """For a call without `round_x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, *options: Any, run: Any = _bare) -> Any:
        out, mean, rstd, _ = run(x, weight, bias, *options, not options[2], True, False)
        ctx.save_for_backward(x, weight, bias, mean, rstd)
        ctx.call = options, False, x.dtype
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> Gradients:
        _, from_output, _ = ctx.call
        if from_output and torch.is_grad_enabled():
            raise UnsupportedError("norm: second derivatives need memory_efficient=False")
        return _differentiate(ctx, ctx.saved_tensors, dout)[:3] + _FOR_OPTIONS


class KeepsOutput(KeepsInput):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, *options: Any, run: Any = _bare) -> Any:
        out, mean, rstd, _ = run(x, weight, bias, *options, False, True, False)
        ctx.save_for_backward(out, weight, bias, mean, rstd)
        ctx.call = options, True, x.dtype
        return out


class KeepsRoundedInput(torch.autograd.Function):
    """That copy is a second result, or no second derivative would reach x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, *options: Any, run: Any = _bare) -> Any:
        out, mean, rstd, rounded = run(x, weight, bias, *options, not options[2], True, True)
        ctx.save_for_backward(rounded, weight, bias, mean, rstd)
        ctx.call = options, False, x.dtype
        ctx.set_materialize_grads(False)
        return out, rounded

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, drounded: Tensor | None) -> Gradients:
        if dout is None:
            return drounded, None, None, *_FOR_OPTIONS
        return _differentiate(ctx, ctx.saved_tensors, dout, drounded)[:3] + _FOR_OPTIONS


class RoundsInputAgain(torch.autograd.Function):
    """For a small call, whose time is all the host's: the forward pass makes no tensor but the result.

    Each argument of `apply` and each Python call adds about 1% to that time, so the options come as one.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, options: Any, run: Any = _bare) -> Any:
        ctx.to_save = x, weight, bias  # which is all that save_for_backward does
        shape, eps, rms, dtype = ctx.options = options
        return run(x, weight, bias, shape, eps, rms, dtype, True, False, False, False)[0]

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> Any:
        x, weight, bias = ctx.saved_tensors
        shape, eps, rms, dtype = ctx.options
        _, wants_dweight, wants_dbias, _ = ctx.needs_input_grad
        given = weight, bias, shape, eps, rms
        wanted = False, None, x.dtype, wants_dweight, wants_dbias, False
        dout = dense(dout, shape)
        if not (is_compiling() or route(dout, x, weight, bias)):
            try:
                _, mean, rstd, rounded = _bare(x, *given, dtype, True, not rms, True, True)
                return _bare_backward(rounded, *given, dout, mean, rstd, *wanted)
            except KilnError:
                pass
        _, mean, rstd, _ = _routed(x, *given, dtype, True, not rms, True, False)
        return _norm_ops.backward(x.to(dtype), *given, dout, mean, rstd, *wanted)


class KeepsSum(torch.autograd.Function):
    """The norm of x + residual. Its options are shape, eps and rms."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, residual: Tensor, options: Any) -> Any:
        out, mean, rstd, total = _norm_ops.forward.run(
            x, weight, bias, *options, residual, None, not options[2], True, True
        )
        ctx.save_for_backward(total, weight, bias, mean, rstd)
        ctx.call = options, False, x.dtype
        ctx.set_materialize_grads(False)
        return out, total

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dsum: Tensor | None) -> Gradients:
        if dout is None:
            return dsum, None, None, dsum, None
        wants_dresidual = ctx.needs_input_grad[3]
        dx, dweight, dbias, dresidual = _differentiate(ctx, ctx.saved_tensors, dout, dsum, wants_dresidual)
        return dx, dweight, dbias, dx if dresidual is None else dresidual, None
