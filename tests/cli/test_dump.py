"""The settings that let a profiler show a kernel's source: line_info and dump."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("nvrtc")

KERNELS = Path(__file__).resolve().parents[2] / "kernels"


def compile_softmax(kiln, *settings, status=0):
    options = [word for setting in settings for word in ("--set", f"kiln.{setting}")]
    return kiln(
        "compile", "--arch", "sm_120", "--case", "softmax.forward x=f32[3,64]", *options, status=status
    )


def test_a_dump_holds_the_code_and_its_source_even_if_the_cache_is_warm(kiln):
    compile_softmax(kiln)
    compile_softmax(kiln, "dump=kernel dümp")
    (folder,) = Path("kernel dümp").iterdir()
    assert (folder / "kernel.cubin").read_bytes().startswith(b"\x7fELF")
    ptx = (folder / "kernel.ptx").read_text()
    assert ".entry softmax_forward" in ptx
    assert ".loc" not in ptx.split()
    assert "DTYPE=" in (folder / "constants.txt").read_text()
    for name in ("softmax/forward.cu", "kiln/prelude.cuh"):
        assert (folder / name).read_text() == (KERNELS / name).read_text()


def test_line_information_names_the_dumped_files(kiln):
    compile_softmax(kiln, "dump=dump", "line_info=true")
    (folder,) = Path("dump").iterdir()
    lines = [line.split() for line in (folder / "kernel.ptx").read_text().splitlines()]
    assert any(line[2].endswith('forward.cu"') for line in lines if line[:1] == [".file"])
    assert b".debug_line" in (folder / "kernel.cubin").read_bytes()


def test_kernels_with_and_without_line_information_are_cached_apart(kiln):
    for setting in ("line_info=false", "line_info=true", "line_info=false"):
        compile_softmax(kiln, setting)
    assert kiln.json("cache")["entries"] == 2


def test_a_dump_that_cannot_be_written_is_an_error(kiln):
    Path("taken").touch()
    done = compile_softmax(kiln, "dump=taken", status=1)
    assert "cannot dump constants.txt into" in done.stdout + done.stderr


def test_line_info_is_a_switch(kiln):
    assert "true or false" in kiln.refuses("doctor", "--set", "kiln.line_info=2")
