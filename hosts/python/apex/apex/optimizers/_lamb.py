"""What the two LAMB optimizers share."""

from __future__ import annotations

from typing import Any

from apex import _multi_tensor as ops
from apex.optimizers._base import Batch, FusedOptimizer
from apex.optimizers._lists import Group
from torch import Tensor


class Lamb(FusedOptimizer):
    _state_keys = ("exp_avg", "exp_avg_sq")
    _is_elementwise = False

    def __init__(
        self, params: Any, amsgrad: bool, adam_w_mode: bool, use_nvlamb: bool, **defaults: Any
    ) -> None:
        if amsgrad:
            raise RuntimeError(f"{type(self).__name__} has no AMSGrad variant")
        self.adam_w_mode = int(bool(adam_w_mode))
        self.use_nvlamb = use_nvlamb
        super().__init__(params, defaults)

    def _grad_norm(self, groups: list[tuple[Group, list[Batch]]], *flag: Any) -> Tensor | None:
        """Of every group's gradients together."""
        grads = [grad for _, batches in groups for batch in batches for grad in batch.lists[0]]
        return self._call(ops.l2norm, grads, None, None, *flag)[0] if grads else None

    def _step_batch(
        self, group: Group, batch: Batch, step: Any, norm: Any, limit: Any, *scaling: Any
    ) -> None:
        averages = *group["betas"], group["eps"], step, group["bias_correction"]
        rule = group["lr"], *averages, group["weight_decay"], self.adam_w_mode, group["grad_averaging"]
        self._call(ops.lamb, *batch.lists, batch.lists[0], *rule, norm, limit, self.use_nvlamb, *scaling)
