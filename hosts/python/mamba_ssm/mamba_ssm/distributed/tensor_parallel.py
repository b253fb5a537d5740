"""Linear layers whose weight is shared out among the processes of a group."""

from __future__ import annotations

from typing import Any

import torch
from kiln import InvalidError
from mamba_ssm.distributed import distributed_utils as collectives
from torch import Tensor, distributed, nn


def _share(name: str, features: int, multiple_of: int, group: Any) -> int:
    if features % multiple_of:
        raise InvalidError(f"{name} is {features}, which is not a multiple of {multiple_of}")
    processes, rank = distributed.get_world_size(group), distributed.get_rank(group)
    return collectives.get_dim_for_local_rank(features, processes, rank, multiple_of)


class ColumnParallelLinear(nn.Linear):
    """Each process computes a share of the output features, for every token."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        process_group: Any,
        bias: bool = True,
        sequence_parallel: bool = True,
        multiple_of: int = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        share = _share("out_features", out_features, multiple_of, process_group)
        super().__init__(in_features, share, bias, device, dtype)
        self.process_group, self.sequence_parallel = process_group, sequence_parallel

    def forward(self, x: Tensor) -> Tensor:
        whole = collectives.all_gather if self.sequence_parallel else collectives._replicated
        return super().forward(whole(x, self.process_group))


class RowParallelLinear(nn.Linear):
    """Each process takes a share of the input features, and the results are summed. Rank 0 has the bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        process_group: Any,
        bias: bool = True,
        sequence_parallel: bool = True,
        multiple_of: int = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        share = _share("in_features", in_features, multiple_of, process_group)
        super().__init__(
            share, out_features, bias and distributed.get_rank(process_group) == 0, device, dtype
        )
        self.process_group, self.sequence_parallel = process_group, sequence_parallel

    def forward(self, x: Tensor) -> Tensor:
        total = collectives.reduce_scatter if self.sequence_parallel else collectives.all_reduce
        return total(super().forward(x), self.process_group)
