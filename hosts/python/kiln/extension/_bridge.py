"""What the C++ runtime inside a built extension asks of Python and PyTorch.

Built wheels look these names up, so each keeps its meaning for good. A new one raises VERSION.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from kiln._errors import UnsupportedError
from kiln._pytorch import PYTORCH, internals
from kiln._pytorch import allows_tf32 as allows_tf32
from kiln.extension import _dispatcher
from kiln.extension._classes import as_method as as_method
from kiln.extension._classes import blank_instance as blank_instance
from kiln.extension._classes import keep_alive as keep_alive
from kiln.extension._classes import new_class as new_class
from kiln.extension._classes import new_enum as new_enum
from kiln.extension._dispatcher import Library as Library
from kiln.extension._dispatcher import apply_function as apply_function
from kiln.extension._kernels import Unit as Unit
from kiln.extension._libraries import library_function as library_function

VERSION = 1


def require_version(version: int) -> None:
    if version > VERSION:
        raise UnsupportedError("this extension was built by a later kiln-build: upgrade kiln-kernels")


# ---- Values. The lists are in the order of the C++ enums. ----

Tensor, Parameter, Generator = torch.Tensor, torch.nn.Parameter, torch.Generator
dtype, device, cuda = torch.dtype, torch.device, torch.cuda
LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr)
MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


def is_numpy_bool(value: object) -> bool:
    return type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_")


def call_with_each(function: Callable[..., object], arguments: Sequence[object]) -> None:
    function(*arguments)


def submodule(parent: ModuleType, name: str, doc: str) -> ModuleType:
    full_name = f"{parent.__name__}.{name}"
    if not hasattr(parent, name):
        setattr(parent, name, ModuleType(full_name, doc))
    module = sys.modules[full_name] = getattr(parent, name)
    return module  # type: ignore[no-any-return]


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


# ---- Tensors ----

EXCHANGE = PYTORCH.exchange
count_dispatch_modes = internals._len_torch_dispatch_stack
TensorBase = internals.TensorBase
without_torch_function = internals.DisableTorchFunction
zero = internals.TensorBase.zero_
increment_version = torch.autograd.graph.increment_version


def _call_plainly(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """As in C++, which never meets a subclass's __torch_function__."""
    with without_torch_function():
        return function(*args, **kwargs)


def describe(tensor: torch.Tensor) -> tuple[object, ...]:
    """The address or None, the dtype, the device, the layout's number, the sizes and the strides."""
    if tensor.layout not in LAYOUTS:
        raise UnsupportedError(f"Kiln's extensions take no tensor of layout {tensor.layout}")
    is_strided = tensor.layout is torch.strided
    has_data = is_strided and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return (
        tensor.data_ptr() if has_data else None,
        tensor.dtype,
        str(tensor.device),
        LAYOUTS.index(tensor.layout),
        tensor.shape,
        tensor.stride() if is_strided else tensor.shape,
    )


def allocator(gpu: int) -> Callable[..., object]:
    if gpu >= 0:
        torch.cuda.init()
    return PYTORCH.allocator(gpu)


def suggest_memory_format(tensor: torch.Tensor) -> object:
    return _call_plainly(torch._prims_common.suggest_memory_format, tensor)


def from_blob(
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int] | None,
    dtype: torch.dtype,
    device: torch.device,
    owner: object,
) -> torch.Tensor:
    """The tensor's storage keeps `owner`, whose end runs the caller's deleter."""
    strides = torch.empty(sizes, device="meta").stride() if strides is None else strides
    if 0 in sizes:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)
    size = dtype.itemsize * (1 + sum((count - 1) * stride for count, stride in zip(sizes, strides)))
    if device.type == "cuda":
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        flat = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface, owner=owner), device=device
        )
        if flat.data_ptr() != address:  # PyTorch has made a copy
            raise RuntimeError(f"from_blob was told {flat.device}, but the data lies on another device")
    else:
        memory: Any = (ctypes.c_char * size).from_address(address)
        memory.owner = owner
        flat = torch.frombuffer(memory, dtype=torch.uint8)
    return flat.new_empty(0, dtype=dtype).set_(flat.untyped_storage(), 0, sizes, strides)


# ---- Ops and settings ----


def find_operator(name: str, overload: str) -> Callable[..., object]:
    return functools.partial(_call_plainly, _dispatcher.find_operator(name, overload))


def aten_operator(name: str) -> Callable[..., object]:
    packet, _, overload = name.partition(".")
    try:
        return _dispatcher.find_operator(f"aten::{packet}", overload)
    except AttributeError:
        raise UnsupportedError(
            f"the extension calls aten::{name}, which PyTorch {torch.__version__} lacks"
        ) from None


def call_functional(name: str, inputs: Sequence[torch.Tensor], keywords: dict[str, object]) -> object:
    return _call_plainly(getattr(torch.nn.functional, name), *inputs, **keywords)


below_autograd = internals._AutoDispatchBelowADInplaceOrView
below_autograd_alone = internals._AutoDispatchBelowAutograd
is_deterministic = internals._get_deterministic_algorithms


def alert_not_deterministic(caller: str) -> None:
    message = f"{caller} does not have a deterministic implementation, but use_deterministic_algorithms is on"
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)


# ---- CUDA. A build of PyTorch without it lacks these functions, and its public ones then say so. ----


def _of_cuda(name: str) -> Callable[..., Any]:
    return getattr(internals, f"_cuda_{name}", lambda *_: torch.cuda.init())


current_gpu = _of_cuda("getDevice")
exchange_gpu = _of_cuda("exchangeDevice")
restore_gpu = _of_cuda("maybeExchangeDevice")
blas_handle = torch.cuda.current_blas_handle


current_stream = _of_cuda("getCurrentRawStream")
_pooled_streams: dict[tuple[int, int], torch.cuda.Stream] = {}


def default_generator(gpu: int) -> torch.Generator:
    torch.cuda.init()
    return torch.cuda.default_generators[gpu]


def advance_philox(generator: torch.Generator, increment: int) -> tuple[int, int]:
    """The seed and the offset. PyTorch refuses this while a graph is captured, which would freeze them."""
    offset = generator.get_offset()
    generator.set_offset(offset + (increment + 3) // 4 * 4)
    return generator.initial_seed(), offset


def pool_stream(gpu: int, is_high_priority: bool) -> int:
    stream = torch.cuda.Stream(gpu, -is_high_priority)
    _pooled_streams[stream.cuda_stream, gpu] = stream
    return int(stream.cuda_stream)


def stream_at(address: int, gpu: int) -> torch.cuda.Stream:
    for stream in (torch.cuda.current_stream(gpu), torch.cuda.default_stream(gpu)):
        if stream.cuda_stream == address:
            return stream
    return _pooled_streams.get((address, gpu)) or torch.cuda.ExternalStream(address, gpu)
