"""Each inline PTX wrapper has a C++ twin in the emulator, and a probe that shows the two to agree."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
KERNELS, EMULATOR = ROOT / "kernels", ROOT / "tests" / "emulator"
HEADERS = [KERNELS / "kiln" / "ptx.cuh", *sorted((KERNELS / "kiln" / "ptx").glob("*.cuh"))]
THREADS, INPUT_WORDS, MAX_RECORDS = 128, 16, 256  # as in probe.cuh
SPECIAL_FLOATS = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    1e-40,
    6e-8,
    65520,
    1 + 2**-8,
    1 + 2**-11,
    1 + 3 * 2**-11,
]

each_header = pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.stem)


def wrappers(file):
    return set(re.findall(r"^(?:template <.*> )?DEVICE [^(]*?(\w+)\(", file.read_text(), re.MULTILINE))


def probe_of(header):
    return EMULATOR / "probes" / f"{header.stem}.cu"


def install_probe(kiln, header):
    shutil.copytree(EMULATOR / "probes", "probes")
    Path("probes/probe.plugin.ini").write_text(f"""
[probe.run]
input inputs = i32 [{2 * THREADS}, {INPUT_WORDS}]
output exact = i32 [{2 * THREADS}, {MAX_RECORDS}] zeroed
output approximate = f32 [{2 * THREADS}, {MAX_RECORDS}] zeroed
source = {probe_of(header).name}
kernel = run(inputs, exact, approximate)
grid = 2
block = {THREADS}

[case random]
arguments = inputs=inputs.npy
""")
    rng = np.random.default_rng(0)
    shape = 2 * THREADS, INPUT_WORDS
    any_bits = rng.integers(0, 1 << 32, shape, np.uint32).view(np.float32)
    kinds = any_bits, np.float32(rng.normal(0, 30, shape)), rng.choice(np.float32(SPECIAL_FLOATS), shape)
    np.save("probes/inputs.npy", np.choose(rng.choice(3, shape, p=(0.4, 0.5, 0.1)), kinds).view(np.int32))
    kiln.options = ["--set", "plugins.path=probes"]


def records(kiln, *options):
    kiln("run", "probe.run", "inputs=probes/inputs.npy", "--out", "records", *options)
    return np.load("records/exact.npy"), np.load("records/approximate.npy")


def test_inline_ptx_is_only_in_the_headers_that_have_twins():
    sources = [file for file in KERNELS.rglob("*") if file.is_file()]
    assert {file for file in sources if re.search(r"\basm\s*(volatile\s*)?\(", file.read_text())} == {
        *HEADERS
    }


@each_header
def test_each_wrapper_has_a_twin_and_a_probe(header):
    names = wrappers(header)
    assert names
    assert names <= wrappers(EMULATOR / "twins" / header.relative_to(KERNELS))
    assert names <= set(re.findall(r"\w+", probe_of(header).read_text()))


@each_header
def test_the_probe_compiles(kiln, nvrtc, header):
    install_probe(kiln, header)
    assert len(kiln.json("compile", "probe", "--arch", "sm_75,sm_120")["kernels"]) == 2


@each_header
@pytest.mark.parametrize("architecture", [75, 120])
def test_the_twins_do_not_depend_on_the_order_of_warps(kiln, header, architecture):
    install_probe(kiln, header)
    first, second = (records(kiln.emulated(f"sm_{architecture}", seed)) for seed in (1, 2))
    assert first[0].any() or first[1].any()
    np.testing.assert_equal(first, second)


@each_header
@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_the_twins_agree_with_the_gpu(kiln, gpu, header, architecture):
    if architecture > gpu:
        pytest.skip(f"the GPU is older than sm_{architecture}")
    install_probe(kiln, header)
    exact, approximate = records(kiln, "--set", f"kiln.target=compute_{architecture}")
    twin_exact, twin_approximate = records(kiln.emulated(f"sm_{architecture}"))
    np.testing.assert_array_equal(twin_exact, exact)
    np.testing.assert_allclose(twin_approximate, approximate, rtol=3 * 2**-23, atol=2**-126)
