"""The Python side of py::class_ and py::enum_."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


class Instance:
    _kiln_instance: object = None  # a capsule with the C++ object

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError(f"{type(self).__name__}: No constructor defined!")

    def __getstate__(self) -> object:
        """A copy would share the C++ object. py::pickle replaces this."""
        raise TypeError(f"cannot pickle '{type(self).__name__}' object")


class Enum(int):
    __members__: ClassVar[dict[str, Enum]]

    @classmethod
    def _add(cls, name: str, member: Enum) -> None:
        cls.__members__[name] = member
        setattr(cls, name, member)

    @classmethod
    def _export(cls, scope: object) -> None:
        for name, member in cls.__members__.items():
            setattr(scope, name, member)

    @property
    def name(self) -> str:
        return next((name for name, member in self.__members__.items() if member == self), "???")

    @property
    def value(self) -> int:
        return int(self)

    def __bool__(self) -> bool:
        """As in pybind11, where a member is no number."""
        return True

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __repr__(self) -> str:
        return f"<{self}: {self.value}>"


def _new_type(scope: Any, name: str, bases: Sequence[type], **members: object) -> type:
    is_nested = isinstance(scope, type)
    made = type(
        name, tuple(bases), {"__module__": scope.__module__ if is_nested else scope.__name__, **members}
    )
    made.__qualname__ = f"{scope.__qualname__}.{name}" if is_nested else name
    setattr(scope, name, made)
    return made


def new_class(scope: object, name: str, bases: Sequence[type]) -> type:
    """A base's constructor would make an object of the wrong C++ type, so it is not inherited."""
    return _new_type(scope, name, bases or [Instance], __init__=Instance.__init__)


def new_enum(scope: object, name: str) -> type:
    return _new_type(scope, name, [Enum], __members__={})


def blank_instance(of_class: type[T]) -> T:
    return object.__new__(of_class)


def as_method(function: Callable[..., T]) -> Callable[..., T]:
    """A built-in function would not get `self`."""

    @functools.wraps(function)
    def method(*args: object, **kwargs: object) -> T:
        return function(*args, **kwargs)

    return method


def keep_alive(nurse: object, patient: object) -> None:
    if nurse is not None:
        weakref.finalize(nurse, lambda _: None, patient)
