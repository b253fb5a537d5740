"""Clang and lld from the ziglang wheel, and the headers and libraries that they need for each system."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from kiln import MissingError, UnsupportedError
from kiln_build.errors import BuildError

PACKAGE = Path(__file__).resolve().parent
JOBS = int(os.environ["MAX_JOBS"]) if os.environ.get("MAX_JOBS", "").isdigit() else os.cpu_count()
JOBS = JOBS or 1
processors = threading.Semaphore(JOBS)


def installed(distribution: str, file: str) -> Path:
    try:
        return Path(str(importlib.metadata.distribution(distribution).locate_file(file)))
    except importlib.metadata.PackageNotFoundError:
        raise MissingError(
            f"kiln-build needs {distribution}. Install it again, as docs/installing.md says"
        ) from None


@functools.cache
def zig_folder() -> Path:
    return installed("ziglang", "ziglang")


def zig(*arguments: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """What the tool said. `clang`, `ld.lld` and `lld-link` are not public commands of zig, so its version is
    pinned."""
    # Clang would search these folders before ours, and the cache would not know.
    unwanted = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    env = {name: value for name, value in (env or os.environ).items() if name not in unwanted}
    with processors:
        done = subprocess.run(
            [str(zig_folder() / "zig"), *map(str, arguments)],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if done.returncode:
        raise BuildError(done.stdout or f"{arguments[0]} ended with status {done.returncode}", done.stdout)
    return done.stdout


def compile_ir(ir: str, output: Path, *flags: object) -> None:
    source = output.with_name("unit.ll")
    source.write_text(ir, "utf-8")
    zig("clang", "--no-default-config", *flags, "-w", source, "-o", output)
    source.unlink()


@functools.cache
def cuda_folders() -> list[Path]:
    """Clang's own headers for CUDA, which zig leaves out, then NVIDIA's."""
    wheels = ("nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")
    nvidia = [installed(name, "nvidia/cu13/include") for name in wheels]
    clang = installed("clangd", "clangd/data/lib/clang/22/include")
    return [clang, *dict.fromkeys(nvidia), nvidia[-1] / "cccl"]


@functools.cache
def identity() -> str:
    """Stands for the compiler, the headers and the builder in every key of the cache."""
    wheels = ("ziglang", "clangd", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")
    return repr([zig_folder(), cuda_folders(), *map(importlib.metadata.version, wheels)])


# As `ZIG_VERBOSE_CC=1 zig c++` shows them.
_LIBCXX = """
    _LIBCPP_ABI_VERSION=1 _LIBCPP_ABI_NAMESPACE=__1 _LIBCPP_HAS_THREADS=1 _LIBCPP_HAS_MONOTONIC_CLOCK
    _LIBCPP_HAS_TERMINAL _LIBCPP_HAS_MUSL_LIBC=0 _LIBCXXABI_DISABLE_VISIBILITY_ANNOTATIONS
    _LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS _LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0
    _LIBCPP_HAS_FILESYSTEM=1 _LIBCPP_HAS_RANDOM_DEVICE _LIBCPP_HAS_LOCALIZATION _LIBCPP_HAS_UNICODE
    _LIBCPP_HAS_WIDE_CHARACTERS
    _LIBCPP_HAS_NO_STD_MODULES _LIBCPP_PSTL_BACKEND_SERIAL _LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE
    _LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE
"""


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    zig_triple: str
    suffix: str  # of a module that every Python imports
    wheel_tag: str
    macros: str
    libc_folders: str

    def flags(self) -> list[str]:
        lib = zig_folder() / "lib"
        folders = ["libcxx/include", "libcxxabi/include", "include", "libunwind/include"]
        folders += [f"libc/include/{name}" for name in self.libc_folders.split()]
        return [
            *("--no-default-config", "-target", self.triple, "-nostdinc", "-nostdinc++"),
            *(["-fPIC"] if self is LINUX else []),
            *(f"-D{macro}" for macro in (_LIBCXX + self.macros).split()),
            *(f"-isystem{lib / folder}" for folder in folders),
        ]

    def compile_c(self, source: str, folder: Path) -> Path:
        (folder / "source.c").write_text(source)
        zig("clang", *self.flags(), "-w", "-O1", "-c", "source.c", "-o", "source.o", cwd=folder)
        return folder / "source.o"


LINUX = Target(
    "linux",
    "x86_64-unknown-linux-gnu",
    "x86_64-linux-gnu.2.28",
    ".abi3.so",
    "manylinux_2_28_x86_64",
    "__GLIBC_MINOR__=28 _LIBCPP_HAS_TIME_ZONE_DATABASE",
    "x86-linux-gnu generic-glibc x86-linux-any any-linux-any",
)
WINDOWS = Target(
    "windows",
    "x86_64-unknown-windows-gnu",
    "x86_64-windows-gnu",
    ".pyd",
    "win_amd64",
    "__MSVCRT_VERSION__=0xE00 _WIN32_WINNT=0x0a00 __CRT__NO_INLINE _USE_MATH_DEFINES",
    "x86_64-windows-gnu generic-mingw x86_64-windows-any any-windows-any",
)
TARGETS = {target.name: target for target in (LINUX, WINDOWS)}


def this_system() -> Target:
    if sys.platform not in ("linux", "win32") or platform.machine().lower() not in ("x86_64", "amd64"):
        raise UnsupportedError("kiln-build runs on Linux and Windows, on x86-64")
    return WINDOWS if sys.platform == "win32" else LINUX
