from __future__ import annotations

from typing import Any

import amp_C
import torch
from apex.optimizers._base import Closure, evaluate
from apex.optimizers._lamb import Lamb
from apex.optimizers._lists import Group
from apex.optimizers._on_device import counted_step, loss_scaling, move_to_device
from torch import Tensor


class FusedMixedPrecisionLamb(Lamb):
    """FusedLAMB with lr and step on the device, and a GradScaler's work as part of the step.

    Each parameter of `reduced_precision_dtype` has an fp32 copy that takes the steps, and fp32 moments. A
    step whose gradients have no finite norm is skipped.
    """

    _attributes = ("adam_w_mode", "use_nvlamb", "reduced_precision_dtype")
    _step_supports_amp_scaling = True
    multi_tensor_l2norm = staticmethod(amp_C.multi_tensor_l2norm_mp)
    multi_tensor_lamb = staticmethod(amp_C.multi_tensor_lamb_mp)

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        step: int = 0,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
        reduced_precision_dtype: torch.dtype | None = None,
    ) -> None:
        self.reduced_precision_dtype = reduced_precision_dtype
        super().__init__(
            params,
            amsgrad,
            adam_w_mode,
            use_nvlamb,
            lr=torch.as_tensor(lr, dtype=torch.float32),
            step=torch.tensor([step], dtype=torch.int32),
            bias_correction=bias_correction,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            grad_averaging=grad_averaging,
            max_grad_norm=max_grad_norm,
        )

    @property
    def param_groups_full_precision(self) -> list[Group]:
        return self._show_masters()

    @param_groups_full_precision.setter
    def param_groups_full_precision(self, groups: list[Group]) -> None:
        self._shown_masters = groups

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self._has_master(param) else param.dtype

    def _has_master(self, param: Tensor) -> bool:
        return param.dtype == self.reduced_precision_dtype

    def _settle(self, group: Group) -> None:
        move_to_device(group)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        move_to_device(self.param_groups[-1])

    def step(self, closure: Closure = None, grad_scaler: Any = None) -> Any:
        """Takes one step, and returns what the closure did."""
        loss = evaluate(closure)
        groups = self._batches(self.reduced_precision_dtype is not None)
        overflow, scale = loss_scaling(self, grad_scaler)
        device = next((batch.lists[0][0].device for _, batches in groups for batch in batches), None)
        flag = torch.zeros(1, dtype=torch.int32, device=device)
        if overflow is not None:
            flag.copy_(overflow != 0)
        norm = self._grad_norm(groups, flag, True)
        limit, inverse = self.defaults["max_grad_norm"], None
        if scale is not None:
            # The norm is that of gradients that still carry the scale.
            limit, inverse = limit * scale.to(flag.device), scale.to(flag.device).reciprocal()
        for group, batches in groups:
            if not group["params"]:
                continue
            with counted_step(group, flag) as step:
                for batch in batches:
                    self._step_batch(group, batch, step, norm, limit, flag, True, inverse, batch.copies)
        return loss
