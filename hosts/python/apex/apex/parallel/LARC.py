"""Layer-wise adaptive rate control, around any optimizer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class LARC:
    """Gives each parameter p the rate trust_coefficient |p| / (|grad| + weight_decay |p| + eps).

    With `clip`, that rate is used where it is below the group's. Without, it multiplies the group's.
    """

    def __init__(
        self, optimizer: Any, trust_coefficient: float = 0.02, clip: bool = True, eps: float = 1e-8
    ) -> None:
        self.optim, self.trust_coefficient, self.clip, self.eps = optimizer, trust_coefficient, clip, eps

    def __getattr__(self, name: str) -> Any:
        """All else is the optimizer's."""
        if name == "optim" or name.startswith("__"):  # as while unpickling
            raise AttributeError(name)
        return getattr(self.optim, name)

    def __repr__(self) -> str:
        return f"LARC({self.optim!r})"

    @property
    def param_groups(self) -> Any:
        return self.optim.param_groups

    @param_groups.setter
    def param_groups(self, groups: Any) -> None:
        self.optim.param_groups = groups

    @torch.no_grad()
    def _adapt(self, group: dict[str, Any]) -> None:
        """Folds the decay and the rate into the gradients. It never waits for the GPU."""
        params, decay = [p for p in group["params"] if p.grad is not None], group.get("weight_decay", 0)
        if not params:
            return
        grads, device = [param.grad for param in params], params[0].device
        norms = [
            torch.linalg.vector_norm(t, dtype=torch.promote_types(t.dtype, torch.float32))
            for t in (*params, *grads)
        ]
        param_norms, grad_norms = torch.stack([norm.to(device) for norm in norms]).chunk(2)
        rates = self.trust_coefficient * param_norms / (grad_norms + decay * param_norms + self.eps)
        rates = (rates / group["lr"]).clamp(max=1) if self.clip else rates
        adapts = (param_norms != 0) & (grad_norms != 0)
        for param, grad, rate, own_decay in zip(params, grads, rates.where(adapts, 1), adapts * decay):
            if decay:
                grad.addcmul_(param, own_decay.to(grad.device))
            grad.mul_(rate.to(grad.device))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            self._adapt(group)
        decays = [(group, group["weight_decay"]) for group in self.param_groups if "weight_decay" in group]
        try:
            for group, _ in decays:
                group["weight_decay"] = 0
            self.optim.step()
        finally:
            for group, decay in decays:
                group["weight_decay"] = decay
        return loss
