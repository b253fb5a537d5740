"""The conv1d ops in plain PyTorch, for the calls that no kernel serves. The names are the schemas'."""

from __future__ import annotations

from typing import Any

import torch
from causal_conv1d._reference import causal_conv1d_ref, causal_conv1d_update_ref, working_dtype
from kiln import InvalidError
from kiln.torch import formula_gradients
from torch import Tensor


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    wants_final_states: bool,
) -> tuple[Tensor, Tensor | None]:
    if seq_idx is not None:
        activation = "silu" if silu else None
        return causal_conv1d_ref(
            x, weight, bias, initial_states, wants_final_states, None, activation, seq_idx
        ), None
    dtype, (dim, width) = working_dtype(x, weight), weight.shape
    before = x.new_zeros(x.shape[0], dim, width - 1) if initial_states is None else initial_states
    steps = torch.cat([before.to(dtype), x.to(dtype)], 2)
    if 0 in x.shape:  # which conv1d refuses
        out = steps[:, :, width - 1 :]
    else:
        bias = None if bias is None else bias.to(dtype)
        out = torch.nn.functional.conv1d(steps, weight.to(dtype)[:, None], bias, groups=dim)
    final_states = steps[:, :, x.shape[2] :].to(x.dtype, copy=True) if wants_final_states else None
    return (torch.nn.functional.silu(out) if silu else out).to(x.dtype), final_states


def backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    dout: Tensor,
    dfinal_states: Tensor | None,
    wants_dinitial_states: bool,
) -> tuple[Any, Any, Any, Any]:
    if initial_states is None and wants_dinitial_states:
        initial_states = x.new_zeros(*x.shape[:2], weight.shape[1] - 1)
    args = x, weight, bias, seq_idx, initial_states, silu, dfinal_states is not None
    wanted = True, True, True, False, wants_dinitial_states
    dx, dweight, dbias, _, dinitial, *_ = formula_gradients(forward, args, (dout, dfinal_states), wanted)
    return dx, dweight, dbias, dinitial


def shift(x: Tensor, state: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """x with an axis of steps, the steps before it that the taps see, and the state after it."""
    steps = x.unsqueeze(2) if x.dim() == 2 else x
    joined, state_len = torch.cat([state, steps], 2), state.shape[2]
    return steps, joined[:, :, state_len - width + 1 : state_len], joined[:, :, steps.shape[2] :]


def update(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: Tensor,
    cache_seqlens: Tensor | None,
    state_indices: Tensor | None,
    silu: bool,
) -> Tensor:
    if state_indices is not None:
        return _update_pool(x, weight, bias, state, cache_seqlens, state_indices, silu)
    if state.shape[0] != x.shape[0] or state.shape[2] < weight.shape[1] - 1:
        raise InvalidError(
            f"conv1d.update: state has shape {tuple(state.shape)}, "
            f"but must hold {weight.shape[1] - 1} steps for each of {x.shape[0]} rows"
        )
    if cache_seqlens is not None:
        return causal_conv1d_update_ref(x, state, weight, bias, "silu" if silu else None, cache_seqlens)
    steps, history, after = shift(x, state, weight.shape[1])
    out, _ = forward(steps, weight, bias, None, history, silu, False)
    state.copy_(after)
    return out.squeeze(2) if x.dim() == 2 else out


def _update_pool(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pool: Tensor,
    ring: Tensor | None,
    indices: Tensor,
    silu: bool,
) -> Tensor:
    if 0 in (len(pool), len(indices)):
        return torch.zeros_like(x)
    is_real, slots = (indices >= 0) & (indices < len(pool)), indices.clamp(0, len(pool) - 1).long()
    states = pool[slots]
    out = update(x, weight, bias, states, ring, None, silu)
    # A padding row repeats a real row's write, so that the host need not wait to learn which rows are real.
    rows = torch.where(is_real, torch.arange(len(slots), device=x.device), is_real.int().argmax())
    pool[slots[rows]] = torch.where(is_real[:, None, None], states, pool[slots])[rows]
    return out.masked_fill(~is_real.view(-1, *[1] * (x.dim() - 1)), 0)


def varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    bounds = cu_seqlens.clamp(0, len(x))
    tokens = bounds[1:, None] + torch.arange(-state_len, 0, device=x.device)
    with_zeros = torch.cat([x, x.new_zeros(1, x.shape[1])])
    return with_zeros[torch.where(tokens >= bounds[:-1, None], tokens, len(x))].transpose(1, 2)
