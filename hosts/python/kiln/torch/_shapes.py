"""A schema's rules for shapes and dtypes, applied to tensors that the core cannot read or has refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from kiln import InvalidError, Param, UnsupportedError, _abi
from kiln.torch._formulas import shape_from_formulas
from kiln.torch._signature import Args, Signature
from torch import Tensor

Allocators = Mapping[str, Callable[..., Tensor]]

_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "u32": torch.uint32,
    "bool": torch.bool,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "c64": torch.complex64,
    "c128": torch.complex128,
}
_AXIS = re.compile(r"([A-Za-z_]\w*)?([+-]?\d+)?")


def _axes(shape: str) -> list[tuple[str | None, int]]:
    """Each axis after any "...", as a symbol and what is added to it."""
    found = (_AXIS.fullmatch(word) for word in shape.split())
    return [(axis[1], int(axis[2] or 0)) for axis in found if axis]


def _differ(first: Any, second: Any) -> bool:
    """Comparing symbolic sizes would add guards, so they wait for the kernel's own check."""
    return type(first) is int and type(second) is int and first != second


def _is_real(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


class Match:
    """Binds the schema's symbols to one call's sizes. A wrong shape or device raises InvalidError."""

    def __init__(self, signature: Signature, args: Args, without_last_axis: str) -> None:
        self.signature, self.args = signature, args
        self.may_lack_axis = without_last_axis.split()
        self.lacks_axis = bool(self.may_lack_axis)
        self.tensors: dict[str, Tensor] = {}
        self.shapes: dict[str, tuple[Any, ...]] = {}
        self.sizes: dict[str, Any] = {}
        self.leading: tuple[Any, ...] | None = None
        self.device: torch.device | None = None
        given = [(p, args[signature.inputs[p.name]]) for p in signature.input_params.values()]
        for param, value in given:
            if value is None and not param.optional:
                raise self._wrong(param, "is required")
            if param.kind == "int" and value is not None:
                self.sizes[param.name] = value
        for param, value in given:
            if value is not None and param.kind in ("tensor", "tensors"):
                for tensor in value if param.kind == "tensors" else [value]:
                    self._place(param, tensor)
                if param.kind == "tensor" and param.name in signature.params:
                    self._bind(param, value)

    def _wrong(self, param: Param, text: str) -> InvalidError:
        return InvalidError(f"{self.signature.schema.name}: {param.name} {text}")

    def _place(self, param: Param, tensor: object) -> None:
        if not isinstance(tensor, Tensor):
            raise self._wrong(param, f"must be a tensor, but is a {type(tensor).__name__}")
        if not param.on_host:
            self.device = self.device or tensor.device
            if tensor.device != self.device:
                raise self._wrong(param, f"is on {tensor.device}, but must be on {self.device}")

    def _shape_rule(self, param: Param) -> str:
        """The rule "=NAME" gives way to NAME's own where NAME is omitted."""
        while param.shape.startswith("=") and param.shape[1:] not in self.shapes:
            param = self.signature.params[param.shape[1:]]
        return param.shape

    def _expected(self, rule: str) -> tuple[Any, ...]:
        if rule.startswith("="):
            return self.shapes[rule[1:]]
        axes = [self.sizes[symbol] + added if symbol else added for symbol, added in _axes(rule)]
        return (*(self.leading or () if rule.startswith("...") else ()), *axes)

    def _bind(self, param: Param, tensor: Tensor) -> None:
        rule, shape = self._shape_rule(param), tuple(tensor.shape)
        axes = _axes(rule)
        if param.name in self.may_lack_axis:
            self.lacks_axis &= not axes or rule.startswith("...") or len(shape) != len(axes)
            shape = (*shape, 1) if self.lacks_axis else shape
        if rule.startswith("...") and self.leading is None:
            self.leading = shape[: max(len(shape) - len(axes), 0)]
        for (symbol, added), size in zip(axes[::-1], shape[::-1]):
            if symbol:
                self.sizes.setdefault(symbol, size - added)
        if rule:
            expected = self._expected(rule) if len(shape) >= len(axes) else None
            if expected is None or len(expected) != len(shape) or any(map(_differ, shape, expected)):
                sizes = f" = {expected}" if expected and len(expected) == len(shape) else ""
                raise self._wrong(param, f"has shape {shape}, but must have shape ({rule}){sizes}")
        self.tensors[param.name], self.shapes[param.name] = tensor, shape

    def _allowed_dtypes(self, param: Param) -> list[torch.dtype]:
        words = param.dtypes.split()
        like = {f"={name}": tensor.dtype for name, tensor in self.tensors.items()}
        return [dtype for dtype in map((_DTYPES | like).get, words) if dtype is not None]

    def lacks_only_dtypes(self) -> bool:
        """Whether the kernel lacks some dtype, although each is of the right kind: real, or integer."""
        signature = self.signature
        given = [(signature.params[name], tensor.dtype) for name, tensor in self.tensors.items()]
        given += [(signature.params[name], self.args[index]) for name, index in signature.dtypes.items()]
        lacking = [
            (dtype, allowed)
            for param, dtype in given
            if dtype is not None and (allowed := self._allowed_dtypes(param)) and dtype not in allowed
        ]
        return bool(lacking) and all(_is_real(dtype) in map(_is_real, kinds) for dtype, kinds in lacking)

    def _order(self, param: Param, ndim: int) -> list[int]:
        """The axes, outermost first."""
        rule = param.order or (param.shape if param.shape.startswith("=") else "")
        like = self.tensors.get(rule[1:]) if rule.startswith("=") else None
        if like is not None and like.dim() == ndim:
            return list(like.dim_order())
        order = [] if rule.startswith("=") else [int(word) for word in rule.split()]
        return [axis for axis in order if axis < ndim] if len(order) >= ndim else list(range(ndim))

    def _term(self, name: str) -> Any:
        """What a name means in a source plugin's formula. The symbols of an omitted tensor are 0."""
        if name in self.signature.inputs:
            return self.args[self.signature.inputs[name]]
        return self.sizes.get(name, _abi.DTYPES[str(_DTYPES[name])[6:]] if name in _DTYPES else 0)

    def _new_output(self, param: Param) -> Tensor:
        rule, chosen = self._shape_rule(param), self.signature.dtypes.get(param.name)
        dtypes = (
            [self.args[chosen]] if chosen is not None and self.args[chosen] else self._allowed_dtypes(param)
        )
        if param.axes and not rule and dtypes:
            self.shapes[param.name] = shape = shape_from_formulas(param.axes, self._term, self.leading or ())
            return torch.empty(shape, dtype=dtypes[0], device=self.device)
        if not (rule and dtypes) or any(symbol and symbol not in self.sizes for symbol, _ in _axes(rule)):
            raise UnsupportedError(
                f"{self.signature.schema.name}: the schema does not give the shape and dtype of "
                f"{param.name}, so the Op needs a function for it in `allocate`"
            )
        self.shapes[param.name] = shape = self._expected(rule)
        shape = shape[:-1] if self.lacks_axis and param.name in self.may_lack_axis else shape
        like = self.tensors.get(rule[1:]) if rule.startswith("=") and param.order in ("", rule) else None
        if like is not None and like.dim() == len(shape):
            return torch.empty_like(like, dtype=dtypes[0])
        return torch.empty_permuted(
            shape, self._order(param, len(shape)), dtype=dtypes[0], device=self.device
        )

    def new_outputs(self, allocate: Allocators) -> dict[str, Tensor]:
        """The outputs that are wanted."""
        wanted = [name for name in self.signature.outputs if self.signature.wants(name, self.args)]
        for name in wanted:
            if name in allocate:
                self.tensors[name] = allocate[name](*self.args)
                self.shapes[name] = tuple(self.tensors[name].shape)
            else:
                self.tensors[name] = self._new_output(self.signature.params[name])
        return {name: self.tensors[name] for name in wanted}
