"""When plain PyTorch stands in for a kernel, and what a user hears of it."""

from __future__ import annotations

import logging

from torch.fx import Proxy
from torch.overrides import handle_torch_function

import torch
from kiln import KilnError, MissingError, UnsupportedError, _runtime

_warned: set[object] = set()


def are_allowed() -> bool:
    return _runtime.setting("kiln", "fallback") != "error"


def _announce(op: str, cause: str, kind: str, is_on_gpu: bool) -> str | None:
    """The reason why the fallback is an error, if it is."""
    if not are_allowed():
        return f"{cause}. Plain PyTorch could stand in, but [kiln] fallback is error"
    # A missing library or an old GPU stops every op, and the message may name the sizes of one call.
    key = kind if kind in ("MissingError", "FailedError") else (op.partition(".")[0], kind)
    if is_on_gpu and key not in _warned:
        _warned.add(key)
        remedy = (
            "Run `kiln doctor` for what to install"
            if key == kind
            else "Avoid that case to run the kernel, or set [kiln] fallback = error to find the call"
        )
        logging.getLogger("kiln").warning("%s. Plain PyTorch stands in, and is slower. %s", cause, remedy)
    return None


# torch.compile calls it while tracing, and records nothing. This is torch.compiler.assume_constant_result,
# without the second that importing the compiler would add to every program.
_announce._dynamo_marked_constant = True  # type: ignore[attr-defined]


def fall_back(op: str, cause: str | KilnError, device: torch.device) -> None:
    """Call this before computing `op` in plain PyTorch. It warns a GPU user once, or raises if so set."""
    if isinstance(cause, str):
        error, text, kind = UnsupportedError, f"{op}: {cause}", cause
    else:
        error, text, kind = type(cause), str(cause).rstrip(".\n"), type(cause).__name__  # type: ignore[assignment]
    refusal = _announce(op, text, kind, device.type == "cuda")
    if refusal:
        raise error(refusal)


def widened(x: torch.Tensor) -> torch.Tensor:
    """In the precision of a kernel's arithmetic: fp32, unless it is wider already."""
    if isinstance(x, Proxy):  # whose dtype is not known yet
        return handle_torch_function(widened, (x,), x)  # type: ignore[no-any-return]
    return x if x.dtype in (torch.float32, torch.float64) or x.is_complex() else x.float()


def is_lack(error: KilnError, device: torch.device) -> bool:
    """Whether the error says that this machine or kernel lacks something, and not that the call is wrong."""
    if isinstance(error, (UnsupportedError, MissingError)):
        return True
    is_old_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) < (7, 5)
    return is_old_gpu and not isinstance(error, ValueError)
