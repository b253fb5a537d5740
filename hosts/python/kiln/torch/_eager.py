"""Eager calls: whether one may skip PyTorch's dispatcher, and the functions that do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.autograd import forward_ad

import torch
from kiln import _binding, _native
from kiln.torch._framework import PYTORCH, allows_tf32, internals

# What `route(*tensors)` returns. Only DIRECT is false.
DIRECT = 0  # call the bound op
AUTOGRAD = 1  # a gradient may be needed
DISPATCHER = 2  # a subclass, meta tensor, dispatch mode, torch.func transform or trace must see the op

route: Callable[..., int] = _native.new_route(
    torch.Tensor,
    torch.nn.Parameter,
    (internals._len_torch_dispatch_stack, internals._are_functorch_transforms_active, internals._is_tracing),
    torch.is_grad_enabled,
    internals._is_fwd_grad_enabled,
    forward_ad,
    internals._is_torch_function_mode_enabled,
    torch._ops._len_torch_dispatch_stack_pre_dispatch,
)


def bind(
    op: str, *, returns: str | None = None, without_last_axis: str = "", follow_tf32: bool = False
) -> Callable[..., Any]:
    """A C function that is `kiln.call` for one op on PyTorch's tensors. The op is found on first use.

    `returns` names the arguments to return, with None for any that is absent. The tensors named in
    `without_last_axis` reach the op with one more axis, of length 1. With `follow_tf32`, the op may use TF32
    whenever PyTorch's matmul may.
    """
    return _binding.bind(op, PYTORCH, returns, without_last_axis, allows_tf32 if follow_tf32 else None)


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python preamble, for calls that `route` sent to AUTOGRAD.

    Pass every argument of `forward`, by position.
    """
    parent: Any = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = parent.apply
    return apply
