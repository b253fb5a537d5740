"""Which `fla` Python imports: kiln-fla's, or the real one, to which it yields. This imports neither."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from kiln import _entry_points

PRIVATE_FOLDER = "kiln_fla"


def _packages() -> Iterator[ModuleSpec]:
    """Each package named fla, in the order of import. A folder that uninstalling left behind is none."""
    for finder in sys.meta_path:
        is_path_finder: bool = finder is PathFinder
        for path in ([entry] for entry in _entry_points.trusted_path()) if is_path_finder else [None]:
            spec = finder.find_spec("fla", path) if hasattr(finder, "find_spec") else None
            if spec and spec.origin:
                yield spec


def _folder(spec: ModuleSpec) -> Path:
    return Path(spec.origin or "").parent


def _is_ours(spec: ModuleSpec) -> bool:
    return (_folder(spec) / "_kiln_ops.py").is_file()


def find_real() -> ModuleSpec | None:
    return next((spec for spec in _packages() if not _is_ours(spec)), None)


def diagnose() -> dict[str, str | None] | None:
    """The row of `kiln doctor`, or None without kiln-fla."""
    packages, real = list(_packages()), find_real()
    if not any(map(_is_ours, packages)):
        return None
    row: dict[str, str | None] = {"package": "fla", "in_use": "kiln-fla", "path": str(_folder(packages[0]))}
    # A checkout that was put ahead on the path does not yield.
    if not real or (_is_ours(packages[0]) and _folder(packages[0]).parent.name != PRIVATE_FOLDER):
        return row | {"note": None}
    lack = "" if importlib.util.find_spec("triton") else " Its ops need Triton, which is not installed."
    note = (
        f"kiln-fla yields to it.{lack} To use Kiln's kernels: pip uninstall fla-core flash-linear-attention"
    )
    return row | {"in_use": "the real FLA", "path": str(_folder(real)), "note": note}
