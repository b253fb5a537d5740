"""Registers ops with PyTorch's dispatcher, for torch.compile, torch.export and tensor subclasses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from torch.autograd import forward_ad

import torch

# An output's layout follows its input's, so the compiler must not reorder the input's axes in memory.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order)


def has_tangent(*values: object) -> bool:
    """Whether forward-mode differentiation follows any of these values."""
    if forward_ad._current_level < 0:
        return False
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class _Library(torch.library.Library):
    """The kernel that register_autograd installs drops tangents, so torch.func.jvp would give zeros."""

    def impl(self, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        def without_tangents(*args: Any, **named: Any) -> Any:
            if has_tangent(*args):
                raise NotImplementedError(f"{self.ns}::{op_name} has no forward-mode derivative (jvp)")
            return fn(*args, **named)

        differentiates = dispatch_key == "Autograd" and fn is not torch.library.fallthrough_kernel
        register: Callable[..., None] = super().impl
        register(op_name, without_tangents if differentiates else fn, dispatch_key, **options)


@functools.cache
def _library(namespace: str) -> Any:
    return _Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]


def unused_name(namespace: str, name: str) -> str:
    """ "namespace::name", with a number added if that is taken, as when a notebook's cell runs again."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    ops = getattr(torch.ops, namespace)
    return f"{namespace}::{next(n for n in itertools.chain([name], numbered) if not hasattr(ops, n))}"


def define_op(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any] | None = None,
    *,
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Defines "namespace::name(arguments) -> results" for every device, and returns it.

    `fake` makes the outputs without filling them. `backward` and `setup_context` are those of
    torch.library.register_autograd; without them, the outputs need no gradient. A call costs less than one
    through torch.library.custom_op. Without `fake`, `run` is made of other PyTorch ops, and needs neither.
    """
    namespace, _, signature = schema.partition("::")
    name = signature.partition("(")[0]
    library = _library(namespace)
    library.define(signature, tags=_TAGS)
    library.impl(name, run, "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd")
    op: Callable[..., Any] = getattr(getattr(torch.ops, namespace), name).default
    if fake is None:
        return op
    torch.library.register_fake(f"{namespace}::{name}", fake, lib=library)
    if backward is None:
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(
            f"{namespace}::{name}", backward, setup_context=setup_context, lib=library
        )
    return op
