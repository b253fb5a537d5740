"""The states of sequences that are packed one after another."""

from __future__ import annotations

from causal_conv1d import _ops
from causal_conv1d._reference import causal_conv1d_varlen_states_ref
from torch import Tensor

__all__ = ["causal_conv1d_varlen_states", "causal_conv1d_varlen_states_ref"]


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """The last state_len steps of each sequence, as (batch, dim, state_len), with zeros before a short one.

    x is (tokens, dim). cu_seqlens, (batch + 1,), holds where each sequence starts, then where the last ends.
    """
    return _ops.varlen_states.run(x, cu_seqlens, state_len)
