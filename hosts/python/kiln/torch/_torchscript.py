"""Whether TorchScript is at work. PyTorch is removing it, so no other module imports any of its names."""

from __future__ import annotations

from collections.abc import Callable

import torch


def _never() -> bool:
    return False


_jit = getattr(torch, "jit", None)
# Aliases and not wrappers, since TorchScript and torch.compile know these functions by identity.
is_scripting: Callable[[], bool] = getattr(_jit, "is_scripting", _never)
is_tracing: Callable[[], bool] = getattr(_jit, "is_tracing", _never)
# is_tracing without its Python frame, for eager calls.
is_tracing_natively: Callable[[], bool] = getattr(torch._C, "_is_tracing", _never)
