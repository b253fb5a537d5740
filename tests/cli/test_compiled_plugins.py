"""`kiln new`, and what happens to compiled plugins that are broken."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC")


def test_a_new_plugin_builds_with_one_command_and_serves_every_command(kiln, cc, nvrtc):
    written = {row["file"] for row in kiln.json("new", "窑/my_op/")["files"]}
    headers = {file.relative_to(ROOT / "core").as_posix() for file in ROOT.glob("core/include/**/*.h")}
    assert written == {"my_op.c", "CMakeLists.txt", *headers}
    # MinGW on Windows cannot take a path outside the ANSI code page.
    Path("窑/my_op").rename("my_op")
    cc(*STRICT, "-Imy_op/include", "my_op/my_op.c", "-o", f"my_op{kiln.suffix}")
    Path(f"my_op{kiln.suffix}").rename(f"窑/my_op{kiln.suffix}")
    kiln.options = ["--set", "plugins.path=窑", "--device", "cpu"]

    [op] = kiln.json("list", "my_op")["ops"]
    assert [provider["name"] for provider in op["providers"]] == ["my_op.cpu", "my_op.cuda"]
    np.save("x.npy", np.float32([[1, 2], [3, 4]]))
    kiln("run", "my_op.forward", "x=x.npy", "shift=0.5", "--out", ".")
    assert np.load("out.npy").tolist() == [[2.5, 4.5], [6.5, 8.5]]
    assert kiln.json("selftest", "my_op")["passed"] == 2
    assert {row["kernel"] for row in kiln.json("compile", "my_op", "--arch", "sm_75")["kernels"]} == {
        "my_op_forward"
    }
    assert kiln.json("bench", "--case", "my_op.forward x=x.npy")["results"][0]["microseconds"] > 0


def test_a_kernels_error_names_its_line_in_the_c_file(kiln, cc, nvrtc):
    kiln("new", "mine")
    source = Path("mine/mine.c").read_text().replace("= widen(", "= wide(")
    Path("mine/mine.c").write_text(source)
    cc(*STRICT, "-Imine/include", "mine/mine.c", "-o", f"mine{kiln.suffix}")
    log = kiln("compile", "mine.forward/ramp", "--arch", "sm_75", "--set", "plugins.path=.", status=1).stderr
    assert "= wide(" in source.splitlines()[int(re.search(r"mine\.c\((\d+)\): error", log)[1]) - 1]


def test_cmake_builds_it_too(kiln, posix):
    kiln("new", "test")
    subprocess.run("cmake -S test -B made && cmake --build made", shell=True, check=True, capture_output=True)
    assert kiln.json("list", "test", "--set", "plugins.path=test")["ops"]


@pytest.mark.parametrize(
    "name, complaint",
    [
        ("My-Op", "lower-case"),
        ("9x", "lower-case"),
        ("x" * 33, "32 at most"),
        ("conv1d", "already"),
        ("source", "already"),
    ],
)
def test_a_bad_name_writes_nothing(kiln, name, complaint):
    assert complaint in kiln.refuses("new", name)
    assert not Path(name).exists()


def test_new_replaces_nothing(kiln):
    Path("mine").mkdir()
    Path("mine/mine.cu").write_text("precious")
    assert "exists already" in kiln.refuses("new", "--source", "mine")
    assert Path("mine/mine.cu").read_text() == "precious"


def test_each_kind_of_broken_plugin_is_reported_and_the_others_load(kiln, cc):
    kiln("new", "mine")
    source = Path("mine/mine.c").read_text()
    Path("more").mkdir()
    Path("helper.c").write_text("int helper(void) { return 0; }")
    cc("-shared", "-fPIC", "helper.c", "-o", f"libhelper{kiln.suffix}")
    refusal = """static kiln_status refuse(const kiln_host *host, kiln_runtime *runtime, void **state) {
        return host->fail(NULL, KILN_MISSING, "no key");
    }"""
    variants = {
        "a_abi": (source.replace("KILN_PLUGIN(", "KILN_DESCRIBE(kiln_plugin, 2, "), "built for ABI 2"),
        "b_entry": (source.replace("kiln_plugin_entry", "other_entry"), "does not export kiln_plugin_entry"),
        "c_needy": (
            "int helper(void);\n" + source.replace("(void)host;", "helper();"),
            "helper" if kiln.suffix == ".so" else "needs",
        ),
        "d_start": (
            source.replace("KILN_EXPORT", refusal + "KILN_EXPORT").replace("cases);", "cases, refuse);"),
            "failed to start: no key",
        ),
        "e_sound": (source, None),
        "f_twin": (source, "a plugin named mine is loaded already"),
        "g_same_op": (
            source.replace('PLUGIN("mine"', 'PLUGIN("other"'),
            "the op mine.forward exists already",
        ),
    }
    for name, (text, _) in variants.items():
        Path("variant.c").write_text(text)
        libraries = ["-L.", "-lhelper"] if name == "c_needy" else []
        cc("-shared", "-fPIC", "-Imine/include", "variant.c", "-o", f"more/{name}{kiln.suffix}", *libraries)
    Path(f"libhelper{kiln.suffix}").unlink()

    kiln.options = ["--set", "plugins.path=more", "--device", "cpu"]
    rows = kiln.json("doctor", status=1)["plugins"]
    for name, (_, complaint) in variants.items():
        [row] = [row for row in rows if name in row["path"][-20:]]
        assert complaint in row["problem"] if complaint else row["loaded"], row
    done = kiln("selftest", "mine")
    assert done.stdout.startswith("2 passed") and done.stderr.count("did not load") == 6


def test_one_line_chooses_the_examples_provider(kiln, cc, nvrtc):
    example = ROOT / "examples/override"
    cc(*STRICT, f"-I{ROOT / 'core/include'}", example / "direct.c", "-o", f"direct{kiln.suffix}")
    *others, choice = (example / "kiln.ini").read_text().splitlines()
    for lines, is_chosen in [(others, False), ([*others, choice], True)]:
        Path("kiln.ini").write_text("\n".join(lines))
        report = kiln.json(
            "compile",
            "--config",
            "kiln.ini",
            "--arch",
            "sm_75",
            "--case",
            "conv1d.forward x=f32[1,4,8] weight=f32[4,2]",
        )
        assert ([row["kernel"] for row in report["kernels"]] == ["direct_forward"]) == is_chosen
