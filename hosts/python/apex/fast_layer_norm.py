"""The native module of apex.contrib.layer_norm. `rsigma` is 1 / sqrt(variance + epsilon) of each row."""

from __future__ import annotations

import fused_layer_norm_cuda
from torch import Tensor

# Working from the result, the backward pass takes epsilon as its least divisor. Apex's has none here.
_SMALLEST_WEIGHT = 0.0


def ln_fwd(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> list[Tensor]:
    """The result in gamma's dtype, mu and rsigma."""
    return fused_layer_norm_cuda.forward_affine_mixed_dtypes(x, gamma.shape, gamma, beta, epsilon)


def ln_bwd(
    dz: Tensor,
    x_or_z: Tensor,
    mu: Tensor | None,
    rsigma: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    memory_efficient: bool = False,
) -> list[Tensor]:
    """dx, dgamma and dbeta, and then the last two again as one row of partial sums each."""
    beta = gamma.new_zeros(gamma.shape) if beta is None else beta
    dx, dgamma, dbeta = fused_layer_norm_cuda.backward_affine(
        dz, mu, rsigma, x_or_z, gamma.shape, gamma, beta, _SMALLEST_WEIGHT, memory_efficient
    )
    return [dx, dgamma, dbeta, dgamma[None], dbeta[None]]
