"""The process's runtime: its configuration, reports and traces."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Union

from kiln import _abi, _entry_points, _native, _paths
from kiln._errors import InvalidError
from kiln._native import api, check, decode, encode

Value = Union[str, int, float, "os.PathLike[str]"]
Row = dict[str, Any]

_lock = threading.RLock()
_runtime: int | None = None
_traces: tuple[list[Row], ...] = ()


def _log(level: int, text: bytes) -> None:
    logging.getLogger("kiln").log(logging.WARNING if level == _abi.WARNING else logging.INFO, decode(text))


def _encode_value(value: Value) -> bytes:
    return encode(str(value).lower() if isinstance(value, (int, float)) else value)


def open(
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Mapping[str, Value | list[Value]]] | None = None,
    *,
    isolated: bool = False,
) -> None:
    """Reads the configuration and loads the plugins, for all later calls. The first call does this itself.

    `settings` maps sections to their keys and overrides every file; a list repeats its key. `isolated`
    ignores the user's config folder, KILN_CONFIG, KILN_CACHE and the plugins of installed distributions. An
    earlier runtime stays in memory, so graphs captured from it still run.
    """
    global _runtime
    for section, keys in (settings or {}).items():
        if not isinstance(keys, Mapping):
            raise InvalidError(
                f'expected settings such as {{"kiln": {{"device": "cpu"}}}}, not {section!r}: {keys!r}'
            )
    environment = {
        "libraries": {"search": _paths.environment_folders()},
        "plugins": {"path": [] if isolated else _entry_points.plugin_folders()},
    }
    lines = [
        _abi.Setting(encode(section), encode(key), _encode_value(value))
        for group in (settings or {}, environment)
        for section, keys in group.items()
        for key, values in keys.items()
        for value in (values if isinstance(values, (list, tuple)) else [values])
    ]
    options = _abi.Options(
        size=ctypes.sizeof(_abi.Options),
        flags=_abi.ISOLATED if isolated else 0,
        config=None if config is None else encode(config),
        settings=(_abi.Setting * (len(lines) + 1))(*lines),
        message=_native.PASS_TO_LOG,
        listener=id(_log),
    )
    opened = ctypes.c_void_p()
    with _lock:
        check(api.open(options, opened))
        _runtime = opened.value
        _native.forget_plans()
        setting.cache_clear()


def is_open() -> bool:
    return _runtime is not None


def current() -> int | None:
    with _lock:
        if _runtime is None:
            open()
        return _runtime


def configure(section: str, key: str, value: Value | None) -> None:
    """Changes one setting for later calls. None withdraws it."""
    text = None if value is None else _encode_value(value)
    check(api.configure(current(), encode(section), encode(key), text))
    setting.cache_clear()


@functools.cache
def setting(section: str, key: str) -> object:
    """The value in effect."""
    return [row["value"] for row in report("settings") if (row["section"], row["key"]) == (section, key)][-1]


def report(topic: str) -> list[Row]:
    """Rows of "settings", "plugins", "providers", "tuning", "devices", "memory", "libraries" or "cache"."""
    rows: list[Row] = []
    check(api.report(current(), encode(topic), _native.APPEND_TO_LIST, id(rows)))
    return rows


@contextlib.contextmanager
def trace() -> Iterator[list[Row]]:
    """Gives a list that gains a row for each provider asked and each kernel launched, on any thread."""
    global _traces
    rows: list[Row] = []
    with _lock:
        _traces = (*_traces, rows)
        _native.set_traces(_traces)
    try:
        yield rows
    finally:
        with _lock:
            _traces = tuple(other for other in _traces if other is not rows)
            _native.set_traces(_traces)
