"""The ops of the multi_tensor plugin. `kiln list multi_tensor.adam` shows one's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Union

import torch
from apex import _multi_tensor_formulas as formulas
from kiln import KilnError
from kiln.torch import bind, fall_back
from kiln.torch._fallback import are_allowed, is_lack
from kiln.torch._writes import need_inference_mode
from torch import Tensor

Lists = Sequence[Sequence[Tensor]]
Real = Union[float, Tensor]
Norms = tuple[Tensor, Tensor]


def _op(formula: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The kernel of the formula's name, for which the formula stands in as it does in a kiln.torch.Op."""
    name = f"multi_tensor.{formula.__name__}"
    kernel, check = bind(name, **options), bind(name, only_checks=True)

    def call(*args: Any, **named: Any) -> Any:
        first = args[0][0] if isinstance(args[0], (list, tuple)) and args[0] else args[0]
        if not isinstance(first, Tensor):
            return kernel(*args, **named)
        if first.is_cpu and are_allowed():
            check(*args, **named)
        else:
            try:
                return kernel(*args, **named)
            except KilnError as error:
                if not is_lack(error, first.device):
                    raise
                fall_back(name, error, first.device)
        with torch.inference_mode() if need_inference_mode([*args, *named.values()]) else torch.no_grad():
            return formula(*args, **named)

    return call


scale = _op(formulas.scale)
axpby = _op(formulas.axpby)
l2norm = _op(formulas.l2norm, returns="norm norms")
update_loss_scale = _op(formulas.update_loss_scale)

# No graph saves an optimizer's state, and new versions for it would take an eighth of a step's host time.
sgd = _op(formulas.sgd, unversioned="momenta")
adam = _op(formulas.adam, unversioned="exp_avg exp_avg_sq")
adagrad = _op(formulas.adagrad, unversioned="sums")
novograd = _op(formulas.novograd, unversioned="exp_avg")
lamb = _op(formulas.lamb, unversioned="exp_avg exp_avg_sq")
lamb_update = _op(formulas.lamb_update, unversioned="exp_avg exp_avg_sq")
lamb_apply = _op(formulas.lamb_apply)
