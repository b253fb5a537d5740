"""`kiln with` and `kiln build`."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kiln import FailedError, InvalidError, MissingError
from kiln_build.toolchain import PACKAGE, TARGETS, this_system
from kiln_build.toolkit import toolkit

_MAKE_WHEEL = (
    "import sys; from setuptools.build_meta import __legacy__ as backend; backend.build_wheel(sys.argv[1])"
)


def _environment() -> dict[str, str]:
    """A real Toolkit stays in sight, since other programs may need it."""
    home = toolkit()
    return {
        "CUDA_HOME": str(home),
        **os.environ,
        "PATH": os.pathsep.join(filter(None, [os.environ.get("PATH"), str(home / "bin")])),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE / "site"), os.environ.get("PYTHONPATH")])),
    }


def run_with(command: Sequence[str]) -> int:
    environment = _environment()
    program = shutil.which(command[0], path=environment["PATH"])
    if not program:
        raise MissingError(f"there is no program named {command[0]}")
    if sys.platform == "win32":  # its exec does not wait for the new program
        return subprocess.call([program, *command[1:]], env=environment)
    os.execve(program, list(command), environment)


def build_wheel(folder: Path, target: str, out: Path) -> Path:
    if not (folder / "setup.py").is_file():
        raise InvalidError(f"{folder} has no setup.py, so nothing in it describes an extension")
    with tempfile.TemporaryDirectory() as scratch:
        # What an earlier build left in the project's own build folder must not reach the wheel.
        settings = Path(scratch, "setup.cfg")
        settings.write_text(f"[build]\nbuild_base = {Path(scratch, 'build')}\n".replace("%", "%%"), "utf-8")
        environment = {
            "FORCE_CUDA": "1",
            **_environment(),
            "DIST_EXTRA_CONFIG": str(settings),
            "KILN_WHEEL_TARGET": target,
        }
        made = subprocess.run(
            [sys.executable, "-c", _MAKE_WHEEL, scratch],
            cwd=folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            check=False,
        )
        if made.returncode:
            raise FailedError(f"the wheel of {folder} did not build")
        wheel = next(Path(scratch).glob("*.whl"))
        if not wheel.name.endswith(f"-py3-none-{TARGETS[target].wheel_tag}.whl"):
            raise InvalidError(
                f"{folder / 'setup.py'} declares no PyTorch extension. It may need a variable to be set"
            )
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, out))


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"kiln {arguments[0]}")
    if arguments[0] == "with":
        parser.description = "Run a command, with torch.utils.cpp_extension served by Kiln."
        parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: python train.py")
        command = parser.parse_args(arguments[1:]).command
        command = command[command[:1] == ["--"] :]
        return (
            run_with(command) if command else parser.error("name a command, as in: kiln with python train.py")
        )
    parser.description = "Make a project's wheel, which serves every Python, PyTorch and GPU."
    parser.add_argument("folder", type=Path, help="the one with setup.py")
    parser.add_argument(
        "--target", choices=TARGETS, default=this_system().name, help="the system (default: this one)"
    )
    parser.add_argument("--out", type=Path, default=Path("dist"), help="where the wheel goes (default: dist)")
    options = parser.parse_args(arguments[1:])
    print(build_wheel(options.folder, options.target, options.out))
    return 0
