"""Adds a linear layer's weight gradient to a running sum: d_weight += d_output^T input, over all rows."""

from __future__ import annotations

import torch
from apex import _dense
from kiln import InvalidError
from torch import Tensor


def _accumulate(input: Tensor, d_output: Tensor, d_weight: Tensor) -> None:
    # The rows pair up in order, however each tensor groups them.
    if input.shape[:-1] != d_output.shape[:-1]:
        input, d_output = input.reshape(-1, input.shape[-1]), d_output.reshape(-1, d_output.shape[-1])
    _dense.accumulate_dweight.run(input, d_output, d_weight)


def wgrad_gemm_accum_fp32(input: Tensor, d_output: Tensor, d_weight: Tensor) -> None:
    if d_weight.dtype != torch.float32:
        raise InvalidError(f"wgrad_gemm_accum_fp32: d_weight is {d_weight.dtype}, but must be float32")
    _accumulate(input, d_output, d_weight)


def wgrad_gemm_accum_fp16(input: Tensor, d_output: Tensor, d_weight: Tensor) -> None:
    if d_weight.dtype not in (torch.float16, torch.bfloat16):
        raise InvalidError(
            f"wgrad_gemm_accum_fp16: d_weight is {d_weight.dtype}, but must be float16 or bfloat16"
        )
    _accumulate(input, d_output, d_weight)
