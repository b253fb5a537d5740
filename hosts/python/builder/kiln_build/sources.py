"""One source file with all of the project's files that it includes.

The compiler sees only a copy of these, so their content alone decides what it makes.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kiln import MissingError
from kiln_build.headers import stand_in

# Conditions are not evaluated. A macro that holds a file's name may be included too.
_INCLUDE = re.compile(rb'(?:#\s*include|__has_include\s*\(|#\s*define\s+\w+\s)\s*([<"])([^\n">]{1,1000})[">]')


@dataclass
class Sources:
    contents: dict[str, bytes]  # by names that start at the files' common folder; the first is the main file
    paths: dict[str, Path]
    folders: list[str]  # the include folders that served, by such names
    served: list[str]  # the headers for which we have stand-ins

    @property
    def main(self) -> str:
        return next(iter(self.contents))


def _is_replaced(folder: Path) -> bool:
    """Some projects name the folders of PyTorch, pybind11, Python, the Toolkit or the system."""
    return any(
        (folder / name).is_file()
        for name in ("ATen/ATen.h", "pybind11/pybind11.h", "Python.h", "cuda_runtime.h", "stdio.h")
    )


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _parts(path: Path) -> tuple[str, ...]:
    """With a drive as a plain folder."""
    return (re.sub(r"\W", "", path.anchor) or "root", *path.parts[1:])


def read(main: Path, include_folders: Sequence[Path], macro_values: Sequence[str | None] = ()) -> Sources:
    folders = [_absolute(each) for each in include_folders if not _is_replaced(each)]
    order, contents, used, served = [_absolute(main)], {}, set(), set()
    named = "".join(f"#include {value}\n" for value in macro_values).encode()
    for path in order:
        try:
            contents[path] = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        except OSError as error:
            raise MissingError(f"cannot read {path}: {error.strerror}") from error
        for quote, spelt in _INCLUDE.findall(named + contents[path]):
            name = os.fsdecode(spelt)
            places = [path.parent] * (quote == b'"') + folders
            place = next((each for each in places if os.path.isfile(each / name)), None)
            if place and _absolute(place / name) not in order:
                order.append(_absolute(place / name))
            if place:
                used.add(place)
            elif stand_in(name):
                served.add(name)
    folders = list(dict.fromkeys(each for each in folders if each in used))
    levels = zip(*(_parts(each) for each in (*folders, *(path.parent for path in order))))
    depth = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    names = {path: "/".join(_parts(path)[depth:]) for path in (*order, *folders)}
    return Sources(
        {names[path]: contents[path] for path in order},
        {names[path]: path for path in order},
        [names[folder] or "." for folder in folders],
        sorted(served),
    )
