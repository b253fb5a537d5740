"""The Windows wheels, as a user gets them: installed by Windows' pip, beside PyTorch's and NVIDIA's."""

import json
import shutil
from pathlib import Path

import pytest

from systems import DEPS, ROOT, Windows, headers_in, link_or_copy, run

PYTHON = DEPS / "python-windows"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    windows = Windows(tmp_path_factory.mktemp("user"))
    windows.venv = windows.folder / "venv"
    windows.python = windows.venv / "Scripts/python.exe"
    windows.run(PYTHON / "python.exe", "-m", "venv", "--without-pip", windows.path(windows.venv))
    [pip] = PYTHON.glob("Lib/ensurepip/_bundled/pip-*.whl")
    wheels = [*ROOT.glob("dist/*-win_amd64.whl"), *ROOT.glob("dist/*-none-any.whl")]
    options = ("--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check")
    windows.run(windows.python, windows.path(pip / "pip"), "install", *options, *map(windows.path, wheels))

    packages = windows.venv / windows.site_packages
    shutil.copytree(windows.real_nvrtc("12.8"), packages, copy_function=link_or_copy, dirs_exist_ok=True)
    (packages / "frameworks.pth").write_text(windows.path(DEPS / "frameworks-windows"))
    # Wine 8 cannot answer what Intel's OpenMP asks about processors.
    windows.environment.update(KMP_AFFINITY="disabled", OMP_NUM_THREADS="1")
    windows.environment.pop("PYTHONPATH", None)
    return windows


def test_the_command_finds_the_nvrtc_of_its_environment(user):
    command = user.venv / "Scripts/kiln.exe"
    report = json.loads(user.run(command, "doctor", "--json"))
    [nvrtc] = [row for row in report["libraries"] if row["library"] == "nvrtc" and row["chosen"]]
    assert nvrtc["path"].startswith(user.path(user.venv))
    native = user.venv / user.site_packages / "kiln/native/kiln.exe"
    assert "(Kiln's Python environment)" in user.run(native, "doctor")
    assert len(report["plugins"]) == len(list(ROOT.glob("plugins/**/plugin.c")))
    assert [row["in_use"] for row in report["packages"]] == ["kiln-fla"]
    user.run(command, "no-such-command", status=2)


def test_numpy_pytorch_and_the_drop_ins_work(user):
    assert user.run(user.python, user.path(Path(__file__).with_name("as_a_user.py"))).strip() == "all is well"


def test_the_wheel_holds_the_binaries_that_were_tested(user):
    for file in [user.program, *user.build.glob("*.dll"), *user.build.glob("plugins/*.dll")]:
        run("cmp", file, user.venv / user.site_packages / "kiln/native" / file.relative_to(user.build))


def test_the_wheel_holds_every_header(user):
    assert headers_in(user.venv / user.site_packages / "kiln/native") == headers_in(ROOT / "core")
