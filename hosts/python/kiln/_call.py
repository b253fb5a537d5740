"""Calls any op on any arrays."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any

from kiln import _binding, _frameworks

_KNOWN_LIBRARIES = ("torch", "cupy", "numpy")


@functools.lru_cache(maxsize=256)
def _library_of(kind: type) -> str | None:
    """None for what is not an array, and "" for an array of a library that Kiln does not know."""
    if not hasattr(kind, "__dlpack__"):
        return None
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next((library for library in _KNOWN_LIBRARIES if library in packages), "")


@functools.lru_cache(maxsize=1024)
def _bind(op: str, libraries: frozenset[str | None]) -> Callable[..., Any]:
    if "torch" in libraries:
        function: Callable[..., Any] = importlib.import_module("kiln.torch").bind(op, follow_tf32=True)
        return function
    kind = _frameworks.NumPy if "" not in libraries else _frameworks.Framework
    return _binding.bind(op, _frameworks.instance(_frameworks.CuPy if "cupy" in libraries else kind))


def bound(op: str, values: Iterable[object]) -> Callable[..., Any]:
    """The function that `call` would choose for arguments of these types."""
    kinds: set[type] = {type(value) for value in values}
    return _bind(op, frozenset(map(_library_of, kinds)))


def call(op: str, /, *args: object, **named: object) -> Any:
    """Runs an op, with arguments in its schema's order or by name, and returns its outputs.

    A required output that is left out is allocated, and so is an optional one given as `kiln.NEW`. Several
    outputs come as a tuple. GPU work goes on the arrays' current stream. Autograd does not see the call.
    """
    kinds: set[type] = set()
    for value in (*args, *named.values()):
        if isinstance(value, (list, tuple)):
            kinds.update(map(type, value))
        else:
            kinds.add(type(value))
    return _bind(op, frozenset(map(_library_of, kinds)))(*args, **named)
