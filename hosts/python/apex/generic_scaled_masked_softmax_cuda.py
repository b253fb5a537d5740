"""Apex's masked softmax for any shape. In Kiln the ordinary one takes any shape too."""

from scaled_masked_softmax_cuda import backward, forward

__all__ = ["backward", "forward"]
