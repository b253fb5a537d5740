"""Folders of results, named by all that went into them."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock


def root() -> Path:
    """Beside PyTorch's own builds."""
    folder = os.environ.get("TORCH_EXTENSIONS_DIR")
    if not folder:
        from torch.utils.cpp_extension import get_default_build_root

        folder = get_default_build_root()
    return Path(folder, "kiln").absolute()


def digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


def cached(kind: str, inputs: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` has filled for these inputs.

    One thread or process makes it while the others wait. It counts only once it is marked as complete, and
    the system frees the lock of a process that dies.
    """
    folder = root() / kind / digest(inputs)
    mark = folder / "complete"
    if not mark.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not mark.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                mark.touch()
    return folder
