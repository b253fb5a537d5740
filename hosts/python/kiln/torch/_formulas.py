"""A source plugin's shape formulas, on sizes that may be symbolic. The plugin has checked their syntax."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from kiln import UnsupportedError, _abi

Names = Callable[[str], Any]
# A value is computed only when it is asked for, since ?:, && and || may leave an operand out.
Lazy = Callable[[], Any]

_TOKEN = re.compile(r"\.\.\.|\w+|<<|>>|[<>=!]=|&&|\|\||\S")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")


def _quotient(a: Any, b: Any) -> Any:
    """C rounds towards zero."""
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


def _masked(a: Any, b: Any) -> Any:
    """The usual masks are spelled as remainders, which stay symbolic."""
    if type(b) is int and b & (b + 1) == 0 and b >= 0:
        return a % (b + 1)
    if type(b) is int and -b & (-b - 1) == 0 and b < 0:
        return a - a % -b
    return int(a) & int(b)


def _truth(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], int]:
    return lambda a, b: int(bool(compare(a, b)))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "|": lambda a, b: int(a) | int(b),
    "^": lambda a, b: int(a) ^ int(b),
    "&": _masked,
    "==": _truth(operator.eq),
    "!=": _truth(operator.ne),
    "<": _truth(operator.lt),
    "<=": _truth(operator.le),
    ">": _truth(operator.gt),
    ">=": _truth(operator.ge),
    "<<": lambda a, b: a * 2 ** int(b),
    ">>": lambda a, b: a // 2 ** int(b),
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda a, b: a - _quotient(a, b) * b,
    "ceil_div": lambda a, b: -(-a // b),
    "min": torch.sym_min,
    "max": torch.sym_max,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "+": lambda a: a,
    "-": operator.neg,
    "~": lambda a: -a - 1,
    "!": lambda a: int(bool(a == 0)),
}
_OF_TENSOR: dict[str, Callable[..., Any]] = {
    "given": lambda tensor: 1,
    "dtype": lambda tensor: _abi.DTYPES[str(tensor.dtype).removeprefix("torch.")],
    "itemsize": torch.Tensor.element_size,
    "size": torch.Tensor.numel,
    "ndim": torch.Tensor.dim,
    "shape": torch.Tensor.size,
    "stride": torch.Tensor.stride,
}


class _Parser:
    def __init__(self, text: str, names: Names) -> None:
        self.rest, self.names = ["", *reversed(_TOKEN.findall(text))], names

    def accept(self, token: str) -> bool:
        return self.rest[-1] == token and bool(self.rest.pop())

    def enclosed(self) -> list[Lazy]:
        """What is left of a list in brackets, or of all the axes."""
        items = [self.choice()]
        while self.rest.pop() == ",":
            items.append(self.choice())
        return items

    def choice(self) -> Lazy:
        condition = self.operators(0)
        if not self.accept("?"):
            return condition
        first, _, second = self.choice(), self.accept(":"), self.choice()
        return lambda: first() if condition() != 0 else second()

    def operators(self, level: int) -> Lazy:
        if level == len(_LEVELS):
            return self.term()
        left = self.operators(level + 1)
        while self.rest[-1] in _LEVELS[level].split():
            left = _joined(self.rest.pop(), left, self.operators(level + 1))
        return left

    def term(self) -> Lazy:
        token = self.rest.pop()
        if token == "(":
            return self.enclosed()[0]
        if token in _UNARY:
            operand = self.term()
            return lambda: _UNARY[token](operand())
        if token[0].isdigit():
            return lambda: int(token, 16 if token.startswith("0x") else 10)
        if self.accept("["):
            [index] = self.enclosed()
            return lambda: self.names(token)[index()]
        if not self.accept("("):
            return lambda: self.names(token)
        first, *others = self.enclosed()
        if token in _BINARY:
            return _joined(token, first, others[0])
        if token not in _OF_TENSOR:
            raise UnsupportedError(f"a shape that uses {token}() needs a function in the Op's `allocate`")
        return lambda: 0 if first() is None else _OF_TENSOR[token](first(), *[each() for each in others])


def _joined(symbol: str, left: Lazy, right: Lazy) -> Lazy:
    if symbol == "||":
        return lambda: int(bool(left() != 0 or right() != 0))
    if symbol == "&&":
        return lambda: int(bool(left() != 0 and right() != 0))
    return lambda: _BINARY[symbol](left(), right())


def shape_from_formulas(axes: str, names: Names, leading: tuple[Any, ...]) -> tuple[Any, ...]:
    """`leading` stands for a "..." before the formulas."""
    parser = _Parser(axes, names)
    first = leading if parser.accept("...") else ()
    parser.accept(",")
    sizes = [size() for size in parser.enclosed()] if parser.rest[-1] else []
    return (*first, *[int(size) if isinstance(size, bool) else size for size in sizes])
