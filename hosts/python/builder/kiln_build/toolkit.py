"""A folder that answers what build scripts ask of a CUDA Toolkit: where it is, and nvcc's version."""

from __future__ import annotations

import json
import re
from pathlib import Path

from kiln_build import standard_libraries
from kiln_build.cache import cached
from kiln_build.toolchain import LINUX, WINDOWS, installed, this_system, zig

_REFUSAL = "This program stands in for a compiler under `kiln with`, and only tells its version."

_SCRIPT = """\
#!/bin/sh
case $1 in
-V | --version) echo '%s' ;;
*) echo '%s' >&2 && exit 1 ;;
esac
"""

# Windows starts no script without a shell. This needs no C runtime.
_PROGRAM = """
#include <windows.h>
static void say(const char *text, DWORD stream, int status) {
    DWORD written;
    WriteFile(GetStdHandle(stream), text, lstrlenA(text), &written, 0);
    ExitProcess(status);
}
void start(void) {
    const char *end = GetCommandLineA() + lstrlenA(GetCommandLineA());
    if (!lstrcmpA(end - 3, " -V") || !lstrcmpA(end - 10, " --version"))
        say(%s, STD_OUTPUT_HANDLE, 0);
    say(%s, STD_ERROR_HANDLE, 1);
}
"""


def _write_programs(folder: Path, answer: str) -> None:
    if this_system() is LINUX:
        (folder / "nvcc").write_text(_SCRIPT % (answer, _REFUSAL))
        (folder / "nvcc").chmod(0o755)
        return
    program = WINDOWS.compile_c(_PROGRAM % (json.dumps(answer + "\n"), json.dumps(_REFUSAL + "\n")), folder)
    kernel32 = next(each for each in standard_libraries.files(WINDOWS) if "kernel32" in each.name)
    for name in ("nvcc", "cl"):  # several projects refuse to go on unless `where cl.exe` succeeds
        zig(
            "lld-link",
            "-entry:start",
            "-subsystem:console",
            "-nodefaultlib",
            program,
            kernel32,
            f"-out:{folder / name}.exe",
        )


def toolkit() -> Path:
    """It has PyTorch's own version of CUDA, since scripts compare the two."""
    found = re.search(
        r"^cuda\b.*'(\d+\.\d+)", installed("torch", "torch/version.py").read_text(), re.MULTILINE
    )
    version = found[1] if found else "13.0"
    answer = f"nvcc: Kiln stands in for it\nCuda compilation tools, release {version}, V{version}.0"

    def make(folder: Path) -> None:
        for name in ("bin", "include", "lib64"):
            (folder / name).mkdir()
        _write_programs(folder / "bin", answer)

    return cached("toolkit", (this_system().name, answer, Path(__file__).read_bytes()), make)
