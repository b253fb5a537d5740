"""The norms that PyTorch's own op finishes sooner: those on the CPU, and small ones with gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from kiln._pytorch import internals
from kiln.torch._fallback import are_allowed
from kiln.torch._torchscript import is_tracing_natively
from torch import Tensor

PLAIN_TYPES = Tensor, torch.nn.Parameter

# Both passes together move 5 MB at most, which takes a GeForce less time than their launches take the host.
HOST_BOUND_ELEMENTS = 1 << 18
_HALVES = torch.bfloat16, torch.float16
_REALS = torch.float32, *_HALVES, torch.float64
# Before that op, RMSNorm took several kernels, and rounded between them.
_HAS_FUSED_RMS_NORM = hasattr(torch.ops.aten, "_fused_rms_norm_backward")


def _may_mix(x: Tensor, parameter: Tensor) -> bool:
    """The CPU's LayerNorm takes fp32 parameters for a 16-bit x, but not under torch.func."""
    is_mix = x.dtype in _HALVES and parameter.dtype is torch.float32
    return is_mix and x.is_cpu and not internals._are_functorch_transforms_active()


def by_pytorch(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> Tensor | None:
    """The norm in x's dtype, or None if Kiln's op must run, or say what is wrong with the arguments.

    A small call's time is all the host's, and PyTorch's autograd node is C++. The choice ignores dispatch
    modes, since checkpointing repeats a call outside them, and must find the same tensors saved.
    """
    is_cpu, dtype = x.is_cpu, x.dtype
    if is_tracing_natively() or (rms and not (_HAS_FUSED_RMS_NORM and bias is None)):  # ONNX has no RMSNorm
        return None
    if not is_cpu:
        would_widen = dtype is not torch.float32 and torch.is_autocast_enabled()
        if would_widen or not x.is_cuda or x.numel() > HOST_BOUND_ELEMENTS:
            return None
    for given in weight, bias:
        if given is not None:
            if type(given) not in PLAIN_TYPES or given.is_meta:
                return None
            if given.dtype is not dtype and (rms or not _may_mix(x, given)):
                return None
    if not (dtype in _REALS and 0 <= eps < math.inf and are_allowed()):
        return None
    try:
        if not rms:
            return torch.layer_norm(x, shape, weight, bias, eps)
        if not is_cpu:  # a channel-last x would keep its layout, and larger calls give rows
            return torch.rms_norm(x, shape, weight, eps).contiguous()
        # Only the fused kernels notice a storage that was freed.
        has_memory = x.untyped_storage().nbytes() and (weight is None or weight.untyped_storage().nbytes())
        return torch.rms_norm(x, shape, weight, eps) if has_memory else None
    except (RuntimeError, TypeError):
        return None
