"""Mamba-2's recurrence in plain PyTorch, with the time step already folded into X and A."""

from __future__ import annotations

from mamba_ssm.ops import _ssd_formula
from torch import Tensor


def segsum(x: Tensor) -> Tensor:
    """[..., i, j] is x[j + 1] + ... + x[i], or -inf where j > i."""
    return _ssd_formula.segment_sums(x)


def ssd_minimal_discrete(
    X: Tensor, A: Tensor, B: Tensor, C: Tensor, block_len: int, initial_states: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Y, with X's shape, and the final states. block_len has no effect, and need not divide the length.

    X is (batch, length, heads, width), A is (batch, length, heads), and B and C are (batch, length, heads or
    groups, states). initial_states is (batch, 1, heads, width, states).
    """
    return _ssd_formula.recurrence(X, A, B, C, None if initial_states is None else initial_states.squeeze(1))
