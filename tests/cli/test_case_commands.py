"""selftest, compile and bench, and the cache that compile fills."""

from pathlib import Path

import pytest


def results(report):
    return {each["name"]: each["result"] for each in report["cases"]}


def test_selftest_passes(kiln, machine):
    report = kiln.json("selftest", "conv1d.update")
    assert set(results(report).values()) == {"passed"}
    assert report["compared"] == bool(machine["devices"])


def test_selftest_reports_a_failure(probe):
    shown = probe("selftest", "probe", status=1).stdout.splitlines()
    assert shown[0].startswith("FAILED  probe.copy/refused: ")
    assert shown[0].endswith("refusing level 1")
    assert shown[1:] == ["2 passed, 1 failed, 0 skipped on the CPU alone; no GPU result was checked"]
    assert results(probe.json("selftest", "refused", "--set", "probe.copy.level=2")) == {"refused": "passed"}


def test_filters(probe):
    assert list(results(probe.json("selftest", "probe*spill"))) == ["small_spill"]
    assert list(results(probe.json("selftest", "probe*spill", "--all"))) == ["small_spill", "large_spill"]
    assert "add --all" in probe.refuses("selftest", "large_spill")
    assert 'Did you mean "refused"?' in probe.refuses("selftest", "refusd")
    assert "no benchmark case" in probe.refuses("bench", "probe.copy/fine")


def test_cases_of_your_own(probe):
    Path("cases.txt").write_bytes(b"\xef\xbb\xbf# mine\r\n\r\n  probe.copy items={f16[2]}\r\n")
    report = probe.json("selftest", "--cases", "cases.txt", "--case", "probe.copy items={f32[1]}")
    assert [each["arguments"] for each in report["cases"]] == ["items={f32[1]}", "items={f16[2]}"]
    assert report["passed"] == len(report["cases"])
    Path("cases.txt").write_text("probe.copy items={}\n\nprobe.copy items={f32[2}\n")
    assert "cases.txt:3: items=" in probe.refuses("selftest", "--cases", "cases.txt")
    Path("cases.txt").write_text("probe.copy items={}", encoding="utf-16")
    assert "not UTF-8" in probe.refuses("selftest", "--cases", "cases.txt")
    assert "absent.txt" in probe.refuses("selftest", "--cases", "absent.txt")


@pytest.mark.usefixtures("nvrtc")
def test_compile_fills_the_cache(probe):
    command = ["compile", "probe.copy/fine", "probe.copy/large", "--arch", "sm_75,sm_86", "--arch=sm_75"]
    kernels = probe.json(*command)["kernels"]
    assert [(each["target"], each["compiled"], each["spill_bytes"]) for each in kernels] == [
        ("sm_75", True, 0),
        ("sm_86", True, 0),
    ]
    assert all(each["registers"] > 0 for each in kernels)
    assert "0 compiled, 2 already in the cache" in probe(*command).stdout
    assert probe.json("cache")["entries"] == len(kernels)
    Path("cache/notes.txt").write_text("mine")
    assert "Removed 2 " in probe("cache", "clear").stdout
    assert probe.json("cache", "show")["entries"] == 0
    assert Path("cache/notes.txt").exists()


@pytest.mark.usefixtures("nvrtc")
def test_only_a_benchmarks_spill_fails(probe):
    strict = ["--arch", "sm_80", "--fail-on-spill"]
    assert probe.json("compile", "small_spill", *strict)["kernels"][0]["spill_bytes"] > 0
    assert "large_spill" in probe("compile", "probe", "--arch", "sm_80").stdout
    (spill,) = probe.json("compile", "probe", *strict, status=1)["spills"]
    assert spill["case"] == "probe.copy/large_spill"
    as_ptx = probe("compile", "large_spill", *strict, "--set", "kiln.target=compute_80", status=1)
    assert "spills cannot be checked" in as_ptx.stderr


def test_compile_can_leave_out_the_small_cases(probe):
    only = ["--arch", "sm_80", "--benchmarks"]
    assert probe.json("compile", "large_spill", *only)["kernels"]
    assert "names no benchmark case" in probe.refuses("compile", "small_spill", *only)


def test_compile_without_a_compiler(probe):
    assert "NVRTC" in probe.refuses("compile", "probe", "--arch", "sm_80", "--set", "libraries.nvrtc=none")


def test_bench_reports_traffic(probe):
    report = probe.json("bench", "probe")
    assert [(each["name"], each["bytes"]) for each in report["results"]] == [
        ("large", 8000),
        ("large_spill", 5),
    ]
    for each in report["results"]:
        rate = each["bytes"] / each["microseconds"] * 1e6
        assert each["share"] == pytest.approx(rate / report["copy_bytes_per_second"])


def test_sweep_sets_each_candidate_and_restores(probe):
    cases = [f"--case=probe.copy items={{f32[9]}} refuse={level}" for level in [3, 1]]
    rows = probe.json("bench", "--sweep", *cases, "--set", "probe.copy.level=2", status=1)["results"]
    settings = [None, "probe.copy.level=1", "probe.copy.level=2", "probe.copy.level=3"]
    assert [each["setting"] for each in rows] == settings * 2
    assert [i for i, each in enumerate(rows) if each["failure"]] == [3, 5]


def test_bench_needs_a_gpu(kiln):
    assert "--device cpu" in kiln.refuses("bench", "--set", "libraries.driver=none")


@pytest.mark.usefixtures("gpu")
def test_bench_on_the_gpu(kiln):
    case = "conv1d.backward x=bf16[2,512,2048] dout=bf16[2,512,2048] weight=f32[512,4]"
    (row,) = kiln.json("bench", "--case", case)["results"]
    assert row["failure"] is None
    assert row["launches"] > 0
    assert row["microseconds"] > 0


@pytest.mark.usefixtures("gpu")
def test_bench_skips_a_case_that_does_not_fit(kiln):
    (row,) = kiln.json("bench", "--case", "softmax.forward x=f32[1000000000,512]")["results"]
    assert row["skipped"]
    assert "of the GPU's memory" in row["failure"]


@pytest.mark.usefixtures("gpu")
def test_bench_counts_only_the_kernels_that_run(kiln):
    """Preparing this call also compiles a kernel for GPUs with no room for a cluster."""
    (row,) = kiln.json("bench", "--case", "softmax.forward x=f32[2,20000]")["results"]
    assert row["launches"] == 1


def test_bench_first_takes_one_case_of_each_op(probe):
    assert [each["name"] for each in probe.json("bench", "probe", "--first")["results"]] == ["large"]


@pytest.mark.usefixtures("nvrtc")
def test_pdl_and_clusters_can_be_turned_off(kiln):
    def kernels(*settings):
        case = "softmax.forward x=bf16[4,65536]"
        return kiln.json("compile", "--arch", "sm_90", "--case", case, *settings)["kernels"]

    clustered, single = kernels()  # the second is for a GPU that has no room for a cluster
    (plain,) = kernels("--set", "kiln.pdl=false", "--set", "kiln.clusters=false")
    assert clustered["early"] and single["early"] and not plain["early"]
    assert plain["constants"] == single["constants"] != clustered["constants"]
