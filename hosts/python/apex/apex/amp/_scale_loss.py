"""The calls of a training loop."""

from __future__ import annotations

import contextlib
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from apex.amp._amp_state import _amp_state
from apex.amp._casts import disable_casts
from apex.amp._optimizer import Stash, finish_scaling
from apex.amp._scaler import LossScaler
from torch import Tensor


def as_list(one_or_many: Any) -> list[Any]:
    return list(one_or_many) if isinstance(one_or_many, (list, tuple)) else [one_or_many]


def _scalers() -> list[LossScaler]:
    if not hasattr(_amp_state, "loss_scalers"):
        raise RuntimeError("call amp.initialize first")
    return _amp_state.loss_scalers


def _stash_of(optimizer: Any) -> Stash:
    if not hasattr(optimizer, "_amp_stash"):
        raise RuntimeError(f"this {type(optimizer).__name__} has not been through amp.initialize")
    stash: Stash = optimizer._amp_stash
    return stash


@contextlib.contextmanager
def scale_loss(
    loss: Tensor,
    optimizers: Any,
    loss_id: int = 0,
    model: object = None,
    delay_unscale: bool = False,
    delay_overflow_check: bool = False,
) -> Iterator[Tensor]:
    """Gives the scaled loss, for the body to differentiate. Afterwards the gradients of `master_params` are
    unscaled, and added to any that they had. If one overflowed, each optimizer skips its next step.

    With `delay_unscale` they stay scaled, and with `delay_overflow_check` unchecked, until a call without.
    """
    scalers = _scalers()
    if not _amp_state.opt_properties.enabled:
        yield loss
        return
    if not 0 <= loss_id < len(scalers):
        raise IndexError(f"loss_id is {loss_id}, but amp.initialize had num_losses={len(scalers)}")
    scaler = scalers[loss_id]
    is_plain = not (scaler.dynamic or _amp_state.opt_properties.master_weights) and scaler.loss_scale() == 1
    stashes = [] if is_plain else list(map(_stash_of, as_list(optimizers)))
    for stash in stashes:
        stash.start_scaling(scaler, stashes)
    try:
        with disable_casts():  # autocast would also lower the backward pass of what ran in fp32
            yield loss.float() if is_plain else loss.float() * scaler.loss_scale()
    except BaseException:
        for stash in reversed(stashes):
            stash.abandon_scaling()
        raise
    if not (delay_unscale or is_plain):
        finish_scaling(stashes, scaler, checks_overflow=not delay_overflow_check)


def master_params(optimizer: Any) -> Iterator[Tensor]:
    """What the optimizer steps. Clip the gradients of these, and not the model's."""
    for group in optimizer.param_groups:
        yield from group["params"]


def state_dict(destination: dict[str, Any] | None = None) -> dict[str, Any]:
    saved = OrderedDict() if destination is None else destination
    for index, scaler in enumerate(_scalers()):
        saved[f"loss_scaler{index}"] = {"loss_scale": scaler.loss_scale(), "unskipped": scaler._unskipped}
    return saved


def load_state_dict(state_dict: Mapping[str, Any]) -> None:
    scalers = _scalers()
    if unexpected := [key for key in state_dict if "loss_scaler" not in key]:
        raise RuntimeError(f"amp.load_state_dict: these keys are not of amp.state_dict: {unexpected}")
    if len(state_dict) != len(scalers):
        warnings.warn(
            f"the checkpoint has {len(state_dict)} loss scales, for {len(scalers)} losses", stacklevel=2
        )
    for scaler, saved in zip(scalers, state_dict.values()):
        scaler._loss_scale, scaler._unskipped = saved["loss_scale"], saved["unskipped"]
