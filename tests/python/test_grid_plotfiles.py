"""Plotfiles from Python, as yt reads them, and when a write is cut short."""

import os
import signal
import sys

import numpy as np
import pytest

import kiln
import torch
from kiln.grid import Box, Field, Plot, read_plotfile, write_plotfile


def random_field(lo, hi, dtype=torch.float64, device="cpu"):
    """Gives it in two boxes with ghost cells, and as one array."""
    middle = (lo[0] + hi[0]) // 2
    boxes = [Box((middle + 1, *lo[1:]), hi), Box(lo, (middle, *hi[1:]))]
    whole = Field(Box(lo, hi), components=2, dtype=dtype, device=device)
    field = Field(Box(lo, hi), boxes, ghosts=2, components=2, dtype=dtype, device=device)
    whole.data.normal_()
    field.copy_from(whole)
    return field, whole[0].array.cpu()


def restored(folder, **options):
    plot = read_plotfile(folder)
    field = Field(plot.domain, components=plot.components, dtype=plot.dtype, device="cpu", **options)
    assert read_plotfile(folder, field) == plot
    return plot, field[0].array


@pytest.mark.parametrize("dimensions, dtype", [(3, torch.float64), (2, torch.float32)])
def test_yt_reads_what_we_write(tmp_path, dimensions, dtype):
    yt = pytest.importorskip("yt", reason="no yt")
    origin, spacing = (-1.0, 0.25, 3.0)[:dimensions], (0.1, 0.5, 2.0)[:dimensions]
    for step in (6, 7):  # the second replaces the first
        field, expected = random_field((0, 0, 0)[:dimensions], (8, 5, 3)[:dimensions], dtype)
        write_plotfile(
            tmp_path, field, ["rho", "phi"], origin=origin, spacing=spacing, time=step / 3, step=step
        )
    data = yt.load(tmp_path)
    assert (data.dimensionality, data.current_time.d, data.index.num_grids) == (dimensions, 7 / 3, 2)
    cells = data.covering_grid(0, data.domain_left_edge, data.domain_dimensions)
    for name, values in zip(["rho", "phi"], expected):
        assert np.array_equal(cells["boxlib", name].d.T, values)
    for axis, name in enumerate("xyz"[:dimensions]):
        centres = origin[axis] + spacing[axis] * (np.arange(expected.shape[-1 - axis]) + 0.5)
        np.testing.assert_allclose(np.unique(cells["index", name].d), centres)


def test_a_field_comes_back(tmp_path, device):
    field, expected = random_field((-4, 7), (3, 9), device=device)
    write_plotfile(tmp_path, field, "rho phi", spacing=0.1, time=1 / 3, step=12)
    plot, values = restored(tmp_path)
    assert plot == Plot(1 / 3, 12, (0, 0), (0.1, 0.1), Box((-4, 7), (3, 9)), 2, torch.float64, (False, False))
    assert torch.equal(values, expected)
    second = Field(plot.domain, device=device)
    read_plotfile(tmp_path, second, ["phi"])
    assert torch.equal(second[0].array.cpu(), expected[1:])
    with pytest.raises(kiln.InvalidError, match="one word"):
        write_plotfile(tmp_path, field, ["rho", "x velocity"], spacing=1)
    with pytest.raises(kiln.MissingError, match=r"absent.Header"):
        read_plotfile(tmp_path / "absent")


@pytest.mark.skipif(sys.platform != "linux", reason="for POSIX systems")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cells, limit", [(400, 1000), (2, 0), (2, 200)])
def test_a_killed_writer_leaves_the_earlier_plotfile(tmp_path, cells, limit):
    """A limit on the size of files kills it: in the values, before them, and in the lists."""
    import resource

    (old, expected), (new, replacement) = (random_field((0,), (cells - 1,)) for _ in range(2))
    names = ["a" * 100, "b" * 100]
    write_plotfile(tmp_path, old, names, spacing=1, step=1)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            write_plotfile(tmp_path, new, names, spacing=1, step=2)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    plot, values = restored(tmp_path)
    assert plot.step == 1 and torch.equal(values, expected)

    write_plotfile(tmp_path, new, names, spacing=1, step=3)
    assert torch.equal(restored(tmp_path)[1], replacement)
    assert len([file for file in tmp_path.rglob("*") if file.is_file()]) == 4
