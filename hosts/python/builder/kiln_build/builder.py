"""Builds one extension from its files."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from kiln import InvalidError, UnsupportedError
from kiln_build import flags, linking
from kiln_build.clang import Clang
from kiln_build.errors import BuildError
from kiln_build.toolchain import JOBS, Target
from kiln_build.units import object_folder

_HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_CUDA_SUFFIXES = (".cu", ".cuh")
_HEADER_SUFFIXES = (".h", ".hpp")


@dataclass
class Extension:
    name: str  # of the module, without its package
    sources: Sequence[Path]
    host_flags: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()


def _await(name: str, jobs: Sequence[Future[Path]], is_verbose: bool) -> None:
    """Shows a progress line, unless all comes from the cache at once."""
    is_terminal, shown = sys.stderr is not None and sys.stderr.isatty(), ""
    while True:
        done, waiting = wait(jobs, 0.5, FIRST_EXCEPTION)
        if not waiting or any(job.exception() for job in done):
            break
        line = f"kiln: building {name}: {len(done)} of {len(jobs)} files"
        if line != shown and (is_terminal or is_verbose):
            print(shown := line, end="\r" if is_terminal else "\n", file=sys.stderr, flush=True)
    if shown and is_terminal:
        print(" " * len(shown), end="\r", file=sys.stderr, flush=True)
    for job in done:
        job.result()


def build(extension: Extension, target: Target, is_verbose: bool = False, warns: bool = False) -> Path:
    """The library, which lies in the cache. With `warns`, each kernel that NVRTC refused is named."""
    if not (extension.name.isidentifier() and extension.name.isascii()):
        raise InvalidError(f"an extension's name must be a C identifier, not {extension.name!r}")
    paths = [each for each in dict.fromkeys(extension.sources) if each.suffix not in _HEADER_SUFFIXES]
    for path in paths:
        if path.suffix not in _HOST_SUFFIXES + _CUDA_SUFFIXES:
            raise UnsupportedError(f"{path}: Kiln builds C, C++ and CUDA files")
    if not paths:
        raise InvalidError(f"{extension.name} has no source file")
    named = [f"-DTORCH_EXTENSION_NAME={extension.name}"]

    def compiled(path: Path) -> Path:
        is_cuda = path.suffix in _CUDA_SUFFIXES
        given = (
            flags.for_cuda([*named, *extension.nvcc_flags])
            if is_cuda
            else flags.for_host([*named, *extension.host_flags])
        )
        return object_folder(Clang(path, given, target, is_cuda))

    pool = ThreadPoolExecutor(JOBS)
    try:
        jobs = [pool.submit(compiled, path) for path in paths]
        _await(extension.name, [*jobs, pool.submit(linking.runtime_object, target)], is_verbose)
        for note in dict.fromkeys(
            note for job in jobs for note in json.loads((job.result() / "notes.json").read_text())
        ):
            logging.getLogger("kiln").log(logging.WARNING if warns else logging.INFO, note)
        objects = {job.result() / "object.o": path for job, path in zip(jobs, paths)}
        return linking.link(extension.name, objects, extension.link_flags, target)
    except BuildError as error:
        if is_verbose:
            print(error.log, file=sys.stderr)
        raise
    finally:
        pool.shutdown(cancel_futures=True)
