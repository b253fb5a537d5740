"""The arguments and results that an op has in PyTorch, derived from its Kiln schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kiln import InvalidError, Param, Schema, UnsupportedError
from kiln._binding import Sources

Args = Sequence[Any]

REQUIRED = inspect.Parameter.empty
_TYPES = {
    "tensor": "Tensor",
    "tensors": "Tensor[]",
    "bool": "bool",
    "int": "SymInt",
    "float": "float",
    "ints": "SymInt[]",
    "string": "str",
}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: text in ("true", "1"),
    "int": int,
    "float": float,
    "string": str,
}


def is_output(param: Param) -> bool:
    return param.direction == "out"


def _default(param: Param) -> Any:
    if param.fallback:
        return _PARSERS[param.kind](param.fallback)
    return None if param.optional else REQUIRED


def signature_of(schema: Schema, formula: Callable[..., Any] | None) -> Signature:
    """The formula's arguments, or else each input followed by a flag for each optional output."""
    if formula is not None:
        parameters = inspect.signature(formula).parameters
        return Signature(schema, {name: each.default for name, each in parameters.items()})
    inputs = {param.name: _default(param) for param in schema.params if not is_output(param)}
    flags = {f"wants_{param.name}": False for param in schema.params if is_output(param) and param.optional}
    return Signature(schema, inputs | flags)


class Signature:
    """An argument is an input, `wants_NAME` for an optional output, or `NAME_dtype` for any output.

    `extras` are arguments that only the formula reads.
    """

    def __init__(
        self, schema: Schema, arguments: Mapping[str, Any], extras: Mapping[str, Param] | None = None
    ) -> None:
        self.schema = schema
        self.names = tuple(arguments)
        self.defaults = dict(arguments)
        self.params = {param.name: param for param in schema.params}
        position = {name: index for index, name in enumerate(arguments)}
        known = {param.name: param for param in schema.params if not is_output(param)} | dict(extras or {})
        outputs = [param for param in schema.params if is_output(param)]

        # Each of these maps a parameter's name to the position of the argument that speaks for it.
        self.inputs = {name: position[name] for name in arguments if name in known}
        optional = [param.name for param in outputs if param.optional]
        self.flags = {name: position[f"wants_{name}"] for name in optional if f"wants_{name}" in position}
        self.gradients_of_given = {
            name: self.inputs[name[1:]]
            for name in optional
            if name not in self.flags and name.startswith("d") and name[1:] in self.inputs
        }
        self.dtypes = {p.name: position[f"{p.name}_dtype"] for p in outputs if f"{p.name}_dtype" in position}

        self.input_params = {name: known[name] for name in self.inputs}
        self.outputs = tuple(
            param.name
            for param in outputs
            if not param.optional or param.name in self.flags or param.name in self.gradients_of_given
        )
        self.tensor_positions = self._positions_of("tensor")
        self.list_positions = self._positions_of("tensors")
        self.written_positions = tuple(
            self.inputs[name]
            for name, param in self.input_params.items()
            if param.kind == "tensor" and param.direction == "inout"
        )
        # An autograd.Function sees neither the items of a list nor a write to an input.
        self.is_simple = not self.list_positions and all(
            p.direction == "in" for p in self.input_params.values()
        )
        used = {*self.inputs.values(), *self.flags.values(), *self.dtypes.values()}
        for name in arguments:
            if position[name] not in used:
                raise InvalidError(f"{schema.name}: there is no parameter for the argument {name}")
        for param in schema.params:
            if not (param.optional or is_output(param) or param.name in self.inputs):
                raise InvalidError(f"{schema.name}: the formula lacks the argument {param.name}")

    def _positions_of(self, kind: str) -> tuple[int, ...]:
        return tuple(index for name, index in self.inputs.items() if self.input_params[name].kind == kind)

    def sources(self) -> Sources:
        inputs = {name: index for name, index in self.inputs.items() if name in self.params}
        inputs = {name: index for name, index in inputs.items() if not is_output(self.params[name])}
        values = inputs | self.flags | self.gradients_of_given
        return Sources(
            len(self.names), tuple(values.items()), " ".join(self.flags), tuple(self.dtypes.items())
        )

    def complete(self, args: Args, named: Mapping[str, Any]) -> tuple[Any, ...]:
        """Every argument, by position."""
        rest = self.names[len(args) :]
        if len(args) > len(self.names) or any(name not in rest for name in named):
            raise TypeError(f"{self.schema.name} takes ({', '.join(self.names)}), each at most once")
        for name in rest:
            if name not in named and self.defaults[name] is REQUIRED:
                raise TypeError(f"{self.schema.name} needs the argument {name}")
        return (*args, *[named.get(name, self.defaults[name]) for name in rest])

    def tensors(self, args: Args) -> list[Any]:
        """Those that are given, with the items of lists."""
        single = [args[index] for index in self.tensor_positions if args[index] is not None]
        return single + [item for index in self.list_positions for item in args[index] or ()]

    def wants(self, output: str, args: Args) -> bool:
        if output in self.flags:
            return bool(args[self.flags[output]])
        return output not in self.gradients_of_given or args[self.gradients_of_given[output]] is not None

    def wanting(self, outputs: Sequence[str], args: Args) -> tuple[Any, ...]:
        """The arguments, with the flags of these outputs set."""
        flags = [self.flags[name] for name in outputs if name in self.flags]
        return tuple([True if index in flags else value for index, value in enumerate(args)])

    def unpack(self, results: Any) -> tuple[Any, ...]:
        """One value for each output. They are indexed, since torch.fx cannot iterate over a result."""
        count = len(self.outputs)
        return (results,) if count == 1 else tuple([results[index] for index in range(count)])

    def pack(self, results: Sequence[Any]) -> Any:
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def only_wanted(self, results: Any, args: Args) -> Any:
        if len(self.outputs) == 1 and not (self.flags or self.gradients_of_given):
            return results
        pairs = zip(self.outputs, self.unpack(results))
        return self.pack([value if self.wants(name, args) else None for name, value in pairs])

    def for_dispatcher(self, name: str) -> str:
        """The schema that PyTorch registers. An output that is not wanted is an empty tensor there."""
        types = dict.fromkeys(self.flags.values(), "bool")
        types |= dict.fromkeys(self.dtypes.values(), "ScalarType?")
        for param in (*self.input_params.values(), *map(self.params.__getitem__, self.outputs)):
            if param.kind not in _TYPES or (param.kind == "tensors" and param.direction != "in"):
                raise UnsupportedError(f"{self.schema.name}: PyTorch has no type for {param.name}")
        aliases = iter("abcdefghijklmnopqrstuvwxyzABCDEF")
        for param in self.input_params.values():
            written = f"({next(aliases)}!)" if param.direction == "inout" else ""
            may_be_none = "?" if param.optional and not param.fallback else ""
            types[self.inputs[param.name]] = _TYPES[param.kind] + written + may_be_none
        arguments = ", ".join(f"{types[index]} {argument}" for index, argument in enumerate(self.names))
        results = ", ".join(["Tensor"] * len(self.outputs))
        return f"{name}({arguments}) -> {results if len(self.outputs) == 1 else f'({results})'}"
