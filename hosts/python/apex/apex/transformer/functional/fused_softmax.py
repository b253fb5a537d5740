"""The softmax of attention scores, (batch, heads, queries, keys), with autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import scaled_masked_softmax_cuda
import torch
from apex._autocast_utils import lowered
from apex._softmax import softmax
from apex.transformer.enums import AttnMaskType
from kiln import InvalidError
from kiln.torch import OpFunction
from scaled_upper_triang_masked_softmax_cuda import _square
from torch import Tensor

_MaskFunction = Callable[[Tensor, Tensor], Tensor]

torch.fx.wrap("_square")


class ScaledSoftmax(OpFunction):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, scale: float) -> Any:
        return softmax.forward(ctx, inputs, None, float(scale), False)


class ScaledUpperTriangMaskedSoftmax(OpFunction):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, scale: float) -> Any:
        return softmax.forward(ctx, _square(inputs), None, float(scale), True)


class ScaledMaskedSoftmax(OpFunction):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, mask: Tensor | None, scale: float) -> Any:
        return softmax.forward(ctx, inputs, mask, float(scale), False)


def scaled_masked_softmax(inputs: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    return softmax(lowered(inputs), mask, float(scale), False)


def scaled_upper_triang_masked_softmax(inputs: Tensor, _: Tensor | None, scale: float) -> Tensor:
    return softmax(_square(lowered(inputs)), None, float(scale), True)


GenericScaledMaskedSoftmax = ScaledMaskedSoftmax
generic_scaled_masked_softmax = scaled_masked_softmax


def _fits_kernel(mask: Tensor | None, shape: tuple[int, ...]) -> bool:
    if mask is None:
        return True
    broadcasts = all(own == size or own == 1 for own, size in zip(mask.shape[::-1], shape[::-1]))
    return broadcasts and mask.dtype in (torch.bool, torch.uint8)


class FusedScaleMaskSoftmax(torch.nn.Module):
    """Scales, masks and takes the softmax: in one kernel if fusion is asked for and the input is 16-bit.

    The kernel ignores `mask_func`. A causal layer ignores the mask too, for the shapes where Apex's does.
    """

    def __init__(
        self,
        input_in_fp16: bool,
        input_in_bf16: bool,
        attn_mask_type: AttnMaskType,
        scaled_masked_softmax_fusion: bool,
        mask_func: _MaskFunction,
        softmax_in_fp32: bool,
        scale: float | None,
    ) -> None:
        super().__init__()
        if input_in_fp16 and input_in_bf16:
            raise InvalidError("input_in_fp16 and input_in_bf16 exclude each other")
        if scale is not None and not softmax_in_fp32:
            raise InvalidError("a scale needs softmax_in_fp32")
        if scaled_masked_softmax_fusion and not isinstance(attn_mask_type, AttnMaskType):
            raise InvalidError(
                f"Invalid attn_mask_type. It must be an AttnMaskType, but is {attn_mask_type!r}"
            )
        self.input_in_fp16, self.input_in_bf16 = input_in_fp16, input_in_bf16
        self.input_in_float16 = input_in_fp16 or input_in_bf16
        self.attn_mask_type = attn_mask_type
        self.scaled_masked_softmax_fusion = scaled_masked_softmax_fusion
        self.mask_func = mask_func
        self.softmax_in_fp32 = softmax_in_fp32
        self.scale = scale

    @staticmethod
    def get_batch_per_block(sq: int, sk: int, b: int, np: int) -> int:
        return scaled_masked_softmax_cuda.get_batch_per_block(sq, sk, b, np)

    def _takes_causal_kernel(self, mask: Tensor | None, b: int, np: int, sq: int, sk: int) -> bool:
        """For the shapes that Apex leaves to PyTorch, the mask counts, and it may hide padding as well."""
        if self.attn_mask_type != AttnMaskType.causal or sq != sk:
            return False
        if mask is None:
            return True
        return 16 < sk <= 16384 and sk % 4 == 0 and b * np % (8 if sk <= 128 else 4) == 0

    def is_kernel_available(self, mask: Tensor | None, b: int, np: int, sq: int, sk: int) -> bool:
        if not (self.scaled_masked_softmax_fusion and self.input_in_float16):
            return False
        if self.attn_mask_type == AttnMaskType.causal and sq != sk:
            return False
        # Only `mask_func` knows what any other mask means: it may add it, or cut it to size.
        return _fits_kernel(mask, (b, np, sq, sk)) or self._takes_causal_kernel(mask, b, np, sq, sk)

    def forward(self, input: Tensor, mask: Tensor | None) -> Tensor:
        if isinstance(input, torch.fx.Proxy) and (mask is None or self.attn_mask_type != AttnMaskType.causal):
            # A proxy has neither a shape nor a dtype, so only `mask_func` can apply a mask.
            fuses = mask is None and self.is_kernel_available(None, 1, 1, 1, 1)
            return self._fuse(input, None, 1, 1, 1, 1) if fuses else self.forward_torch_softmax(input, mask)
        if input.dim() != 4:
            raise InvalidError(
                f"input has shape {tuple(input.shape)}, but must be (batch, heads, queries, keys)"
            )
        fuses = self.is_kernel_available(mask, *input.shape)
        return (self.forward_fused_softmax if fuses else self.forward_torch_softmax)(input, mask)

    def forward_fused_softmax(self, input: Tensor, mask: Tensor | None) -> Tensor:
        return self._fuse(input, mask, *input.shape)

    def _fuse(self, input: Tensor, mask: Tensor | None, *shape: int) -> Tensor:
        is_causal = self._takes_causal_kernel(mask, *shape)
        fused = scaled_upper_triang_masked_softmax if is_causal else scaled_masked_softmax
        return fused(input, mask, 1.0 if self.scale is None else self.scale)

    def forward_torch_softmax(self, input: Tensor, mask: Tensor | None) -> Tensor:
        widens = self.input_in_float16 and self.softmax_in_fp32
        scores = input.float() if widens else input
        scores = scores if self.scale is None else scores * self.scale
        probabilities = (scores if mask is None else self.mask_func(scores, mask)).softmax(-1)
        return (
            probabilities.to(torch.float16 if self.input_in_fp16 else torch.bfloat16)
            if widens
            else probabilities
        )


class GenericFusedScaleMaskSoftmax(FusedScaleMaskSoftmax):
    """With a padding mask. As in Apex, it fuses whatever `scaled_masked_softmax_fusion` says."""

    def __init__(
        self,
        input_in_fp16: bool,
        input_in_bf16: bool,
        scaled_masked_softmax_fusion: bool,
        mask_func: _MaskFunction,
        softmax_in_fp32: bool,
        scale: float | None,
    ) -> None:
        super().__init__(
            input_in_fp16, input_in_bf16, AttnMaskType.padding, True, mask_func, softmax_in_fp32, scale
        )

    def is_kernel_available(self, mask: Tensor | None, b: int, np: int, sq: int, sk: int) -> bool:
        return self.scaled_masked_softmax_fusion
