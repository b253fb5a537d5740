"""Linking with NVIDIA's wheels: on Windows, and with the oldest release."""

import re
import sys

import pytest

from systems import DEPS, ROOT, run

IN_PYTHON = """
from kiln.link import NvJitLinker, nvjitlink_version
linker = NvJitLinker("-arch=sm_89", "-lto", "-ptx")
linker.add_source('__device__ int f(); extern "C" __global__ void k(int *x) { *x = f() + 34; }')
linker.add_source("__device__ int f() { return 1200; }")
print(nvjitlink_version(), b"1234" in linker.get_linked_ptx())
"""


@pytest.fixture
def equipped(windows):
    windows.set(VIRTUAL_ENV=windows.real_nvrtc("12.8"), CUDA_HOME=DEPS / "nvjitlink-windows")
    return windows


def test_the_commands_tests_of_linking_pass_on_windows(equipped):
    environment = {**equipped.environment, "KILN_CLI": f"'{equipped.launcher[0]}' '{equipped.program}'"}
    tests = [ROOT / "tests/cli/test_link.py", ROOT / "tests/cli/test_manifests.py"]
    output = run(sys.executable, "-m", "pytest", "-qrs", *tests, "-k", "link and not nvcc", env=environment)
    assert re.search(r"\d\d passed", output) and "skipped" not in output, output


def test_kiln_link_on_windows(equipped):
    equipped.set(PYTHONPATH=ROOT / "hosts/python")
    assert equipped.run(DEPS / "python-windows/python.exe", "-c", IN_PYTHON).strip() == "(12, 8) True"


def test_kiln_link_with_a_release_that_has_only_versioned_names(linux):
    old = linux.real_nvrtc("12.1")
    (linux.folder / "old.ini").write_text(f"[libraries]\nnvrtc = {old}\nnvjitlink = {old}\n")
    linux.set(PYTHONPATH=ROOT / "hosts/python", KILN_CONFIG=linux.folder / "old.ini")
    assert linux.run(sys.executable, "-c", IN_PYTHON).strip() == "(12, 1) True"
    linux.kiln("link", "-c", "--arch", "sm_75", ROOT / "examples/linked/map.cu", "-o", "map.ltoir")
    for name in ("activation.cu", "inline.cu", "map.cu", "linked.plugin.ini"):
        (linux.folder / name).write_bytes((ROOT / "examples/linked" / name).read_bytes())
    kernels = linux.json("compile", "linked", "--arch", "sm_89", "--set", "plugins.path=.")["kernels"]
    assert {row["kernel"] for row in kernels if row["registers"]} == {"map", "map_inline"}
