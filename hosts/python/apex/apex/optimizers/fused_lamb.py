from __future__ import annotations

from typing import Any

import amp_C
from apex.optimizers._base import Closure, evaluate
from apex.optimizers._lamb import Lamb


class FusedLAMB(Lamb):
    """LAMB: Adam's update, scaled for each parameter to lr times that parameter's norm.

    All gradients are first clipped together to max_grad_norm, and a step overwrites them with its updates.
    Groups without weight decay take Adam's update unscaled, unless use_nvlamb is set.
    """

    _attributes = ("adam_w_mode", "use_nvlamb", "set_grad_none")
    multi_tensor_l2norm = staticmethod(amp_C.multi_tensor_l2norm)
    multi_tensor_lamb = staticmethod(amp_C.multi_tensor_lamb)

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        self.set_grad_none = set_grad_none
        super().__init__(
            params,
            amsgrad,
            adam_w_mode,
            use_nvlamb,
            lr=lr,
            bias_correction=bias_correction,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            grad_averaging=grad_averaging,
            max_grad_norm=max_grad_norm,
        )

    def step(self, closure: Closure = None) -> Any:
        """Takes one step, and returns what the closure did."""
        loss = evaluate(closure)
        groups = self._batches()
        norm = self._grad_norm(groups)
        for group, batches in groups:
            step = group.get("step", 0) + 1
            for batch in batches:
                self._step_batch(group, batch, step, norm, self.defaults["max_grad_norm"])
            group["step"] = step
        return loss
