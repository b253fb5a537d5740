"""`load` and `load_inline`, with the arguments of torch.utils.cpp_extension's."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Optional, Union

from kiln import InvalidError, UnsupportedError
from kiln_build import headers
from kiln_build.builder import Extension, build
from kiln_build.cache import cached
from kiln_build.flags import as_shell_splits
from kiln_build.toolchain import this_system

FilePath = Union[str, "os.PathLike[str]"]
Strings = Optional[Sequence[str]]

_modules: dict[Path, ModuleType] = {}


def _listed(given: FilePath | Sequence[FilePath] | None) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, (str, os.PathLike)) else given or [])]


def _imported(name: str, library: Path) -> ModuleType:
    if library not in _modules:
        spec = importlib.util.spec_from_file_location(
            name, library, loader=ExtensionFileLoader(name, str(library))
        )
        assert spec
        _modules[library] = importlib.util.module_from_spec(spec)
    sys.modules[name] = _modules[library]
    return _modules[library]


def load(
    name: str,
    sources: FilePath | Sequence[FilePath],
    extra_cflags: Strings = None,
    extra_cuda_cflags: Strings = None,
    extra_sycl_cflags: Strings = None,
    extra_ldflags: Strings = None,
    extra_include_paths: Sequence[FilePath] | None = None,
    build_directory: FilePath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> ModuleType | str:
    """Gives the module, or without `is_python_module` the library's path, which is in Kiln's cache."""
    if is_standalone or with_sycl:
        raise UnsupportedError("Kiln builds neither standalone programs nor SYCL")
    folders = [f"-I{each}" for each in _listed(extra_include_paths)]
    extension = Extension(
        name,
        [Path(each) for each in _listed(sources)],
        [*folders, *as_shell_splits(_listed(extra_cflags))],
        [*folders, *as_shell_splits(_listed(extra_cuda_cflags))],
        as_shell_splits(_listed(extra_ldflags)),
    )
    library = build(extension, this_system(), is_verbose=verbose, warns=verbose)
    if is_python_module:
        return _imported(name, library)
    ctypes.PyDLL(str(library)).kiln_start()
    return str(library)


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Strings = None,
    extra_cuda_cflags: Strings = None,
    extra_sycl_cflags: Strings = None,
    extra_ldflags: Strings = None,
    extra_include_paths: Sequence[FilePath] | None = None,
    build_directory: FilePath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
) -> ModuleType | str:
    def text_of(parts: list[str], *included: str) -> bytes:
        first = [] if no_implicit_headers else [f"#include <{each}>" for each in included]
        return "\n".join([*first, *parts, ""]).encode()

    host = _listed(cpp_sources)
    if functions is not None:
        docs = functions if isinstance(functions, Mapping) else {each: each for each in _listed(functions)}
        if not all(isinstance(each, str) and each.isidentifier() for each in docs):
            raise InvalidError(f"functions must be the names of C++ functions, not {functions!r}")
        bindings = [
            f'm.def("{each}", {each}, {json.dumps(doc, ensure_ascii=False)});' for each, doc in docs.items()
        ]
        host += ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *bindings, "}"]
    files = {"main.cpp": text_of(host, "torch/extension.h")}
    if cuda_sources:
        files["cuda.cu"] = text_of(_listed(cuda_sources), "torch/types.h", "cuda.h", "cuda_runtime.h")
    folder = cached("inline", files, lambda folder: headers.write_files(folder, files))
    return load(
        name,
        [folder / each for each in files],
        extra_cflags,
        extra_cuda_cflags,
        extra_ldflags=extra_ldflags,
        extra_include_paths=extra_include_paths,
        verbose=verbose,
        with_sycl=with_sycl or bool(sycl_sources),
        is_python_module=is_python_module,
    )
