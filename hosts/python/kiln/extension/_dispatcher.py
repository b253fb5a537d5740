"""The Python side of TORCH_LIBRARY and of torch::autograd::Function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from kiln._pytorch import internals

_libraries: list[torch.library.Library] = []  # their registrations end with them


def _overload(name: str, overload: str) -> Any:
    namespace, _, packet = name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def find_operator(name: str, overload: str) -> Callable[..., object]:
    return _overload(name, overload)._op  # type: ignore[no-any-return]


class Library:
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.library = torch.library.Library(namespace, "FRAGMENT")
        _libraries.append(self.library)

    def define(self, schema: str, tags: Sequence[str] = ()) -> None:
        schema = schema.strip().removeprefix(f"{self.namespace}::")
        self.library.define(schema, tags=tuple(getattr(torch.Tag, each) for each in tags))

    def implement(self, name: str, key: str, kernel: Callable[..., object], count: int) -> None:
        name = name.strip().removeprefix(f"{self.namespace}::")

        @functools.cache
        def parameters() -> list[Any]:
            packet, _, overload = name.partition(".")
            return list(internals._get_schema(f"{self.namespace}::{packet}", overload).arguments)

        def with_every_argument(*args: object, **kwargs: object) -> object:
            """The dispatcher leaves out those that have their default values."""
            if len(args) == count:
                return kernel(*args)
            return kernel(
                *args, *(kwargs.get(each.name, _default(each)) for each in parameters()[len(args) :])
            )

        try:
            gets_all = not any(each.has_default_value() or each.kwarg_only for each in parameters())
        except RuntimeError:  # another library will define the op
            gets_all = False
        self.library.impl(name, kernel if gets_all else with_every_argument, key)


def _default(parameter: Any) -> object:
    """A schema keeps a dtype as its number."""
    if parameter.default_value is not None and str(parameter.real_type).endswith(
        ("ScalarType", "ScalarType]")
    ):
        return torch.ops.aten.empty([0], dtype=parameter.default_value, device="meta").dtype
    return parameter.default_value


@functools.cache
def _function_named(name: str) -> Any:
    def forward(
        ctx: Any, run: Callable[..., Any], run_backward: object, *_: object
    ) -> tuple[torch.Tensor, ...]:
        ctx.run_backward = run_backward
        return tuple(run(ctx))

    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return (None, None, *ctx.run_backward(gradients))

    return type(
        name,
        (torch.autograd.Function,),
        {"forward": staticmethod(forward), "backward": staticmethod(backward)},
    )


def apply_function(
    name: str, forward: object, backward: object, inputs: Sequence[torch.Tensor | None]
) -> Any:
    return _function_named(name).apply(forward, backward, *inputs)
