"""Apex's rotary position embedding. Each backward function is the transpose of its forward one."""

from __future__ import annotations

from apex import _rope
from torch import Tensor


def forward(input: Tensor, freqs: Tensor, transpose_output: bool) -> Tensor:
    """`input` is (length, batch, heads, dim). `transpose_output` makes the result batch-major in memory."""
    return _rope.run(_rope.forward, input, (freqs, None, None), transpose_output)


def backward(output_grads: Tensor, freqs: Tensor, transpose_output: bool) -> Tensor:
    return _rope.run(_rope.backward, output_grads, (freqs, None, None), transpose_output)


def forward_cached(input: Tensor, cos: Tensor, sin: Tensor, transpose_output: bool) -> Tensor:
    return _rope.run(_rope.forward, input, (None, cos, sin), transpose_output)


def backward_cached(output_grads: Tensor, cos: Tensor, sin: Tensor, transpose_output: bool) -> Tensor:
    return _rope.run(_rope.backward, output_grads, (None, cos, sin), transpose_output)


def forward_thd(input: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
    """`input` is (tokens, heads, dim), and positions restart with each sequence."""
    return _rope.forward_packed.run(input, cu_seqlens, freqs)


def backward_thd(output_grads: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
    return _rope.backward_packed.run(output_grads, cu_seqlens, freqs)


def forward_2d(input: Tensor, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor) -> Tensor:
    """From (batch, height, width, heads, dim) to (batch, height * width, heads, dim)."""
    return _rope.as_tokens(_rope.forward_2d.run(input, cos_h, sin_h, cos_w, sin_w))


def backward_2d(output_grads: Tensor, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor) -> Tensor:
    return _rope.as_tokens(_rope.backward_2d.run(output_grads, cos_h, sin_h, cos_w, sin_w))
