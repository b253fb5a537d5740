"""Rotary embedding with autograd. The gradient reaches the input, and never the tables."""

from __future__ import annotations

from typing import Any

from torch.autograd.function import Function

import torch
from apex import _rope
from kiln import InvalidError
from kiln.torch import DISPATCHER, OpFunction, is_compiling, route
from kiln.torch._fallback import are_allowed
from torch import Tensor


def _forward(ctx: Any, t: Tensor, tables: tuple[Tensor | None, ...], batch_major: bool) -> Tensor:
    ctx.save_for_backward(*tables)
    ctx.batch_major = batch_major
    return _rope.run(_rope.forward, t, tables, batch_major)


def _backward(ctx: Any, dy: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        return _rope.backward(dy, *ctx.saved_tensors)
    return _rope.run(_rope.backward, dy, ctx.saved_tensors, ctx.batch_major)


def _as_image(t: Tensor, img_h: int, img_w: int) -> Tensor:
    if t.dim() != 4 or t.shape[1] != img_h * img_w:
        raise InvalidError(
            f"t has shape {tuple(t.shape)}, but must be (batch, {img_h} * {img_w}, heads, dim)"
        )
    return torch.unflatten(t, 1, (img_h, img_w))


torch.fx.wrap("_as_image")


class FusedRoPEFunc(Function):
    @staticmethod
    def forward(ctx: Any, t: Tensor, freqs: Tensor, transpose_output_memory: bool = False) -> Tensor:
        return _forward(ctx, t, (freqs, None, None), transpose_output_memory)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(ctx, dy), None, None


class FusedRoPECachedFunc(Function):
    @staticmethod
    def forward(
        ctx: Any, t: Tensor, cos_: Tensor, sin_: Tensor, transpose_output_memory: bool = False
    ) -> Tensor:
        return _forward(ctx, t, (None, cos_, sin_), transpose_output_memory)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(ctx, dy), None, None, None


class FusedRoPETHDFunc(OpFunction):
    @staticmethod
    def forward(ctx: Any, t: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
        return _rope.forward_packed.forward(ctx, t, cu_seqlens, freqs)


class FusedRoPE2DFunc(Function):
    @staticmethod
    def forward(
        ctx: Any,
        t: Tensor,
        img_h: int,
        img_w: int,
        cos_h: Tensor,
        sin_h: Tensor,
        cos_w: Tensor,
        sin_w: Tensor,
    ) -> Tensor:
        ctx.image = img_h, img_w
        return _rope.as_tokens(
            _rope.forward_2d.forward(ctx, _as_image(t, *ctx.image), cos_h, sin_h, cos_w, sin_w)
        )

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        image = dy.reshape(dy.shape[0], *ctx.image, *dy.shape[2:])  # a batch of gradients has no unflatten
        dx: Any = _rope.forward_2d.backward(ctx, image)[0]
        return dx.reshape(dy.shape), *[None] * 6


def _rotate(
    t: Tensor, freqs: Tensor | None, cos: Tensor | None, sin: Tensor | None, batch_major: bool
) -> Tensor:
    if not batch_major:
        return _rope.forward(t, freqs, cos, sin)
    # These write that layout directly, but on the CPU the formula is the quicker.
    if is_compiling() or not (route(t, freqs, cos, sin) == DISPATCHER or (t.is_cpu and are_allowed())):
        function: Any = FusedRoPECachedFunc if freqs is None else FusedRoPEFunc
        y: Tensor = function.apply(t, *((cos, sin) if freqs is None else (freqs,)), True)
        return y
    return _rope.as_batch_major(_rope.forward(t, freqs, cos, sin))


def fused_apply_rotary_pos_emb(t: Tensor, freqs: Tensor, transpose_output_memory: bool = False) -> Tensor:
    """Rotates `t`, (length, batch, heads, dim), by the fp32 angles `freqs`, (length, 1, 1, rotary)."""
    return _rotate(t, freqs, None, None, transpose_output_memory)


def fused_apply_rotary_pos_emb_cached(
    t: Tensor, cos_: Tensor, sin_: Tensor, transpose_output_memory: bool = False
) -> Tensor:
    """The same, from the angles' cosines and sines."""
    return _rotate(t, None, cos_, sin_, transpose_output_memory)


def fused_apply_rotary_pos_emb_thd(t: Tensor, cu_seqlens: Tensor, freqs: Tensor) -> Tensor:
    """Rotates packed sequences, (tokens, heads, dim), that start at the int32 offsets `cu_seqlens`."""
    return _rope.forward_packed(t, cu_seqlens, freqs)


def fused_apply_rotary_pos_emb_2d(
    t: Tensor, img_h: int, img_w: int, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor
) -> Tensor:
    """Rotates `t`, (batch, img_h * img_w, heads, dim): half its channels by row, and half by column."""
    return _rope.as_tokens(_rope.forward_2d(_as_image(t, img_h, img_w), cos_h, sin_h, cos_w, sin_w))
