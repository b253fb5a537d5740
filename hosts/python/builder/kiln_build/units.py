"""Compiles one source file into an object, which holds the description of its device side."""

from __future__ import annotations

import functools
import json
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from kiln import UnsupportedError
from kiln_build import dialect, headers, kernels, sources
from kiln_build.cache import cached
from kiln_build.errors import MANUAL, BuildError, compile_error
from kiln_build.flags import Flags
from kiln_build.toolchain import PACKAGE, Target, identity, installed, zig

_TO_IR = ("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o")

# Macros that change the precompiled headers. The rest are defined after those.
_EARLY_MACRO = re.compile(r"-D(__CUDA_NO_|CUDA_NO_|CUDA_API_|_FILE_OFFSET)")


@functools.cache
def _builder_identity() -> list[bytes]:
    return [
        (PACKAGE / f"{name}.py").read_bytes()
        for name in ("dialect", "headers", "kernels", "toolchain", "units")
    ]


class Compilation:
    def __init__(self, path: Path, flags: Flags, target: Target, is_cuda: bool) -> None:
        self.flags, self.target, self.is_cuda = flags, target, is_cuda
        self.sources = sources.read(path, flags.folders, list(flags.macros.values()))
        text = b"".join(self.sources.contents.values())
        # Only a file that names these depends on them. Both compilers must see the same values.
        unused = {
            name for name in ("TORCH_EXTENSION_NAME", *headers.version_macros()) if name.encode() not in text
        }
        macros = {**headers.version_macros(), **flags.macros}
        self.macros = [
            f"-D{name}={value}" for name, value in macros.items() if value is not None and name not in unused
        ]
        # CUB chooses its tuning, and names its namespace, by this number.
        self.ptx_architecture = 80 if min(flags.architectures, default=0) >= 80 else 75

    def object_folder(self) -> Path:
        """It holds `object.o`, and in `notes.json` what the user should know."""
        given = (self.macros, self.flags.standard, self.flags.clang, self.flags.nvrtc, self.ptx_architecture)
        tools = (identity(), _builder_identity(), headers.include_folder(), self.target, self.is_cuda)
        return cached("objects", (tools, given, self.sources.contents, self.sources.folders), self._make)

    def _language(self) -> list[str]:
        cuda = [
            f"--cuda-gpu-arch=sm_{self.ptx_architecture}",
            f"-D__CUDA_ARCH_LIST__={self.ptx_architecture}0",
            "-DCCCL_DISABLE_NVTX",
        ]
        early = filter(_EARLY_MACRO.match, self.macros)
        return [
            *headers.language_flags(self.target, self.is_cuda),
            *cuda * self.is_cuda,
            f"-std=gnu++{self.flags.standard}",
            "-O2",
            *self.flags.clang,
            *early,
        ]

    def _first_headers(self) -> list[str]:
        uses_torch = any(name != "omp.h" for name in self.sources.served)
        return headers.first_headers(self.is_cuda, uses_torch)

    def _clang(self, folder: Path, contents: dict[str, bytes], *flags: object) -> None:
        """Runs on a copy of the files."""
        headers.write_files(folder / "project", contents)
        headers.write_files(
            folder / "served", {name: str(headers.stand_in(name)).encode() for name in self.sources.served}
        )
        search = [*(f"-I{each}" for each in self.sources.folders), "-isystem../served"]
        try:
            zig("clang", *flags, *self.macros, *search, f"./{self.sources.main}", cwd=folder / "project")
        except BuildError as error:
            raise compile_error(error.log, self.sources.paths) from None
        finally:
            shutil.rmtree(folder / "project")
            shutil.rmtree(folder / "served", ignore_errors=True)

    def _host_pass(self, folder: Path, contents: dict[str, bytes], *flags: object) -> None:
        # As for CUDA 9.0, a launch passes each argument with its size.
        language = (
            self._language() + ["--cuda-host-only", "-Xclang", "-target-sdk-version=9.0"] * self.is_cuda
        )
        first = headers.precompiled(language, self._first_headers())
        self._clang(folder, contents, *language, "-include-pch", first, "-include", "assert.h", *flags)

    def _make(self, folder: Path) -> None:
        notes = []
        if self.is_cuda:
            notes = self._make_from_cuda(folder)
        elif self.sources.main.endswith(".c"):
            self._clang(
                folder,
                self.sources.contents,
                *self.target.flags(),
                "-w",
                "-O2",
                "-c",
                "-o",
                folder / "object.o",
            )
        else:
            self._host_pass(folder, self.sources.contents, "-c", "-o", folder / "object.o")
        (folder / "notes.json").write_text(json.dumps(notes))

    def _make_from_cuda(self, folder: Path) -> list[str]:
        for name, content in self.sources.contents.items():
            if dialect.uses_word(content, b"__managed__"):
                raise UnsupportedError(
                    f"{self.sources.paths[name]}: Kiln has no __managed__ variables. {MANUAL}"
                )
        contents = {name: dialect.with_tight_launches(text) for name, text in self.sources.contents.items()}
        ir_file, placeholder = folder / "host.ll", folder / "placeholder"
        placeholder.write_text(kernels.PLACEHOLDER)
        flags = [*_TO_IR, ir_file, "-Xclang", "-fcuda-include-gpubinary", "-Xclang", placeholder]
        while True:
            try:
                self._host_pass(
                    folder,
                    {name: dialect.without_device_bodies(text) for name, text in contents.items()},
                    *flags,
                )
                break
            except BuildError as error:
                if not dialect.mend(contents, error.log):
                    raise
        ir = ir_file.read_text("utf-8")
        description = {
            "files": {name: text.decode(errors="replace") for name, text in contents.items()},
            "folders": [f"{each}/" for each in self.sources.folders],
            "options": [*self.macros, *self.flags.nvrtc, *["--std=c++20"] * (self.flags.standard == 20)],
            "kernels": kernels.find_kernels(ir, self.target),
            "variables": kernels.find_variables(ir, self.target),
            "ptx": None,
        }
        notes = self._choose_compilers(folder, contents, description)
        ir_file.write_text(kernels.with_aliases(kernels.with_description(ir, description)), "utf-8")
        zig(
            "clang",
            *self.target.flags(),
            "-w",
            "-O1",
            "-ffunction-sections",
            "-fdata-sections",
            "-c",
            ir_file,
            "-o",
            folder / "object.o",
        )
        ir_file.unlink()
        return notes

    def _choose_compilers(
        self, folder: Path, contents: dict[str, bytes], description: kernels.Description
    ) -> list[str]:
        """Hands clang the kernels that NVRTC cannot take, and gives the reasons that the user could mend."""
        all_kernels, variables = description["kernels"], description["variables"]
        complaints = kernels.try_nvrtc(description)
        for_clang = {
            symbol
            for symbol, kernel in all_kernels.items()
            if not kernel["expression"] or symbol in complaints
        }
        if not for_clang:
            return []
        reasons = sorted({_first_error(text) for text in complaints.values()})
        try:
            wanted = {all_kernels[symbol]["name"] for symbol in for_clang}
            others = {kernel["name"] for kernel in all_kernels.values()} - wanted
            ir = self._device_pass(
                folder, {name: dialect.without_kernel_bodies(text, others) for name, text in contents.items()}
            )
            description["ptx"] = self._ptx(folder, ir, for_clang)
        except BuildError as error:
            raise BuildError(
                "\nNVRTC cannot compile it either: ".join([str(error), *reasons[:1]]), error.log
            ) from None
        # The two compilers' modules cannot share a variable. Names with __ are libdevice's tables.
        writable = re.findall(r"^@(?!__)([\w$]+) = [\w ]*addrspace\(1\) [\w ]*\bglobal\b", ir, re.MULTILINE)
        shared = {*writable, *(name for name, each in variables.items() if each["on_host"])}
        if any(len(re.findall(rf"\b{re.escape(name)}\b", description["ptx"])) > 1 for name in shared):
            for_clang = set(all_kernels)
            description["ptx"] = self._ptx(folder, self._device_pass(folder, contents), for_clang)
            for variable in variables.values():
                variable["expression"] = None
        for symbol in for_clang:
            all_kernels[symbol]["expression"] = None
        return [
            f"clang compiles a kernel of {self.sources.main} that NVRTC cannot: {reason}"
            for reason in reasons
        ]

    def _device_pass(self, folder: Path, contents: dict[str, bytes]) -> str:
        libdevice = installed("nvidia-nvvm", "nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
        is_fast = "--use_fast_math" in self.flags.nvrtc
        flushes = is_fast or "--ftz=true" in self.flags.nvrtc
        self._clang(
            folder,
            contents,
            *(*self._language(), "--cuda-device-only", "--cuda-feature=+ptx80"),
            *(flag for name in self._first_headers() for flag in ("-include", name)),
            *["-fgpu-approx-transcendentals"] * is_fast,
            *["-fgpu-flush-denormals-to-zero"] * flushes,
            *["-ffp-contract=off"] * ("--fmad=false" in self.flags.nvrtc),
            *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", libdevice),
            *(*_TO_IR, folder / "device.ll"),
        )
        return (folder / "device.ll").read_text("utf-8")

    def _ptx(self, folder: Path, ir: str, wanted: Collection[str]) -> str:
        """The other kernels become internal, and so cost no time."""

        def hidden(head: re.Match[str]) -> str:
            return head[0] if head[1] in wanted else f'define internal void @"{head[1]}"{head[2]}'

        ir = re.sub(
            r'^define [\w ]*ptx_kernel void @"?([^"(]+)"?(\(.*?)(?: comdat)?(?= (?:!|\{))',
            hidden,
            ir,
            flags=re.MULTILINE,
        )
        ir_file, ptx_file = folder / "device.ll", folder / "device.ptx"
        ir_file.write_text(ir, "utf-8")
        target = (
            "-target",
            "nvptx64-nvidia-cuda",
            f"-march=sm_{self.ptx_architecture}",
            "--cuda-feature=+ptx80",
        )
        zig("clang", "--no-default-config", *target, "-nogpulib", "-w", "-O3", "-S", ir_file, "-o", ptx_file)
        ir_file.unlink()
        ptx = re.sub(r"\s*//.*", "", ptx_file.read_text("utf-8"))
        if absent := set(wanted) - set(re.findall(r"\.entry ([\w$]+)", ptx)):
            name = kernels.demangled(min(absent))
            raise BuildError(
                f"{self.sources.paths[self.sources.main]}: only the host's side of this file has {name}"
            )
        if lacking := re.search(r"^\.extern \.func[^\n]*?(_Z\w+)", ptx, re.MULTILINE):
            path, name = self.sources.paths[self.sources.main], kernels.demangled(lacking[1])
            raise BuildError(f"{path}: a kernel calls {name}, which this file does not define. {MANUAL}")
        return ptx


def _first_error(complaint: str) -> str:
    return next(
        (line for line in complaint.splitlines() if re.search(r"\): .*error|fatal", line)),
        complaint.splitlines()[0],
    )
