"""Apex's rotary position embedding. Each backward function is the transpose of its forward one."""

from __future__ import annotations

from collections.abc import Sequence

from kiln.torch import DISPATCHER, bind, define_op, is_compiling, route
from torch import Tensor

_OPS = {
    name: bind(f"rope.{name}")
    for way in ("forward", "backward")
    for name in (way, f"{way}_packed", f"{way}_2d")
}


def _new_result(x: Tensor, batch_major: bool) -> Tensor:
    if batch_major and x.dim() == 4:
        length, _, heads, dim = x.shape
        return x.new_empty_strided(x.shape, (heads * dim, length * heads * dim, dim, 1))
    return x.new_empty(x.shape)


def _run(op: str, x: Tensor, tables: Sequence[Tensor | None], batch_major: bool) -> Tensor:
    result: Tensor = _OPS[op](x, *tables, _new_result(x, True) if batch_major else None)
    return result


_registered = define_op(
    "kiln::rope(str op, Tensor x, Tensor?[] tables, bool batch_major) -> Tensor",
    _run,
    lambda op, x, tables, batch_major: _new_result(x, batch_major),
)


def _rotate(op: str, x: Tensor, *tables: Tensor | None, batch_major: bool = False) -> Tensor:
    run = _registered if is_compiling() or route(x, *tables) == DISPATCHER else _run
    result: Tensor = run(op, x, list(tables), bool(batch_major))
    return result


def forward(input: Tensor, freqs: Tensor, transpose_output: bool) -> Tensor:
    """`input` is (length, batch, heads, dim). `transpose_output` makes the result batch-major in memory."""
    return _rotate("forward", input, freqs, None, None, batch_major=transpose_output)


def backward(output_grads: Tensor, freqs: Tensor, transpose_output: bool) -> Tensor:
    return _rotate("backward", output_grads, freqs, None, None, batch_major=transpose_output)


def forward_cached(input: Tensor, cos: Tensor, sin: Tensor, transpose_output: bool) -> Tensor:
    return _rotate("forward", input, None, cos, sin, batch_major=transpose_output)


def backward_cached(output_grads: Tensor, cos: Tensor, sin: Tensor, transpose_output: bool) -> Tensor:
    return _rotate("backward", output_grads, None, cos, sin, batch_major=transpose_output)


def forward_thd(input: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
    """`input` is (tokens, heads, dim), and positions restart with each sequence."""
    return _rotate("forward_packed", input, cu_seqlens, freqs)


def backward_thd(output_grads: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
    return _rotate("backward_packed", output_grads, cu_seqlens, freqs)


def forward_2d(input: Tensor, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor) -> Tensor:
    """From (batch, height, width, heads, dim) to (batch, height * width, heads, dim)."""
    return _rotate("forward_2d", input, cos_h, sin_h, cos_w, sin_w).flatten(1, 2)


def backward_2d(output_grads: Tensor, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor) -> Tensor:
    return _rotate("backward_2d", output_grads, cos_h, sin_h, cos_w, sin_w).flatten(1, 2)
