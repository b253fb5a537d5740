"""The fused norms, and the parts from which a Kiln op becomes a PyTorch function. See docs/python.md."""

from torch.compiler import is_dynamo_compiling as is_compiling

from kiln.torch._eager import (
    AUTOGRAD,
    DIRECT,
    DISPATCHER,
    bind,
    can_branch_on,
    quick_apply,
    route,
    try_backward,
)
from kiln.torch._fallback import fall_back, widened
from kiln.torch._gradients import formula_gradients
from kiln.torch._library import define_op, has_tangent
from kiln.torch._op import Op, OpFunction
from kiln.torch.norm import AddLayerNorm, AddRMSNorm, add_layer_norm, add_rms_norm  # which import the above

__all__ = [
    "AUTOGRAD",
    "DIRECT",
    "DISPATCHER",
    "AddLayerNorm",
    "AddRMSNorm",
    "Op",
    "OpFunction",
    "add_layer_norm",
    "add_rms_norm",
    "bind",
    "can_branch_on",
    "define_op",
    "fall_back",
    "formula_gradients",
    "has_tangent",
    "is_compiling",
    "quick_apply",
    "route",
    "try_backward",
    "widened",
]
