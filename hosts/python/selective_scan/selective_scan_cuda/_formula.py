"""The selective scan in plain PyTorch, on any device. It computes in fp32, or in fp64 for fp64.

state[t] = exp(dt[t] * A) * state[t - 1] + dt[t] * u[t] * B[t]
y[t] = C[t] . state[t] + D * u[t]
"""

from __future__ import annotations

from torch.nn import functional

import torch
from kiln import InvalidError
from kiln.torch._gradients import tied_to
from kiln.torch._torchscript import is_tracing
from torch import Tensor

# The steps between two checkpoints of ssm.forward. Only their states are in memory at once, unless autograd
# keeps them.
CHUNK = 64


def check_shape(op: str, name: str, tensor: Tensor | None, *allowed: tuple[int, ...]) -> None:
    """PyTorch would broadcast what the kernels refuse. Under torch.jit.trace, sizes are tensors."""
    if tensor is None or is_tracing() or tuple(tensor.shape) in allowed:
        return
    wanted = " or ".join(dict.fromkeys(str(shape) for shape in allowed))
    raise InvalidError(f"{op}: {name} has shape {tuple(tensor.shape)}, but must have shape {wanted}")


def check_rank(op: str, name: str, tensor: Tensor, *allowed: int) -> None:
    if tensor.dim() not in allowed:
        wanted = " or ".join(str(rank) for rank in allowed)
        raise InvalidError(f"{op}: {name} has shape {tuple(tensor.shape)}, but must have {wanted} axes")


def check_divides(op: str, part: str, parts: int, whole: str, total: int) -> None:
    if not is_tracing() and (total % parts if parts else total):
        raise InvalidError(f"{op}: {parts} {part} do not divide {total} {whole}")


def working_dtype(x: Tensor) -> torch.dtype:
    if not x.is_floating_point():
        raise InvalidError(f"the input must have a floating-point dtype, but has {x.dtype}")
    return torch.float64 if x.dtype is torch.float64 else torch.float32


def gated(y: Tensor, z: Tensor | None) -> Tensor:
    return y if z is None else y * functional.silu(z.to(y.dtype))


def _check(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, *optional: Tensor | None) -> None:
    op, (D, z, delta_bias) = "selective scan", optional
    for name, tensor, rank in ("u", u, 3), ("delta", delta, 3), ("A", A, 2):
        check_rank(op, name, tensor, rank)
    (batch, dim, length), rows, states = u.shape, delta.shape[1], A.shape[1]
    check_shape(op, "delta", delta, (batch, rows, length))
    check_divides(op, "rows of delta", rows, "channels", dim)
    check_shape(op, "A", A, (dim, states))
    steps = 2 * length if A.is_complex() else length
    for name, weights in ("B", B), ("C", C):
        groups = weights.shape[1] if weights.dim() == 4 else 1
        check_shape(op, name, weights, (batch, groups, states, steps), (batch, states, steps), (dim, states))
        check_divides(op, f"groups of {name}", groups, "channels", dim)
    check_shape(op, "D", D, (dim,))
    check_shape(op, "z", z, (batch, dim, length))
    check_shape(op, "delta_bias", delta_bias, (rows,))
    for name, given in ("delta", delta), ("B", B), ("C", C), ("D", D), ("z", z), ("delta_bias", delta_bias):
        is_constant_weight = name in ("B", "C") and given is not None and given.dim() == 2
        # A cast would drop the imaginary part.
        if given is not None and given.is_complex() and not (is_constant_weight and A.is_complex()):
            raise InvalidError(f"{op}: {name} is complex, but only A may be, and with it a constant B or C")


def _by_step(weights: Tensor, length: int, dtype: torch.dtype, is_complex: bool) -> Tensor:
    """B or C as (length, batch or 1, groups, 1, states). Constant ones have a group for each channel."""
    if weights.dim() == 2:
        weights = weights if weights.is_complex() else weights.to(dtype)
        return weights[None, None, :, None].expand(length, -1, -1, -1, -1)
    weights = (weights if weights.dim() == 4 else weights[:, None]).to(dtype)
    if is_complex:
        weights = torch.complex(weights[..., 0::2], weights[..., 1::2])
    return weights.permute(3, 0, 1, 2).contiguous().unsqueeze(3)


def _weighed(values: Tensor, weights: Tensor) -> Tensor:
    return (torch.unflatten(values, 2, (weights.shape[2], -1)) * weights).flatten(2, 3)


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """y before the gate, the last state, and the state after each chunk. z is only checked."""
    _check(u, delta, A, B, C, D, z, delta_bias)
    (batch, dim, length), dtype, is_complex = u.shape, working_dtype(u), A.is_complex()
    u, dt, A = u.to(dtype), delta.to(dtype), A if is_complex else A.to(dtype)
    dt = dt if delta_bias is None else dt + delta_bias.to(dtype)[:, None]
    dt = functional.softplus(dt) if delta_softplus else dt
    dt = dt if dt.shape[1] == dim else dt.repeat_interleave(dim // dt.shape[1], 1)

    state = A.new_zeros(batch, dim, A.shape[1])
    if u.numel() == 0:
        return tied_to(dt * u, A, B, C, D), state, [state] * ((length + CHUNK - 1) // CHUNK)
    sequences = [x.permute(2, 0, 1).contiguous().unsqueeze(3) for x in (dt, dt * u)]
    sequences += [_by_step(weights, length, dtype, is_complex) for weights in (B, C)]
    pieces, checkpoints = [], []
    for dt_piece, input_piece, b_piece, c_piece in zip(*[x.split(CHUNK) for x in sequences]):
        states = []
        for decay, drive in zip((dt_piece * A).exp().unbind(), _weighed(input_piece, b_piece).unbind()):
            state = torch.addcmul(drive, decay, state)
            states.append(state)
        pieces.append(_weighed(torch.stack(states), c_piece).sum(3).permute(1, 2, 0))
        checkpoints.append(state)
    y = torch.cat(pieces, 2)
    y = 2 * y.real if is_complex else y
    return y if D is None else y + D.to(dtype)[:, None] * u, state, checkpoints
