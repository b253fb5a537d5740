"""What the two fused layers share.

Each has an unfused form, made of differentiable ops, which defines it. Its autograd.Function gives the same
numbers in eager training, and keeps less: the backward pass computes the cheap steps again, and writes each
gradient straight into its place in the projection's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from kiln.torch import AUTOGRAD, formula_gradients, has_tangent, is_compiling, route
from kiln.torch._eager import is_symbolic
from kiln.torch._fallback import are_allowed
from kiln.torch._op import _is_only_watched, _obstacle
from torch import Tensor


def can_fuse(x: Tensor, *others: Tensor | None) -> bool:
    """Whether this is eager training. A dispatch mode does not count against that, because checkpointing
    needs a call that is watched to save the same tensors as its repetition, which may not be."""
    if is_compiling() or (x.is_cpu and are_allowed()):  # the ops' formulas are the quicker on the CPU
        return False
    tensors = x, *others
    way = route(*tensors)
    if way == AUTOGRAD:
        return not has_tangent(*tensors)
    if not way or not torch.is_grad_enabled():
        return False
    given = [tensor for tensor in tensors if tensor is not None]
    return _is_only_watched(given) and not _obstacle(given) and any(tensor.requires_grad for tensor in given)


def lowered(x: Tensor, *weights: Tensor | None) -> Sequence[Any] | None:
    """The weights of products with x, as autocast would cast them. None if they would not have x's dtype."""
    kind = x.device.type
    if kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind):
        if x.dtype is not torch.get_autocast_dtype(kind):
            return None
        return [None if weight is None else weight.to(x.dtype) for weight in weights]
    return weights if all(weight is None or weight.dtype is x.dtype for weight in weights) else None


def differentiate(
    ctx: Any,
    fused: Callable[..., Sequence[Tensor | None]],
    unfused: Callable[..., Any],
    count: int,
    *douts: Tensor | None,
) -> tuple[Tensor | None, ...]:
    """`backward` for a Function that takes `count` tensors, which it saves first, and then ctx.options."""
    saved = ctx.saved_tensors
    kind = saved[0].device.type
    if kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return _differentiate(ctx, saved, fused, unfused, count, douts)
    return _differentiate(ctx, saved, fused, unfused, count, douts)


def _differentiate(
    ctx: Any,
    saved: Sequence[Any],
    fused: Callable[..., Sequence[Tensor | None]],
    unfused: Callable[..., Any],
    count: int,
    douts: Sequence[Tensor | None],
) -> tuple[Tensor | None, ...]:
    needs, given = ctx.needs_input_grad[:count], [dout for dout in douts if dout is not None]
    if torch.is_grad_enabled() or douts[0] is None or _obstacle(given) or any(map(is_symbolic, given)):
        gradients = formula_gradients(unfused, [*saved[:count], ctx.options], douts, needs)[:count]
    else:
        gradients = list(fused(saved, ctx.options, needs, *douts))
    return *gradients, None
