"""Loads the core and the shim. Neither does anything until a runtime opens."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_uint32, c_void_p, py_object
from typing import Any

from kiln import _abi, _errors, _paths
from kiln._blocked import explaining_blocks


class New:
    """Pass `kiln.NEW` for an optional output to have it allocated and computed."""

    def __repr__(self) -> str:
        return "kiln.NEW"

    def __reduce__(self) -> str:
        return "NEW"


NEW: Any = New()


def address_of(function: object) -> int | None:
    if not isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError("it is not a ctypes function")
    return ctypes.cast(function, c_void_p).value


def _find_in_python(name: bytes) -> int | None:
    function = getattr(ctypes.pythonapi, name.decode(), None)
    return None if function is None else address_of(function)


def _open(kind: type[ctypes.CDLL], name: str) -> ctypes.CDLL:
    file = _paths.native_folder() / _paths.library_name(name)
    with explaining_blocks(file):
        return kind(str(file))


def _load() -> tuple[_abi.Api, list[Any]]:
    folder = _paths.native_folder()
    get_api = _open(ctypes.CDLL, "kiln").kiln_get_api
    get_api.argtypes, get_api.restype = [c_uint32], POINTER(_abi.Api)
    table = get_api(_abi.ABI)
    start = _open(ctypes.PyDLL, "kiln_shim").kiln_shim_start
    start.argtypes = [c_void_p, c_void_p, py_object, py_object, py_object, py_object, py_object]
    functions: list[Any] = []
    find = ctypes.PYFUNCTYPE(c_void_p, c_char_p)(_find_in_python)
    if not table or not start(find, table, _errors.BY_STATUS, NEW, address_of, KeyboardInterrupt, functions):
        raise _errors.UnsupportedError(f"the libraries in {folder} do not fit this Python or this package")
    return table.contents, functions


api, (bind, bind_routed, forget_plans, set_traces, _callbacks, new_route) = _load()
# Their `user` is the id of a list, and that of a function of a level and bytes.
APPEND_TO_LIST, PASS_TO_LOG = _abi.RowFunction(_callbacks()[0]), _abi.MessageFunction(_callbacks()[1])


def encode(text: str | os.PathLike[str]) -> bytes:
    if not isinstance(text, (str, os.PathLike)):
        raise _errors.InvalidError(f"expected a string, not {text!r}")
    encoded = os.fsdecode(text).encode("utf-8", "surrogateescape")
    if b"\0" in encoded:
        raise _errors.InvalidError(f"{text!r} holds a NUL")
    return encoded


def decode(text: bytes | None) -> str:
    return (text or b"").decode("utf-8", "replace")


def check(status: int) -> None:
    if status:
        raise _errors.BY_STATUS[min(status, len(_errors.BY_STATUS) - 1)](decode(api.error()))
