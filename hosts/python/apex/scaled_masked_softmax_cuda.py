"""Apex's softmax of scaled scores under a mask. A row with every key masked gives zeros."""

from typing import SupportsFloat

from apex._softmax import softmax
from scaled_softmax_cuda import backward
from torch import Tensor

__all__ = ["backward", "forward", "get_batch_per_block"]


def forward(input: Tensor, mask: Tensor, scale_factor: SupportsFloat) -> Tensor:
    return softmax.run(input, mask, float(scale_factor), False)


def get_batch_per_block(query_seq_len: int, key_seq_len: int, batches: int, attn_heads: int) -> int:
    """Apex's answer, by which callers choose whether to fuse. Kiln itself takes any number of rows."""
    padded_keys = 1 << max(key_seq_len - 1, 0).bit_length()
    return 128 // min(padded_keys, 32) * (2 if padded_keys <= 128 else 1)
