"""The norms that PyTorch's own op finishes sooner: those on the CPU, and small ones with gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from kiln.torch._fallback import are_allowed
from kiln.torch._framework import internals
from kiln.torch._torchscript import is_tracing_natively
from torch import Tensor

PLAIN_TYPES = Tensor, torch.nn.Parameter

# Both passes together move 5 MB at most, which takes a GeForce less time than their launches take the host.
_HOST_BOUND_ELEMENTS = 1 << 18
_HALVES = torch.bfloat16, torch.float16
_REALS = torch.float32, *_HALVES, torch.float64
# Before that op, RMSNorm took several kernels, and rounded between them.
_HAS_FUSED_RMS_NORM = hasattr(torch.ops.aten, "_fused_rms_norm_backward")


def _is_freed(tensor: Tensor | None) -> bool:
    return tensor is not None and not tensor.untyped_storage().nbytes()


def by_pytorch(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> Tensor | None:
    """The norm in x's dtype, or None if Kiln's op must run, or say what is wrong with the arguments.

    A small call's time is all the host's, and PyTorch's autograd node is C++. The choice ignores dispatch
    modes, since checkpointing repeats a call outside them, and must find the same tensors saved.
    """
    is_cpu, dtype, needs_gradient = x.is_cpu, x.dtype, x.requires_grad
    if is_tracing_natively() or (rms and not (_HAS_FUSED_RMS_NORM and bias is None)):  # ONNX has no RMSNorm
        return None
    if not is_cpu and (not x.is_cuda or x.numel() > _HOST_BOUND_ELEMENTS or torch.is_autocast_enabled()):
        return None
    # The CPU's LayerNorm takes fp32 parameters for a 16-bit x, but not under torch.func.
    may_mix = dtype in _HALVES and is_cpu and not (rms or internals._are_functorch_transforms_active())
    dtypes = (dtype, torch.float32) if may_mix else (dtype,)
    for parameter in weight, bias:
        if parameter is not None:
            if type(parameter) not in PLAIN_TYPES or parameter.dtype not in dtypes or parameter.is_meta:
                return None
            needs_gradient |= parameter.requires_grad
    if not ((is_cpu or needs_gradient) and dtype in _REALS and 0 <= eps < math.inf and are_allowed()):
        return None
    try:
        if not rms:
            return torch.layer_norm(x, shape, weight, bias, eps)
        if is_cpu and (_is_freed(x) or _is_freed(weight)):  # which only the fused kernels notice
            return None
        return torch.rms_norm(x, shape, weight, eps)
    except (RuntimeError, TypeError):
        return None
