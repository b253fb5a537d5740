"""Finds a file's kernels and variables in the IR of its host pass, and decides which compiler takes each."""

from __future__ import annotations

import ctypes
import functools
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import kiln
from kiln.extension._kernels import Unit
from kiln_build.cache import cached
from kiln_build.dialect import with_long_long
from kiln_build.linking import link_library
from kiln_build.toolchain import JOBS, LINUX, Target, identity, processors, this_system

Description = dict[str, Any]  # kiln/extension/_kernels.py has its form

PLACEHOLDER = "the description goes here"
_SYMBOL = r'(@"[^"]+"|@[\w.$]+)'
_NAMELESS = re.compile(r"'lambda|'unnamed|\$_\d|\)::|^(cub|thrust)::")


@functools.cache
def _demangler() -> Callable[..., bytes | None]:
    """The one in the C++ runtime that we link with anyway."""
    target = this_system()
    source = """char *__cxa_demangle(const char *, char *, void *, int *);
                char *demangle(const char *symbol) { return __cxa_demangle(symbol, 0, 0, 0); }"""

    def make(folder: Path) -> None:
        link_library(
            target, [target.compile_c(source, folder)], ["demangle"], folder / f"demangler{target.suffix}"
        )

    function = ctypes.CDLL(
        str(cached("demangler", (identity(), source), make) / f"demangler{target.suffix}")
    ).demangle
    function.restype = ctypes.c_char_p
    return function


def demangled(symbol: str) -> str:
    text = _demangler()(symbol.encode()) if symbol.startswith("_Z") else None
    return (text.decode() if text else symbol).replace("(anonymous namespace)::", "")


def _for_nvrtc(spelling: str, target: Target) -> str:
    """Inline namespaces have other names there."""
    spelling = re.sub(r"(?<=std::)__1::|(?<=cub::)CUB_\w+::", "", spelling)
    return with_long_long(spelling.encode()).decode() if target is LINUX else spelling


def _name_and_parameters(signature: str) -> tuple[str, str]:
    """Splits at the last bracket's partner. An extern "C" kernel has none."""
    depth = 0
    for index in reversed(range(len(signature) if signature.endswith(")") else 0)):
        depth += (signature[index] == ")") - (signature[index] == "(")
        if not depth:
            return signature[:index].removeprefix("void "), signature[index:]
    return signature, ""


def _registered(ir: str, kind: str) -> dict[str, str]:
    """Maps each name on the device to the symbol that stands for it on the host."""
    strings = dict(
        re.findall(r'^(@\d+) = private unnamed_addr constant \[\d+ x i8\] c"(.*)\\00"', ir, re.MULTILINE)
    )
    calls = re.findall(rf"call \w+ @__cudaRegister{kind}\(ptr %\w+, ptr {_SYMBOL}, ptr (@\d+)", ir)
    return {strings[name]: symbol for symbol, name in calls}


def find_kernels(ir: str, target: Target) -> dict[str, Description]:
    stubs = dict(re.findall(rf"^define [^@\n]*{_SYMBOL}(\(.*\n(?:(?!}}).*\n)*)", ir, re.MULTILINE))
    registered = _registered(ir, "Function")
    signatures = {
        symbol: _name_and_parameters(_for_nvrtc(demangled(symbol), target)) for symbol in registered
    }
    overloads = Counter(name for name, _ in signatures.values())
    kernels = {}
    for symbol, (name, parameters) in signatures.items():
        expression = name if overloads[name] == 1 else f"static_cast<void (*){parameters}>({name})"
        sizes = re.findall(r"@cudaSetupArgument\(ptr [^,]+, i64 (\d+)", stubs[registered[symbol]])
        kernels[symbol] = {
            "name": re.sub(r"\W", "_", name.partition("<")[0].rpartition("::")[2]),
            "expression": None if _NAMELESS.search(name) else expression,
            "sizes": [int(size) for size in sizes],
        }
    return kernels


def find_variables(ir: str, target: Target) -> dict[str, Description]:
    """Host code uses a variable if more than its definition and its registration name it."""
    variables = {}
    for name, symbol in _registered(ir, "Var").items():
        expression = _for_nvrtc(demangled(name), target)
        uses = re.findall(rf"^(?!@llvm\.).*{re.escape(symbol)}(?![\w.$])", ir, re.MULTILINE)
        short_name = expression.partition("<")[0].rpartition("::")[2]
        variables[name] = {"name": short_name, "expression": expression, "on_host": len(uses) > 2}
    return variables


def _architecture() -> int:
    """That of this machine's GPU, whose first launch then finds the kernel in the cache."""
    return next((row["architecture"] for row in kiln.report("devices") if row.get("architecture")), 120)


def nvrtc_versions() -> list[str]:
    return [row["version"] for row in kiln.report("libraries") if row["library"] == "nvrtc" and row["chosen"]]


def _samples(expressions: Mapping[str, str]) -> list[str]:
    """The symbols of a few instances, among whose template arguments is every type that any instance has."""
    seen: set[str] = set()
    chosen = []
    for symbol, expression in expressions.items():
        types = set(re.findall(r"\b(?!true\b|false\b)[A-Za-z_][\w ]*", expression))
        if not types <= seen:
            seen |= types
            chosen.append(symbol)
    return chosen


def try_nvrtc(description: Description) -> dict[str, str]:
    """Tries each kernel with each of its types. If that fails, all of its instances get NVRTC's complaint.

    What is built must run without clang, so this cannot wait for the first launch. With no NVRTC on this
    machine, the kernels are taken on trust.
    """
    families: dict[object, dict[str, str]] = {}
    for symbol, kernel in description["kernels"].items():
        if kernel["expression"]:
            family = re.sub(r"<.*>$", "", kernel["expression"])
            families.setdefault((family, len(kernel["sizes"])), {})[symbol] = kernel["expression"]
    unit, architecture = Unit(description), _architecture()

    def complaint(family: dict[str, str]) -> str | None:
        samples = _samples(family)
        try:
            with processors:
                if len(samples) == 1:
                    unit.prepare(samples[0], architecture)
                else:
                    unit.check(samples, architecture)
        except kiln.MissingError:
            return None
        except kiln.KilnError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(JOBS) as pool:
        outcomes = zip(families.values(), pool.map(complaint, families.values()))
        return {symbol: text for symbols, text in outcomes if text for symbol in symbols}


def with_description(ir: str, description: Description) -> str:
    """Puts it where clang embedded the placeholder, after its length."""
    packed = zlib.compress(json.dumps(description).encode(), 9)
    packed = len(packed).to_bytes(4, "little") + packed
    constant = f'[{len(packed)} x i8] c"\\{packed.hex(chr(92))}"'
    return re.sub(rf'\[\d+ x i8\] c"{PLACEHOLDER}(\\00)?"', lambda _: constant, ir, count=1)


def with_aliases(ir: str) -> str:
    """Under nvcc a stub has its kernel's own name, so a C++ file can declare it as a plain function."""
    public = set(re.findall(rf"^define (?:dso_local )?void {_SYMBOL}\(", ir, re.MULTILINE))
    stubs = {name: stub for name, stub in _registered(ir, "Function").items() if stub in public}
    return ir + "".join(f'@"{name}" = alias i8, ptr {stub}\n' for name, stub in stubs.items())
