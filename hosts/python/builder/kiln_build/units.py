"""Compiles one source file into an object, which holds the description of its device side."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path

from kiln import UnsupportedError, __version__
from kiln_build import dialect, headers, kernels, ptx
from kiln_build.cache import cached
from kiln_build.clang import Clang, Contents
from kiln_build.errors import MANUAL, BuildError
from kiln_build.kernels import Description
from kiln_build.toolchain import LINUX, PACKAGE, compile_ir, identity


@functools.cache
def _builder_identity() -> list[bytes]:
    names = ("clang", "dialect", "headers", "kernels", "ptx", "toolchain", "units")
    return [(PACKAGE / f"{name}.py").read_bytes() for name in names]


def object_folder(unit: Clang) -> Path:
    """It holds `object.o`, and in `notes.json` what the user should know."""

    def make(folder: Path) -> None:
        notes = []
        if unit.is_cuda:
            notes = _make_from_cuda(unit, folder)
        else:
            unit.make_object(folder / "object.o")
        (folder / "notes.json").write_text(json.dumps(notes))

    given = (unit.macros, unit.flags.standard, unit.flags.clang, unit.flags.nvrtc, unit.architectures)
    judge = unit.is_cuda and (__version__, kernels.nvrtc_versions())  # of which kernels need clang
    tools = (identity(), _builder_identity(), headers.include_folder(), unit.target, judge)
    return cached("objects", (tools, given, unit.sources.contents, unit.sources.folders), make)


def _make_from_cuda(unit: Clang, folder: Path) -> list[str]:
    for name, content in unit.sources.contents.items():
        if dialect.uses_word(content, b"__managed__"):
            raise UnsupportedError(f"{unit.sources.paths[name]}: Kiln has no __managed__ variables. {MANUAL}")
    contents = {name: dialect.for_both_compilers(text) for name, text in unit.sources.contents.items()}
    ir = _host_pass(unit, folder, contents)
    description = _describe(unit, contents, ir)
    notes = _choose_compilers(unit, folder, contents, description)
    flags = ("-O1", "-ffunction-sections", "-fdata-sections", "-c")
    ir = kernels.with_aliases(kernels.with_description(ir, description))
    compile_ir(ir, folder / "object.o", *unit.target.flags(), *flags)
    return notes


def _host_pass(unit: Clang, folder: Path, contents: Contents) -> str:
    """Mends `contents` until clang takes them."""
    while True:
        try:
            heads = {name: dialect.without_device_bodies(text) for name, text in contents.items()}
            return unit.host_ir(folder, heads, kernels.PLACEHOLDER)
        except BuildError as error:
            if not dialect.mend(contents, error.log):
                raise


def _describe(unit: Clang, contents: Contents, ir: str) -> Description:
    def for_nvrtc(text: bytes) -> str:
        return (dialect.with_long_long(text) if unit.target is LINUX else text).decode(errors="replace")

    macros = [for_nvrtc(each.encode()) for each in unit.macros]
    return {
        "files": {name: for_nvrtc(text) for name, text in contents.items()},
        "folders": [f"{each}/" for each in unit.sources.folders],
        "options": [*macros, *unit.flags.nvrtc, *["--std=c++20"] * (unit.flags.standard == 20)],
        "kernels": kernels.find_kernels(ir, unit.target),
        "variables": kernels.find_variables(ir, unit.target),
        "ptx": None,
    }


def _choose_compilers(unit: Clang, folder: Path, contents: Contents, description: Description) -> list[str]:
    """Hands clang the kernels that NVRTC cannot take, and gives the reasons that the user could mend."""
    complaints = kernels.try_nvrtc(description)
    reasons = sorted({_first_error(text) for text in complaints.values()})
    for symbol in complaints:
        description["kernels"][symbol]["expression"] = None
    try:
        if not all(kernel["expression"] for kernel in description["kernels"].values()):
            _add_ptx(unit, folder, contents, description)
    except BuildError as error:
        message = "\nNVRTC cannot compile it either: ".join([str(error), *reasons[:1]])
        raise BuildError(message, error.log) from None
    if not kernels.nvrtc_versions():
        return [
            "no NVRTC was found to try the kernels, so one that needs clang will fail at its first launch"
        ]
    return [f"clang compiles a kernel of {unit.sources.main} that NVRTC cannot: {each}" for each in reasons]


def _add_ptx(unit: Clang, folder: Path, contents: Contents, description: Description) -> None:
    """For the kernels with no expression. The two compilers' modules cannot share a variable, so if those
    kernels use one that changes, clang takes the whole file."""
    all_kernels, variables = description["kernels"], description["variables"]
    wanted = {symbol: kernel for symbol, kernel in all_kernels.items() if not kernel["expression"]}
    others = {each["name"] for each in all_kernels.values()} - {each["name"] for each in wanted.values()}
    needed = {name: dialect.without_kernel_bodies(text, others) for name, text in contents.items()}
    texts = {}
    for architecture in unit.architectures:
        ir = unit.device_ir(folder, needed, architecture)
        text = texts[architecture] = ptx.from_ir(ir, wanted, architecture, folder)
        ptx.check(text, wanted, unit.sources.paths[unit.sources.main])
        # Names with __ are libdevice's tables.
        writable = re.findall(r"^@(?!__)([\w$]+) = [\w ]*addrspace\(1\) [\w ]*\bglobal\b", ir, re.MULTILINE)
        changing = {*writable, *(name for name, each in variables.items() if each["on_host"])}
        if any(len(re.findall(rf"\b{re.escape(name)}\b", text)) > 1 for name in changing):
            for each in (*all_kernels.values(), *variables.values()):
                each["expression"] = None
            if len(wanted) < len(all_kernels):
                return _add_ptx(unit, folder, contents, description)
    description.update(ptx=texts.pop(unit.architectures[0]), later_ptx=texts)


def _first_error(complaint: str) -> str:
    lines = complaint.splitlines()
    return next((line for line in lines if re.search(r"\): .*error|fatal", line)), lines[0])
