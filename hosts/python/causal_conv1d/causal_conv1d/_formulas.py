"""The conv1d ops in plain PyTorch, for the calls that no kernel serves. The names are the schemas'."""

from __future__ import annotations

from typing import Any

from torch.nn import functional

import torch
from causal_conv1d._reference import causal_conv1d_ref, causal_conv1d_update_ref, working_dtype
from kiln import InvalidError
from kiln.torch import formula_gradients
from kiln.torch._gradients import needs_gradient
from kiln.torch._writes import can_overwrite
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
    past = weight.shape[1] - 1
    steps = x if initial_states is None else _preceded(x, initial_states)
    out = _convolve(steps, weight, bias, past if initial_states is None else 0, silu)
    final_states = None
    if wants_final_states:
        last = steps[:, :, max(steps.shape[2] - past, 0) :]
        by_step = functional.pad(last, (past - last.shape[2], 0)).transpose(1, 2).contiguous()
        final_states = by_step.transpose(1, 2).to(x.dtype, copy=True)  # channel-last, as the kernel's are
    return out.to(x.dtype), final_states


def _preceded(x: Tensor, states: Tensor) -> Tensor:
    """In x's layout, which the result keeps."""
    if x.stride(1) == 1:
        return torch.cat([states.transpose(1, 2), x.transpose(1, 2)], 1).transpose(1, 2)
    return torch.cat([states, x], 2)


def _add_taps(steps: Tensor, weight: Tensor, bias: Tensor | None, length: int) -> Tensor:
    """The last `length` outputs, summed in place. Without gradients, that is the quickest on the CPU."""
    end, taps = steps.shape[2], weight[:, :, None].unbind(1)
    out = steps[:, :, end - length :] * taps[-1]
    for age, tap in enumerate(taps[-2::-1][: end - 1], 1):
        count = min(length, end - age)
        out[:, :, length - count :].addcmul_(steps[:, :, end - age - count : end - age], tap)
    return out if bias is None else out.add_(bias[:, None])


def _convolve(steps: Tensor, weight: Tensor, bias: Tensor | None, zeros_before: int, silu: bool) -> Tensor:
    """In the inputs' dtype if they have just one, as a model's own convolution does."""
    is_uniform = steps.element_size() > 1 and all(t is None or t.dtype is steps.dtype for t in (weight, bias))
    if not is_uniform:
        dtype = working_dtype(steps, weight)
        steps, weight, bias = steps.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    dim, length = steps.shape[1], steps.shape[2] + zeros_before - weight.shape[1] + 1
    if 0 in (steps.shape[0], dim, length):  # which a convolution refuses
        out = steps[:, :, :length] * weight[:, :1]  # so that the weight and the bias get their zero gradients
        return out if bias is None else out + bias[:, None]
    if steps.element_size() >= 4 and can_overwrite(steps) and not needs_gradient((steps, weight, bias)):
        out = _add_taps(steps, weight, bias, length)
        return functional.silu(out, inplace=True) if silu else out
    if steps.stride(1) != 1:
        out = functional.conv1d(steps, weight[:, None], bias, padding=zeros_before, groups=dim)[..., :length]
    else:  # only a convolution of images keeps the channels last
        image, taps = steps.transpose(1, 2)[:, None].permute(0, 3, 1, 2), weight[:, None, None]
        out = functional.conv2d(image, taps, bias, padding=(0, zeros_before), groups=dim)[:, :, 0, :length]
    return functional.silu(out) if silu else out.clone()  # which closes the gaps of the view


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
    joined = torch.cat([state, x.unsqueeze(2) if x.dim() == 2 else x], 2)
    state_len = state.shape[2]
    out = _convolve(joined[:, :, state_len - weight.shape[1] + 1 :], weight, bias, 0, silu).to(x.dtype)
    state.copy_(joined[:, :, joined.shape[2] - state_len :])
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
    own = torch.arange(len(slots), device=x.device)
    rows = torch.where(is_real, own, is_real.int().argmax())
    writes = torch.where(is_real[:, None, None], states, pool[slots])[rows]
    # Autograd would give the repeated row its gradient once for each repeat.
    pool[slots[rows]] = torch.where((rows == own)[:, None, None], writes, writes.detach())
    return out.masked_fill(~is_real.view(-1, *[1] * (x.dim() - 1)), 0)


def varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    bounds = cu_seqlens.clamp(0, len(x))
    tokens = bounds[1:, None] + torch.arange(-state_len, 0, device=x.device)
    with_zeros = torch.cat([x, x.new_zeros(1, x.shape[1])])
    return with_zeros[torch.where(tokens >= bounds[:-1, None], tokens, len(x))].transpose(1, 2)
