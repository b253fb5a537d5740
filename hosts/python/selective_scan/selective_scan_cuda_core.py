"""VMamba's extension module for the scan without a gate. nrows tuned the original, and has no effect."""

from __future__ import annotations

from typing import Any

import selective_scan_cuda
from torch import Tensor


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    nrows: int,
) -> list[Tensor]:
    """[y, x]"""
    return selective_scan_cuda.fwd(u, delta, A, B, C, D, None, delta_bias, delta_softplus)


def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    delta_softplus: bool,
    nrows: int,
) -> list[Any]:
    """[du, ddelta, dA, dB, dC, dD, ddelta_bias]"""
    return selective_scan_cuda.bwd(u, delta, A, B, C, D, delta_bias, dout, x, delta_softplus, nrows)
