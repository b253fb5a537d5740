"""PyTorch's tensors, streams and memory, by the cheapest entry point that each version has.

It lies outside kiln.torch, whose import takes a second, because built extensions need it too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from kiln import _abi, _frameworks

# The private parts of torch._C change between versions, and its stubs do not list them all.
internals: Any = torch._C


def _mark_each_written(arrays: Sequence[object]) -> None:
    for array in arrays:
        if isinstance(array, torch.Tensor) and not array.is_inference():
            torch.autograd.graph.increment_version(array)


def _marks_many_at_once() -> bool:
    try:
        internals._increment_version(())
    except RuntimeError:
        return False
    return True


def allows_tf32() -> bool:
    # From 2.9 the older getter raises once the newer setter has been used.
    if hasattr(internals, "_get_fp32_precision_getter"):
        return bool(internals._get_fp32_precision_getter("cuda", "matmul") == "tf32")
    return bool(internals._get_cublas_allow_tf32())


class PyTorch(_frameworks.Framework):
    tensor_type = torch.Tensor
    parameter_type = torch.nn.Parameter
    pools_scratch = True

    def __init__(self) -> None:
        super().__init__()
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.dtype_codes = {self.dtype(name): code for name, code in _abi.DTYPES.items()}
        self.mark_written = internals._increment_version if _marks_many_at_once() else _mark_each_written
        self.mark_own_written = _mark_each_written

    def dtype(self, name: str) -> Any:
        return getattr(torch, name)

    def current_stream(self, gpu: int) -> int:
        return int(internals._cuda_getCurrentRawStream(gpu))

    def allocator(self, gpu: int) -> _frameworks.Allocator:
        """The allocators of torch.compile's generated code skip the dispatcher, and take half the time."""
        device = torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)

        def anywhere(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)

        guards = getattr(internals._dynamo, "guards", None)
        on_current = getattr(guards, f"_empty_strided_{device.type}", anywhere)
        if gpu < 0 or internals._cuda_getDeviceCount() == 1:
            return on_current
        return lambda *layout: (on_current if internals._cuda_getDevice() == gpu else anywhere)(*layout)

    def export_array(self, array: Any) -> object:
        """A subclass that holds its own data is returned as it is, and then read like a plain tensor."""
        if not isinstance(array, torch.Tensor):
            return super().export_array(array)
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"a {type(array).__name__} defines __torch_dispatch__, and has no data of its own"
            )
        return array


PYTORCH = PyTorch()
