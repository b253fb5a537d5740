"""The rope plugin's ops, with their formulas. Each backward op is the transpose of its forward one."""

from __future__ import annotations

from typing import Any

import torch
from kiln import InvalidError
from kiln.torch import DISPATCHER, Op, define_op, is_compiling, route, widened
from kiln.torch._eager import is_symbolic
from kiln.torch._torchscript import is_tracing
from torch import Tensor


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, is_backward: bool) -> Tensor:
    """The tables get no gradient."""
    wide, rotary = widened(x), cos.shape[-1]
    cos, sin = cos.detach().to(wide.dtype), sin.detach().to(wide.dtype)
    if rotary % 2 or rotary > x.shape[-1]:
        raise InvalidError(f"rope: the tables have {rotary} channels, but must have pairs of the input's")
    front, half = wide if rotary == x.shape[-1] else wide[..., :rotary], rotary // 2
    if is_backward:
        scaled = front * sin
        turned = torch.cat([scaled[..., half:], -scaled[..., :half]], -1)
    else:
        turned = front.roll(half, -1) * torch.cat([-sin[..., :half], sin[..., half:]], -1)
    out = torch.addcmul(turned, front, cos).to(x.dtype)
    return out if rotary == x.shape[-1] else torch.cat([out, x[..., rotary:]], -1)


def _first(table: Tensor, axis: int, count: int) -> Tensor:
    if table.shape[axis] < count:
        raise InvalidError(f"rope: the tables hold {table.shape[axis]} positions, but the input has {count}")
    return table.narrow(axis, 0, count)


def _cos_sin(freqs: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    angles = freqs.double() if x.dtype == torch.float64 else widened(freqs)
    return angles.cos(), angles.sin()


def _sequences(x: Tensor, freqs: Tensor | None, cos: Any, sin: Any, is_backward: bool) -> Tensor:
    cos, sin = (cos, sin) if freqs is None else _cos_sin(freqs, x)
    return _rotate(x, _first(cos, 0, x.shape[0]), _first(sin, 0, x.shape[0]), is_backward)


def _packed(x: Tensor, cu_seqlens: Tensor, freqs: Tensor, is_backward: bool) -> Tensor:
    tokens = torch.arange(x.shape[0], device=x.device)
    if is_tracing():  # ONNX has no search
        begun = (tokens[:, None] >= cu_seqlens).sum(1)
    else:
        begun = torch.searchsorted(cu_seqlens.long().contiguous(), tokens, right=True)
    positions = (tokens - cu_seqlens[(begun - 1).clamp(min=0)]).clamp(0, len(freqs))
    angles = torch.cat([freqs[:, 0], freqs.new_full((1, *freqs.shape[2:]), torch.nan)])[positions]
    is_inside = ((begun > 0) & (begun < len(cu_seqlens)))[:, None, None]
    return _rotate(x, *_cos_sin(torch.where(is_inside, angles, 0), x), is_backward)


def _image(
    x: Tensor, cos_h: Tensor, sin_h: Tensor, cos_w: Tensor, sin_w: Tensor, is_backward: bool
) -> Tensor:
    _, height, width, _, dim = x.shape
    if dim != 2 * cos_h.shape[-1]:
        raise InvalidError(f"rope: the tables have {cos_h.shape[-1]} channels, but must have half of {dim}")
    cos_h, sin_h = (_first(table, 1, height)[:, :, None] for table in (cos_h, sin_h))
    cos_w, sin_w = (_first(table, 1, width)[:, None] for table in (cos_w, sin_w))
    by_row, by_column = x.chunk(2, -1)
    return torch.cat(
        [_rotate(by_row, cos_h, sin_h, is_backward), _rotate(by_column, cos_w, sin_w, is_backward)], -1
    )


forward: Op[Tensor] = Op(
    "rope.forward",
    lambda x, freqs, cos, sin: _sequences(x, freqs, cos, sin, False),
    lambda dy, freqs, cos, sin: _sequences(dy, freqs, cos, sin, True),
    cpu_formula=True,
)
forward_packed: Op[Tensor] = Op(
    "rope.forward_packed",
    lambda x, cu_seqlens, freqs: _packed(x, cu_seqlens, freqs, False),
    lambda dy, cu_seqlens, freqs: _packed(dy, cu_seqlens, freqs, True),
    cpu_formula=True,
)
forward_2d: Op[Tensor] = Op(
    "rope.forward_2d",
    lambda x, cos_h, sin_h, cos_w, sin_w: _image(x, cos_h, sin_h, cos_w, sin_w, False),
    lambda dy, cos_h, sin_h, cos_w, sin_w: _image(dy, cos_h, sin_h, cos_w, sin_w, True),
    cpu_formula=True,
)
backward: Op[Tensor] = forward.backward_op
backward_packed: Op[Tensor] = forward_packed.backward_op
backward_2d: Op[Tensor] = forward_2d.backward_op


def run(op: Op[Tensor], x: Tensor, tables: tuple[Tensor | None, ...], batch_major: bool) -> Tensor:
    """`forward` or `backward` without autograd. With `batch_major`, the batch is outermost in the result."""
    if not batch_major:
        return op.run(x, *tables)
    # Only a plain tensor can receive the result. With the wrong axes, the op says what is wrong.
    if is_compiling() or route(x, *tables) == DISPATCHER or is_symbolic(x) or x.dim() != 4:
        return as_batch_major(op.run(x, *tables))
    length, _, heads, dim = x.shape
    result = x.new_empty_strided(x.shape, (heads * dim, length * heads * dim, dim, 1))
    return op.run(x, *tables, **{"y" if op is forward else "dx": result})


def as_batch_major(y: Tensor) -> Tensor:
    """Autograd would forbid changing a view of the result in place, so this is none."""
    return y.transpose(0, 1).contiguous().transpose(0, 1).clone()


def as_tokens(image: Tensor) -> Tensor:
    """Joins height and width. Autograd would forbid changing an ordinary view of the result in place."""
    if isinstance(image, torch.fx.Proxy) or is_tracing():
        return image.flatten(1, 2)
    batch, height, width, heads, dim = image.shape
    tokens: Tensor = torch.ops.aten._unsafe_view.default(image, (batch, height * width, heads, dim))
    return tokens


def _by_name(op: str, x: Tensor, batch_major: bool, *tables: Tensor | None) -> Tensor:
    ops = {
        "forward": (forward, 3),
        "backward": (backward, 3),
        "forward_packed": (forward_packed, 2),
        "backward_packed": (backward_packed, 2),
        "forward_2d": (forward_2d, 4),
        "backward_2d": (backward_2d, 4),
    }
    function, count = ops[op]
    y = function(x, *tables[:count])
    return as_batch_major(y) if batch_major else y


# Programs that were exported with Kiln 0.1.0 hold this op.
define_op(
    "kiln::rope(str op, Tensor x, bool batch_major, Tensor? a, Tensor? b, Tensor? c, Tensor? d) -> Tensor",
    _by_name,
)
