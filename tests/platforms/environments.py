"""Python environments as a user has them: outside the checkout, with PyTorch and little else."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

from systems import DEPS, ROOT, Windows, link_or_copy

VERSION = re.search(r'KILN_VERSION "(.*)"', (ROOT / "core/include/kiln/kiln.h").read_text())[1]
WHEELS = ROOT / "dist"


def stand_in_wheel(folder, name, version, files, entry_points=""):
    """Someone else's distribution."""
    wheel, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(wheel, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return wheel


class Environment:
    """A new virtual environment. It borrows pip and the named folders of build/deps, which saves copying."""

    def __init__(self, system, *borrowed):
        self.system, self.folder = system, system.folder / "venv"
        is_windows = isinstance(system, Windows)
        self.scripts = self.folder / ("Scripts" if is_windows else "bin")
        self.suffix = ".exe" if is_windows else ""
        for name in [name for name in system.environment if name.startswith(("PYTHON", "PIP_"))]:
            del system.environment[name]
        system.environment.update(
            PIP_CONFIG_FILE="nul" if is_windows else "/dev/null",
            PIP_NO_INDEX="1",
            PIP_NO_COMPILE="0",  # pip reads this as the value of --compile
            PIP_DISABLE_PIP_VERSION_CHECK="1",
            no_proxy="127.0.0.1",
            PYTHONUTF8="1",
            OMP_NUM_THREADS="1",
            KMP_AFFINITY="disabled",  # Wine 8 cannot answer what Intel's OpenMP asks about processors
        )
        system.set(TORCH_EXTENSIONS_DIR=ROOT / "build/caches/extensions")
        base = DEPS / "python-windows/python.exe" if is_windows else sys.executable
        system.run(base, "-m", "venv", "--without-pip", system.path(self.folder))
        [self.packages] = self.folder.glob("[Ll]ib/**/site-packages")
        self.borrow("pip", *borrowed)

    def add_pytorch(self):
        """With an NVRTC, as a CUDA build has."""
        if isinstance(self.system, Windows):
            self.borrow("frameworks-windows")
            nvrtc = self.system.real_nvrtc("12.8") / "nvidia"
            shutil.copytree(nvrtc, self.packages / "nvidia", copy_function=link_or_copy)
        else:
            self.borrow("pytorch-newest")
        return self

    def borrow(self, *names):
        with (self.packages / "borrowed.pth").open("a") as file:
            for name in names:
                folder = next((DEPS / name).glob("lib/*/site-packages"), DEPS / name)
                print(self.system.path(folder), file=file)

    def run(self, program, *arguments, **options):
        arguments = [self.system.path(each) if isinstance(each, Path) else each for each in arguments]
        return self.system.run(self.scripts / (program + self.suffix), *arguments, **options)

    def python(self, *arguments, **options):
        return self.run("python", *arguments, **options)

    def pip(self, *arguments, **options):
        return self.python("-m", "pip", *arguments, **options)

    def install(self, extra, wheels=WHEELS):
        """The manual's command."""
        self.pip("install", "--find-links", wheels, f"kiln-kernels[{extra}]=={VERSION}")

    def installed(self):
        return {folder.name.split("-")[0] for folder in self.packages.glob("*.dist-info")}

    def doctor(self, *arguments, **options):
        return json.loads(self.run("kiln", "doctor", "--json", *arguments, **options))
