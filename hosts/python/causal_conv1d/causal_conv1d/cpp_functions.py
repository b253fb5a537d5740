"""The kernels without autograd, for callers that fuse them into an autograd.Function of their own."""

from __future__ import annotations

from typing import Any

import torch
from causal_conv1d import _ops
from kiln.torch import define_op
from torch import Tensor

LIBRARY_NAME = "DaoAILab"


def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    """Returns the output, and fills `final_states_out` if it is given."""
    inputs = x, weight, bias, seq_idx, _ops.apart_from(initial_states, final_states_out)
    return _ops.forward.run(*inputs, silu_activation, False, final_states=final_states_out)[0]


def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Returns the gradients of x, weight, bias and initial_states. A given `dx` is filled."""
    args = (
        x,
        weight,
        bias,
        seq_idx,
        initial_states,
        silu_activation,
        dout,
        dfinal_states,
        return_dinitial_states,
    )
    if not torch.is_grad_enabled():
        return _ops.backward.run(*args, dx=dx)
    new_dx, dweight, dbias, dinitial = _ops.backward(*args)
    return new_dx if dx is None else _ops.fill("dx", dx, new_dx), dweight, dbias, dinitial


def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
) -> Tensor:
    """Returns the output, and advances `conv_state`."""
    return _ops.update.run(x, weight, bias, conv_state, cache_seqlens, conv_state_indices, silu_activation)


# The ops that causal-conv1d registers. They write into their arguments.


def _forward_into(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    out: Tensor,
    final_states_out: Tensor | None,
    silu: bool,
) -> None:
    initial_states = _ops.apart_from(initial_states, final_states_out)
    _ops.forward.run(
        x, weight, bias, seq_idx, initial_states, silu, False, out=out, final_states=final_states_out
    )


def _backward_into(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor,
    dweight: Tensor,
    dbias: Tensor | None,
    dinitial_states: Tensor | None,
    silu: bool,
) -> None:
    """Adds to dweight and dbias, as the original's atomic additions do."""
    inputs = (x, weight, bias, seq_idx, initial_states, silu, dout, dfinal_states)
    dweight_part, dbias_part = torch.empty_like(dweight), None if dbias is None else torch.empty_like(dbias)
    _ops.backward.run(
        *inputs, False, dx=dx, dweight=dweight_part, dbias=dbias_part, dinitial_states=dinitial_states
    )
    dweight += dweight_part
    if dbias is not None and dbias_part is not None:
        dbias += dbias_part


def _update_into(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    out: Tensor,
    silu: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
) -> None:
    _ops.update.run(x, weight, bias, conv_state, cache_seqlens, conv_state_indices, silu, out=out)


def _make_nothing(*args: Any) -> None:
    pass


_causal_conv1d_fwd_cpp = define_op(
    f"{LIBRARY_NAME}::_causal_conv1d_fwd_cpp(Tensor x, Tensor weight, Tensor? bias, Tensor? seq_idx,"
    " Tensor? initial_states, Tensor(a!) out, Tensor(b!)? final_states_out, bool silu_activation) -> ()",
    _forward_into,
    _make_nothing,
)
_causal_conv1d_bwd_cpp = define_op(
    f"{LIBRARY_NAME}::_causal_conv1d_bwd_cpp(Tensor x, Tensor weight, Tensor? bias, Tensor dout,"
    " Tensor? seq_idx, Tensor? initial_states, Tensor? dfinal_states, Tensor(a!) dx, Tensor(b!) dweight,"
    " Tensor(c!)? dbias, Tensor(d!)? dinitial_states, bool silu_activation) -> ()",
    _backward_into,
    _make_nothing,
)
_causal_conv1d_update_cpp = define_op(
    f"{LIBRARY_NAME}::_causal_conv1d_update_cpp(Tensor x, Tensor(a!) conv_state, Tensor weight, Tensor? bias,"
    " Tensor(b!) out, bool silu_activation, Tensor? cache_seqlens, Tensor? conv_state_indices) -> ()",
    _update_into,
    _make_nothing,
)
