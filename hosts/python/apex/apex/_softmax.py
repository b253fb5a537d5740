"""The softmax op and its gradient, with their formulas."""

from __future__ import annotations

import torch
from kiln.torch import Op, can_branch_on, widened
from torch import Tensor


def _softmax(x: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    scores = widened(x) * scale
    if mask is not None:  # autograd keeps it, and the caller is free to change their own
        scores = torch.where(mask.to(torch.bool, copy=x.requires_grad).expand_as(x), -torch.inf, scores)
    if causal:
        queries, keys = x.shape[-2:]
        scores.masked_fill_(x.new_ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1), -torch.inf)
    if can_branch_on(scores):  # and so spare the usual input three passes
        y = scores.softmax(-1)
        if not y[..., :1].isnan().any():
            return y.to(x.dtype)
    is_hidden = (scores == -torch.inf).all(-1, keepdim=True)
    return scores.masked_fill(is_hidden, 0).softmax(-1).masked_fill(is_hidden, 0).to(x.dtype)


def _gradient(dy: Tensor, y: Tensor, scale: float, causal: bool) -> Tensor:
    wide_y, wide_dy = (widened(t.tril(t.shape[-1] - t.shape[-2]) if causal else t) for t in (y, dy))
    return (scale * wide_y * (wide_dy - (wide_dy * wide_y).sum(-1, keepdim=True))).to(dy.dtype)


softmax = Op("softmax.forward", _softmax, _gradient, cpu_formula=True)
gradient: Op[Tensor] = softmax.backward_op
