"""kiln.link, plugins that distributions bring, and the examples."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kiln
from kiln import _paths
from kiln.link import InputType, NvJitLinker, NvJitLinkError, nvjitlink_version

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ARCH = "-arch=sm_80"
PTX = ".version 7.0\n.target sm_80\n.address_size 64\n"
CALLER = PTX + ".extern .func helper();\n.visible .entry caller() { call helper, (); ret; }"
HELPER = PTX + ".visible .func helper() { ret; }"


@pytest.fixture
def linker():
    try:
        return NvJitLinker(ARCH)
    except NvJitLinkError as error:
        if "To mend this" not in str(error):
            raise
        pytest.skip("no nvJitLink")


def test_a_link_as_pynvjitlink_makes_it(linker):
    assert linker.handle and linker.info_log is None and nvjitlink_version() >= (12, 0)
    linker.add_ptx(CALLER.encode())
    linker.add_data(InputType.PTX, bytearray(HELPER.encode()), "helper.ptx")
    cubin = linker.get_linked_cubin()
    assert cubin[:4] == b"\x7fELF" and b"caller" in cubin and linker.get_linked_cubin() == cubin
    assert (linker.info_log, linker.error_log) == ("", None)
    with pytest.raises(NvJitLinkError, match="link is complete"):
        linker.add_ptx(HELPER)
    with pytest.raises(NvJitLinkError, match="needs the options -lto and -ptx"):
        linker.get_linked_ptx()
    for add, complaint in [("add_cubin", "is not relocatable"), ("add_fatbin", "is a cubin, not a fatbin")]:
        with pytest.raises(NvJitLinkError, match=f"NVJITLINK_ERROR_INVALID_INPUT error: .* {complaint}"):
            getattr(NvJitLinker(ARCH), add)(cubin)


def test_errors_are_those_of_pynvjitlink(linker, capfd):
    with pytest.raises(RuntimeError, match="NVJITLINK_ERROR_MISSING_ARCH error"):
        NvJitLinker()
    with pytest.raises(TypeError, match="Expecting only strings"):
        NvJitLinker("-arch", 80)
    linker.add_ptx(CALLER)
    with pytest.raises(NvJitLinkError, match="NVJITLINK_ERROR_"):
        linker.get_linked_cubin()
    log = linker.error_log if nvjitlink_version() >= (13, 0) else linker.error_log + capfd.readouterr().err
    assert "Undefined reference to 'helper'" in log


def test_source_links_to_ptx(linker):
    linker = NvJitLinker(ARCH, "-lto", "-ptx")
    linker.add_source('__device__ int f(); extern "C" __global__ void k(int *x) { *x = f(); }')
    linker.add_source(
        '#include "a.h"\n__device__ int f() { return A + B; }',
        headers={"a.h": "#define A 1200"},
        options=["-DB=34"],
    )
    assert b"1234" in linker.get_linked_ptx()


# ---- Entry points ----


@pytest.fixture
def site(tmp_path, reopen):
    """A distribution with a plugin of each kind, in a package that must not be imported."""
    plugins = tmp_path / "site/theirs/plugins"
    shutil.copytree(EXAMPLES / "swiglu/kiln_swiglu", plugins)
    shutil.copy(next((_paths.native_folder() / "tests/fixtures").glob("greeter_plugin.*")), plugins)
    (plugins.parent / "__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "site/theirs-1.0.dist-info").mkdir()
    points = "[kiln.plugins]\ngone = absent.plugins\nboth = theirs.plugins\n[other]\nx = y:z\n"
    (tmp_path / "site/theirs-1.0.dist-info/entry_points.txt").write_text(points)
    return tmp_path / "site"


def test_a_distribution_brings_both_kinds_of_plugin(site, monkeypatch, caplog):
    monkeypatch.syspath_prepend(site)
    kiln.open()
    assert {"swiglu.forward", "greeter.greet"} <= set(kiln.ops())
    [warning] = caplog.messages
    assert "'absent.plugins'" in warning and "no such package" in warning
    kiln.open(isolated=True)
    assert "swiglu.forward" not in kiln.ops()


def test_the_working_directory_brings_none(site):
    listed = subprocess.run([sys.executable, "-m", "kiln", "list"], cwd=site, capture_output=True, text=True)
    assert "conv1d.forward" in listed.stdout and "swiglu" not in listed.stdout


# ---- The examples ----


@pytest.fixture
def swiglu(reopen, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "swiglu")
    reopen({"plugins": {"path": EXAMPLES / "swiglu"}})
    return importlib.import_module("kiln_swiglu").swiglu


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (2, 129, 1031)])
@pytest.mark.parametrize("halves", [False, True])
def test_swiglu_with_autograd(swiglu, dtype, shape, halves):
    import torch

    both = 4 * torch.randn(*shape, 2, device="cuda").to(getattr(torch, dtype))
    inputs = [(each if halves else each.contiguous()).requires_grad_() for each in both.unbind(-1)]
    gate, up = exact = [each.detach().double().requires_grad_() for each in inputs]
    got, expected = swiglu(*inputs), torch.nn.functional.silu(gate) * up
    upstream = torch.randn_like(got[..., :1] if shape else got).expand(shape)
    torch.testing.assert_close(
        (got, *torch.autograd.grad(got, inputs, upstream)),
        (expected, *torch.autograd.grad(expected, exact, upstream.double())),
        check_dtype=False,
        rtol=max(torch.finfo(got.dtype).eps, 1e-5),
        atol=2e-5,
    )


@pytest.mark.gpu
def test_a_graph_replays_copies_and_globals(reopen, tmp_path):
    import torch

    folder = shutil.copytree(EXAMPLES / "linked", tmp_path / "linked")
    build = ["link", "-c", "--arch", "sm_75", "map.cu", "-o", "map.ltoir"]
    subprocess.run([sys.executable, "-m", "kiln", *build], cwd=folder, check=True)
    reopen({"plugins": {"path": folder}})
    x, gain = torch.randn(33, 65, device="cuda").t(), torch.ones((), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out, seen = kiln.call("linked.map", x, gain=gain, gain_now=kiln.NEW)
    gain.fill_(3)
    graph.replay()
    torch.testing.assert_close(out, 3 * x.relu().square())
    assert seen.item() == 3


def test_swiglus_expected_results_are_the_mathematics():
    import numpy as np

    cases = {file.stem: np.load(file).astype(np.float64) for file in EXAMPLES.glob("swiglu/*/cases/*.npy")}
    gate, up, dout = cases["gate"], cases["up"], cases["dout"]

    def silu(x):
        return x / (1 + np.exp(-x))

    dsilu = (silu(gate + 1e-6) - silu(gate - 1e-6)) / 2e-6
    for name, expected in {
        "out": silu(gate) * up,
        "dup": silu(gate) * dout,
        "dgate": dsilu * up * dout,
    }.items():
        np.testing.assert_allclose(cases[name], expected, rtol=1e-6, atol=1e-8)
