"""hosts/examples/multigrid.c and heat.c, from the build that KILN_CLI names."""

import math
import re
import struct
from pathlib import Path

import pytest


@pytest.fixture(params=["cpu", "cuda:0"])
def example(kiln, machine, request):
    """Runs an example on one device, whose INI file is the last argument."""
    device = "the CPU"
    if request.param != "cpu":
        request.getfixturevalue("gpu")
        device = machine["devices"][0]["name"]
    Path("kiln.ini").write_text(f"[kiln]\ndevice = {request.param}\n")
    build, suffix = kiln.program.parent, kiln.program.suffix
    core = build / ("kiln.dll" if suffix else "libkiln.so")

    def run(name, *arguments, status=0):
        kiln.program = build / "examples" / f"{name}{suffix}"
        done = kiln(core, *map(str, arguments), "kiln.ini", status=status)
        assert status or done.stdout.startswith(f"On {device},")
        return done.stdout + done.stderr

    return run


def rows_of(output):
    return [line.split() for line in output.splitlines() if line.startswith(("dirichlet", "periodic"))]


@pytest.mark.parametrize("size, box", [(64, 16), (44, 15)])
def test_multigrid_converges_alike_in_one_box_and_in_many(example, size, box):
    rows = rows_of(example("multigrid", size, box))
    assert rows == rows_of(example("multigrid", size, 64))
    for boundary in ("dirichlet", "periodic"):
        for real, epsilon in (("f64", 2**-52), ("f32", 2**-23)):
            study = [row[2:] for row in rows if row[:2] == [boundary, real]]
            assert [int(n) for n, *_ in study] == [size // 4, size // 2, size]
            for n, iterations, residual, *_ in study:
                assert int(iterations) <= 10
                assert float(residual) < max(1e-9, epsilon * int(n) ** 2)
            errors = [float(row[3]) for row in study]
            assert errors[0] / errors[1] == pytest.approx(4, rel=0.12)
            assert errors[1] / errors[2] == pytest.approx(4, rel=0.03)


def test_heat_spreads_as_the_exact_solution_does(example):
    errors = []
    for size in (32, 64):
        output = example("heat", size, 24, f"{size}.bmp")
        assert set(re.findall(r"heat (\S+),", output)) == {"1.000000000"}
        assert re.search(r"step (\d+) of \1:", output)
        assert "@" in output
        errors.append(float(re.search(r"largest error is (\S+)", output)[1]))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)

    picture = Path("64.bmp").read_bytes()
    magic, length, start, width, height = struct.unpack_from("<2sI4xI4xii", picture)
    assert (magic, length, len(picture) - start) == (b"BM", len(picture), 3 * width * height)
    hottest = start + 3 * (int(0.65 * height) * width + int(0.3 * width))
    assert min(picture[hottest : hottest + 3]) > 240
    # The corner is warmed across both boundaries, by a spot with 0.4 of the hottest one's heat.
    warmth = 0.4 * math.exp(-((0.05 + 0.5 / 64) ** 2 + (0.2 + 0.5 / 64) ** 2) / (4 * 0.006))
    assert list(picture[start : start + 3]) == [0, 0, pytest.approx(3 * 255 * warmth, abs=3)]

    example("heat", 64, 64, "whole.bmp")
    assert Path("whole.bmp").read_bytes() == picture


def test_the_examples_refuse_what_they_cannot_do(example):
    assert "usage" in example("multigrid", 102, 32, status=2)
    assert "usage" in example("heat", "64x", 32, "a.bmp", status=2)
    assert "cannot create the picture" in example("heat", 16, 8, "absent/a.bmp", status=1)
