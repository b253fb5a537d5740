from __future__ import annotations

from typing import Any

import amp_C
import torch
from apex import _multi_tensor as ops
from apex.optimizers._base import Closure, FusedOptimizer, evaluate
from apex.optimizers._lists import Group
from apex.optimizers._on_device import counted_step, loss_scaling, move_to_device
from torch import Tensor


class FusedAdam(FusedOptimizer):
    """AdamW, or with adam_w_mode=False, Adam with an L2 penalty. The moments are fp32 (fp64 for fp64).

    With `capturable`, lr and step are tensors on the device, and a GradScaler's work is part of the step.
    With `master_weights` too, each 16-bit parameter has an fp32 copy that takes the steps.
    """

    _state_keys = ("exp_avg", "exp_avg_sq")
    _attributes = (
        "adam_w_mode",
        "set_grad_none",
        "capturable",
        "master_weights",
        "_step_supports_amp_scaling",
    )
    multi_tensor_adam = staticmethod(amp_C.multi_tensor_adam)
    multi_tensor_adam_capturable = staticmethod(amp_C.multi_tensor_adam_capturable)
    multi_tensor_adam_capturable_master = staticmethod(amp_C.multi_tensor_adam_capturable_master)

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no AMSGrad variant")
        if master_weights and not capturable:
            raise RuntimeError("FusedAdam: master_weights needs capturable=True")
        self.adam_w_mode = int(bool(adam_w_mode))
        self.set_grad_none = set_grad_none
        self.capturable = self._step_supports_amp_scaling = capturable
        self.master_weights = master_weights
        super().__init__(
            params,
            {
                "lr": torch.as_tensor(lr, dtype=torch.float32) if capturable else lr,
                "bias_correction": bias_correction,
                "betas": betas,
                "eps": eps,
                "weight_decay": weight_decay,
            },
        )

    @property
    def param_groups_master(self) -> list[Group]:
        return self._show_masters()

    @param_groups_master.setter
    def param_groups_master(self, groups: list[Group]) -> None:
        self._shown_masters = groups

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float64 if param.dtype == torch.float64 else torch.float32

    def _has_master(self, param: Tensor) -> bool:
        return self.master_weights and param.element_size() < 4

    def _shown_master(self, param: Tensor) -> Tensor | None:
        is_its_own = self.master_weights and not self._has_master(param)
        return param.detach() if is_its_own else super()._shown_master(param)

    def _accept(self, saved: dict[str, Any]) -> dict[str, Any]:
        for group in saved["param_groups"]:
            decoupled = bool(group.get("decoupled_weight_decay", self.adam_w_mode))
            if group.get("weight_decay") and decoupled != bool(self.adam_w_mode):
                raise ValueError(
                    f"the checkpoint has decoupled_weight_decay={decoupled}, so FusedAdam needs "
                    f"adam_w_mode={decoupled} to continue it"
                )
        return super()._accept(saved)

    def _settle(self, group: Group) -> None:
        group.pop("decoupled_weight_decay", None)
        if self.capturable:
            move_to_device(group)
        else:
            super()._settle(group)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if self.capturable:
            move_to_device(self.param_groups[-1])

    def _rule(self, group: Group, step: int | Tensor) -> tuple[Any, ...]:
        averages = *group["betas"], group["eps"], step, group["bias_correction"]
        return group["lr"], *averages, group["weight_decay"], self.adam_w_mode

    def _step_on_device(self, grad_scaler: Any) -> None:
        overflow, scale = loss_scaling(self, grad_scaler)
        inverse = None if scale is None else scale.reciprocal()
        for group, batches in self._batches(self.master_weights):
            if not group["params"]:
                continue
            with counted_step(group, overflow) as step:
                scaling = [None if value is None else value.to(step.device) for value in (inverse, overflow)]
                for lists, copies in batches:
                    unscaled = None if scale is None else lists[0]
                    self._call(ops.adam, *lists, *self._rule(group, step), *scaling, copies, unscaled)

    def step(
        self,
        closure: Closure = None,
        grads: None = None,
        output_params: None = None,
        scale: None = None,
        grad_norms: None = None,
        grad_scaler: Any = None,
    ) -> Any:
        """Takes one step, and returns what the closure did. Apex has retired the next four arguments."""
        if not (grads is None and output_params is None and scale is None and grad_norms is None):
            raise RuntimeError("FusedAdam.step no longer takes grads, output_params, scale or grad_norms")
        loss = evaluate(closure)
        if self.capturable:
            self._step_on_device(grad_scaler)
            return loss
        for group, batches in self._batches():
            if group["params"]:
                step = group.get("step", 0) + 1
                for lists, _ in batches:
                    self._call(ops.adam, *lists, *self._rule(group, step))
                group["step"] = step
        return loss
