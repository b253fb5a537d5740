"""The gated delta rule in plain PyTorch. For each value head, with a state S of key_dim x value_dim:

    S' = exp(g) S      S = S' + k (beta (v - S'^T k))^T      out = scale S^T q

The names are those of the delta_rule plugin's schemas.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.nn import functional

import torch
from kiln import InvalidError
from kiln.torch import widened
from kiln.torch._gradients import tied_to
from kiln.torch._torchscript import is_tracing
from torch import Tensor

_CHUNK = 64

# Each solver takes a state and (batch, heads, length, ...) tensors, and gives the output and the last state.


def _by_token(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, *decays: Any) -> Any:
    if not q.shape[2]:
        return tied_to(v, q, k, g, beta, *decays), state.clone()
    outs, (gk, gv) = [], decays or (None, None)
    for t in range(q.shape[2]):
        state = state * g[:, :, t, None, None].exp()
        state = state if gk is None else state * gk[:, :, t, :, None].exp()
        state = state if gv is None else state * gv[:, :, t, None].exp()
        key = k[:, :, t, None]
        state = torch.addcmul(
            state, key.transpose(2, 3), beta[:, :, t, None] * (v[:, :, t, None] - key @ state)
        )
        outs.append(q[:, :, t, None] @ state)
    return torch.cat(outs, 2), state


def _by_chunk(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, *_: None) -> Any:
    """Within a chunk, the writes u solve (I + beta tril(k k^T decay, -1)) u = beta (v - exp(sum g) k S)."""
    length = q.shape[2]
    if length <= 1:
        return _by_token(state, q, k, v, g, beta)
    size = min(length, _CHUNK)
    q, k, v, g, beta = (
        functional.pad(each, (0, 0, 0, -length % size)).unflatten(2, (-1, size))
        for each in (q, k, v, g[..., None], beta)
    )
    from_start = g.cumsum(-2).exp()
    # decay[i, j] adds g over (j, i] afresh: a difference of running sums would cancel, or be inf - inf.
    decay = g.expand(*g.shape[:-1], size).tril(-1).cumsum(-2).exp().tril()
    triangle, attention = (beta * (k @ k.mT) * decay).tril(-1), q @ k.mT * decay
    solved = torch.linalg.solve_triangular(
        triangle, beta * torch.cat([v, from_start * k], -1), upper=False, unitriangular=True
    )
    parts = (
        *solved.split([v.shape[-1], k.shape[-1]], -1),
        from_start * q,
        attention,
        k * decay[..., -1:, :].mT,
    )
    outs = []
    for *chunk, whole in zip(*(part.unbind(2) for part in (*parts, from_start[..., -1:, :]))):
        from_values, from_state, queries, scores, keys = chunk
        writes = from_values - from_state @ state
        outs.append(queries @ state + scores @ writes)
        state = whole * state + keys.mT @ writes
    return torch.cat(outs, 2)[:, :, :length], state


def by_sequence(
    solve: Callable[..., Any], states: Tensor, inputs: list[Any], cu_seqlens: Tensor, like: Tensor
) -> Any:
    """Tokens lie along axis 2, and the output has the shape of `like`. A token in no sequence gives 0."""
    bounds = cu_seqlens.clamp(0, like.shape[2]).tolist()
    if bounds != sorted(bounds):
        raise InvalidError("cu_seqlens falls")
    outs, finals = [torch.zeros_like(like[:, :, : bounds[0]])], [states[:0]]
    for index, (start, end) in enumerate(zip(bounds, bounds[1:])):
        out, final = solve(states[index, None], *(t if t is None else t[:, :, start:end] for t in inputs))
        outs.append(out)
        finals.append(final)
    return torch.cat([*outs, torch.zeros_like(like[:, :, bounds[-1] :])], 2), torch.cat(finals)


def state_shape(q: Tensor, v: Tensor, cu_seqlens: Tensor | None, state_v_first: bool) -> tuple[int, ...]:
    sequences = q.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    return sequences, v.shape[2], *((v.shape[3], q.shape[3]) if state_v_first else (q.shape[3], v.shape[3]))


def _require(holds: bool, complaint: str) -> None:
    """PyTorch would broadcast much of what the kernels refuse."""
    if not (is_tracing() or holds):
        raise InvalidError(f"delta_rule: {complaint}")


def recurrent(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    l2norm: bool,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    beta_sigmoid: bool,
    beta_scale: float,
    state_v_first: bool,
    wants_final_state: bool,
    gk: Tensor | None,
    gv: Tensor | None,
) -> tuple[Tensor, Any]:
    shape, dtype = state_shape(q, v, cu_seqlens, state_v_first), q.dtype
    _require(all(each.is_floating_point() for each in (q, k, v)), "q, k and v must be floating-point")
    _require(q.shape[2] > 0 and v.shape[2] % q.shape[2] == 0, "the heads of v must be a multiple of q's")
    _require(cu_seqlens is None or q.shape[0] == 1, "the batch must be 1 with cu_seqlens")
    _require(beta is None or beta.shape in (v.shape[:3], v.shape), "beta must be (batch, length, heads)")
    _require(
        initial_state is None or initial_state.shape == shape, f"initial_state must have the shape {shape}"
    )
    _require(a_log is None or g is not None, "a_log needs g")

    q = widened(q)
    k, v, wide = k.to(q.dtype), v.to(q.dtype), q.dtype
    if l2norm:
        q, k = (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for each in (q, k))
    q = q * (max(q.shape[3], 1) ** -0.5 if scale is None else scale)
    if v.shape[2] != q.shape[2]:
        # A tracer makes sizes CPU tensors, which repeat_interleave refuses for a tensor on a GPU.
        group = v.shape[2] // q.shape[2]
        q, k = (each[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3) for each in (q, k))
    g = v.new_zeros(v.shape[:3]) if g is None else g.to(wide)
    if a_log is not None:
        g = -a_log.to(wide).exp() * functional.softplus(g if dt_bias is None else g + dt_bias.to(wide))
    beta = v.new_ones(v.shape[:3]) if beta is None else beta.to(wide)
    beta = beta_scale * (beta.sigmoid() if beta_sigmoid else beta)
    state = v.new_zeros(shape) if initial_state is None else initial_state.to(wide)
    state = state.transpose(2, 3) if state_v_first else state

    # ONNX has no triangular solve.
    solve = _by_chunk if gk is None and gv is None and beta.dim() == 3 and not is_tracing() else _by_token
    given = q, k, v, g, beta[..., None] if beta.dim() == 3 else beta, gk, gv
    inputs: list[Any] = [None if each is None else each.to(wide).transpose(1, 2) for each in given]
    out, state = (
        solve(state, *inputs)
        if cu_seqlens is None
        else by_sequence(solve, state, inputs, cu_seqlens, inputs[2])
    )
    final_state = (
        (state.transpose(2, 3) if state_v_first else state).contiguous() if wants_final_state else None
    )
    return out.transpose(1, 2).contiguous().to(dtype), final_state


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    l2norm: bool,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    beta_sigmoid: bool,
    beta_scale: float,
    state_v_first: bool,
    wants_final_state: bool,
) -> tuple[Tensor, Any]:
    _require(beta is None or beta.dim() == 3, "beta must be (batch, length, heads)")
    options = l2norm, a_log, dt_bias, beta_sigmoid, beta_scale, state_v_first, wants_final_state
    return recurrent(q, k, v, g, beta, scale, initial_state, cu_seqlens, *options, None, None)
