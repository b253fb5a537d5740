from __future__ import annotations

from typing import Any

from torch.optim.optimizer import required

import amp_C
from apex import _multi_tensor as ops
from apex.optimizers._base import Closure, FusedOptimizer, evaluate
from apex.optimizers._lists import StateFinder, partition, with_grads
from torch import Tensor


class FusedSGD(FusedOptimizer):
    """torch.optim.SGD's rule. With wd_after_momentum, the weight decay stays out of the momentum.

    A step divides the gradients by `most_recent_scale`, and sets that back to 1. `materialize_master_grads`
    has no effect. As in Apex, a parameter's first step makes its momentum_buffer even if momentum is 0, so a
    momentum that is turned on later starts from zeros.
    """

    _state_keys = ("momentum_buffer",)
    _attributes = (
        "wd_after_momentum",
        "materialize_master_grads",
        "set_grad_none",
        "most_recent_scale",
        "scale_set_by_backward",
    )
    _counts_steps = False
    multi_tensor_sgd = staticmethod(amp_C.multi_tensor_sgd)

    def __init__(
        self,
        params: Any,
        lr: Any = required,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
    ) -> None:
        amounts = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        for name, amount in amounts.items():
            if amount is not required and not amount >= 0:
                raise ValueError(f"FusedSGD: {name} is {amount}, but must be 0 or more")
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("FusedSGD: nesterov needs a momentum, and no dampening")
        self.wd_after_momentum = wd_after_momentum
        self.materialize_master_grads = materialize_master_grads
        self.set_grad_none = set_grad_none
        self.most_recent_scale = 1.0
        self.scale_set_by_backward = False
        super().__init__(params, {**amounts, "dampening": dampening, "nesterov": nesterov})

    def get_momentums(self, params: list[Tensor]) -> tuple[list[Tensor], bool]:
        """For subclasses: each parameter's buffer, made if need be, and whether the last one was made now."""
        is_first_run = not params or "momentum_buffer" not in self.state[params[-1]]
        self._start_state(params, self._state_keys)
        return [self.state[param]["momentum_buffer"] for param in params], is_first_run

    def step(self, closure: Closure = None) -> Any:
        """Takes one step, and returns what the closure did."""
        loss = evaluate(closure)
        finder = StateFinder(self.state)
        for group in self.param_groups:
            rule = group["lr"], group["momentum"], group["dampening"], group["nesterov"]
            decay = group["weight_decay"], self.wd_after_momentum
            params, grads = with_grads(self._distinct_params(group))
            states = finder.find(params)
            are_new = ["momentum_buffer" not in state for state in states]
            for is_new, (some, their_grads, their_states) in partition(are_new, params, grads, states):
                with self._forgetting_on_error(some if is_new else []):
                    lists = self._batch(some, their_grads, their_states).lists
                    self._call(ops.sgd, *lists, *rule, is_new, *decay, 1 / self.most_recent_scale)
        self.most_recent_scale = 1.0
        self.scale_set_by_backward = False
        return loss
