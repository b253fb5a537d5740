"""Builds and loads unchanged PyTorch extensions, with no compiler installed. See docs/extensions.md.

Building needs the distribution kiln-build. What it has built needs only the other modules of this package.
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from kiln._errors import MissingError

__all__ = ["load", "load_inline"]


def _builder(module: str) -> ModuleType:
    try:
        importlib.import_module("kiln_build")
    except ModuleNotFoundError as error:
        raise MissingError("building an extension needs kiln-build: see docs/installing.md") from error
    return importlib.import_module(f"kiln_build.{module}")


def load(*args: Any, **kwargs: Any) -> Any:
    """Builds files and imports the result. It takes the arguments of torch.utils.cpp_extension.load."""
    return _builder("loaders").load(*args, **kwargs)


def load_inline(*args: Any, **kwargs: Any) -> Any:
    """The same for source in strings, with the arguments of torch.utils.cpp_extension.load_inline."""
    return _builder("loaders").load_inline(*args, **kwargs)
