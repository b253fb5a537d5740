"""What the wheels hold, and what their names promise."""

import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from environments import VERSION, WHEELS, Environment
from systems import DEPS, ROOT, headers_in, run

PLUGINS = {file.parent.name for file in ROOT.glob("plugins/**/plugin.c")}
TAGS = {"linux": f"manylinux_2_28_{platform.machine()}", "windows": "win_amd64"}


def unpacked(system):
    zipfile.ZipFile(WHEELS / f"kiln_kernels-{VERSION}-py3-none-{TAGS[system.name]}.whl").extractall(
        system.folder
    )
    return system.folder / "kiln/native"


def test_the_wheel_holds_every_plugin_and_header_and_inihs_licence(system):
    native = unpacked(system)
    assert {file.stem for file in native.glob("plugins/*")} == PLUGINS
    assert headers_in(native) == headers_in(ROOT / "core")
    assert "Ben Hoyt" in (native / "licenses/inih.txt").read_text()


def test_the_windows_wheel_holds_the_binaries_that_were_tested(windows):
    native = unpacked(windows)
    for file in [windows.program, *windows.build.glob("*.dll"), *windows.build.glob("plugins/*.dll")]:
        run("cmp", file, native / file.relative_to(windows.build))


def test_the_linux_wheel_needs_only_glibc_2_28_and_passes_the_self_test(linux):
    native = unpacked(linux)
    libraries = [*native.rglob("*.so")]
    needs = run("readelf", "--dynamic", "--version-info", native / "kiln", *libraries)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
    for library in re.findall(r"Shared library: \[(.*)\]", needs):
        assert re.match(r"(libc|libm|libdl|libpthread)\.so|ld-linux", library)
    exports = set(re.findall(r" [A-Z] (\w+)", run("nm", "--dynamic", "--defined-only", *libraries)))
    assert exports == {"kiln_get_api", "kiln_plugin_entry", "kiln_shim_start"}
    (native / "kiln").chmod(0o755)
    assert " 0 failed" in linux.run(native / "kiln", "selftest", "--device", "cpu")


def test_the_command_finds_the_nvrtc_of_its_environment(windows):
    user = Environment(windows).add_pytorch()
    user.install("qwen")
    report = user.doctor()
    [nvrtc] = [row for row in report["libraries"] if row["library"] == "nvrtc" and row["chosen"]]
    assert nvrtc["path"].startswith(windows.path(user.folder))
    assert "(Kiln's Python environment)" in windows.run(user.packages / "kiln/native/kiln.exe", "doctor")
    user.run("kiln", "no-such-command", status=2)


@pytest.mark.parametrize("file", [ROOT / "pyproject.toml", *ROOT.glob("hosts/python/*/pyproject.toml")])
def test_every_distribution_names_this_release(file):
    """`kiln doctor` tells a drop-in's release by the kiln-kernels that it asks for."""
    assert set(re.findall(r'"kiln-[\w\[\],-]+[>=]=([\d.]+)', file.read_text())) == {VERSION}


def test_a_source_build_names_the_missing_tool(tmp_path):
    for tool in ("make", "cc"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    environment = os.environ | {"PATH": str(tmp_path), "CC": "cc", "PYTHONPATH": str(DEPS / "hatchling")}
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    built = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert built.returncode != 0
    assert "needs Premake. On Debian or Ubuntu: apt install premake4" in built.stderr
