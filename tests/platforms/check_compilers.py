"""Every kernel compiles with the oldest NVRTC that Kiln takes, and with NVIDIA's Windows builds.

One case a kernel is compiled. With KILN_ALL_CASES=1 in the environment, every case is.
"""

import collections
import os
import re
import shutil

import pytest

from systems import JOBS, ROOT, Linux, Windows

COMPILERS = [
    (Linux, "12.1", "sm_75"),
    (Linux, "12.1", "sm_90"),
    (Windows, "12.8", "sm_120"),
    (Windows, "13.0", "sm_120"),
]
# A case cannot hold a grid's layout, so a C test compiles that kernel.
WITHOUT_A_CASE = {"grid_walls": "grid_boundaries/walls_compile_without_a_gpu"}


def cases_that_cover(rows):
    """Benchmark cases come first, because their variants are the ones that users run."""
    cases = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: not row["benchmark"]):
        cases[row["kernel"]].append(row["case"])
    return sorted({found[0] for found in cases.values()})


def add_source_plugin(system):
    """The loader of source plugins runs its own kernel only for a strided call, and has no op of its own."""
    folder = shutil.copytree(ROOT / "examples/swiglu/kiln_swiglu", system.folder / "swiglu")
    with (folder / "swiglu.plugin.ini").open("a") as manifest:
        manifest.write("[case strided]\narguments = gate=f32[4,8]:order(1,0) up=f32[4,8] dout=f32[4,8]\n")
    system.settings["plugins.path"] = system.path(folder)


@pytest.mark.parametrize("kind, version, architecture", COMPILERS, ids=lambda x: getattr(x, "name", x))
def test_every_kernel_compiles(tmp_path, kind, version, architecture):
    system = kind(tmp_path)
    command = ("compile", "--arch", architecture, "--jobs", JOBS)
    system.settings = {"libraries.driver": "none", "kiln.cache": "none"}
    add_source_plugin(system)

    # The stand-in shows at once which kernels the plugins' cases reach.
    system.set(VIRTUAL_ENV=system.install_stand_in("nvrtc", version, "stand-in"))
    wanted = system.json(*command)["kernels"]
    assert wanted

    system.set(VIRTUAL_ENV=system.real_nvrtc(version))
    assert system.winner()["path"].startswith(system.path(system.real_nvrtc(version)))
    cases = [] if os.environ.get("KILN_ALL_CASES") == "1" else cases_that_cover(wanted)
    compiled = system.json(*command, *cases)["kernels"]
    assert {row["kernel"] for row in compiled} == {row["kernel"] for row in wanted}
    assert all(row["target"] == architecture and row["registers"] > 0 for row in compiled)

    tests = system.build / "tests" / system.program.name.replace("kiln", "kiln-tests")
    assert f"{len(WITHOUT_A_CASE)} passed, 0 failed, 0 skipped" in system.run(tests, *WITHOUT_A_CASE.values())


def test_existing_source_compiles_with_the_oldest_nvrtc(linux):
    linux.settings = {"libraries.headers": "none", "plugins.path": ROOT / "tests/cli/existing"}
    linux.set(VIRTUAL_ENV=linux.real_nvrtc("12.1"))
    assert linux.winner()["version"] == "12.1"
    assert len(linux.json("compile", "existing", "--arch", "sm_75")["kernels"]) == 10


def test_the_kernel_of_tune_compiles_with_the_oldest_nvrtc(linux):
    (linux.folder / "a.cu").write_text('extern "C" __global__ void a() {}')
    (linux.folder / "a.plugin.ini").write_text(
        "[a.run]\ninput x = f32 [n]\ntuning t = 1 of 1 2\nsource = a.cu\nkernel = a()\ngrid = t\nblock = 1\n"
    )
    linux.settings = {"libraries.driver": linux.fixture("fake_driver"), "plugins.path": linux.folder}
    linux.set(VIRTUAL_ENV=linux.real_nvrtc("12.1"))
    assert linux.winner()["version"] == "12.1"
    linux.kiln("tune", "--case", "a.run x=f32[4]")
    assert list(linux.folder.glob("cache/compare-*"))


def test_the_cases_reach_every_kernel_file_even_without_cublas(windows):
    windows.settings = {"kiln.cache": "none"}
    add_source_plugin(windows)
    windows.set(VIRTUAL_ENV=windows.install_stand_in("nvrtc", "13.0", "stand-in"))
    reached = {row["kernel"] for row in windows.json("compile", "--arch", "sm_75,sm_90,sm_120")["kernels"]}
    for file in ROOT.glob("kernels/*/*.cu"):
        names = {f"{file.parent.name}_{file.stem}", *re.findall(r"\w+", file.read_text())}
        assert names & {*reached, *WITHOUT_A_CASE, "compare"}, file
