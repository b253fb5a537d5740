"""SwiGLU for PyTorch, from the source plugin in this folder."""

from __future__ import annotations

from typing import Any

from torch.autograd.function import once_differentiable

import kiln
import torch


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor) -> Any:
        ctx.save_for_backward(gate, up)
        return kiln.call("swiglu.forward", gate, up)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: torch.Tensor) -> Any:
        return kiln.call("swiglu.backward", *ctx.saved_tensors, dout)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """silu(gate) * up, for CUDA tensors of one shape and dtype."""
    out: torch.Tensor = SwiGLU.apply(gate, up)
    return out
