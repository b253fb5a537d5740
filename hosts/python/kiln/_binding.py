"""Makes the shim's functions, which call one op on one framework's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from kiln import _native, _schemas
from kiln._errors import InvalidError
from kiln._frameworks import Framework

_EXPECTED = {
    "tensor": "an array",
    "tensors": "a list of arrays",
    "bool": "a bool",
    "int": "an integer",
    "float": "a number",
    "ints": "a list of integers",
    "string": "a string",
    "bytes": "bytes",
    "callback": "a callback",
}


class Sources(NamedTuple):
    """For a function whose arguments are not in the schema's order: the position that serves each name."""

    argument_count: int
    values: tuple[tuple[str, int], ...]  # an output is made if its argument is not None
    flags: str  # these outputs are made if their argument is true
    dtypes: tuple[tuple[str, int], ...]  # outputs whose dtype an argument chooses, unless it is None


class Plan:
    """What the shim reads on a function's first call in each runtime."""

    def __init__(
        self,
        name: str,
        framework: Framework,
        returns: str | None,
        without_last_axis: str,
        unversioned: str,
        allows_tf32: Callable[[], bool] | None,
        sources: Sources | None = None,
        only_checks: bool = False,
    ) -> None:
        self.op = _schemas.find_op(name)
        self.schema = _schemas.schema_of(self.op)
        self.framework = framework
        self.allows_tf32, self.only_checks = allows_tf32, only_checks
        self.positions = {param.name: index for index, param in enumerate(self.schema.params)}
        self.results = None if returns is None else self.positions_of(returns)
        self.lacks_last_axis = self.bits_of(without_last_axis)
        self.is_unversioned = self.bits_of(unversioned)
        axes = [self.schema.params[index].shape.split() for index in self.positions_of(without_last_axis)]
        self.full_ndim = next((len(each) for each in axes if each and each[0][0] not in "=."), -1)
        self.argument_count = sources.argument_count if sources else -1
        self.is_flag = self.bits_of(sources.flags if sources else "")
        self.sources = self.by_parameter(sources.values if sources else ())
        self.dtype_sources = self.by_parameter(sources.dtypes if sources else ())

    def by_parameter(self, sources: tuple[tuple[str, int], ...]) -> tuple[int, ...]:
        found = {self.positions_of(name)[0]: source for name, source in sources}
        return tuple(found.get(index, -1) for index in range(len(self.schema.params)))

    def bits_of(self, names: str) -> int:
        return sum({1 << index for index in self.positions_of(names)})

    def positions_of(self, names: str) -> tuple[int, ...]:
        try:
            return tuple(self.positions[name] for name in names.split())
        except KeyError as error:
            raise InvalidError(f"{self.schema.name}: there is no parameter named {error.args[0]}") from None

    def refuse(self, index: int, value: object, cause: BaseException) -> NoReturn:
        if not isinstance(cause, Exception) or isinstance(cause, MemoryError):
            raise cause
        param = self.schema.params[index]
        reason = str(cause).partition("\n")[0]
        # Not `from cause`: torch.compile may trace this frame, and would report its own failure at that.
        raise InvalidError(
            f"{self.schema.name}: {param.name} must be {_EXPECTED[param.kind]}, "
            f"and this {type(value).__name__} cannot be used: {reason}"
        )


@functools.cache
def bind(
    name: str,
    framework: Framework,
    returns: str | None = None,
    without_last_axis: str = "",
    unversioned: str = "",
    allows_tf32: Callable[[], bool] | None = None,
    only_checks: bool = False,
) -> Callable[..., Any]:
    options = returns, without_last_axis, unversioned, allows_tf32
    make_plan = functools.partial(Plan, name, framework, *options, only_checks=only_checks)
    function: Callable[..., Any] = _native.bind(make_plan)
    return function
