"""O1's casts: autocast, left on for the calling thread, and the functions that a program adds to it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any

import torch
from apex.amp._amp_state import _amp_state
from torch import Tensor

Function = Callable[..., Any]

_registered: list[tuple[Any, str, Callable[[Function], Function]]] = []


def map_nested(convert: Function, value: Any) -> Any:
    """Converts the items of lists, tuples and mappings. Unlike a pytree, it also enters their subclasses."""
    if isinstance(value, MutableMapping):
        value = dict(value) if type(value) is dict else copy.copy(value)  # which older compilers cannot trace
        for key in list(value):
            value[key] = map_nested(convert, value[key])
        return value
    if isinstance(value, (list, tuple)):
        items = [map_nested(convert, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return convert(value)


class Casts:
    """What Apex calls the handle."""

    def __init__(self, device_types: Iterable[str], allow_banned: bool = False) -> None:
        self.device_types = tuple(device_types)
        self._undo = contextlib.ExitStack()
        if not self.device_types:
            return
        # Autocast's cache lasts until its context ends, which here is never: it would keep stale weights.
        self._undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        for device_type in self.device_types:
            self._undo.callback(torch.set_autocast_dtype, device_type, torch.get_autocast_dtype(device_type))
            torch.set_autocast_dtype(device_type, torch.float16)
        self._undo.enter_context(self.switched(True))
        self._undo.callback(setattr, _amp_state, "is_casting", False)
        _amp_state.is_casting = True
        # Autocast refuses this loss even in fp32, where Apex allows it.
        loss = torch.nn.functional, "binary_cross_entropy", float_function if allow_banned else _refusing_half
        for module, name, decorate in (loss, *_registered):
            self._undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, decorate(getattr(module, name)))

    def is_active(self) -> bool:
        return any(map(torch.is_autocast_enabled, self.device_types))

    @contextlib.contextmanager
    def switched(self, is_on: bool) -> Iterator[None]:
        before = {device_type: torch.is_autocast_enabled(device_type) for device_type in self.device_types}
        for device_type in before:
            torch.set_autocast_enabled(device_type, is_on)
        try:
            yield
        finally:
            for device_type, was_on in before.items():
                torch.set_autocast_enabled(device_type, was_on)

    def _deactivate(self) -> None:
        self._undo.close()
        self.device_types = ()


def start_casts(device_types: Iterable[str], allow_banned: bool = False) -> Casts:
    if _amp_state.handle:
        _amp_state.handle._deactivate()
    _amp_state.handle = Casts(device_types, allow_banned)
    return _amp_state.handle


def init(
    enabled: bool = True,
    loss_scale: float | str = "dynamic",
    enable_caching: bool = True,
    verbose: bool = False,
    allow_banned: bool = False,
) -> Casts:
    """O1's casts alone, for CUDA. The three arguments in the middle have no effect."""
    return start_casts(["cuda"] if enabled else [], allow_banned)


def switched_casts(is_on: bool) -> contextlib.AbstractContextManager[None]:
    return _amp_state.handle.switched(is_on) if _amp_state.handle else contextlib.nullcontext()


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    with switched_casts(False):
        yield


def _casting(function: Function, choose: Callable[[set[torch.dtype]], torch.dtype]) -> Function:
    """`choose` picks the dtype for the arguments from those that they have. fp64 is left alone."""

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        casts = _amp_state.handle
        if not (casts and casts.is_active()):
            return function(*args, **named)

        def is_castable(value: object) -> bool:
            is_real = isinstance(value, Tensor) and value.is_floating_point()
            return is_real and value.dtype != torch.float64 and value.device.type in casts.device_types  # type: ignore[attr-defined]

        found: set[torch.dtype] = set()
        map_nested(lambda value: is_castable(value) and found.add(value.dtype), (args, named))  # type: ignore[func-returns-value]
        dtype = choose(found)
        args, named = map_nested(
            lambda value: value.to(dtype) if is_castable(value) else value, (args, named)
        )
        with casts.switched(dtype != torch.float32):
            return function(*args, **named)

    return call


def half_function(fn: Function) -> Function:
    return _casting(fn, lambda _: torch.float16)


def float_function(fn: Function) -> Function:
    return _casting(fn, lambda _: torch.float32)


def promote_function(fn: Function) -> Function:
    return _casting(fn, lambda dtypes: functools.reduce(torch.promote_types, dtypes or [torch.float16]))


def _refusing_half(loss: Function) -> Function:
    def choose(dtypes: set[torch.dtype]) -> torch.dtype:
        if torch.float16 in dtypes:
            raise NotImplementedError(
                "binary_cross_entropy got fp16 probabilities, which round to 0 and 1 too soon. Use "
                "BCEWithLogitsLoss, or call amp.register_float_function(torch, 'sigmoid') before initialize"
            )
        return torch.float32

    return _casting(loss, choose)


def _register(module: Any, name: str, decorate: Callable[[Function], Function]) -> None:
    if not hasattr(module, name):
        raise ValueError(f"{module} has no function named {name}")
    _registered.append((module, name, decorate))


def register_half_function(module: Any, name: str) -> None:
    """Decorates module.name once the casts start. So call it, and the next two, before `initialize`."""
    _register(module, name, half_function)


def register_float_function(module: Any, name: str) -> None:
    _register(module, name, float_function)


def register_promote_function(module: Any, name: str) -> None:
    _register(module, name, promote_function)
