"""The flags that a project wrote for g++, MSVC or nvcc, as flags for clang and NVRTC."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kiln import UnsupportedError

# What PyTorch's builder passes to nvcc.
_TORCH_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")

_TAKES_VALUE = re.compile(
    r"-[DUI]|-isystem|-include|--?(Xcompiler|compiler-options|Xptxas|ptxas-options|Xcudafe|Xfatbin|Xlinker|gencode|generate-code"
    r"|arch|gpu-architecture|code|ccbin|compiler-bindir|t|threads|maxrregcount|std|diag-suppress|default-stream"
    r"|split-compile|fmad|ftz|prec-div|prec-sqrt|x|rdc|compress-mode)"
)
_FOR_NVRTC = re.compile(
    r"--?(use_fast_math|extra-device-vectorization|restrict|(fmad|ftz|prec-div|prec-sqrt|maxrregcount)=\w+)"
)

# These bear on diagnostics, on debugging, or on a build that does not happen here.
_NEEDLESS_FOR_NVCC = re.compile(
    r"--?(O\d?|[gGvwW]|W\S+|lineinfo|generate-line-info|debug|device-debug|verbose|keep\S*|resource-usage|res-usage|m64|shared"
    r"|(expt-)?(relaxed-constexpr|extended-lambda)|allow-unsupported-compiler|use-local-env|disable-warnings|fPIC|fopenmp|l\w+"
    r"|forward-unknown-to-host-compiler|(Xptxas|ptxas-options|Xcudafe|Xfatbin|Xlinker|code|ccbin|compiler-bindir|t|threads"
    r"|diag-suppress|split-compile|x|rdc|compress-mode|static-global-template-stub|device-entity-has-hidden-visibility)=.*|t\d+|default-stream=(legacy|null))"
)
_FOR_CLANG = re.compile(
    r"-(m(?!64|cmodel)\S+|f(fast-math|no-fast-math|unroll-loops|wrapv|(un)?signed-char|fp-contract=\w+|no-math-errno))"
)
# These change what the source means, or which files it includes.
_REFUSED_FOR_HOST = re.compile(
    r"(-include|-imacros|-iquote|-idirafter|-Wp,-[DUI](?!_FORTIFY)|/FI|/Zp|-fshort-|-fpack-struct|-fsingle-precision).*|/J"
)


@dataclass
class Flags:
    macros: dict[str, str | None] = field(default_factory=dict)  # None undefines one
    folders: list[Path] = field(default_factory=list)
    standard: int = 17
    clang: list[str] = field(default_factory=list)
    nvrtc: list[str] = field(default_factory=list)
    architectures: list[int] = field(default_factory=list)

    def _add_common(self, flag: str) -> bool:
        """MSVC's spellings too."""
        if found := re.fullmatch(r"[-/]([DU])=?([^=]+)(?:=(.*))?", flag, re.DOTALL):
            self.macros[found[2]] = None if found[1] == "U" else "1" if found[3] is None else found[3]
        elif found := re.fullmatch(r"(?:[-/]I|-isystem|--include-path)=?(.+)", flag):
            self.folders.append(Path(found[1]))
        elif found := re.fullmatch(r"(?:--?|/)std[=:](?:c|gnu)\+\+(\w+)", flag):
            self.standard = 20 if found[1][0] == "2" or found[1] == "latest" else 17
        return bool(found)

    def add_host(self, flags: Iterable[str]) -> None:
        """The others are about warnings, debugging, optimization and OpenMP."""
        for flag in _joined(flags):
            if _REFUSED_FOR_HOST.fullmatch(flag):
                raise UnsupportedError(f"Kiln does not take the flag {flag}. Say the same in the source")
            if not self._add_common(flag) and _FOR_CLANG.fullmatch(flag):
                self.clang.append(flag)

    def add_nvcc(self, flags: Iterable[str]) -> None:
        for flag in _joined(flags):
            if host := re.fullmatch(r"--?(?:Xcompiler|compiler-options)=(.*)", flag):
                self.add_host(host[1].replace(",", " ").split())
            elif re.match(r"--?(gencode|generate-code|arch|gpu-architecture)=", flag):
                self.architectures += map(int, re.findall(r"(?:sm|compute)_(\d+)", flag))
            elif _FOR_NVRTC.fullmatch(flag):
                self.nvrtc.append("--" + flag.lstrip("-"))
            elif not self._add_common(flag) and not _NEEDLESS_FOR_NVCC.fullmatch(flag):
                raise UnsupportedError(
                    f"Kiln does not know what nvcc's flag {flag} would change, so it refuses it"
                )


def _joined(flags: Iterable[str]) -> Iterator[str]:
    """Each flag with its value, after a =."""
    words = iter(flags)
    for word in words:
        yield f"{word}={next(words, '')}" if _TAKES_VALUE.fullmatch(word) else word


def as_shell_splits(flags: Iterable[str]) -> list[str]:
    """PyTorch's `load` hands its flags to a shell, so one string may hold several, and quotes go."""
    return [word for flag in flags for word in shlex.split(re.sub(r"""\\(?!["'])""", r"\\\\", flag))]


def for_host(flags: Iterable[str]) -> Flags:
    made = Flags()
    made.add_host(flags)
    return made


def for_cuda(flags: Iterable[str]) -> Flags:
    made = Flags({f"__CUDA_NO_{name}__": "1" for name in _TORCH_MACROS})
    made.add_nvcc(flags)
    return made
