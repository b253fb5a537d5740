"""Loops whose bodies are strings, for arrays on a GPU."""

from __future__ import annotations

import re
import sys
from typing import Any

from kiln._call import call
from kiln._errors import InvalidError
from kiln.grid._fields import Box, Field, View, doubles, three

_REDUCTIONS = ("sum", "min", "max", "all", "any")


def _callers_place() -> tuple[str, int]:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno


class Shared:
    """Constants, types, functions and globals for the loops that name it."""

    def __init__(self, text: str) -> None:
        self._source = (text, *_callers_place())

    def set(self, name: str, value: Any) -> None:
        """Copies a GPU array to a global of the same size in bytes, on that GPU, and waits."""
        call("grid.set_global", name, *self._source, value)

    def get(self, name: str, out: Any) -> Any:
        """Copies a global to the GPU array `out`, waits, and returns `out`."""
        call("grid.get_global", name, *self._source, out)
        return out


class Loop:
    """A body in CUDA C++ for each cell (i, j, k), with captures such as "out real y, value real a"."""

    def __init__(
        self, captures: str, body: str, *, shared: Shared | None = None, name: str = "unnamed"
    ) -> None:
        words = re.findall(r"[^\s(),;]+", captures)
        self._kinds = list(zip(words[::3], words[1::3]))
        if len(words) % 3:
            raise InvalidError(f"{name}: each capture needs a kind, a type and a name, unlike {captures!r}")
        self._given = [(kind, type_name) for kind, type_name in self._kinds if kind not in _REDUCTIONS]
        self._op = "grid.for" if len(self._given) == len(self._kinds) else "grid.reduce"
        self._name = name
        self._source = (name, captures, body, *_callers_place(), *(shared._source if shared else ()))

    def __call__(self, *args: Any, over: int | Box | View | Field | None = None, ghosts: int = 0) -> Any:
        """Takes an argument for each capture but the reductions, which it returns as a GPU array of fp64.

        `over` is a count, a box, a view or a field, and by default the first array. A field's boxes are
        visited with `ghosts` layers of their ghost cells.
        """
        if len(args) != len(self._given):
            raise InvalidError(f"{self._name} takes {len(self._given)} arguments, but got {len(args)}")
        arrays: list[View | Field] = []
        inputs: list[View | Field] = []
        outputs: list[View | Field] = []
        reals: list[float] = []
        integers: list[int] = []
        for (kind, type_name), arg in zip(self._given, args):
            if kind == "value":
                (integers if type_name.startswith("int") else reals).append(arg)
            else:
                arrays.append(arg if isinstance(arg, (View, Field)) else View(arg))
                (inputs if kind == "in" else outputs).append(arrays[-1])
        if not arrays:
            raise InvalidError(f"{self._name} needs an array, to tell which GPU it runs on")
        return call(
            self._op,
            *self._source,
            inputs=[_data_of(array) for array in inputs],
            outputs=[_data_of(array) for array in outputs],
            reals=doubles(f"{self._name}: its floating values", reals),
            integers=integers,
            **_placement(inputs + outputs),
            **_region(arrays[0] if over is None else over, ghosts),
        )


def _data_of(array: View | Field) -> Any:
    return array.data if isinstance(array, Field) else array.array


def _placement(arrays: list[View | Field]) -> dict[str, Any]:
    corners = [index for array in arrays for index in three(array.lo if isinstance(array, View) else ())]
    field = next((array for array in arrays if isinstance(array, Field)), None)
    if field is None:
        return {"corners": corners}
    return {
        "corners": corners,
        "layouts": [each._layout if isinstance(each, Field) else field._layout[:0] for each in arrays],
        "tables": [each._table if isinstance(each, Field) else field._table[:0] for each in arrays],
    }


def _region(over: int | Box | View | Field, ghosts: int) -> dict[str, Any]:
    if isinstance(over, Field):
        lo = [index - ghosts for index in over.domain.lo]
        hi = [index + on_edges + ghosts for index, on_edges in zip(over.domain.hi, three(over._nodal))]
        return {"lo": lo, "hi": hi, "ghosts": ghosts, "over": over._layout, "over_table": over._table}
    if isinstance(over, View) and not hasattr(over.array, "shape"):
        raise InvalidError(f"expected an array, but got a {type(over.array).__name__}")
    box = over.box if isinstance(over, View) else over if isinstance(over, Box) else Box([0], [over - 1])
    return {"lo": box.lo, "hi": box.hi, "ghosts": ghosts}
