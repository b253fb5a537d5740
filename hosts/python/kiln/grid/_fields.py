"""Boxes, and the arrays that lie on them."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kiln._call import call
from kiln._errors import InvalidError
from kiln.grid._boundaries import Boundary, pack_boundaries


def doubles(name: str, values: Sequence[Any]) -> bytes:
    try:
        return struct.pack(f"{len(values)}d", *values)
    except struct.error:
        raise InvalidError(f"{name} must be numbers, but are {values}") from None


def _for_each_axis(value: Any, axes: int) -> Any:
    """An array with no axes, such as `x[1] - x[0]`, is one value, though it has `__len__`."""
    return value if hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 else [value] * axes


def per_axis(name: str, value: Any) -> bytes:
    """Three doubles, from one for all axes or one for each."""
    return doubles(f"the items of {name}", three(_for_each_axis(value, 3)))


def three(numbers: Sequence[Any]) -> tuple[Any, ...]:
    if len(numbers) > 3:
        raise InvalidError(f"a grid has at most 3 axes, but {tuple(numbers)} has {len(numbers)}")
    return (*numbers, 0, 0, 0)[:3]


@dataclass(frozen=True)
class Box:
    """The cells from `lo` to `hi`, both included, each given as (i), (i, j) or (i, j, k)."""

    lo: Sequence[int]
    hi: Sequence[int]


@dataclass(frozen=True)
class View:
    """An array whose first cell is `lo` rather than (0, 0, 0). Its last axes are (component, k, j, i)."""

    array: Any
    lo: Sequence[int] = ()

    @property
    def box(self) -> Box:
        lo, lengths = three(self.lo), (*reversed(self.array.shape), 1, 1, 1)
        return Box(lo, [first + length - 1 for first, length in zip(lo, lengths)])


class Field:
    """Zeros on boxes that lie in `domain` and share no cell, each with `ghosts` layers of ghost cells.

    `data`, a PyTorch tensor, holds them all. `periodic` and `nodal` have a bool for each axis, or just one.
    Along a nodal axis the values lie on the cells' edges, so a box has one more of them.
    """

    def __init__(
        self,
        domain: Box,
        boxes: Sequence[Box] | None = None,
        *,
        periodic: bool | Sequence[bool] = (),
        ghosts: int = 0,
        components: int = 1,
        dtype: Any = None,
        device: Any = "cuda",
        nodal: bool | Sequence[bool] = (),
    ) -> None:
        torch = importlib.import_module("torch")
        dtype = dtype or torch.float64
        names = {torch.float32: "f32", torch.float64: "f64", torch.int32: "i32", torch.int64: "i64"}
        corners = [three(box.lo) + three(box.hi) for box in ([domain] if boxes is None else boxes)]
        self.domain = domain
        self._nodal = [int(on_edges) for on_edges in _for_each_axis(nodal, len(domain.lo))]
        self._layout, parts, elements = importlib.import_module("kiln.torch").bind("grid.layout")(
            [index for corner in corners for index in corner],
            domain.lo,
            domain.hi,
            [int(wraps) for wraps in _for_each_axis(periodic, len(domain.lo))],
            len(domain.lo),
            ghosts,
            names.get(dtype, str(dtype)),
            components,
            nodal=self._nodal,
        )
        self._parts = parts.tolist()
        self._table = self._layout.to(device)
        self.data = torch.zeros((components, int(elements)), dtype=dtype, device=device)

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, number: int) -> View:
        """One box with its ghost cells, as a view of `data`."""
        *corners, start, stride_j, stride_k = self._parts[number]
        lengths = [corners[3 + axis] - corners[axis] + 1 for axis in (2, 1, 0)]
        strides = (self.data.stride(0), stride_k, stride_j, 1)
        return View(self.data.as_strided((len(self.data), *lengths), strides, start), corners[:3])

    def exchange(self) -> None:
        """Fills each ghost cell that lies on a cell of some box, or on its periodic image."""
        call("grid.exchange", self.data, self._layout, self._table)

    def fill(
        self,
        boundary: Boundary | Sequence[Boundary],
        *,
        spacing: float | Sequence[float] = 1.0,
        wall_values: Field | None = None,
    ) -> None:
        """Exchanges, and fills the ghost cells beyond the walls, with one boundary or one a component.

        The first ghost cells of `wall_values` beyond a wall, or its nodes on one, add to the wall's value.
        """
        call(
            "grid.exchange",
            self.data,
            self._layout,
            self._table,
            boundaries=pack_boundaries(boundary, len(self.data)),
            spacing=per_axis("spacing", spacing),
            **({} if wall_values is None else arguments_of(wall_values, "wall_values", "wall_layout")),
        )

    def copy_from(self, source: Field) -> None:
        """Copies a field with other boxes or ghost cells, wherever both have a box."""
        call("grid.copy", self.data, self._layout, **arguments_of(source, "source", "source_layout"))


def arguments_of(field: Field, data: str, layout: str) -> dict[str, Any]:
    """A field as the two parameters of an op that have these names."""
    if not isinstance(field, Field):
        raise InvalidError(f"{data} must be a Field, but is a {type(field).__name__}")
    return {data: field.data, layout: field._layout}
