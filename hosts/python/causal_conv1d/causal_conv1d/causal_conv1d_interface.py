"""The depthwise causal convolution, over whole sequences or a few steps at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from causal_conv1d import _ops
from causal_conv1d._reference import ACTIVATIONS, causal_conv1d_ref, causal_conv1d_update_ref, is_silu
from causal_conv1d.cpp_functions import (
    causal_conv1d_bwd_function,
    causal_conv1d_fwd_function,
    causal_conv1d_update_function,
)
from kiln.torch import AUTOGRAD, DIRECT, DISPATCHER, OpFunction, fall_back, is_compiling, route
from kiln.torch._fallback import are_allowed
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


class CausalConv1dFn(OpFunction):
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
        initial_states = _to_keep(initial_states, final_states_out)
        inputs = x, weight, bias, seq_idx, initial_states, is_silu(activation)
        out, final = _ops.forward.forward(ctx, *inputs, bool(return_final_states))
        if final is None:
            return out
        return out, final if final_states_out is None else _ops.fill(
            "final_states_out", final_states_out, final
        )


def _to_keep(initial_states: Tensor | None, final_states_out: Tensor | None) -> Tensor | None:
    """The backward pass needs the initial states, and the two may be one buffer."""
    return initial_states if initial_states is None or final_states_out is None else initial_states.clone()


def _other_activation(activation: str | None, x: Tensor) -> Callable[[Tensor], Tensor]:
    """transformers passes on a model's `hidden_act`, whichever of its own names that is."""
    known = getattr(sys.modules.get("transformers.activations"), "ACT2FN", {})
    if activation not in known:
        is_silu(activation)  # which refuses it
    fall_back("conv1d", f"the kernel lacks the activation {activation}", x.device)
    function: Callable[[Tensor], Tensor] = known[activation]
    return function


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
    if activation not in ACTIVATIONS:
        activate = _other_activation(activation, x)
        results = causal_conv1d_fn(
            x, weight, bias, seq_idx, initial_states, return_final_states, final_states_out
        )
        return (activate(results[0]), results[1]) if return_final_states else activate(results)
    silu = activation is not None
    if not return_final_states:
        forward = _ops.forward if is_compiling() else _ops.forward.eager
        return forward(x, weight, bias, seq_idx, initial_states, silu, False)[0]
    if final_states_out is None:
        return _ops.forward(x, weight, bias, seq_idx, initial_states, silu, True)
    inputs = x, weight, bias, seq_idx
    way = DISPATCHER if is_compiling() else route(*inputs, initial_states, final_states_out)
    if way == DIRECT and x.is_cpu and are_allowed():
        way = DISPATCHER  # the formula is quicker
    if way == DIRECT:
        initial_states = _ops.apart_from(initial_states, final_states_out)
        return _ops.forward.run(*inputs, initial_states, silu, True, final_states=final_states_out)
    if way == AUTOGRAD:
        return CausalConv1dFn.apply(*inputs, initial_states, True, final_states_out, activation)  # type: ignore[no-untyped-call]
    out, final = _ops.forward(*inputs, _to_keep(initial_states, final_states_out), silu, True)
    assert final is not None
    filled = _ops.fill("final_states_out", final_states_out, final.detach())
    return out, final if final.requires_grad else filled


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
    update = _ops.update if is_compiling() else _ops.update.eager
    if activation not in ACTIVATIONS:
        activate = _other_activation(activation, x)
        return activate(update(x, weight, bias, conv_state, cache_seqlens, conv_state_indices, False))
    return update(x, weight, bias, conv_state, cache_seqlens, conv_state_indices, activation is not None)
