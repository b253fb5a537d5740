"""Kiln's kernels, on the arrays of PyTorch, NumPy, CuPy or any other library that speaks DLPack."""

from kiln import extension, link
from kiln._call import call
from kiln._errors import FailedError, InvalidError, KilnError, MissingError, UnsupportedError
from kiln._kernel import Kernel, add_source
from kiln._native import NEW
from kiln._runtime import configure, report, trace
from kiln._runtime import open as open  # not in __all__, where it would hide the builtin
from kiln._schemas import Param, Schema, ops, schema

__version__ = "0.2.0"

__all__ = [
    "NEW",
    "FailedError",
    "InvalidError",
    "Kernel",
    "KilnError",
    "MissingError",
    "Param",
    "Schema",
    "UnsupportedError",
    "add_source",
    "call",
    "configure",
    "extension",
    "link",
    "ops",
    "report",
    "schema",
    "trace",
]
