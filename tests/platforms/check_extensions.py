"""kiln-build on Windows: a wheel that Windows programs alone build, and one that Linux builds."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from systems import DEPS, ROOT, Windows, link_or_copy, run

SOURCES = ROOT / "tests/python/extensions"
PYTHON = DEPS / "python-windows/python.exe"
CACHE = os.environ.get("TORCH_EXTENSIONS_DIR", str(ROOT / "build/caches/extensions"))

EVALUATE = """
import json, torch, sample._ops, sample.kernels, sample.libraries
from sample import behaviour
x = torch.tensor([[0.5, -1.25, 3.0], [2.0, 7.5, 1.0]])
values = behaviour.expressions(x, torch.tensor([[3, 1, 4], [1, 5, 9]]), torch.arange(48.0).view(2, 3, 2, 4))
values["class"] = behaviour.Accumulator(2).add(1.5).total.tolist()
values["ops"] = torch.ops.sample.scaled(torch.ops.behaviour.shifted(x)).tolist()
torch.ops.behaviour.cube(x.requires_grad_()).sum().backward()
values["gradient"] = x.grad[0].tolist()
try:
    behaviour.fail(2, x)
except ValueError as error:
    values["error"] = str(error)
print(json.dumps([torch.__version__, values]))
"""

WITH_KILN = """
import torch.utils.cpp_extension, kiln
try:
    torch.utils.cpp_extension.load_inline("narrow", "void f(at::Tensor x) { x.data_ptr<long>(); }")
except kiln.KilnError as error:
    print(error)
"""

SCALE = """
import glob, torch, sample.kernels
torch.ops.load_library(*glob.glob("site-packages/sample/_ops.pyd"))
print(torch.ops.sample.scaled(torch.tensor(2)).item())
"""


@pytest.fixture
def user(tmp_path):
    windows = Windows(tmp_path)
    windows.packages = windows.folder / "site-packages"
    zipfile.ZipFile(*ROOT.glob("dist/kiln_kernels-*-win_amd64.whl")).extractall(windows.packages)
    windows.environment.update(
        KMP_AFFINITY="disabled", OMP_NUM_THREADS="1", PYTHONUTF8="1"
    )  # see environments.py
    # Wine 8's own C++ runtime corrupts the heap when PyTorch throws.
    windows.environment["KILN_WINE_NATIVE"] = "vcruntime140,vcruntime140_1,msvcp140"
    windows.project = shutil.copytree(SOURCES, windows.folder / "project")
    return windows


def python(user, folders, *arguments, **options):
    user.environment["PYTHONPATH"] = ";".join(
        map(user.path, [user.packages, *folders, DEPS / "frameworks-windows"])
    )
    return user.run(PYTHON, *arguments, **options)


def test_windows_programs_alone_build_one_wheel_for_two_releases_of_pytorch(user):
    zipfile.ZipFile(*ROOT.glob("dist/kiln_build-*.whl")).extractall(user.packages)
    for folder in (DEPS / "builder-windows", user.real_nvrtc("13.0")):
        shutil.copytree(folder, user.packages, copy_function=link_or_copy, dirs_exist_ok=True)
    for header in DEPS.glob("cuda-headers/nvidia/cu13/include/cublas*.h"):
        shutil.copy(header, user.packages / "nvidia/cu13/include")
    user.set(TORCH_EXTENSIONS_DIR=user.folder / "builds")
    user.environment["WITH_SLOW_ONES"] = "1"
    python(user, [], "-m", "kiln", "build", "project", cwd=user.folder)
    compiled = {each.name.split("-")[0] for each in (user.folder / "cache").rglob("*.kiln")}
    assert compiled >= {"shift", "transpose", "count", "block_sum"}
    complaint = python(user, [], "-m", "kiln", "with", user.path(PYTHON), "-c", WITH_KILN)
    assert "main.cpp:2: long has 32 bits on Windows" in complaint

    zipfile.ZipFile(*user.folder.glob("dist/*-py3-none-win_amd64.whl")).extractall(user.packages)
    (new, values), (old, old_values) = (
        json.loads(python(user, each, "-c", EVALUATE)) for each in ([], [DEPS / "old-torch-windows"])
    )
    assert new.startswith("2.11.") and old.startswith("2.4.")
    assert values == old_values
    assert values["x.sum(1)"] == "Float[2][1]0[2.25, 10.5]" and values["x[2]"] == "fails"
    assert [values[name] for name in ("class", "ops", "gradient", "error")] == [
        [1.5, 1.5],
        [15, 36, 24],
        [1.5, 9.375, 54],
        "a value",
    ]


def test_linux_builds_a_wheel_for_windows(user):
    packages = os.pathsep.join(str(ROOT / "hosts/python" / each) for each in ("", "builder"))
    environment = {**os.environ, "PYTHONPATH": packages, "TORCH_EXTENSIONS_DIR": CACHE}
    command = ("-m", "kiln", "build", user.project, "--target", "windows", "--out", user.folder)
    wheel = Path(run(ROOT / "build/venv/bin/python", *command, env=environment).strip())
    assert wheel.name.endswith("-py3-none-win_amd64.whl")
    zipfile.ZipFile(wheel).extractall(user.packages)
    assert python(user, [], "-c", SCALE, cwd=user.folder).strip() == "6"
