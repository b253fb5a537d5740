from __future__ import annotations

from typing import Any

import amp_C
from apex import _multi_tensor as ops
from apex.optimizers._base import Closure, FusedOptimizer, evaluate


class FusedAdagrad(FusedOptimizer):
    """Adagrad. With adagrad_w_mode, the weight decay joins the update instead of the gradient."""

    _state_keys = ("sum",)
    _attributes = ("adagrad_w_mode", "set_grad_none")
    _counts_steps = False
    multi_tensor_adagrad = staticmethod(amp_C.multi_tensor_adagrad)

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        adagrad_w_mode: bool = False,
    ) -> None:
        self.adagrad_w_mode = int(bool(adagrad_w_mode))
        self.set_grad_none = set_grad_none
        super().__init__(params, {"lr": lr, "eps": eps, "weight_decay": weight_decay})

    def step(self, closure: Closure = None) -> Any:
        """Takes one step, and returns what the closure did."""
        loss = evaluate(closure)
        for group, batches in self._batches():
            for lists, _ in batches:
                self._call(
                    ops.adagrad, *lists, group["lr"], group["eps"], group["weight_decay"], self.adagrad_w_mode
                )
        return loss
