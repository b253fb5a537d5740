"""What the shim needs to know about each library of arrays."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kiln import _abi
from kiln._errors import UnsupportedError

Allocator = Callable[[tuple[int, ...], tuple[int, ...], Any], Any]

_DLPACK_GPUS = (2, 13)  # CUDA, and its managed memory
_DLPACK_DEFAULT_STREAM = 1
_DTYPE_NAMES = {code: name for name, code in _abi.DTYPES.items()}


class Memo(dict[Hashable, Any]):
    """Computes each value once. C code then reads it without entering Python."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Hashable) -> Any:
        return self.setdefault(key, self.compute(key))


class Framework:
    """Any library that speaks DLPack. Its calls use the default stream, and bring their own outputs."""

    # Instances of exactly these types are read as PyTorch tensors: through `exchange`, the capsule of
    # DLPack's C exchange API, or else through their attributes and `dtype_codes`.
    tensor_type: type | None = None
    parameter_type: type | None = None
    exchange: object = None
    dtype_codes: dict[Any, int] | None = None
    # Receives each tuple of arrays that a call wrote to. The second does so if some may be another library's.
    mark_written: Callable[[Sequence[Any]], None] | None = None
    mark_own_written: Callable[[Sequence[Any]], None] | None = None
    # Whether GPU scratch memory comes from `allocators`.
    pools_scratch = False

    def __init__(self) -> None:
        self.allocators = Memo(self.allocator)
        self.dtypes = Memo(lambda code: self.dtype(_DTYPE_NAMES[code]))

    def allocator(self, gpu: int) -> Allocator:
        """Makes an array from its shape, strides in elements, and dtype. `gpu` is -1 for the CPU."""
        raise UnsupportedError("Kiln allocates only for PyTorch, NumPy and CuPy; pass the outputs in")

    def dtype(self, name: str) -> Any:
        raise NotImplementedError

    def current_stream(self, gpu: int) -> int:
        return 0

    def export_array(self, array: Any) -> object:
        """A DLPack capsule whose data is ready on the current stream."""
        if not hasattr(array, "__dlpack__"):
            raise TypeError("it has no __dlpack__ method")
        kind, index = array.__dlpack_device__()
        stream = (self.current_stream(index) or _DLPACK_DEFAULT_STREAM) if kind in _DLPACK_GPUS else None
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # before DLPack 1.0
            return array.__dlpack__(stream=stream)


def _in_bytes(strides: tuple[int, ...], dtype: Any) -> tuple[int, ...]:
    return tuple(step * dtype.itemsize for step in strides)


class NumPy(Framework):
    @functools.cached_property
    def numpy(self) -> Any:
        """Imported late: a call with no arrays comes here too, and must work without NumPy."""
        return importlib.import_module("numpy")

    def allocator(self, gpu: int) -> Allocator:
        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
            return self.numpy.ndarray(shape, dtype, strides=_in_bytes(strides, dtype))

        return allocate if gpu < 0 else super().allocator(gpu)

    def dtype(self, name: str) -> Any:
        if name == "bfloat16" or name.startswith("float8"):
            raise UnsupportedError(
                f"an output is {'bf16' if name == 'bfloat16' else 'fp8'}, which NumPy lacks; pass it in"
            )
        return self.numpy.dtype(name)


class CuPy(NumPy):
    pools_scratch = True

    def __init__(self) -> None:
        super().__init__()
        self.cupy = importlib.import_module("cupy")

    def allocator(self, gpu: int) -> Allocator:
        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
            with self.cupy.cuda.Device(gpu):
                memory = self.cupy.empty(math.prod(shape), dtype).data
                return self.cupy.ndarray(shape, dtype, memory, _in_bytes(strides, dtype))

        return allocate if gpu >= 0 else super().allocator(gpu)

    def current_stream(self, gpu: int) -> int:
        with self.cupy.cuda.Device(gpu):
            return int(self.cupy.cuda.get_current_stream().ptr)


@functools.cache
def instance(kind: type[Framework]) -> Framework:
    return kind()
