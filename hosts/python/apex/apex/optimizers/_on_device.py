"""Optimizers whose steps never wait for the GPU, and so can be captured in a CUDA graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from apex.optimizers._lists import Group
from torch import Tensor


def move_to_device(group: Group) -> None:
    """Gives the group tensors of its own for lr and step, beside its parameters."""
    device = group["params"][0].device if group["params"] else None
    for key, dtype, shape in (("lr", torch.float32, ()), ("step", torch.int32, (1,))):
        if key in group:
            group[key] = (
                torch.as_tensor(group[key], dtype=dtype, device=device).detach().reshape(shape).clone()
            )


@contextlib.contextmanager
def counted_step(group: Group, overflow: Tensor | None) -> Iterator[Tensor]:
    """Advances the group's step and gives it. A step that overflows or raises does not count."""
    device, step = group["params"][0].device, group.get("step")
    if step is None:
        group["step"] = torch.zeros(1, dtype=torch.int32, device=device)
    elif not isinstance(step, Tensor) or step.device != device:
        move_to_device(group)
    increment = 1 if overflow is None else overflow.to(device) == 0
    group["step"] += increment
    try:
        yield group["step"]
    except RuntimeError:
        group["step"] -= torch.as_tensor(increment).int()
        raise


def loss_scaling(optimizer: torch.optim.Optimizer, grad_scaler: Any) -> tuple[Tensor | None, Tensor | None]:
    """Whether the gradients overflowed, and the scale that they still carry; None where there is none.

    GradScaler passes itself to `step` today, and has announced that it will set two attributes instead.
    """
    if grad_scaler is None or not grad_scaler.is_enabled():
        return getattr(optimizer, "found_inf", None), getattr(optimizer, "grad_scale", None)
    record = grad_scaler._per_optimizer_states[id(optimizer)]
    is_unscaled = record["stage"].name == "UNSCALED"
    found = record["found_inf_per_device"] if is_unscaled else grad_scaler._check_inf_per_device(optimizer)
    scale, overflow = grad_scaler._get_scale_async(), None
    for on_device in found.values():
        overflow = on_device if overflow is None else overflow + on_device.to(overflow.device)
    return overflow, None if is_unscaled else scale
