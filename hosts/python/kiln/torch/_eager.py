"""Eager calls: whether one may skip PyTorch's dispatcher, and the functions that do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling as is_compiling

import torch
from kiln import _binding, _native
from kiln._errors import InvalidError
from kiln._pytorch import PYTORCH, allows_tf32, internals
from kiln.torch._torchscript import is_tracing_natively

# What `route(*tensors)` returns. Only DIRECT is false.
DIRECT = 0  # call the bound op
AUTOGRAD = 1  # a gradient may be needed
DISPATCHER = 2  # a subclass, meta tensor, dispatch mode, torch.func transform or trace must see the op

route: Callable[..., int] = _native.new_route(
    torch.Tensor,
    torch.nn.Parameter,
    (internals._len_torch_dispatch_stack, internals._are_functorch_transforms_active, is_tracing_natively),
    torch.is_grad_enabled,
    internals._is_fwd_grad_enabled,
    forward_ad,
    internals._is_torch_function_mode_enabled,
    torch._ops._len_torch_dispatch_stack_pre_dispatch,
)


def bind(
    op: str,
    *,
    returns: str | None = None,
    without_last_axis: str = "",
    unversioned: str = "",
    follow_tf32: bool = False,
    only_checks: bool = False,
) -> Callable[..., Any]:
    """A C function that is `kiln.call` for one op on PyTorch's tensors. The op is found on first use.

    `returns` names the arguments to return, with None for any that is absent. The tensors named in
    `without_last_axis` reach the op with one more axis, of length 1. Those named in `unversioned` keep their
    version when written, so autograd must not have saved them. With `follow_tf32`, the op may use TF32
    whenever PyTorch's matmul may. With `only_checks`, a call runs nothing: it raises if the op would refuse
    these shapes and dtypes, and on a GPU it compiles the kernels.
    """
    return _binding.bind(
        op,
        PYTORCH,
        returns,
        without_last_axis,
        unversioned,
        allows_tf32 if follow_tf32 else None,
        only_checks,
    )


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python preamble, for calls that `route` sent to AUTOGRAD.

    Pass every argument of `forward`, by position.
    """
    parent: Any = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = parent.apply
    return apply


def is_symbolic(tensor: torch.Tensor) -> bool:
    """Whether its value is not simply in its memory, although its type and `route` do not show that."""
    return bool(
        tensor._is_zerotensor() or tensor.is_neg() or internals._functorch.is_legacy_batchedtensor(tensor)
    )


def can_branch_on(tensor: torch.Tensor) -> bool:
    """Whether a formula may look at its values: they are on the CPU, and nothing records or batches it."""
    if is_compiling() or type(tensor) is not torch.Tensor or not tensor.is_cpu:
        return False
    keys = internals._TorchDispatchModeKey
    has_tracing_mode = internals._get_dispatch_mode(keys.PROXY) or internals._get_dispatch_mode(keys.FAKE)
    return not (has_tracing_mode or is_tracing_natively() or internals._are_functorch_transforms_active())


def try_backward(op: Callable[..., Any], tensors: Sequence[torch.Tensor | None], *args: object) -> Any:
    """op(*args) for a bound op, or None if a registered op or plain PyTorch must do the work.

    That is so if `route(*tensors)` is not DIRECT, and for what autograd may send in place of a gradient in
    memory: a batch of them (`is_grads_batched`), a known zero, or a negated view. The op refuses those
    before it writes anything, so the usual call does not pay to look for them.
    """
    if is_compiling() or route(*tensors):
        return None
    try:
        return op(*args)
    except InvalidError:
        if any(is_symbolic(tensor) for tensor in tensors if tensor is not None):
            return None
        raise
