"""`kiln tune`, and the layer of settings that it writes."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

FOLDER = Path("home/kiln/tuned")
BEST = "tunable.usual.tile=2 tunable.usual.depth=2"
ON_CPU = ["--device", "cpu"]


@pytest.fixture
def tunable(kiln):
    """The command with the plugin of tests/fixtures/tunable.c, and a driver that runs nothing."""
    fixtures = kiln.program.parent / "tests" / "fixtures"
    FOLDER.mkdir(parents=True)
    kiln.use_home_under_wine()
    Path("more").mkdir()
    shutil.copy(fixtures / f"tunable{kiln.suffix}", "more")
    shutil.copy(fixtures / f"fake_driver{kiln.suffix}", ".")
    kiln.options = ["--set", "plugins.path=more", "--set", f"libraries.driver=fake_driver{kiln.suffix}"]
    return kiln


def lines(name):
    return [line for line in (FOLDER / name).read_text().splitlines() if line and line[0] != ";"]


def chosen(kiln, count):
    report = kiln.json("run", "tunable.fill", f"count={count}", "--out", "out", "--explain", *ON_CPU)
    return [each["provider"] for each in report["providers"] if each["chosen"]]


def test_keeps_the_fastest_that_is_right_and_loses_on_no_case(tunable):
    (FOLDER / "cpu.ini").write_text("[absent.op]\nkey = 1\n[tunable.fill]\ntunable.usual.bet = 1\n")
    report = tunable.json("tune", "tunable", *ON_CPU)
    assert [each["settings"] for each in report["ops"]] == [BEST]
    assert lines("cpu.ini") == [
        "[absent.op]",
        "key = 1",
        "[tunable.fill]",
        "tunable.usual.tile = 2",
        "tunable.usual.depth = 2",
    ]
    failures = {each["settings"]: each["failure"] for each in report["candidates"]}
    assert "lucky: ones[0] is 2, but should be 1" in failures["tunable.usual.tile=3"]
    assert "checked: ones[0] is 2, but should be 1" in failures["tunable.usual.depth=3"]
    assert "tile = 4 (host): the tile does not fit" in failures["tunable.usual.tile=4"]
    assert failures["tunable.usual.bet=1"] is None


def test_the_users_file_is_left_alone_and_named_where_it_overrides(tunable):
    own = Path("home/kiln/kiln.ini")
    own.write_text(text := "; mine\n[tunable.fill]\ntile = 4\n")
    done = tunable("tune", "unlucky", *ON_CPU)
    assert "less time with " + BEST in done.stdout
    assert "kiln.ini:3: tile = 4 in [tunable.fill] overrides the tuned value, 2" in done.stderr
    assert own.read_text() == text
    assert "kiln.ini:3), " in tunable.refuses("run", "tunable.fill", "count=1", "-o", "out", *ON_CPU)
    assert ";tunable.usual.depth = 2 " in tunable("config").stdout
    assert "tunable.usual.tile" not in tunable("config").stdout


def test_a_tuned_provider_comes_first_but_may_decline(tunable):
    assert chosen(tunable, 7) == ["tunable.usual"]
    (FOLDER / "cpu.ini").write_text("[tunable.fill]\nprovider = tunable.special\n")
    assert [chosen(tunable, count) for count in [7, 8]] == [["tunable.special"], ["tunable.usual"]]
    tunable.options += ["--set", "tunable.fill.provider=auto"]
    assert chosen(tunable, 7) == ["tunable.usual"]


def test_tries_each_provider(tunable):
    report = tunable.json("tune", "--case", "tunable.fill count=7", "--case", "tunable.fill count=8", *ON_CPU)
    assert report["ops"][0]["settings"] == "provider=tunable.special " + BEST


def test_bad_settings_go_when_nothing_beats_the_defaults(tunable):
    (FOLDER / "cpu.ini").write_text("[tunable.fill]\ntunable.usual.tile = 2\n")
    assert "nothing beats the defaults" in tunable("tune", "--case", "tunable.fill count=9", *ON_CPU).stdout
    assert lines("cpu.ini") == []


@pytest.mark.usefixtures("posix")
def test_an_interruption_leaves_the_file_as_it_was(tunable):
    (FOLDER / "cpu.ini").write_text(text := "[tunable.fill]\ntunable.usual.tile = 2\n")
    command = [tunable.program, "tune", *["--case=tunable.fill count=1"] * 1000, *ON_CPU, *tunable.options]
    with subprocess.Popen(command, env=tunable.environment, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline().startswith(b"Tuning ")
        running.terminate()
    assert running.returncode == -signal.SIGTERM
    assert [each.read_text() for each in FOLDER.iterdir()] == [text]


def test_an_op_whose_defaults_fail_keeps_its_section(tunable):
    (FOLDER / "cpu.ini").write_text("[probe.copy]\nprobe.cpu.level = 3\n")
    shutil.copy(tunable.program.parent / "tests" / "fixtures" / f"probe{tunable.suffix}", "more")
    assert "FAILED with the defaults" in tunable("tune", "probe", *ON_CPU, status=1).stdout
    assert lines("cpu.ini") == ["[probe.copy]", "probe.cpu.level = 3"]


@pytest.mark.parametrize(
    "text", ["[tunable.fill]\ntile = 9\n", "[tunable.fill]\ntile = 4\nwhat\n", "[plugins]\npath = more\n"]
)
def test_a_stale_or_damaged_file_is_a_warning(tunable, text):
    (FOLDER / "cpu.ini").write_text(text)
    (warning,) = tunable("run", "tunable.fill", "count=1", "--out", "out", *ON_CPU).stderr.splitlines()
    assert "cpu.ini:" in warning
    assert "`kiln tune`" in warning
    tunable("tune", "unlucky", *ON_CPU)
    assert not tunable("config").stderr


@pytest.mark.usefixtures("nvrtc")
def test_a_file_is_for_one_model(tunable):
    def constants(*options):
        return [each["constants"] for each in tunable.json("compile", "lucky", *options)["kernels"]]

    (FOLDER / "other-gpu.ini").write_text("[tunable.fill @ sm_80]\ntile = 3\n")
    usual = constants()
    (FOLDER / "fake-gpu.ini").write_text("[tunable.fill @ sm_80]\ntile = 2\n")
    assert constants() == [usual[0].replace("1", "2")]
    assert constants("--arch", "sm_80") == usual


@pytest.mark.usefixtures("nvrtc")
def test_a_setting_that_does_not_fit_is_refused_by_name(tunable):
    Path("mine.ini").write_text("[tunable.fill]\ntile = 2\n")
    command = ["compile", "lucky", "--config", "mine.ini", "--arch"]
    tunable(*command, "sm_86")
    assert "with tile = 2 (mine.ini:2): tile needs 98304 bytes" in tunable.refuses(*command, "sm_75")


def test_needs_a_gpu(kiln):
    assert "--device cpu" in kiln.refuses("tune", "--set", "libraries.driver=none")


@pytest.mark.usefixtures("gpu", "nvrtc")
def test_every_candidate_passes_on_the_gpu(kiln):
    report = kiln.json("tune", "--case", "conv1d.update x=f32[4,64,1] state=f32[4,64,3] weight=f32[64,4]")
    assert {each["failure"] for each in report["candidates"]} == {None}
    assert report["ops"][0]["ratio"] <= 1
    assert Path(report["file"]).exists()


def test_lines_that_no_longer_hold_go_whichever_op_is_tuned(tunable):
    shutil.copy(tunable.program.parent / "tests" / "fixtures" / f"probe{tunable.suffix}", "more")
    (FOLDER / "cpu.ini").write_text("[probe.gone]\na = 1\n[probe.copy]\nlevel = 9\nprobe.cpu.level = 3\n")
    assert tunable("tune", "--case", "tunable.fill count=9", *ON_CPU).stderr.count("until `kiln tune`") == 2
    assert lines("cpu.ini") == ["[probe.copy]", "probe.cpu.level = 3"]
    assert not tunable("config").stderr


def test_an_op_with_keys_and_no_benchmark_case_is_named(tunable):
    manifest = "[mine.OP]\nsource = a.cu\nkernel = a()\ngrid = 1\nblock = 1\n"
    timed = manifest.replace("OP", "timed") + "[case one]\narguments = n=1\nbenchmark = true\n"
    keyed = manifest.replace("OP", "keyed") + "tuning t = 1 of 1 2\n"
    Path("more/a.cu").touch()
    Path("more/mine.plugin.ini").write_text(keyed + timed)
    assert "mine.keyed: not tuned, as it has no benchmark case" in tunable("tune", "mine").stdout
    assert tunable.json("tune", "mine")["skipped"][0]["op"] == "mine.keyed"
    assert tunable.json("tune", "mine.timed")["skipped"] == []


FAULTY_SOURCE = """
#include "kiln/prelude.cuh"

KERNEL(128) faulty(float *x, bf16 *out, float *sum, int32_t *index, int64_t count, int64_t fault) {
    for (int i = threadIdx.x; i < count; i += 128) {
        const bool is_last = i == count - 1;
        if (!(fault == 1 && is_last))
            out[i] = narrow<bf16>(x[i]);
        if (fault == 2 && is_last)
            out[i].bits += 1;
        if (fault == 3 && is_last)
            out[i].bits += 2;
        sum[i] += fault == 4 ? 1.000001f : fault == 5 && is_last ? 1.001f : 1;
        index[i] = i + (fault == 6 && is_last);
        if (fault == 7 && is_last)
            x[i] = 0;
    }
}
"""
FAULTY_MANIFEST = """
[faulty.run]
input x = f32 [n]
output out = bf16 [n]
inout sum = f32 [n]
output index = i32 [n]
tuning fault = 0 of 0 1 2 3 4 5 6 7
source = faulty.cu
kernel = faulty(x, out, sum, index, n, fault)
grid = 1
block = 128

[case fits]
arguments = x=f32[33001]:uniform(1.1,1.9) sum=f32[33001]
benchmark = true
tolerance = 1e-6
bytes = 1e12

[case huge]
arguments = x=f32[100000000000] sum=f32[100000000000]
benchmark = true
"""


def test_results_are_compared_on_the_gpu_and_what_does_not_fit_is_skipped(kiln, machine):
    Path("faulty").mkdir()
    Path("faulty/faulty.cu").write_text(FAULTY_SOURCE)
    Path("faulty/faulty.plugin.ini").write_text(FAULTY_MANIFEST)
    kiln.options = ["--set", "plugins.path=faulty"]
    command = kiln if machine["devices"] else kiln.emulated()
    report = command.json("tune", "faulty")
    failures = {each["settings"][-1]: each["failure"] for each in report["candidates"]}
    differs = "differs from the defaults' result"
    assert failures == {
        "1": f"faulty.run/fits: out {differs} in 1 of 33001 elements",
        "2": None,
        "3": f"faulty.run/fits: out {differs} in 1 of 33001 elements",
        "4": None,
        "5": f"faulty.run/fits: sum {differs} in 1 of 33001 elements",
        "6": f"faulty.run/fits: index {differs}",
        "7": "faulty.run/fits: x is an input, but was changed",
    }
    assert [each["case"] for each in report["skipped"]] == ["faulty.run/huge"]

    tuned = Path(report["file"])
    tuned.write_text(text := tuned.read_text() + "; kept\n")
    assert "faulty.run/huge: skipped, as it needs 3.8 TiB" in command("tune", "huge").stdout
    assert tuned.read_text() == text
