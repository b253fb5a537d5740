"""Apex's automatic mixed precision, on torch.autocast and Kiln's multi-tensor ops. See docs/amp.md.

Many libraries import this only to learn whether it exists, so Kiln itself loads at the first unscaling.
"""

from apex.amp._amp_state import _amp_state
from apex.amp._casts import (
    disable_casts,
    float_function,
    half_function,
    init,
    promote_function,
    register_float_function,
    register_half_function,
    register_promote_function,
)
from apex.amp._initialize import initialize
from apex.amp._scale_loss import load_state_dict, master_params, scale_loss, state_dict

__all__ = [
    "_amp_state",
    "disable_casts",
    "float_function",
    "half_function",
    "init",
    "initialize",
    "load_state_dict",
    "master_params",
    "promote_function",
    "register_float_function",
    "register_half_function",
    "register_promote_function",
    "scale_loss",
    "state_dict",
]
