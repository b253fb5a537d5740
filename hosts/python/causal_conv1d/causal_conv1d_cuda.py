"""causal-conv1d's extension module. The number of arguments tells which release a caller expects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from causal_conv1d import cpp_functions as _functions


def _call(name: str, forms: dict[int, Callable[..., Any]], args: tuple[Any, ...]) -> Any:
    if len(args) not in forms:
        counts = ", ".join(map(str, sorted(forms)))
        raise TypeError(f"{name} takes one of {counts} arguments, but got {len(args)}")
    return forms[len(args)](*args)


def _forward_1_1(x: Any, weight: Any, bias: Any, seq_idx: Any, silu: bool) -> Any:
    return _functions.causal_conv1d_fwd_function(x, weight, bias, seq_idx, None, None, silu)


def _backward_1_2(*args: Any) -> list[Any]:
    return list(_functions.causal_conv1d_bwd_function(*args))


def _backward_1_1(x: Any, weight: Any, bias: Any, dout: Any, seq_idx: Any, dx: Any, silu: bool) -> list[Any]:
    return _backward_1_2(x, weight, bias, dout, seq_idx, None, None, dx, False, silu)[:3]


_FORWARD: dict[int, Callable[..., Any]] = {
    4: lambda x, weight, bias, silu: _forward_1_1(x, weight, bias, None, silu),  # 1.0
    5: _forward_1_1,
    7: _functions.causal_conv1d_fwd_function,  # 1.2 to 1.5.0
    8: _functions._causal_conv1d_fwd_cpp,
}
_BACKWARD: dict[int, Callable[..., Any]] = {
    6: lambda x, weight, bias, dout, dx, silu: _backward_1_1(x, weight, bias, dout, None, dx, silu),  # 1.0
    7: _backward_1_1,
    10: _backward_1_2,
    12: _functions._causal_conv1d_bwd_cpp,
}
_UPDATE: dict[int, Callable[..., Any]] = {
    5: lambda *args: _UPDATE[7](*args, None, None),  # before 1.4
    6: lambda *args: _UPDATE[7](*args, None),  # 1.4
    7: _functions.causal_conv1d_update_function,  # 1.5.0
    8: _functions._causal_conv1d_update_cpp,
}


def causal_conv1d_fwd(*args: Any) -> Any:
    return _call("causal_conv1d_fwd", _FORWARD, args)


def causal_conv1d_bwd(*args: Any) -> Any:
    return _call("causal_conv1d_bwd", _BACKWARD, args)


def causal_conv1d_update(*args: Any) -> Any:
    return _call("causal_conv1d_update", _UPDATE, args)
