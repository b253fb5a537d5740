"""Runs the command that KILN_CLI names, such as `wine build/windows/kiln.exe`."""

import copy
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEFAULT = ROOT / "build" / "linux" / "kiln"
*LAUNCHER, PROGRAM = shlex.split(os.environ.get("KILN_CLI", ""), posix=os.name != "nt") or [DEFAULT]
PROGRAM = Path(PROGRAM).resolve()


class Kiln:
    """The command, in a folder of its own and away from the user's settings."""

    def __init__(self, folder):
        self.folder = folder
        self.program = PROGRAM
        self.suffix = ".dll" if PROGRAM.suffix == ".exe" else ".so"
        self.launcher = LAUNCHER
        self.through_cmd = None
        self.options = []
        self.environment = {
            **os.environ,
            "KILN_CACHE": str(folder / "cache"),
            "XDG_CONFIG_HOME": str(folder / "home"),
            "APPDATA": str(folder / "home"),
        }
        self.environment.pop("KILN_CONFIG", None)

    def __call__(self, *arguments, status=0, **streams):
        done = subprocess.run(
            [*self.launcher, *(self.through_cmd or [self.program]), *arguments, *self.options],
            cwd=self.folder,
            env=self.environment,
            encoding="utf-8",
            check=False,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        assert done.returncode == status or (status is None and done.returncode in (0, 1)), (
            done.stdout,
            done.stderr,
        )
        return done

    def emulated(self, architecture="sm_120", seed=1):
        """The same command on the emulator."""
        if self.suffix == ".dll":
            pytest.skip("the emulator is for Linux")
        twin = copy.copy(self)
        twin.launcher = [ROOT / "tools" / "emulate", "--arch", architecture, "--seed", str(seed)]
        return twin

    def use_home_under_wine(self):
        """Wine resets APPDATA as it starts, so its cmd has to set it. Arguments then pass through cmd."""
        if LAUNCHER and self.suffix == ".dll":
            home, program = (f"Z:{each}".replace("/", "\\") for each in (self.folder / "home", PROGRAM))
            self.through_cmd = ["cmd", "/c", "set", f"APPDATA={home}&&", program]

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def refuses(self, *arguments, status=1):
        """The one line that the command fails with."""
        done = self(*arguments, status=status)
        (line,) = done.stderr.splitlines()
        assert line.startswith("kiln: ")
        assert not done.stdout
        return line


@pytest.fixture
def kiln(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Kiln(tmp_path)


@pytest.fixture
def probe(kiln):
    """The command on the CPU, with the plugin of tests/fixtures/probe.c."""
    Path("more").mkdir()
    shutil.copy(PROGRAM.parent / "tests" / "fixtures" / f"probe{kiln.suffix}", "more")
    kiln.options = ["--set", "plugins.path=more", "--device", "cpu"]
    return kiln


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return json.loads(Kiln(tmp_path_factory.mktemp("doctor"))("doctor", "--json").stdout)


@pytest.fixture
def nvrtc(machine):
    if not any(each["library"] == "nvrtc" and each["chosen"] for each in machine["libraries"]):
        pytest.skip("no NVRTC")


@pytest.fixture
def gpu(machine):
    """Its architecture."""
    if not machine["devices"]:
        pytest.skip("no GPU")
    return machine["devices"][0]["architecture"]


@pytest.fixture
def posix():
    if PROGRAM.suffix == ".exe":
        pytest.skip("for POSIX systems")


@pytest.fixture
def nvjitlink(machine, nvrtc):
    """Its major version."""
    chosen = [each for each in machine["libraries"] if each["library"] == "nvJitLink" and each["chosen"]]
    if not chosen:
        pytest.skip("no nvJitLink")
    return int(chosen[0]["version"].partition(".")[0])


@pytest.fixture
def cc():
    """Runs a C compiler for the command's system."""
    compiler = os.environ.get("MINGW", "x86_64-w64-mingw32") + "-gcc" if PROGRAM.suffix == ".exe" else "cc"
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    return lambda *arguments: subprocess.run([compiler, *arguments], check=True)
