"""Plugin folders that installed distributions name in the entry point group "kiln.plugins"."""

from __future__ import annotations

import importlib.machinery
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

GROUP = "kiln.plugins"


def trusted_path() -> list[str]:
    """sys.path without the working directory, since plugins are code."""
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    return [
        entry
        for entry in dict.fromkeys(sys.path)
        if os.path.isabs(entry) and (entry != here or Path(entry).name in ("site-packages", "dist-packages"))
    ]


def _declaring_distributions(search_path: list[str]) -> Iterator[Path]:
    """Reading the files directly spares most processes the import of importlib.metadata, which is slow."""
    seen = set()
    for entry in search_path:
        try:
            names = sorted(name for name in os.listdir(entry) if name.endswith((".dist-info", ".egg-info")))
        except OSError:
            continue
        for name in names:
            project = name.rpartition(".")[0].partition("-")[0].lower()
            if project in seen:
                continue
            seen.add(project)
            try:
                if GROUP.encode() in Path(entry, name, "entry_points.txt").read_bytes():
                    yield Path(entry, name)
            except OSError:
                continue


def _folders_of(package: str, search_path: list[str]) -> list[str]:
    """Imports nothing: the package probably imports PyTorch, and may call Kiln."""
    top, *inner = package.split(".")
    for finder in sys.meta_path:
        is_path_finder: bool = finder is importlib.machinery.PathFinder
        spec = (
            finder.find_spec(top, search_path if is_path_finder else None)
            if hasattr(finder, "find_spec")
            else None
        )
        if spec:
            folders = (os.path.join(root, *inner) for root in spec.submodule_search_locations or ())
            return [folder for folder in folders if os.path.isdir(folder)]
    return []


def plugin_folders() -> list[str]:
    search_path = trusted_path()
    folders = []
    for metadata in _declaring_distributions(search_path):
        from importlib.metadata import PathDistribution

        try:
            packages = [
                point.value for point in PathDistribution(metadata).entry_points if point.group == GROUP
            ]
        except (TypeError, ValueError) as error:
            logging.getLogger("kiln").warning("cannot read the entry points of %s: %s", metadata, error)
            continue
        for package in packages:
            found = (
                _folders_of(package, search_path) if all(map(str.isidentifier, package.split("."))) else []
            )
            if not found:
                logging.getLogger("kiln").warning(
                    "%s names %r in its %s entry points, but no such package is installed",
                    metadata,
                    package,
                    GROUP,
                )
            folders += found
    return folders
