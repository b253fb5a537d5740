"""Plotfiles in AMReX's format. docs/grid-plotfiles.md is their manual."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kiln._call import call
from kiln._errors import InvalidError
from kiln.grid._fields import Box, Field, arguments_of, per_axis


@dataclass(frozen=True)
class Plot:
    """What a plotfile holds beside its values. The tuples have an item for each of its dimensions."""

    time: float
    step: int
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    domain: Box
    components: int
    dtype: Any
    nodal: tuple[bool, ...]


def _joined(names: Sequence[str]) -> str:
    if isinstance(names, str):
        return names
    if any(len(name.split()) != 1 for name in names):
        raise InvalidError(f"each name must be one word, unlike those of {names!r}")
    return " ".join(names)


def write_plotfile(
    folder: str | os.PathLike[str],
    field: Field,
    names: Sequence[str],
    *,
    spacing: float | Sequence[float],
    origin: float | Sequence[float] = 0.0,
    time: float = 0.0,
    step: int = 0,
) -> None:
    """Writes a field, with a name for each component. An earlier plotfile stays whole until this one is."""
    call(
        "grid.write_plotfile",
        os.fspath(folder),
        **arguments_of(field, "data", "layout"),
        names=_joined(names),
        time=time,
        step=step,
        origin=per_axis("origin", origin),
        spacing=per_axis("spacing", spacing),
    )


def read_plotfile(
    folder: str | os.PathLike[str], field: Field | None = None, names: Sequence[str] | None = None
) -> Plot:
    """Fills the boxes of `field`, if there is one, with the components that are named, or with all."""
    torch = importlib.import_module("torch")
    reals, integers = (
        torch.empty(7, dtype=torch.float64, device="cpu"),
        torch.empty(13, dtype=torch.int64, device="cpu"),
    )
    call(
        "grid.read_plotfile",
        os.fspath(folder),
        **({} if field is None else arguments_of(field, "data", "layout")),
        names=None if names is None else _joined(names),
        reals=reals,
        integers=integers,
    )
    step, dimensions, components, element_bytes = integers[:4].tolist()
    origin, spacing = map(tuple, reals[1:].view(2, 3)[:, :dimensions].tolist())
    nodal, lo, hi = map(tuple, integers[4:].view(3, 3)[:, :dimensions].tolist())
    dtype = torch.float32 if element_bytes == 4 else torch.float64
    return Plot(
        reals[0].item(), step, origin, spacing, Box(lo, hi), components, dtype, tuple(map(bool, nodal))
    )
