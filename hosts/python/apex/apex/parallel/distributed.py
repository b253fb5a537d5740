"""Averaging gradients over ranks: during the backward pass, or when asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch.distributed as dist
from torch.utils._pytree import tree_leaves

import torch
from torch import Tensor, nn

_HookState = tuple[Any, bool, float, float]


def _all_reduce(state: _HookState, bucket: Any) -> Any:
    group, in_fp32, divide_before, divide_after = state
    buffer = bucket.buffer()
    summed = (buffer.float() if in_fp32 and buffer.element_size() < 4 else buffer).div_(divide_before)
    work: Any = dist.all_reduce(summed, group=group, async_op=True)
    return work.get_future().then(lambda _: buffer.copy_(summed.div_(divide_after)))


# PyTorch compares a hook's annotations with its classes, which postponed ones are not.
_all_reduce.__annotations__.clear()


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """PyTorch's, as tolerant as Apex's: parameters may go unused, and buffers stay with their rank.

    `message_size` is a bucket's elements. The other arguments that schedule Apex's communication have no
    effect. Further keywords go to PyTorch's class.
    """

    def __init__(
        self,
        module: nn.Module,
        message_size: int = 10_000_000,
        delay_allreduce: bool = False,
        shared_param: object = None,
        allreduce_trigger_params: object = None,
        retain_allreduce_buffers: bool = False,
        allreduce_always_fp32: bool = False,
        num_allreduce_streams: int = 1,
        allreduce_communicators: object = None,
        gradient_average: bool = True,
        gradient_predivide_factor: float = 1.0,
        gradient_average_split_factor: object = None,
        prof: bool = False,
        **options: Any,
    ) -> None:
        defaults: dict[str, Any] = {
            "find_unused_parameters": True,
            "broadcast_buffers": False,
            "bucket_cap_mb": message_size / 2**18,
        }
        super().__init__(module, **defaults | options)
        if allreduce_always_fp32 or not gradient_average or gradient_predivide_factor != 1:
            group, before = self.process_group, gradient_predivide_factor
            after = dist.get_world_size(group) / before if gradient_average else 1
            self.register_comm_hook((group, allreduce_always_fp32, before, after), _all_reduce)

    def disable_allreduce(self) -> None:
        """From the next forward pass on, gradients accumulate on each rank alone."""
        self.require_backward_grad_sync = False

    def enable_allreduce(self) -> None:
        self.require_backward_grad_sync = True


@torch.no_grad()
def flat_dist_call(
    tensors: Iterable[Tensor], call: Callable[..., Any], extra_args: Sequence[Any] | None = None
) -> None:
    """One collective for the tensors of each dtype, in place. all_reduce averages."""
    buckets = defaultdict(list)
    for tensor in tensors:
        buckets[tensor.device, tensor.dtype].append(tensor)
    for bucket in buckets.values():
        flat = torch._utils._flatten_dense_tensors(bucket)
        call(flat, *extra_args or ())
        if call is dist.all_reduce:
            flat /= dist.get_world_size()
        torch._foreach_copy_(bucket, torch._utils._unflatten_dense_tensors(flat, bucket))


class Reducer:
    """Averages a module's gradients, or any tensors, at each `reduce`. A module starts as rank 0's."""

    def __init__(self, module_or_grads_list: Any) -> None:
        self.module = module_or_grads_list if isinstance(module_or_grads_list, nn.Module) else None
        if self.module is None:
            self.grads = tree_leaves(module_or_grads_list)
        else:
            flat_dist_call(self.module.parameters(), dist.broadcast, (0,))

    def reduce(self) -> None:
        grads = self.grads if self.module is None else [param.grad for param in self.module.parameters()]
        flat_dist_call([grad for grad in grads if grad is not None], dist.all_reduce)
