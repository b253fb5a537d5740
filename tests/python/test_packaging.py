"""The distributions, installed outside the checkout as a user would install them."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("hatchling")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds for Linux")

ROOT = Path(__file__).resolve().parents[2]
DROP_IN = "hosts/python/causal_conv1d"
MAIN_JOB = """
import importlib.metadata, sys, torch, kiln, causal_conv1d, causal_conv1d_cuda
assert all(module.__file__.startswith(sys.prefix) for module in (kiln, causal_conv1d, causal_conv1d_cuda))
x = torch.ones(1, 8, 5, requires_grad=True)
causal_conv1d.causal_conv1d_fn(x, torch.ones(8, 4)).sum().backward()
print(importlib.metadata.version("causal_conv1d"), x.grad[0, 0].tolist())
"""


def build_wheel(project, folder, **environment):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    return subprocess.run(command, cwd=project, env=os.environ | environment, capture_output=True, text=True)


class Environment:
    """A new virtual environment. It borrows PyTorch and hatchling from this one, but not the checkout."""

    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, program, *arguments, path=""):
        environment = {"PATH": path, "HOME": str(self.folder), "PIP_NO_INDEX": "1"}
        command = [self.folder / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def assert_works(self):
        assert self.run("python", "-c", MAIN_JOB).strip() == "1.7.0+kiln [4.0, 4.0, 3.0, 2.0, 1.0]"
        assert "conv1d.forward" in self.run("kiln", "list")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    for project in (ROOT, ROOT / DROP_IN):
        built = build_wheel(project, folder, KILN_WHEEL_BUILD="build/linux")
        assert built.returncode == 0, built.stderr
    return sorted(folder.iterdir())


def test_wheels_need_no_compiler(wheels, tmp_path):
    environment = Environment(tmp_path / "né env")
    environment.run("pip", "install", "--no-deps", *wheels)
    environment.assert_works()


def test_the_tag_is_true_of_the_binaries(wheels, tmp_path):
    drop_in, native = wheels
    assert drop_in.name == "causal_conv1d-1.7.0+kiln-py3-none-any.whl"
    zipfile.ZipFile(native).extractall(tmp_path)
    binaries = [tmp_path / "kiln/native/kiln", *tmp_path.rglob("*.so")]
    needs = subprocess.check_output(["readelf", "--dynamic", "--version-info", *binaries], text=True)
    newest = max(17, *map(int, re.findall(r"GLIBC_2\.(\d+)", needs)))
    assert f"-py3-none-manylinux_2_{newest}_" in native.name
    for library in re.findall(r"Shared library: \[(.*)\]", needs):
        assert re.match(r"(libc|libm|libdl|libpthread)\.so|ld-linux", library)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_install_from_git(tmp_path):
    environment, url = Environment(tmp_path / "env"), f"git+{ROOT.as_uri()}"
    options = ("--no-deps", "--no-build-isolation")
    environment.run("pip", "install", *options, url, f"{url}#subdirectory={DROP_IN}", path=os.environ["PATH"])
    environment.assert_works()


def test_a_source_build_names_the_missing_tool(tmp_path):
    for tool in ("make", "cc"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    built = build_wheel(ROOT, tmp_path, PATH=str(tmp_path), CC="cc")
    assert built.returncode != 0
    assert "needs Premake. On Debian or Ubuntu: apt install premake4" in built.stderr


WHICH_FLA = "import fla; print(fla.__version__)"


def stand_in_for_fla(folder):
    """A wheel with the real FLA's name, and a file wherever kiln-fla has one."""
    wheel, info = folder / "fla_core-0.6.2-py3-none-any.whl", "fla_core-0.6.2.dist-info"
    ours = ROOT / "hosts/python/fla"
    files = {str(file.relative_to(ours)): "__version__ = 'real'" for file in ours.glob("fla/**/__init__.py")}
    files[f"{info}/METADATA"] = "Metadata-Version: 2.1\nName: fla-core\nVersion: 0.6.2\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in files)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return wheel


def test_kiln_fla_lives_beside_the_real_one(wheels, tmp_path):
    assert build_wheel(ROOT / "hosts/python/fla", tmp_path).returncode == 0
    (ours,), real = tmp_path.glob("kiln_fla-*.whl"), stand_in_for_fla(tmp_path)
    assert not {*zipfile.ZipFile(ours).namelist()} & {*zipfile.ZipFile(real).namelist()}
    environment = Environment(tmp_path / "env")

    def after(*pip):
        """The version that is imported, and what the doctor says."""
        if pip:
            environment.run("pip", *pip)
        packages = json.loads(environment.run("kiln", "doctor", "--json")).get("packages", [])
        return environment.run("python", "-c", WHICH_FLA).strip(), [row["in_use"] for row in packages]

    is_ours, is_real = ("0.6.2+kiln", ["kiln-fla"]), ("real", ["the real FLA"])
    assert after("install", "--no-deps", wheels[1], ours) == is_ours
    assert after("install", real) == is_real
    assert "pip uninstall fla-core" in environment.run("kiln", "doctor")
    assert after("uninstall", "-y", "kiln-fla") == ("real", [])
    assert after("install", "--no-deps", ours) == is_real
    (packages,) = environment.folder.glob("lib/*/site-packages")
    (packages / "fla/layers").mkdir()  # which stays, as the second of FLA's distributions would
    assert after("uninstall", "-y", "fla-core") == is_ours
    assert "kiln-fla is in use" in environment.run("kiln", "doctor")
    environment.run("python", "-c", "import fla.modules, fla.ops.gated_delta_rule")

    zipfile.ZipFile(real).extractall(tmp_path / "checkout")
    (packages / "later_on_the_path.pth").write_text(str(tmp_path / "checkout"))
    assert after() == is_real
    assert environment.run("python", "-c", "import fla.ops as ops; print(ops.__version__)").strip() == "real"
