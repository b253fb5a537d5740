"""The same functions in plain PyTorch, as an oracle. They never call Kiln, and compute in fp32 or better."""

from __future__ import annotations

from typing import Any

import torch
from kiln import InvalidError
from torch import Tensor

ACTIVATIONS = (None, "silu", "swish")


def is_silu(activation: str | None) -> bool:
    if activation not in ACTIVATIONS:
        raise NotImplementedError(f"activation must be None, 'silu' or 'swish', but is {activation!r}")
    return activation is not None


def working_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (x.dtype, weight.dtype) else torch.float32


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
    seq_idx: Tensor | None = None,
) -> Any:
    """causal_conv1d_fn, with seq_idx last."""
    silu, dtype = is_silu(activation), working_dtype(x, weight)
    if seq_idx is not None and return_final_states:
        raise InvalidError("seq_idx cannot be used with return_final_states")
    (batch, dim, length), past = x.shape, weight.shape[1] - 1
    before = x.new_zeros(batch, dim, past) if initial_states is None else initial_states
    steps = torch.cat([before.to(dtype), x.to(dtype)], 2)
    ids = None if seq_idx is None else torch.cat([seq_idx[:, :1].repeat(1, past), seq_idx], 1)

    out = steps.new_zeros(()) if bias is None else bias.to(dtype)[:, None]
    for age, tap in enumerate(weight.to(dtype).unbind(1)):
        seen = steps[:, :, age : age + length]
        if ids is not None:
            seen = torch.where((ids[:, age : age + length] == ids[:, past:])[:, None], seen, 0)
        out = out + tap[:, None] * seen
    if seq_idx is not None:
        out = torch.where(seq_idx[:, None] >= 0, out, 0)
    out = (torch.nn.functional.silu(out) if silu else out).to(x.dtype)

    if not return_final_states:
        return out
    final_states = steps[:, :, length:].to(x.dtype, copy=True)
    return out, final_states if final_states_out is None else final_states_out.copy_(final_states)


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    """causal_conv1d_update, without conv_state_indices."""
    steps = x.unsqueeze(2) if x.dim() == 2 else x
    state_len, length = conv_state.shape[2], steps.shape[2]
    # A ring is a shifting state that starts at its write position.
    slots = torch.arange(state_len, device=x.device).expand(conv_state.shape)
    old_slots = new_slots = slots
    if cache_seqlens is not None:
        old_slots = (slots + cache_seqlens[:, None, None]) % state_len
        new_slots = (old_slots + length) % state_len
    oldest_first = conv_state.gather(2, old_slots)
    history = oldest_first[:, :, state_len - weight.shape[1] + 1 :]
    out: Tensor = causal_conv1d_ref(steps, weight, bias, history, activation=activation)
    conv_state.scatter_(2, new_slots, torch.cat([oldest_first, steps.to(conv_state.dtype)], 2)[:, :, length:])
    return out.squeeze(2) if x.dim() == 2 else out


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """causal_conv1d_varlen_states."""
    bounds = cu_seqlens.tolist()
    states = x.new_zeros(len(bounds) - 1, state_len, x.shape[1])
    for row, (start, end) in enumerate(zip(bounds, bounds[1:])):
        kept = min(end - start, state_len)
        states[row, state_len - kept :] = x[end - kept : end]
    return states.transpose(1, 2)
