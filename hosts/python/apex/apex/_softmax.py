"""The two softmax ops, as the four native modules and apex.transformer use them."""

from __future__ import annotations

from typing import Any, SupportsFloat

from kiln import InvalidError
from kiln.torch import DISPATCHER, bind, define_op, is_compiling, route
from torch import Tensor

_forward, _backward = bind("softmax.forward"), bind("softmax.backward")


def _fake(scores: Tensor, *_: Any) -> Tensor:
    return scores.new_empty(scores.shape)


_forward_op = define_op(
    "kiln::softmax_forward(Tensor x, Tensor? mask, float scale, bool causal) -> Tensor", _forward, _fake
)
_backward_op = define_op(
    "kiln::softmax_backward(Tensor dy, Tensor y, float scale, bool causal) -> Tensor", _backward, _fake
)


def forward(x: Tensor, mask: Tensor | None, scale: SupportsFloat, causal: bool = False) -> Tensor:
    run = _forward_op if is_compiling() or route(x, mask) == DISPATCHER else _forward
    y: Tensor = run(x, mask, float(scale), causal)
    return y


def backward(dy: Tensor, y: Tensor, scale: SupportsFloat, causal: bool = False) -> Tensor:
    run = _backward_op if is_compiling() or route(dy, y) == DISPATCHER else _backward
    dx: Tensor = run(dy, y, float(scale), causal)
    return dx


def require_square(scores: Tensor) -> None:
    """Callers disagree about where the diagonal of any other shape lies."""
    if scores.dim() >= 2 and scores.shape[-2] != scores.shape[-1]:
        raise InvalidError(
            f"a causal softmax needs as many queries as keys, but has shape {tuple(scores.shape)}"
        )
