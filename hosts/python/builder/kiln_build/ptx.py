"""PTX for the kernels that NVRTC cannot compile."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kiln_build import kernels
from kiln_build.errors import MANUAL, BuildError
from kiln_build.toolchain import compile_ir

_ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
_COMPARISONS = {
    b"<": operator.lt,
    b"<=": operator.le,
    b">": operator.gt,
    b">=": operator.ge,
    b"==": operator.eq,
    b"!=": operator.ne,
}
_USE_OF_ARCH = re.compile(
    rb"(?:def|defined)[\s(]+__CUDA_ARCH__|#endif.*|(?P<use>__CUDA_ARCH__)(?:[\s)]*([<>]=?|[=!]=)[\s(]*([1-9]\d*|0)\b)?"
)


def architectures(source: bytes, named: Sequence[int]) -> list[int]:
    """Those that need PTX of their own, since the source tells them from the one before. A kernel that is
    empty below sm_80, say, must not run so on a later GPU."""
    uses = {found.group(2, 3) for found in _USE_OF_ARCH.finditer(source) if found["use"]}
    if re.search(rb"\b(asm|__asm__)\b", source):  # PTX for an older GPU lacks the newer instructions
        uses |= {(b">=", b"800"), (b">=", b"900")}

    def answers(architecture: int) -> list[int]:
        return [
            _COMPARISONS[op](10 * architecture, int(number)) if op else architecture for op, number in uses
        ]

    first, *later = _ARCHITECTURES[min(named, default=0) >= 80 :]
    return [
        first,
        *(each for earlier, each in zip([first, *later], later) if answers(each) != answers(earlier)),
    ]


def version_flag(architecture: int) -> str:
    return f"--cuda-feature=+ptx{80 if architecture < 100 else 87}"


def from_ir(ir: str, wanted: Mapping[str, kernels.Description], architecture: int, folder: Path) -> str:
    """The other kernels become internal, and so cost no time."""

    def hidden(head: re.Match[str]) -> str:
        return head[0] if head[1] in wanted else f'define internal void @"{head[1]}"{head[2]}'

    heads = r'^define [\w ]*ptx_kernel void @"?([^"(]+)"?(\(.*?)(?: comdat)?(?= (?:!|\{))'
    target = ("-target", "nvptx64-nvidia-cuda", f"-march=sm_{architecture}", version_flag(architecture))
    output = folder / "unit.ptx"
    compile_ir(re.sub(heads, hidden, ir, flags=re.MULTILINE), output, *target, "-nogpulib", "-O3", "-S")
    return re.sub(r"\s*//.*", "", output.read_text("utf-8"))


def check(ptx: str, wanted: Mapping[str, kernels.Description], path: Path) -> None:
    """Raises unless each kernel is whole, and takes its parameters as the host passes them."""
    if lacking := re.search(r"^\.extern \.func[^\n]*?(_Z\w+)", ptx, re.MULTILINE):
        name = kernels.demangled(lacking[1])
        raise BuildError(f"{path}: a kernel calls {name}, which this file does not define. {MANUAL}")
    entries = dict(re.findall(r"\.entry ([\w$]+)\(([^)]*)\)", ptx))
    for symbol, kernel in wanted.items():
        if symbol not in entries:
            raise BuildError(f"{path}: only the host's side of this file has {kernels.demangled(symbol)}")
        parameters = re.findall(r"\.[busf](\d+) [^,[]*(?:\[(\d+)\])?", entries[symbol])
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in parameters]
        if sizes != kernel["sizes"]:
            raise BuildError(
                f"{path}: the parameters of {kernels.demangled(symbol)} have {kernel['sizes']} bytes "
                f"on the host, but {sizes} on the GPU"
            )
