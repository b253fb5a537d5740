"""Source plugins from strings, and the raw launch, which is such a plugin written on the spot."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from kiln import _call, _runtime
from kiln._errors import InvalidError, KilnError, MissingError, UnsupportedError

FilePath = Union[str, "os.PathLike[str]"]
Extent = Union[int, Sequence[int]]

_MAX_PARAMS = 31  # of an op, beside the list of integers
_serial_numbers = itertools.count()


def add_source(
    name: str, manifest: str, files: Mapping[str, str | bytes] | None = None, folder: FilePath | None = None
) -> None:
    """Adds a source plugin, as if `manifest` were the file NAME.plugin.ini, until the next `kiln.open()`.

    `files` maps the names that the manifest and the #include lines use to their texts. Others are read from
    `folder`, if there is one.
    """
    pairs = (files or {}).items()
    parts = [part.encode() if isinstance(part, str) else bytes(part) for pair in pairs for part in pair]
    if any(b"\0" in part for part in parts):
        raise InvalidError(f"{name}: a file holds a NUL, so it is not UTF-8 text")
    packed = b"".join(part + b"\0" for part in parts)
    _call.call("source.add", name, manifest, packed, None if folder is None else os.fspath(folder))


def _line(key: str, value: str) -> str:
    """A manifest's line, whose value stays text whatever it holds."""
    quote = next((quote for quote in "\"'" if quote not in value), None)
    if quote is None or "\n" in value or "\r" in value:
        raise InvalidError(f"{key}: {value!r} holds a line break, or both kinds of quote")
    return f"{key} = {quote}{value}{quote}"


def _is_size(value: Any) -> bool:
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0) and abs(value) < 2**63


def _three(name: str, extent: Extent) -> list[Any]:
    sizes = list(extent) if isinstance(extent, Sequence) else [extent]
    if not 1 <= len(sizes) <= 3 or not all(map(_is_size, sizes)):
        raise InvalidError(f"{name} must be an integer, or one to three of them, not {extent!r}")
    return sizes + [1] * (3 - len(sizes))


class _Arguments:
    """One launch's values, sorted into what an op takes. Calls of one signature have the same `text`."""

    def __init__(self, integers: list[Any], args: Iterable[object]) -> None:
        self.integers = integers
        self.others: list[object] = []  # arrays and floats
        self.text = ", ".join(map(self.add, args))

    def add(self, value: Any) -> str:
        if hasattr(type(value), "__dlpack__"):
            self.others.append(value)
            return f"array{len(self.others) - 1}"
        if value is None:
            return "nullptr"
        if isinstance(value, numbers.Integral):
            if not -(2**63) <= int(value) < 2**64:
                raise InvalidError(f"the argument {value} does not fit in 64 bits")
            is_past_i64 = int(value) >= 2**63
            self.integers.append(int(value) - 2**64 * is_past_i64)
            item = f"n[{len(self.integers) - 1}]"
            return f"u64({item})" if is_past_i64 else item
        if isinstance(value, numbers.Real):
            self.others.append(float(value))
            return f"real{len(self.others) - 1}"
        if isinstance(value, Mapping) and all(isinstance(key, str) and key.isidentifier() for key in value):
            return "{" + ", ".join(f".{key} = {self.add(item)}" for key, item in value.items()) + "}"
        if isinstance(value, (tuple, list)):
            return "{" + ", ".join(map(self.add, value)) + "}"
        raise InvalidError(
            f"a kernel takes arrays, numbers, None, and for structs dicts or tuples of those, not {value!r}"
        )


class Kernel:
    """One kernel of a CUDA file, or of a string, to launch by hand. See docs/raw-launch.md.

    `name` is any C++ expression for it, such as "ns::blur<float, 3>". `options` are NVRTC's, and `include`
    lists folders of headers. A file is read now, and what it includes at the first launch.
    """

    def __init__(
        self,
        name: str,
        *,
        file: FilePath | None = None,
        source: str | None = None,
        options: Sequence[str] = (),
        include: Sequence[FilePath] = (),
    ) -> None:
        if (file is None) == (source is None):
            raise InvalidError(f"{name}: pass either a file or source")
        if not isinstance(source, (str, type(None))):
            raise InvalidError(f"{name}: source is the text, as a str. Pass a path as file")
        if isinstance(options, str) or isinstance(include, (str, os.PathLike)):
            raise InvalidError(f"{name}: options and include are lists")
        self.name = name
        self._folder = None if file is None else Path(file).absolute().parent
        file_name = "source.cu" if file is None else Path(file).name
        try:
            self._files = {file_name: Path(file).read_bytes() if file is not None else str(source).encode()}
        except OSError as error:
            raise MissingError(f"cannot read {file}: {error.strerror}") from error
        self._lines = [
            *(_line("include", self._from_folder(folder)) for folder in include),
            *(_line("nvrtc", option) for option in options),
            _line("source", file_name),
            "grid = n[0], n[1], n[2]\nblock = n[3], n[4], n[5]\nshared = n[6]",
        ]
        self._lock = threading.Lock()
        self._functions: dict[Hashable, Callable[..., Any]] = {}

    def _from_folder(self, other: FilePath) -> str:
        """A path that starts at the file keeps cache keys the same wherever the project lies."""
        with contextlib.suppress(ValueError):  # it is on another drive
            if self._folder is not None:
                return Path(os.path.relpath(Path(other).resolve(), self._folder.resolve())).as_posix()
        return str(Path(other).absolute())

    def _add_op(self, given: _Arguments) -> str:
        if len(given.others) > _MAX_PARAMS:
            raise UnsupportedError(f"{self.name}: a launch takes at most {_MAX_PARAMS} arrays and floats")
        params = [
            f"float real{index} = required"
            if type(value) is float
            else f"input array{index} = any [*] strided"
            for index, value in enumerate(given.others)
        ]
        if not any(line.startswith("input") for line in params):
            raise InvalidError(f"{self.name}: a launch needs an array, which says on which GPU it runs")
        plugin = f"raw{next(_serial_numbers)}"
        call = _line("kernel", f"{self.name}({given.text})")
        manifest = "\n".join([f"[{plugin}.launch]", "ints n = required", *params, *self._lines, call])
        add_source(plugin, manifest, self._files, self._folder)
        return f"{plugin}.launch"

    def __call__(self, grid: Extent, block: Extent, *args: object, shared: int = 0) -> None:
        """Queues the kernel on the arrays' current stream. `shared` is the bytes of dynamic shared memory."""
        if not _is_size(shared):
            raise InvalidError(f"shared must be an integer, not {shared!r}")
        given = _Arguments([*_three("grid", grid), *_three("block", block), shared], args)
        key = (_runtime.current(), given.text, *map(type, given.others))
        try:
            if key not in self._functions:
                with self._lock:
                    self._functions[key] = self._functions.get(key) or _call.bound(
                        self._add_op(given), given.others
                    )
            self._functions[key](given.integers, *given.others)
        except KilnError as error:
            raise type(error)(_in_callers_words(str(error), self.name)) from None


def _in_callers_words(message: str, name: str) -> str:
    """Without the op and the manifest, which the caller never saw."""
    for index, word in enumerate(["grid x", "grid y", "grid z", "block x", "block y", "block z", "shared"]):
        message = message.replace(f": n[{index}] is", f": {word} is")
    message = re.sub(r": n\[\d+\] is", " is", message)
    message = re.sub(r"to take n\[\d+\]", "to take an integer", re.sub(r"\barray\d+\b", "its array", message))
    message = message.replace("no CPU provider takes this call", "its arrays must be on a GPU")
    message = re.sub(r"(?m)^manifest\(\d+\): ", "", message)
    message = re.sub(r"raw\d+\.plugin\.ini:\d+: ", "", message)
    return re.sub(r"^(raw\d+\.launch|source\.add):", lambda _: f"{name}:", message)
