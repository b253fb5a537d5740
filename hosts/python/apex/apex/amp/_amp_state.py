"""The process's one setting of mixed precision. Programs read it under Apex's private names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import torch

if TYPE_CHECKING:
    from apex.amp._casts import Casts
    from apex.amp._scaler import LossScaler


@dataclass
class Properties:
    opt_level: str
    cast_model_type: torch.dtype | Literal[False] | None
    patch_torch_functions: bool
    keep_batchnorm_fp32: bool | None
    master_weights: bool | None
    loss_scale: float | str
    enabled: bool = True


@dataclass
class AmpState:
    # Absent until `initialize`, since programs test for that with hasattr.
    opt_properties: Properties = field(init=False, repr=False)
    loss_scalers: list[LossScaler] = field(init=False, repr=False)
    handle: Casts | None = None
    is_casting: bool = False  # whether that handle has turned autocast on
    verbosity: int = 1


_amp_state = AmpState()


def maybe_print(text: str) -> None:
    if _amp_state.verbosity > 0:
        print(text)
