"""Boundary conditions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kiln._errors import InvalidError

# In the order of kiln/grid.h.
_KINDS = (
    None,
    "periodic",
    "dirichlet",
    "neumann",
    "reflect_even",
    "reflect_odd",
    "extrapolate_constant",
    "extrapolate_linear",
)


@dataclass(frozen=True)
class Wall:
    """One side's condition. `value` is u there for "dirichlet", and its outward slope for "neumann"."""

    kind: str | None
    value: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise InvalidError(f"a wall's kind must be one of {_KINDS}, but is {self.kind!r}")
        if not hasattr(self.value, "__float__") or getattr(self.value, "ndim", 0) > 0:
            raise InvalidError(
                f"a wall's value must be one number, but is {self.value!r}. Those that vary go in wall_values"
            )


@dataclass(frozen=True)
class Boundary:
    """For each axis, a wall or its kind for both sides, or a pair of them for the low and the high side."""

    i: Wall | str | Sequence[Wall | str | None] | None = None
    j: Wall | str | Sequence[Wall | str | None] | None = None
    k: Wall | str | Sequence[Wall | str | None] | None = None


def _listed(given: Any, count: int) -> Sequence[Any]:
    return given if isinstance(given, Sequence) and not isinstance(given, str) else [given] * count


def _walls_of(boundary: Boundary) -> list[Wall]:
    if not isinstance(boundary, Boundary):
        raise InvalidError(f"expected a Boundary, but got {boundary!r}")
    walls = []
    for axis in (boundary.i, boundary.j, boundary.k):
        sides = _listed(axis, 2)
        if len(sides) != 2:
            raise InvalidError(f"an axis has two sides, unlike {axis!r}")
        walls += [side if isinstance(side, Wall) else Wall(side) for side in sides]
    return walls


def pack_boundaries(boundaries: Boundary | Sequence[Boundary], components: int) -> bytes:
    """As an array of kiln_boundary, from one for all components or one for each."""
    return b"".join(
        struct.pack(
            "6q6d", *(_KINDS.index(wall.kind) for wall in walls), *(float(wall.value) for wall in walls)
        )
        for walls in map(_walls_of, _listed(boundaries, components))
    )
