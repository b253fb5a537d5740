"""Builds the binaries and puts them, with the headers, in the kiln-kernels wheel, under a true tag.

KILN_WHEEL_BUILD names a finished build folder, such as build/windows, to package instead.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_MANYLINUX = (2, 28)  # as PyTorch's wheels
ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
LINUX_FILES = ("kiln", "libkiln.so", "libkiln_shim.so")
WINDOWS_FILES = ("kiln.exe", "kiln.dll", "kiln_shim.dll")
# By the name of the build's folder. Any other has its dependencies in a folder of its own name.
INIH_LICENCES = {
    "linux": "/usr/share/doc/libinih-dev/copyright",
    "windows": "build/deps/mingw/licenses/inih.txt",
}


def has_inih(compiler: str) -> bool:
    found = subprocess.run([compiler, "-print-file-name=libinih.a"], capture_output=True, text=True)
    return os.path.isabs(found.stdout.strip())


def missing_tools() -> dict[str, str]:
    """Maps each tool that the build lacks to its Debian package."""
    compiler = shutil.which((os.environ.get("CC") or "cc").split()[0])
    present = {
        ("make", "make"): shutil.which("make"),
        ("a C compiler", "gcc"): compiler,
        ("Premake", "premake4"): shutil.which("premake5") or shutil.which("premake4"),
        ("inih's static library", "libinih-dev"): not compiler or has_inih(compiler),
    }
    return dict(tool for tool, found in present.items() if not found)


def build(root: Path) -> Path:
    if sys.platform == "win32":
        if not (root / "build" / "windows" / "kiln.dll").is_file():
            raise SystemExit(
                "Kiln's win_amd64 wheel needs no compiler; install that. To build from source, you need "
                "Premake 5, Visual Studio and inih, and must build first as docs/windows.md describes."
            )
        return root / "build" / "windows"
    if missing := missing_tools():
        raise SystemExit(
            f"Building Kiln from source needs {', '.join(missing)}. On Debian or Ubuntu: "
            f"apt install {' '.join(missing.values())}. Kiln's wheel needs none of these."
        )
    subprocess.run(["make", "-C", str(root), "wheel-binaries"], check=True)
    return root / "build" / "linux"


def linux_tag(binaries: list[Path]) -> str:
    """The binaries link only glibc, so the newest symbol version that they name decides."""
    contents = b"".join(binary.read_bytes() for binary in binaries)
    this_machine = sysconfig.get_platform().split("-", 1)[1].replace("-", "_")
    machine = ELF_MACHINES.get(int.from_bytes(contents[18:20], "little"), this_machine)
    versions = [(2, int(minor)) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", contents)]
    if b"\0GLIBC_ABI_DT_RELR\0" in contents:
        versions.append((2, 36))
    if not versions:
        return f"linux_{machine}"
    major, minor = max(OLDEST_MANYLINUX, *versions)
    return f"manylinux_{major}_{minor}_{machine}"


class NativeBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        finished = os.environ.get("KILN_WHEEL_BUILD")
        folder = root / finished if finished else build(root)
        if version == "editable":  # the package finds the checkout's build by itself
            return
        for_windows = (folder / "kiln.dll").is_file()
        binaries = [folder / name for name in (WINDOWS_FILES if for_windows else LINUX_FILES)]
        binaries += sorted(folder.glob("plugins/*.dll" if for_windows else "plugins/*.so"))
        files = {
            path: path.relative_to(folder).as_posix() for path in [*binaries, *folder.glob("tuning.ini")]
        }
        files.update(
            {path: path.relative_to(root / "core").as_posix() for path in root.glob("core/include/**/*.h")}
        )
        inih_licence = root / INIH_LICENCES.get(folder.name, f"build/deps/{folder.name}/licenses/inih.txt")
        if inih_licence.is_file():
            files[inih_licence] = "licenses/inih.txt"
        build_data["force_include"].update({str(path): f"kiln/native/{name}" for path, name in files.items()})
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{'win_amd64' if for_windows else linux_tag(binaries)}"
