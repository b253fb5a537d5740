"""Structured grids: loops, fields, a solver and plotfiles. docs/grid.md is the manual."""

from kiln.grid._boundaries import Boundary, Wall
from kiln.grid._fields import Box, Field, View
from kiln.grid._loops import Loop, Shared
from kiln.grid._plotfiles import Plot, read_plotfile, write_plotfile
from kiln.grid._solver import Convergence, solve

__all__ = [
    "Boundary",
    "Box",
    "Convergence",
    "Field",
    "Loop",
    "Plot",
    "Shared",
    "View",
    "Wall",
    "read_plotfile",
    "solve",
    "write_plotfile",
]
