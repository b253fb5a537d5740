import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

COMMANDS = ["doctor", "report", "list", "config", "run", "selftest", "compile", "bench", "tune", "cache"]


def test_version(kiln, machine):
    assert kiln("--version").stdout == f"kiln {machine['version']}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_manual_cover(kiln, command):
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    shown = kiln(command, "--help").stdout
    assert shown.startswith(f"usage: kiln {command} ")
    assert f"  {command} " in kiln("--help").stdout
    options = re.findall(r"^  (--[a-z-]+)", shown, re.MULTILINE)
    assert "--config" in options
    assert [each for each in options if f"`{each}" not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ([], "expected a command"),
        (["docter"], 'Did you mean "doctor"?'),
        (["list", "--jsn"], 'Did you mean "--json"?'),
        (["list", "--sweep"], "list has no option --sweep"),
        (["list", "--json=1"], "takes no value"),
        (["list", "--config"], "expected --config FILE"),
        (["list", "--config", "--json"], "expected --config FILE"),
        (["list", "--config=a", "--config=b"], "given twice"),
        (["list", "--set", "device=cpu"], "SECTION.KEY=VALUE"),
        (["doctor", "two\nlines"], "takes no arguments"),
        (["cache", "wipe"], "kiln cache clear"),
        (["run", "conv1d.forward"], "--out"),
        (["selftest", "--jobs", "0"], "1 to 256"),
        (["selftest", "--tolerance", "nan"], "0 or more"),
        (["compile", "--arch", "sm_90,"], "such as sm_120"),
        (["compile", "--arch", "ampere"], "such as sm_120"),
        (["compile", "--device", "cpu"], "--arch sm_120"),
    ],
)
def test_bad_usage(kiln, arguments, fragment):
    assert fragment in kiln.refuses(*arguments, status=2)


def test_missing_core(kiln):
    kiln.program = shutil.copy(kiln.program, kiln.folder)
    assert "must lie beside this program" in kiln.refuses("list")


@pytest.mark.usefixtures("posix")
def test_core_is_found_through_a_link(kiln):
    Path("link").symlink_to(kiln.program)
    kiln.program = kiln.folder / "link"
    assert "conv1d.forward" in kiln("list").stdout


@pytest.mark.usefixtures("posix")
def test_full_disk_is_a_failure(kiln):
    with Path("/dev/full").open("w") as full:
        assert "cannot write the output" in kiln("list", status=1, stdout=full).stderr


@pytest.mark.usefixtures("posix")
def test_progress_shows_on_a_terminal_alone(probe):
    assert probe("selftest", "probe.copy/fine").stderr == ""
    reader, writer = os.openpty()
    probe("selftest", "probe.copy/fine", stderr=writer)
    os.close(writer)
    shown = ""
    with contextlib.suppress(OSError):  # a terminal passes its text on in pieces, and ends with EIO
        while piece := os.read(reader, 4096):
            shown += piece.decode()
    os.close(reader)
    assert "Testing: 0 of 1" in shown
    assert shown.endswith(" \r")


def test_options_follow_the_command(kiln):
    assert "options follow the command" in kiln.refuses("--json", "list", status=2)
