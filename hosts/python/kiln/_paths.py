"""Where Kiln's binaries are, and where NVIDIA's may be."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from kiln._errors import MissingError

PACKAGE = Path(__file__).resolve().parent


def library_name(name: str) -> str:
    return f"{name}.dll" if sys.platform == "win32" else f"lib{name}.so"


def program_name() -> str:
    return "kiln.exe" if sys.platform == "win32" else "kiln"


def native_folder() -> Path:
    """The wheel's own binaries, or else the build of the checkout that this package is in."""
    folder = PACKAGE / "native"
    remedy = "Reinstall kiln-kernels"
    if not folder.is_dir() and PACKAGE.parent.parts[-2:] == ("hosts", "python"):
        folder = PACKAGE.parents[2] / "build" / ("windows" if sys.platform == "win32" else "linux")
        remedy = f"Run make in {PACKAGE.parents[2]}"
    for name in map(library_name, ("kiln", "kiln_shim")):
        if not (folder / name).is_file():
            raise MissingError(f"{folder / name} does not exist. {remedy}")
    return folder


def environment_folders() -> list[str]:
    """Where pip or conda may have put CUDA libraries, PyTorch's first.

    The rest of sys.path is left out: it includes the working directory, and libraries are code.
    """
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    folders = [str(Path(torch_file).parents[1])] if torch_file else []
    folders += [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    folders.append(sys.prefix)
    return [folder for folder in dict.fromkeys(folders) if os.path.isabs(folder) and os.path.isdir(folder)]
