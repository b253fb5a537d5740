"""Collectives that autograd follows. They gather and scatter along the first axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from kiln import InvalidError
from kiln.torch import is_compiling
from kiln.torch._gradients import as_new_result
from torch import Tensor, distributed

_Collective = Callable[[Tensor, Any], Tensor]


def _gathered(x: Tensor, group: Any) -> Tensor:
    whole = x.new_empty(x.shape[0] * distributed.get_world_size(group), *x.shape[1:])
    distributed.all_gather_into_tensor(whole, x.contiguous(), group)
    return whole


def _share_of_sum(x: Tensor, group: Any) -> Tensor:
    processes = distributed.get_world_size(group)
    if x.shape[0] % processes:
        raise InvalidError(f"{x.shape[0]} rows cannot be shared equally among {processes} processes")
    share = x.new_empty(x.shape[0] // processes, *x.shape[1:])
    distributed.reduce_scatter_tensor(share, x.contiguous(), group=group)
    return share


def _sum(x: Tensor, group: Any) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


def _unchanged(x: Tensor, group: Any) -> Tensor:
    return x.view_as(x)


def _differentiable(collective: _Collective, transpose: _Collective) -> _Collective:
    class Collective(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
            ctx.group = group
            result = collective(x, group)
            return as_new_result(result) if is_compiling() else result

        @staticmethod
        def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
            return transpose(gradient, ctx.group), None

    return Collective.apply


all_gather = _differentiable(_gathered, _share_of_sum)
reduce_scatter = _differentiable(_share_of_sum, _gathered)
all_reduce = _differentiable(_sum, _unchanged)
_replicated = _differentiable(_unchanged, _sum)


def get_dim_for_local_rank(dim: int, world_size: int, local_rank: int, multiple_of: int = 1) -> int:
    """A process's share of dim, in units of multiple_of. The first processes take what is left over."""
    return len(range(local_rank, dim // multiple_of, world_size)) * multiple_of
