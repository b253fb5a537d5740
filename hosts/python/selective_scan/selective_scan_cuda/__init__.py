"""mamba-ssm's extension module, on Kiln's kernels. See docs/mamba.md.

Some descendants of VMamba build selective_scan_cuda_core under this name, so its argument lists work too.
"""

from __future__ import annotations

from typing import Any

import torch
from selective_scan_cuda import _extension
from torch import Tensor


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Any,
    delta_softplus: Any,
) -> list[Tensor]:
    """[y, x], and with z also y * silu(z). Callers reshape y as they would delta, and the last as z."""
    if isinstance(delta_bias, int):  # core's (..., D, delta_bias, delta_softplus, nrows)
        z, delta_bias, delta_softplus = None, z, delta_bias
    inputs = u, delta, A, B, C, D, z, delta_bias, bool(delta_softplus)
    y = torch.empty_like(delta if delta.shape == u.shape else u, dtype=u.dtype)
    if z is None:
        return [y, _extension.forward(inputs, y)]
    out = torch.empty_like(z, dtype=u.dtype)
    return [y, _extension.forward(inputs, out, y), out]


def bwd(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, *rest: Any) -> list[Any]:
    """The rest is z, delta_bias, dout, x, y, dz, delta_softplus and recompute_out_z. y is not read.

    Returns [du, ddelta, dA, dB, dC, dD, ddelta_bias]. With z, dz follows, which is filled if it was given,
    and then y * silu(z) if that was asked for.
    """
    if len(rest) == 5:  # core's
        delta_bias, dout, x, delta_softplus, _ = rest
        z, dz, recompute_out_z = None, None, False
    elif len(rest) == 8:
        z, delta_bias, dout, x, _, dz, delta_softplus, recompute_out_z = rest
    else:
        raise TypeError(f"bwd takes 11 or 14 arguments, but got {6 + len(rest)}")
    inputs = u, delta, A, B, C, D, z, delta_bias, bool(delta_softplus)
    if z is None:
        return _extension.backward(inputs, dout, x)
    return _extension.backward(inputs, dout, x, dz, bool(recompute_out_z))
