"""Links device code through nvJitLink, with the interface of pynvjitlink. It needs no GPU."""

from __future__ import annotations

import ctypes
import enum
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from kiln import _abi, _runtime
from kiln._errors import KilnError
from kiln._native import api, decode, encode

__all__ = ["InputType", "NvJitLinkError", "NvJitLinker", "nvjitlink_version"]


class InputType(enum.Enum):
    NONE = 0
    CUBIN = 1
    PTX = 2
    LTOIR = 3
    FATBIN = 4
    OBJECT = 5
    LIBRARY = 6


class NvJitLinkError(KilnError):
    """A link failed. The message holds nvJitLink's name for the error, then the log."""


def _failure(status: int) -> NvJitLinkError:
    """An input that Kiln refuses before nvJitLink sees it gets the name that callers look for."""
    message = decode(api.error())
    return NvJitLinkError(
        f"NVJITLINK_ERROR_INVALID_INPUT error: {message}" if status == _abi.INVALID else message
    )


def _strings(strings: Sequence[str]) -> Any:
    if not all(isinstance(string, str) for string in strings):
        raise TypeError("Expecting only strings as options")
    return (ctypes.c_char_p * (len(strings) + 1))(*map(encode, strings))


def _part(form: int, data: Any, name: str | None) -> _abi.Part:
    content = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
    return _abi.Part(
        ctypes.sizeof(_abi.Part), form, None if name is None else encode(name), content, len(content)
    )


class NvJitLinker:
    """One link. The options are nvJitLink's: `-arch=sm_NN` is required, and LTO-IR needs `-lto`."""

    def __init__(self, *options: str) -> None:
        self._linker = ctypes.POINTER(_abi.Linker)()
        if status := api.open_linker(_runtime.current(), _strings(options), self._linker):
            raise _failure(status)
        weakref.finalize(self, api.close_linker, self._linker).atexit = False
        self._lock = threading.Lock()
        self._info_log: str | None = None
        self._error_log: str | None = None
        self.handle: int = self._linker.contents.handle

    @property
    def info_log(self) -> str | None:
        """None until a link or a failure."""
        return self._info_log

    @property
    def error_log(self) -> str | None:
        """None until a failure."""
        return self._error_log

    def _check(self, status: int) -> None:
        if status:
            error = _failure(status)
            self._info_log = decode(self._linker.contents.info_log)
            self._error_log = decode(self._linker.contents.error_log) or str(error)
            raise error

    def _add(self, part: _abi.Part) -> None:
        with self._lock:
            self._check(api.add_part(self._linker, part))

    def add_data(self, input_type: InputType, data: Any, name: str | None) -> None:
        """`data` is anything with a buffer, or for PTX a string. With NONE, the content shows the type."""
        self._add(_part(input_type.value, data, name))

    def add_cubin(self, cubin: Any, name: str | None = None) -> None:
        self.add_data(InputType.CUBIN, cubin, name or "unnamed-cubin")

    def add_ptx(self, ptx: Any, name: str | None = None) -> None:
        self.add_data(InputType.PTX, ptx, name or "unnamed-ptx")

    def add_ltoir(self, ltoir: Any, name: str | None = None) -> None:
        self.add_data(InputType.LTOIR, ltoir, name or "unnamed-ltoir")

    def add_object(self, object_: Any, name: str | None = None) -> None:
        self.add_data(InputType.OBJECT, object_, name or "unnamed-object")

    def add_fatbin(self, fatbin: Any, name: str | None = None) -> None:
        self.add_data(InputType.FATBIN, fatbin, name or "unnamed-fatbin")

    def add_library(self, library: Any, name: str | None = None) -> None:
        self.add_data(InputType.LIBRARY, library, name or "unnamed-library")

    def add_source(
        self,
        source: str | bytes,
        name: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        options: Sequence[str] = (),
    ) -> None:
        """Compiles CUDA source, which can include `headers` by name. `options` are NVRTC's."""
        part = _part(_abi.CUDA_SOURCE, source, name or "unnamed.cu")
        sources = [_abi.Source(encode(key), encode(text)) for key, text in (headers or {}).items()]
        part.sources = (_abi.Source * (len(sources) + 1))(*sources)
        part.options = _strings([*options, "--no-source-include"])
        self._add(part)

    def _link(self, wanted: InputType, advice: str) -> bytes:
        with self._lock:
            self._check(api.link(self._linker))
            linked = self._linker.contents
            self._info_log = decode(linked.info_log)
            if linked.format != wanted.value:
                raise NvJitLinkError(f"NVJITLINK_ERROR_INVALID_INPUT error: {advice}")
            return bytes((ctypes.c_char * linked.bytes).from_address(linked.code))

    def get_linked_cubin(self) -> bytes:
        return self._link(InputType.CUBIN, "with the option -ptx, there is no cubin")

    def get_linked_ptx(self) -> bytes:
        return self._link(InputType.PTX, "PTX needs the options -lto and -ptx")


def nvjitlink_version() -> tuple[int, int]:
    """The major and minor version of the nvJitLink in use."""
    linker = NvJitLinker("-arch=sm_80")
    if version := linker._linker.contents.version:
        return version // 1000, version % 1000 // 10
    # A release that cannot tell is known by its file's name.
    [row] = [row for row in _runtime.report("libraries") if row["library"] == "nvJitLink" and row["chosen"]]
    major, _, minor = row["version"].partition(".")
    return int(major), int(minor or 0)
