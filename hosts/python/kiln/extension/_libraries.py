"""NVIDIA's functions, from the very libraries that PyTorch uses, so that handles and state are shared."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys

_ON_WINDOWS = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")


@functools.cache
def _libraries(is_drivers: bool) -> list[ctypes.CDLL]:
    found = []
    if is_drivers:
        with contextlib.suppress(OSError):
            found.append(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    elif sys.platform == "win32":
        find_loaded = ctypes.WinDLL("kernel32").GetModuleHandleW
        find_loaded.restype = ctypes.c_void_p
        names = [f"{library}64_{major}.dll" for library in _ON_WINDOWS for major in (*range(10, 20), 110)]
        found = [ctypes.CDLL(name, handle=handle) for name in names if (handle := find_loaded(name))]
    else:
        found.append(ctypes.CDLL(None))
        with contextlib.suppress(OSError):  # a search of this library covers those that it links
            found.append(ctypes.CDLL("libtorch_cuda.so", os.RTLD_NOLOAD))
    return found


def library_function(name: str) -> int:
    """The function's address, or 0."""
    for library in _libraries(bool(re.match("cu[A-Z]", name))):
        if hasattr(library, name):
            return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
    return 0
