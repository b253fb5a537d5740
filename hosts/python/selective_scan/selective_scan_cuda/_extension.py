"""What the three extension modules share: the passes without autograd, joined by a tensor called x.

x is (batch, dim, rows, 2 * states). Callers read the last state as x[:, :, -1, 1::2], and nothing else. The
rows before it hold the checkpoints for the backward pass, unless no input needed a gradient.
"""

from __future__ import annotations

from typing import Any

import torch
from selective_scan_cuda import _formula, _ops
from torch import Tensor

# u, delta, A, B, C, D, z, delta_bias and delta_softplus
Inputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Any, Any, Any, bool]


def _checkpoints_in(x: Tensor | None, length: int) -> Tensor | None:
    chunks = _ops.count_chunks(length)
    if x is None or x.dim() != 4 or x.dtype is not torch.float32 or 2 * (x.shape[2] - 1) < chunks:
        return None
    batch, dim, rows, pairs = x.shape
    return x.transpose(1, 2).reshape(batch, 2 * rows, dim, pairs // 2)[:, :chunks].transpose(1, 2)


def forward(inputs: Inputs, out: Tensor, y: Tensor | None = None) -> Tensor:
    """Fills out, and y if it is given. Returns x."""
    u, _, A, B, C = inputs[:5]
    _formula.check_rank("selective scan", "u", u, 3)
    _formula.check_rank("selective scan", "A", A, 2)
    (batch, dim, length), dtype = u.shape, A.dtype if A.is_complex() else _formula.working_dtype(u)
    is_plain = _ops.needs_formula(A, B, C)
    trains = not is_plain and any(tensor is not None and tensor.requires_grad for tensor in inputs[:8])
    rows = 1 + (_ops.count_chunks(length) + 1) // 2 if trains and dtype is torch.float32 else 1
    x: Tensor = u.new_empty(batch, rows, dim, 2 * A.shape[1], dtype=dtype).transpose(1, 2)
    checkpoints = _checkpoints_in(x, length) if rows > 1 else None
    outputs = {"out": out, "y": y, "last_state": x[:, :, -1, 1::2], "checkpoints": checkpoints}
    if not is_plain:
        _ops.forward.run(*inputs, False, False, False, out.dtype, **outputs)
        return x
    with torch.no_grad():
        for output, result in zip(outputs.values(), _ops.forward_formula(*inputs, True, out_dtype=out.dtype)):
            if output is not None:
                output.copy_(result)
    return x


def backward(
    inputs: Inputs, dout: Tensor, x: Tensor | None, dz: Tensor | None = None, wants_out: bool = False
) -> list[Any]:
    """The gradients of u, delta, A, B, C, D and delta_bias; then that of z, and out, if they exist."""
    u, _, A, B, C = inputs[:5]
    if _ops.needs_formula(A, B, C):
        with torch.no_grad():
            *gradients, new_dz, dbias, out = _ops.backward_formula(*inputs, dout, None, wants_out)
            dz = new_dz if dz is None else dz.copy_(new_dz)
    else:
        checkpoints = _checkpoints_in(x, u.shape[-1])
        *gradients, dz, dbias, out = _ops.backward.run(*inputs, dout, checkpoints, wants_out, dz=dz)
    return [*gradients, dbias, *(extra for extra in (dz, out) if extra is not None)]
