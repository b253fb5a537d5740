"""`initialize`: the four levels, and what they do to a model."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from torch.nn.modules.batchnorm import _BatchNorm

import torch
from apex.amp._amp_state import Properties, _amp_state, maybe_print
from apex.amp._casts import map_nested, start_casts
from apex.amp._optimizer import Stash
from apex.amp._scale_loss import as_list
from apex.amp._scaler import LossScaler
from torch import Tensor, nn

_LEVELS = {
    "O0": Properties("O0", torch.float32, False, None, False, 1.0),
    "O1": Properties("O1", None, True, None, None, "dynamic"),
    "O2": Properties("O2", torch.float16, False, True, True, "dynamic"),
    "O3": Properties("O3", torch.float16, False, False, False, 1.0),
}


def _properties(opt_level: str, **overrides: Any) -> Properties:
    """Two of the overrides may be text, straight from a command line."""
    if opt_level not in _LEVELS:
        raise RuntimeError(
            f"opt_level is {opt_level!r}, but must be 'O0', 'O1', 'O2' or 'O3', with the letter O"
        )
    given = {name: value for name, value in overrides.items() if value is not None}
    chosen = dataclasses.replace(_LEVELS[opt_level], **given)
    if str(chosen.keep_batchnorm_fp32) not in ("True", "False", "None"):
        raise ValueError(f"keep_batchnorm_fp32 is {chosen.keep_batchnorm_fp32!r}, but must be True or False")
    if "keep_batchnorm_fp32" in given:
        chosen.keep_batchnorm_fp32 = str(chosen.keep_batchnorm_fp32) == "True"
    if chosen.loss_scale != "dynamic":
        chosen.loss_scale = float(chosen.loss_scale)
        if not 0 < chosen.loss_scale < math.inf:
            raise ValueError(f"loss_scale is {chosen.loss_scale}, but must be positive or 'dynamic'")
    if chosen.cast_model_type and not getattr(chosen.cast_model_type, "is_floating_point", False):
        raise ValueError(f"cast_model_type is {chosen.cast_model_type!r}, but must be a floating-point dtype")
    return chosen


def _check(models: list[Any], optimizers: list[Any], properties: Properties) -> None:
    for model in models:
        if not isinstance(model, nn.Module):
            raise TypeError(f"models must be a module or a list of them, but has a {type(model).__name__}")
        is_wrapper = isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel))
        if is_wrapper and properties.cast_model_type not in (None, False, torch.float32):
            raise RuntimeError(f"wrap the model in {type(model).__name__} after amp.initialize, not before")
    for optimizer in optimizers:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"optimizers must be one or a list of them, but has a {type(optimizer).__name__}")
        if hasattr(optimizer, "_amp_stash"):
            raise RuntimeError("an optimizer may go through amp.initialize only once")


def _cast(dtype: torch.dtype, value: Any) -> Any:
    """A class of batches takes part by having a method `to`."""
    if isinstance(value, Tensor):
        return value.to(dtype) if value.is_floating_point() else value
    return value.to(dtype) if hasattr(value, "to") and not isinstance(value, nn.Module) else value


def _forward_with_casts(
    forward: Callable[..., Any], inputs: torch.dtype | None, outputs: torch.dtype, /, *args: Any, **named: Any
) -> Any:
    if inputs:
        args, named = map_nested(functools.partial(_cast, inputs), (args, named))
    return map_nested(functools.partial(_cast, outputs), forward(*args, **named))


def _save_in_fp32(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """So that a checkpoint suits every level. With keep_vars, the caller wants the tensors themselves."""
    for name, own in {**module._parameters, **module._buffers}.items():
        saved = state.get(prefix + name)
        if isinstance(saved, Tensor) and saved is not own and saved.dtype in (torch.float16, torch.bfloat16):
            state[prefix + name] = saved.float()


def _prepare(model: nn.Module, properties: Properties, cast_outputs: torch.dtype | None) -> None:
    dtype = properties.cast_model_type or None
    forward: Any = model.forward
    if getattr(forward, "func", None) is _forward_with_casts:  # an earlier call's casts would undo these
        forward = forward.args[0]
    for module in model.modules() if dtype else ():
        if dtype and not (properties.keep_batchnorm_fp32 and isinstance(module, _BatchNorm)):
            module._apply(functools.partial(_cast, dtype), recurse=False)
        module._register_state_dict_hook(_save_in_fp32)
    if dtype or cast_outputs:
        # Unlike a closure, this follows the model into a copy or a pickle.
        model.forward = functools.partial(_forward_with_casts, forward, dtype, cast_outputs or torch.float32)


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    cast_model_type: torch.dtype | Literal[False] | None = None,
    patch_torch_functions: bool | None = None,
    keep_batchnorm_fp32: bool | str | None = None,
    master_weights: bool | None = None,
    loss_scale: float | str | None = None,
    cast_model_outputs: torch.dtype | None = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    """Prepares a model or a list of them, and likewise optimizers, in place. Returns them as they came.

    The five arguments after `opt_level` override its choices. It replaces any earlier call's loss scales and
    O1 casts. A model stays in the dtype that it was given until a later level chooses another.
    """
    properties = _properties(
        opt_level if enabled else "O0",
        enabled=enabled,
        cast_model_type=cast_model_type,
        patch_torch_functions=patch_torch_functions,
        keep_batchnorm_fp32=keep_batchnorm_fp32,
        master_weights=master_weights,
        loss_scale=loss_scale,
    )
    if not max_loss_scale > 0:
        raise ValueError(f"max_loss_scale is {max_loss_scale}, but must be positive")
    all_models = as_list(models) if enabled else []
    all_optimizers = as_list(optimizers) if enabled and optimizers is not None else []
    _check(all_models, all_optimizers, properties)

    devices = [param.device for model in all_models for param in model.parameters()]
    device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
    for model in all_models:
        _prepare(model, properties, cast_model_outputs)
    for optimizer in all_optimizers:
        optimizer._amp_stash = Stash(optimizer, bool(properties.master_weights))
    _amp_state.opt_properties, _amp_state.verbosity = properties, verbosity
    _amp_state.loss_scalers = [
        LossScaler(properties.loss_scale, device, min_loss_scale, max_loss_scale) for _ in range(num_losses)
    ]
    start_casts(
        {"cuda", device.type if devices else "cuda"} if enabled and properties.patch_torch_functions else ()
    )
    if enabled and not (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_rank()
    ):
        maybe_print(f"apex.amp: {properties}")
    return models if optimizers is None else (models, optimizers)
