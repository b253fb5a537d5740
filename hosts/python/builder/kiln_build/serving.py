"""Serves torch.utils.cpp_extension and its setuptools commands, under `kiln with` and `kiln build`."""

from __future__ import annotations

import functools
import inspect
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

import kiln
from kiln_build import loaders
from kiln_build.builder import Extension, build
from kiln_build.toolchain import TARGETS, Target, this_system
from kiln_build.toolkit import toolkit

WHEEL_TARGET = "KILN_WHEEL_TARGET"  # `kiln build` sets it


def _target() -> Target:
    return TARGETS[os.environ[WHEEL_TARGET]] if WHEEL_TARGET in os.environ else this_system()


class TorchExtension(setuptools.Extension):
    pass


def torch_extension(
    name: str, sources: Sequence[loaders.FilePath], *args: Any, **kwargs: Any
) -> TorchExtension:
    if kwargs.pop("dlink", False) or kwargs.pop("dlink_libraries", None):
        raise kiln.UnsupportedError(f"{name}: Kiln does not link device code across files")
    return TorchExtension(name, [os.fspath(each) for each in sources], *args, **kwargs)


def _is_ours(extension: setuptools.Extension) -> bool:
    return isinstance(extension, TorchExtension) or any(
        os.fspath(each).endswith(".cu") for each in extension.sources
    )


def _plugin_name(distribution: setuptools.Distribution) -> str:
    return re.sub(r"^(?=[^a-z])", "x", re.sub(r"[^a-z0-9]+", "_", distribution.get_name().lower()))[:40]


def _as_kiln_extension(extension: Any) -> Extension:
    given = extension.extra_compile_args
    host, nvcc = (given.get("cxx", []), given.get("nvcc", [])) if isinstance(given, dict) else (given, given)
    if WHEEL_TARGET in os.environ:  # a wheel is for other processors too
        host, nvcc = ([flag.replace("-march=native", "-m64") for flag in each] for each in (host, nvcc))
    common = [f"-I{folder}" for folder in extension.include_dirs]
    common += [f"-D{name}={1 if value is None else value}" for name, value in extension.define_macros]
    common += [f"-U{name}" for name in extension.undef_macros]
    linked = [
        *(f"-L{each}" for each in extension.library_dirs),
        *(f"-l{each}" for each in extension.libraries),
    ]
    return Extension(
        extension.name.rpartition(".")[2],
        [Path(each) for each in extension.sources],
        ["-DNDEBUG", *common, *host],  # Python's own flags have the first
        [*common, *nvcc],
        [*linked, *extension.extra_objects, *extension.extra_link_args],
    )


class BuildExtension(build_ext):
    """Leaves an extension that is not PyTorch's, such as Cython's, to the system's compiler."""

    no_python_abi_suffix = False

    @classmethod
    def with_options(cls, no_python_abi_suffix: bool = False, **_: object) -> type[BuildExtension]:
        return type(cls.__name__, (cls,), {"no_python_abi_suffix": no_python_abi_suffix})

    def __init__(self, dist: setuptools.Distribution, **options: Any) -> None:
        super().__init__(dist)
        self.no_python_abi_suffix = options.get("no_python_abi_suffix", self.no_python_abi_suffix)

    def get_ext_filename(self, fullname: str) -> str:
        if fullname not in self.ext_map or not _is_ours(self.ext_map[fullname]):
            return str(super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]
        suffix = _target().suffix
        return os.path.join(*fullname.split(".")) + (
            suffix.removeprefix(".abi3") if self.no_python_abi_suffix else suffix
        )

    def build_extension(self, ext: setuptools.Extension) -> None:
        if not _is_ours(ext) and WHEEL_TARGET in os.environ:
            raise SystemExit(
                f"kiln: {ext.name} is no PyTorch extension, so no one wheel can serve every Python"
            )
        if not _is_ours(ext):
            super().build_extension(ext)
            return
        try:
            library = build(_as_kiln_extension(ext), _target(), warns=True)
        except kiln.KilnError as error:
            raise SystemExit(f"kiln: {error}") from error
        destination = Path(self.get_ext_fullpath(ext.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # a running program may have it mapped
        shutil.copyfile(library, destination)

    def run(self) -> None:
        super().run()
        if WHEEL_TARGET in os.environ:
            name = _plugin_name(self.distribution)
            marker = Path(self.build_lib, f"{name}_kiln", f"{name}.extension")
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text("".join(f"{each.name}\n" for each in self.extensions if _is_ours(each)))


class _WheelForEveryPython(bdist_wheel):
    """It also replaces a project's own command, which may download a wheel that nvcc built."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", _target().wheel_tag


def _adopt(distribution: Any) -> None:
    if not any(map(_is_ours, distribution.ext_modules or [])):
        return
    command = distribution.get_command_class("build_ext")
    if not issubclass(command, BuildExtension):
        distribution.cmdclass["build_ext"] = (
            BuildExtension if command is build_ext else type("build_ext", (BuildExtension, command), {})
        )
    extras = ""
    if WHEEL_TARGET in os.environ:
        distribution.cmdclass["bdist_wheel"] = _WheelForEveryPython
        extras = "[headers-cu12,headers-cu13]"
    requirements = [*(distribution.install_requires or []), f"kiln-kernels{extras}>={kiln.__version__}"]
    distribution.install_requires = distribution.metadata.install_requires = requirements
    if WHEEL_TARGET in os.environ and not isinstance(distribution.entry_points, str):
        name = _plugin_name(distribution)
        points = dict(distribution.entry_points or {})
        distribution.entry_points = {
            **points,
            "kiln.plugins": [*points.get("kiln.plugins", []), f"{name}_kiln = {name}_kiln"],
        }


def _assume_gpu() -> None:
    """Many scripts leave their kernels out on a machine with no GPU, but a wheel is for other machines."""
    import torch

    if not torch.cuda.is_available():
        torch.cuda.is_available = lambda: True
        torch.cuda.get_device_capability = lambda device=None: (8, 0)


def _in_order_of(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch 2.7 put new parameters between the old ones."""
    names = list(inspect.signature(theirs).parameters)

    @functools.wraps(ours)
    def loader(*args: Any, **kwargs: Any) -> Any:
        return ours(**dict(zip(names, args)), **kwargs)

    return loader


def serve(module: Any) -> None:
    module.load = _in_order_of(module.load, loaders.load)
    module.load_inline = _in_order_of(module.load_inline, loaders.load_inline)
    module.CUDAExtension = module.CppExtension = torch_extension
    module.BuildExtension = BuildExtension
    module.CUDA_HOME = str(toolkit())
    run_commands = setuptools.Distribution.run_commands

    def adopt_and_run(distribution: setuptools.Distribution) -> None:
        _adopt(distribution)
        run_commands(distribution)

    setuptools.Distribution.run_commands = adopt_and_run  # type: ignore[method-assign,assignment]
    if WHEEL_TARGET in os.environ:
        _assume_gpu()
