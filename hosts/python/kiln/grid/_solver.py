"""The solver. docs/grid-solver.md is its manual."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kiln._call import call
from kiln._errors import InvalidError
from kiln._native import NEW
from kiln.grid._boundaries import Boundary, pack_boundaries
from kiln.grid._fields import Field, View, arguments_of, per_axis


@dataclass(frozen=True)
class Convergence:
    """The residuals are largest magnitudes. `removed_mean` is that of f, where u is free by a constant."""

    iterations: int
    residual: float
    first_residual: float
    removed_mean: float


def solve(
    u: Any,
    f: Any,
    *,
    spacing: float | Sequence[float],
    a: float = 0.0,
    b: float = 1.0,
    alpha: Any = None,
    beta: Sequence[Any] = (),
    boundary: Boundary | None = None,
    wall_values: Any = None,
    tolerance: float = 0.0,
    absolute_tolerance: float = 0.0,
    max_iterations: int = 200,
) -> Convergence:
    """Improves the guess `u` until a alpha u - b div(beta grad u) = f, on the CPU or the GPU.

    Each array is a `Field`, or has the axes (j, i) or (k, j, i). `spacing` and `beta` go in the order
    i, j, k. With no `boundary`, u is zero on the walls. With no tolerance, it goes as far as rounding allows.
    If it does not converge, it raises `kiln.FailedError`, and leaves `u` as it was.
    """
    if not isinstance(beta, Sequence) or len(beta) > 3:
        raise InvalidError("beta must be a sequence, with an array for the faces of each axis")
    operands = {"u": u, "f": f, "alpha": alpha, "wall_values": wall_values}
    operands.update(zip(("beta_i", "beta_j", "beta_k"), beta))
    arrays: dict[str, Any] = {}
    for name, array in operands.items():
        if isinstance(array, Field):
            arrays.update(arguments_of(array, name, f"{name}_layout"))
        else:
            arrays[name] = array.array if isinstance(array, View) else array
    report = call(
        "grid.solve",
        **arrays,
        a=a,
        b=b,
        spacing=per_axis("spacing", spacing),
        boundary=None if boundary is None else pack_boundaries(boundary, 1),
        tolerance=tolerance,
        absolute_tolerance=absolute_tolerance,
        max_iterations=max_iterations,
        report=NEW,
    )
    iterations, *figures = report.tolist()
    return Convergence(int(iterations), *figures)
