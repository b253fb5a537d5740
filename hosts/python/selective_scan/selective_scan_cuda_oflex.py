"""VMamba's extension module whose result can be fp32 when its inputs have 16 bits."""

from __future__ import annotations

import torch
from selective_scan_cuda import _extension, _formula
from selective_scan_cuda_core import bwd
from torch import Tensor

__all__ = ["bwd", "fwd"]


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
    out_float: bool,
) -> list[Tensor]:
    """[y, x], with a contiguous y. A row of delta and of delta_bias may serve several channels."""
    y = torch.empty(u.shape, dtype=_formula.working_dtype(u) if out_float else u.dtype, device=u.device)
    return [y, _extension.forward((u, delta, A, B, C, D, None, delta_bias, bool(delta_softplus)), y)]
