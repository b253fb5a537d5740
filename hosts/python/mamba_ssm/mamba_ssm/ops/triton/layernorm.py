"""layer_norm, under the name that it had in mamba-ssm 1.x. Pass the arguments after `residual` by name."""

from mamba_ssm.ops.triton.layer_norm import (
    RMSNorm,
    layer_norm_fn,
    layer_norm_linear_fn,
    layer_norm_ref,
    rms_norm_fn,
    rms_norm_ref,
)
from mamba_ssm.ops.triton.layer_norm import _layer_norm_fwd as _layer_norm_fwd

__all__ = [
    "RMSNorm",
    "layer_norm_fn",
    "layer_norm_linear_fn",
    "layer_norm_ref",
    "rms_norm_fn",
    "rms_norm_ref",
]
