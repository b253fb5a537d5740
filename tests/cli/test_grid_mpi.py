"""Grids over MPI's ranks: tests/programs/ranks_mpi.c and hosts/examples/heat_mpi.c."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Open MPI needs these for more ranks than cores, and in a container.
OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@pytest.fixture
def mpirun(kiln, posix):
    """Runs a program of the build on a device, which may be "emulator", and gives what it printed."""
    build = kiln.program.parent
    if not shutil.which("mpirun") or not (build / "examples/heat_mpi").exists():
        pytest.skip("no MPI")

    def run(ranks, program, *arguments, device="cpu", succeeds=True):
        Path("kiln.ini").write_text(f"[kiln]\ndevice = {'cpu' if device == 'cpu' else 'cuda:0'}\n")
        emulator = [ROOT / "tools/emulate"] if device == "emulator" else []
        core = [build / "libkiln.so"] if program.startswith("tests") else []
        done = subprocess.run(
            ["mpirun", "-n", str(ranks), *emulator, build / program, *core, *map(str, arguments)],
            env={**kiln.environment, **OPEN_MPI, "KILN_CONFIG": os.path.abspath("kiln.ini")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert (done.returncode == 0) == succeeds, (done.stdout, done.stderr)
        return done.stdout if succeeds else done.stdout + done.stderr

    return run


def lines_of_all(ranks, output):
    """Those that every rank printed, which must be all."""
    lines = sorted(output.splitlines())
    assert lines == sorted(lines[::ranks] * ranks)
    return lines[::ranks]


@pytest.mark.parametrize("device", ["cpu", "emulator", "cuda"])
def test_the_number_of_ranks_changes_no_bit(mpirun, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    scenarios = [
        "exchanges",
        "small_solves",
        "plotfiles",
        *([] if device == "emulator" else ["large_solves"]),
    ]

    def results(ranks, *options):
        return lines_of_all(ranks, mpirun(ranks, "tests/ranks_mpi", *options, *scenarios, device=device))

    one = results(1)
    assert f"on {'cpu' if device == 'cpu' else 'cuda'}" in one and len(one) > 20
    # The emulator's device memory is the host's, so any MPI can send from it.
    assert results(2, *(["direct"] if device == "emulator" else [])) == one
    assert results(3) == one

    def fingerprints(lines, start=""):
        return [line.partition(": ")[2].partition(" sum")[0] for line in lines if line.startswith(start)]

    assert fingerprints(one, "written") == fingerprints(one, "restored") != []
    if device != "emulator":
        assert fingerprints(results(1, "alone")) == fingerprints(one)


def test_a_failure_that_all_ranks_share_is_returned_on_each(mpirun):
    mpirun(3, "tests/ranks_mpi", "plotfiles")
    damaged = Path("plot/Level_0/Cell_D_00002")
    damaged.write_bytes(damaged.read_bytes()[:-8] + bytes(8))
    failures = dict(
        line.split(": ", 1)
        for line in lines_of_all(3, mpirun(3, "tests/ranks_mpi", "shared_failures"))
        if ": " in line
    )
    assert "did not converge" in failures["slow"]
    assert "rank 1 gave another problem" in failures["problem"]
    assert "rank 1 gave another mesh" in failures["mesh"]
    assert "Header cannot be read" in failures["absent"]
    assert all("rank 1 gave another folder" in failures[call] for call in ("folder", "target"))
    assert f"{damaged} is damaged" in failures["damaged"]


def test_a_failure_on_one_rank_ends_the_run(mpirun):
    output = mpirun(3, "tests/ranks_mpi", "lone_failure", succeeds=False)
    assert "kiln: rank 1 of 3: grid.exchange: " in output and "unreached" not in output


def outcome(output):
    error, fingerprint = re.search(r"error is (\S+), and the fingerprint (\d+)", output).groups()
    return float(error), fingerprint


def test_heat_converges_and_restarts_exactly_on_other_ranks(mpirun):
    usual = mpirun(3, "examples/heat_mpi")
    assert "with 3 ranks" in usual and "it sends 2 messages" in usual
    coarse = outcome(mpirun(1, "examples/heat_mpi", 16, 16, 4))
    assert coarse[0] / outcome(usual)[0] == pytest.approx(4, rel=0.1)

    mpirun(2, "examples/heat_mpi", 32, 11, 5, "plot")
    mpirun(3, "examples/heat_mpi", 32, 32, 6, "plot")  # two ranks have no box
    resumed = mpirun(1, "examples/heat_mpi", 32, 32, 8, "plot")
    assert re.findall(r"step (\d+)", resumed) == ["7", "8"]
    assert outcome(resumed) == outcome(usual)
    assert "usage" in mpirun(2, "examples/heat_mpi", "32x", succeeds=False)
