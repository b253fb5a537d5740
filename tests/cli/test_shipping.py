"""Recording a host's calls, and running them from a shipped cache with no compiler."""

import shutil
from pathlib import Path

import pytest

RECORD = ["--set", "kiln.record=calls.txt"]
NO_COMPILER = ["--set", "libraries.nvrtc=none"]
CALL = "conv1d.forward x=f16[2,8,64]:order(0,2,1):offset(1) weight=f32[8,4] silu=true"


def recorded():
    return Path("calls.txt").read_text().splitlines()


def test_each_call_is_recorded_once(probe):
    Path("calls.txt").write_text("# mine")
    case = "probe.copy items={f32[3]:strides(-2):offset(1),i8[0,2],f64[]}"
    for _ in range(2):
        probe("selftest", "--case", case, *RECORD)
        assert recorded() == ["# mine", f"{case} spill=false refuse=0 copies={{f32[3],i8[0,2],f64[]}}"]


def test_a_file_that_cannot_be_written_is_one_warning(probe):
    done = probe("selftest", "fine", "--set", "kiln.record=absent/calls.txt")
    (warning,) = done.stderr.splitlines()
    assert "no more calls are recorded" in warning


def test_recording_stops_at_the_limit(probe):
    Path("calls.txt").write_bytes(full := b"#" * ((16 << 20) - 1) + b"\n")
    assert "limit" in probe("selftest", "fine", *RECORD).stderr
    assert Path("calls.txt").read_bytes() == full


@pytest.mark.usefixtures("nvrtc")
def test_recorded_calls_need_the_same_kernels(kiln):
    def kernels(*cases):
        return {(each["kernel"], each["constants"]) for each in kiln.json(*command, *cases)["kernels"]}

    command = ["compile", "--arch", "sm_86"]
    cases = [f"--case={CALL}", "--case=conv1d.update x=f32[4,64,1] state=f32[4,64,3] weight=f32[64,4]"]
    kiln("selftest", *cases, "--device", "cpu", *RECORD)
    assert kernels("--cases", "calls.txt") == kernels(*cases)


def ship(kiln, architecture):
    """Records on the CPU, compiles with no GPU, and leaves a read-only copy of the cache."""
    kiln("run", *CALL.split(), "--out", "cpu", "--device", "cpu", *RECORD)
    kiln("compile", "--cases", "calls.txt", "--arch", f"sm_{architecture}")
    shipped = Path("cache").rename("shipped")
    files = {each: each.read_bytes() for each in shipped.iterdir()}
    for each in files:
        each.chmod(0o444)
    shipped.chmod(0o555)
    kiln.environment["KILN_CACHE"] = "shipped"
    kiln.options += NO_COMPILER

    report = kiln.json("compile", "--case", CALL)  # with no --arch, the driver loads the kernels
    assert [each["compiled"] for each in report["kernels"]] == [False]
    miss = kiln.refuses("compile", "--case", CALL.replace("f16", "bf16"))
    assert all(
        part in miss for part in [report["kernels"][0]["kernel"], "DTYPE=", "not in the cache", "NVRTC"]
    )
    assert {each: each.read_bytes() for each in shipped.iterdir()} == files


@pytest.mark.usefixtures("nvrtc")
def test_a_shipped_cache_needs_no_compiler(kiln):
    driver = shutil.copy(kiln.program.parent / "tests" / "fixtures" / f"fake_driver{kiln.suffix}", ".")
    kiln.options = ["--set", f"libraries.driver={driver}"]
    ship(kiln, 80)


@pytest.mark.usefixtures("gpu", "nvrtc")
def test_a_shipped_cache_is_right_on_the_gpu(kiln, machine):
    ship(kiln, machine["devices"][0]["architecture"])
    assert kiln.json("selftest", "--case", CALL)["passed"] == 1
