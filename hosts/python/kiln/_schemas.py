"""What the loaded ops take."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from kiln import _abi, _runtime
from kiln._native import api, check, decode, encode


@dataclass(frozen=True)
class Param:
    """One parameter of an op. Text that the schema leaves out is empty."""

    name: str
    kind: str  # "tensor", "tensors", "bool", "int", "float", "ints", "string", "bytes" or "callback"
    direction: str  # "in", "out" or "inout"
    optional: bool
    dtypes: str
    shape: str
    fallback: str
    doc: str
    order: str = field(default="", compare=False)  # an output's axes, outermost first, or "=NAME"
    on_host: bool = field(default=False, compare=False)
    axes: str = field(default="", compare=False)  # as a source plugin's formulas


@dataclass(frozen=True)
class Schema:
    name: str
    doc: str
    params: tuple[Param, ...]


def find_op(name: str) -> int | None:
    op = ctypes.c_void_p()
    check(api.find_op(_runtime.current(), encode(name), op))
    return op.value


def _params_at(address: int) -> Iterator[Param]:
    while (raw := _abi.Param.from_address(address)).size:
        yield Param(
            name=decode(raw.name),
            kind=_abi.KINDS[raw.kind],
            direction="out" if raw.flags & _abi.OUT else "inout" if raw.flags & _abi.INOUT else "in",
            optional=bool(raw.flags & _abi.OPTIONAL),
            dtypes=decode(raw.dtypes),
            shape=decode(raw.shape),
            fallback=decode(raw.fallback),
            doc=decode(raw.doc),
            order=decode(raw.order),
            on_host=bool(raw.flags & _abi.ON_HOST),
            axes=decode(raw.axes),
        )
        address += raw.size


def schema_of(op: int | None) -> Schema:
    raw = api.schema(op).contents
    return Schema(decode(raw.name), decode(raw.doc), tuple(_params_at(raw.params)))


def schema(name: str) -> Schema:
    """The schema of an op, such as "conv1d.forward"."""
    return schema_of(find_op(name))


@functools.cache
def _bundled_runtime() -> int | None:
    opened = ctypes.c_void_p()
    check(api.open(_abi.Options(size=ctypes.sizeof(_abi.Options), flags=_abi.ISOLATED), opened))
    return opened.value


def schema_at_import(name: str) -> Schema:
    """For a bundled op, this leaves the process's runtime unopened: a program may still configure it."""
    op = ctypes.c_void_p()
    is_found = not _runtime.is_open() and api.find_op(_bundled_runtime(), encode(name), op) == 0
    return schema_of(op.value) if is_found else schema(name)


def ops() -> list[str]:
    """The names of the loaded ops."""
    runtime = _runtime.current()
    found = itertools.takewhile(bool, (api.op_at(runtime, index) for index in itertools.count()))
    return sorted(decode(api.schema(op).contents.name) for op in found)
