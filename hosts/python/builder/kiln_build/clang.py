"""Clang's passes over one source file. Each runs on a copy of the file and of its headers."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from kiln_build import headers, ptx, sources
from kiln_build.errors import BuildError, compile_error
from kiln_build.flags import Flags
from kiln_build.toolchain import Target, installed, zig

Contents = dict[str, bytes]

_TO_IR = ("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o")

# Macros that change the precompiled headers. The rest are defined after those.
_EARLY_MACRO = re.compile(r"-D(__CUDA_NO_|CUDA_NO_|CUDA_API_|_FILE_OFFSET)")
# nvcc keeps these from kernels.
_HOST_ARITHMETIC = re.compile(r"math|fp-contract")


class Clang:
    def __init__(self, path: Path, flags: Flags, target: Target, is_cuda: bool) -> None:
        self.flags, self.target, self.is_cuda = flags, target, is_cuda
        self.sources = sources.read(path, flags.folders, list(flags.macros.values()))
        text = b"".join([*self.sources.contents.values(), repr(list(flags.macros.values())).encode()])
        # Only a file that names these depends on them. Both compilers must see the same values.
        versions = headers.version_macros()
        unused = {name for name in ("TORCH_EXTENSION_NAME", *versions) if name.encode() not in text}
        self.macros = [
            f"-D{name}={value}"
            for name, value in {**versions, **flags.macros}.items()
            if value is not None and name not in unused
        ]
        self.architectures = ptx.architectures(text, flags.architectures) if is_cuda else []

    def _language(self, is_for_host: bool = True) -> list[str]:
        return [
            *headers.language_flags(self.target, self.is_cuda),
            f"-std=gnu++{self.flags.standard}",
            "-O2",
            *(each for each in self.flags.clang if is_for_host or not _HOST_ARITHMETIC.search(each)),
            *filter(_EARLY_MACRO.match, self.macros),
        ]

    def _first_headers(self) -> list[str]:
        uses_torch = any(name not in headers.OF_GCC for name in self.sources.served)
        return headers.first_headers(self.is_cuda, uses_torch)

    def _run(self, folder: Path, contents: Contents, *flags: object) -> None:
        served = {name: str(headers.stand_in(name)).encode() for name in self.sources.served}
        if self.is_cuda:  # CUB chooses its tuning, and names its namespace, by these numbers
            listed = ",".join(f"{each}0" for each in self.architectures)
            served["kiln_list.h"] = f"#undef __CUDA_ARCH_LIST__\n#define __CUDA_ARCH_LIST__ {listed}".encode()
            flags += ("-include", "kiln_list.h")
        headers.write_files(folder / "project", contents)
        headers.write_files(folder / "served", served)
        search = [*(f"-I{each}" for each in self.sources.folders), "-isystem../served"]
        try:
            zig(
                "clang",
                *flags,
                *self.macros,
                *search,
                f"./{self.sources.main}",
                cwd=folder / "project",
            )
        except BuildError as error:
            raise compile_error(error.log, self.sources.paths) from None
        finally:
            shutil.rmtree(folder / "project")
            shutil.rmtree(folder / "served", ignore_errors=True)

    def _run_for_host(self, folder: Path, contents: Contents, *flags: object) -> None:
        # As for CUDA 9.0, a launch passes each argument with its size.
        language = (
            self._language() + ["--cuda-host-only", "-Xclang", "-target-sdk-version=9.0"] * self.is_cuda
        )
        first = headers.precompiled(language, self._first_headers())
        self._run(folder, contents, *language, "-include-pch", first, "-include", "assert.h", *flags)

    def make_object(self, output: Path) -> None:
        """From C or C++."""
        if self.sources.main.endswith(".c"):
            self._run(
                output.parent, self.sources.contents, *self.target.flags(), "-w", "-O2", "-c", "-o", output
            )
        else:
            self._run_for_host(output.parent, self.sources.contents, "-c", "-o", output)

    def host_ir(self, folder: Path, contents: Contents, fat_binary: str) -> str:
        (folder / "fat").write_text(fat_binary)
        embedded = ("-Xclang", "-fcuda-include-gpubinary", "-Xclang", folder / "fat")
        self._run_for_host(folder, contents, *embedded, *_TO_IR, folder / "unit.ll")
        return (folder / "unit.ll").read_text("utf-8")

    def device_ir(self, folder: Path, contents: Contents, architecture: int) -> str:
        libdevice = installed("nvidia-nvvm", "nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
        is_fast = "--use_fast_math" in self.flags.nvrtc
        flushes = is_fast or "--ftz=true" in self.flags.nvrtc
        self._run(
            folder,
            contents,
            *self._language(is_for_host=False),
            *("--cuda-device-only", f"--cuda-gpu-arch=sm_{architecture}", ptx.version_flag(architecture)),
            *(flag for name in self._first_headers() for flag in ("-include", name)),
            *["-fgpu-approx-transcendentals"] * is_fast,
            *["-fgpu-flush-denormals-to-zero"] * flushes,
            *["-ffp-contract=off"] * ("--fmad=false" in self.flags.nvrtc),
            *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", libdevice),
            *(*_TO_IR, folder / "unit.ll"),
        )
        return (folder / "unit.ll").read_text("utf-8")
