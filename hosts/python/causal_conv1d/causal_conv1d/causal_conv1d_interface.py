"""The depthwise causal convolution, over whole sequences or a few steps at a time."""

from __future__ import annotations

from typing import Any

import torch
from causal_conv1d import _ops
from causal_conv1d._reference import causal_conv1d_ref, causal_conv1d_update_ref
from causal_conv1d.cpp_functions import (
    causal_conv1d_bwd_function,
    causal_conv1d_fwd_function,
    causal_conv1d_update_function,
)
from kiln import NEW
from kiln.torch import AUTOGRAD, DIRECT, DISPATCHER, has_tangent, is_compiling, quick_apply, route
from torch import Tensor

__all__ = [
    "CausalConv1dFn",
    "causal_conv1d_bwd_function",
    "causal_conv1d_fn",
    "causal_conv1d_fwd_function",
    "causal_conv1d_ref",
    "causal_conv1d_update",
    "causal_conv1d_update_function",
    "causal_conv1d_update_ref",
]


class CausalConv1dFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        seq_idx: Tensor | None = None,
        initial_states: Tensor | None = None,
        return_final_states: bool = False,
        final_states_out: Tensor | None = None,
        activation: str | None = None,
    ) -> Any:
        ctx.silu = _ops.is_silu(activation)
        ctx.wants_dinitial = initial_states is not None and initial_states.requires_grad
        if initial_states is not None and final_states_out is not None:
            initial_states = initial_states.clone()  # backward needs them, and the two may be one buffer
        inputs = (x, weight, bias, seq_idx, initial_states)
        results = causal_conv1d_fn(*inputs, return_final_states, final_states_out, activation)
        ctx.save_for_backward(*inputs)
        return results

    @staticmethod
    def backward(ctx: Any, dout: Tensor, *dfinal: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, seq_idx, initial_states = ctx.saved_tensors
        dfinal_states = dfinal[0] if dfinal else None
        dx, dweight, dbias, dinitial = causal_conv1d_bwd_function(
            x, weight, bias, dout, seq_idx, initial_states, dfinal_states, None, ctx.wants_dinitial, ctx.silu
        )
        return dx, dweight, dbias, None, dinitial, None, None, None


_with_autograd = quick_apply(CausalConv1dFn)


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """out[b, d, t] = activation(bias[d] + the sum over k of weight[d, k] * x[b, d, t - width + 1 + k])

    x is (batch, dim, length) with any strides, weight (dim, width), and bias (dim,). With seq_idx, int32
    (batch, length), a step sees only those with its own id, and a negative id gives 0. initial_states,
    (batch, dim, width - 1), precede x in place of zeros. activation is None, "silu" or "swish".

    Returns out, or with return_final_states (out, final states): the last width - 1 steps, which are
    written to final_states_out if that is given.
    """
    silu = _ops.is_silu(activation)
    way = DISPATCHER if is_compiling() else route(x, weight, bias, seq_idx, initial_states, final_states_out)
    if way == AUTOGRAD:
        return _with_autograd(
            x, weight, bias, seq_idx, initial_states, return_final_states, final_states_out, activation
        )
    if way == DISPATCHER:
        if initial_states is not None and final_states_out is not None:
            initial_states = initial_states.clone()
        out, final = _ops.forward_op(x, weight, bias, seq_idx, initial_states, silu, return_final_states)
        if return_final_states and final_states_out is not None:
            filled = _ops.fill(final_states_out, final.detach())
            final = final if final.requires_grad else filled
        return (out, final) if return_final_states else out
    if not return_final_states:
        return _ops.run_forward(x, weight, bias, seq_idx, initial_states, silu)
    initial_states = _ops.apart_from(initial_states, final_states_out)
    final = NEW if final_states_out is None else final_states_out
    return _ops.run_forward(x, weight, bias, seq_idx, initial_states, silu, None, final)


def _needs_gradients(*tensors: Tensor | None) -> bool:
    requires_grad = any(tensor is not None and tensor.requires_grad for tensor in tensors)
    return (requires_grad and torch.is_grad_enabled()) or has_tangent(*tensors)


def _fits(state: Tensor, x: Tensor, weight: Tensor) -> bool:
    """If it does not, the kernel is left to say what is wrong."""
    fits = x.dim() in (2, 3) and state.dim() == 3 and weight.dim() == 2 and state.shape[:2] == x.shape[:2]
    return fits and state.shape[2] >= weight.shape[1] - 1 and state.dtype == x.dtype


def _autograd_can_record(state: Tensor, x: Tensor) -> bool:
    """It refuses inference tensors, and writes to a parameter or to a view from unbind or from no_grad."""
    base = state if state._base is None else state._base
    if state.is_inference() or x.is_inference() or (base.is_leaf and base.requires_grad):
        return False
    views: Any = torch._C._autograd
    return base is state or bool(views._get_creation_meta(state) == views.CreationMeta.DEFAULT)


def _update_with_gradients(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None
) -> Tensor:
    steps = x.unsqueeze(2) if x.dim() == 2 else x
    joined, length = torch.cat([state, steps], 2), state.shape[2]
    history = joined[:, :, length - weight.shape[1] + 1 : length]
    out: Tensor = causal_conv1d_fn(steps, weight, bias, initial_states=history, activation=activation)
    state.copy_(joined[:, :, steps.shape[2] :])
    return out.squeeze(2) if x.dim() == 2 else out


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Convolves new steps x, (batch, dim) or (batch, dim, length), and advances conv_state past them.

    conv_state is (batch, dim, state_len), with state_len >= width - 1; it shifts left, and x is appended.
    With cache_seqlens, int32 (batch,), it is a ring instead, written from cache_seqlens % state_len. With
    conv_state_indices, int32 (batch,), it is a pool from which each row takes its entry; a negative index
    gives 0 and changes nothing. There are no gradients for a ring, a pool, or a state that autograd may
    not change in place.
    """
    silu = _ops.is_silu(activation)
    tensors = (x, weight, bias, conv_state, cache_seqlens, conv_state_indices)
    way = DISPATCHER if is_compiling() else route(*tensors)
    if way == DIRECT:
        out: Tensor = _ops.update_for(x)(*tensors, silu)
        return out
    is_plain = cache_seqlens is None and conv_state_indices is None
    records = is_plain and _needs_gradients(*tensors) and _fits(conv_state, x, weight)
    if records and (is_compiling() or _autograd_can_record(conv_state, x)):
        return _update_with_gradients(x, conv_state, weight, bias, activation)
    return causal_conv1d_update_function(x, conv_state, weight, bias, silu, cache_seqlens, conv_state_indices)
