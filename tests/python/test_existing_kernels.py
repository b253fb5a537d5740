"""Source plugins from strings, as PyTorch functions, and the raw launch."""

import subprocess
import sys
from pathlib import Path

import pytest

import kiln
import torch
from kiln.torch import Op

ROOT = Path(__file__).resolve().parents[2]

POOL = """
#include <torch/extension.h>
template <typename T> __global__ void pool(const T *x, T *out, float *peaks, int width) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = x[2 * i] * x[2 * i + 1];
    peaks[i] = 0;
}
template <typename T> __global__ void unpool(const T *x, const T *dout, T *dx) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    dx[i] = x[i ^ 1] * dout[i / 2];
}
at::Tensor launcher(at::Tensor x) { pool<float><<<1, 1>>>(x.data_ptr<float>()); }
"""
MANIFEST = """
[pairs.forward]
input x = f32 f64 [B, width]
output out = x [B, width / 2]
output peaks = f32 [size(x) >> 1]
source = src/pool.cu
kernel = pool<element<K_X>>(x, out, peaks, width)
grid = B
block = width / 2

[pairs.backward]
input x = f32 f64 [B, width]
input dout = x [B, width / 2]
output dx = x [B, width]
source = src/pool.cu
kernel = unpool<element<K_X>>(x, dout, dx)
grid = B
block = width
"""


@pytest.fixture
def pairs(reopen):
    reopen()
    kiln.add_source("pairs", MANIFEST, {"src/pool.cu": '#include "../pool.cuh"', "pool.cuh": POOL})
    return Op("pairs.forward", backward="pairs.backward")


def test_a_plugin_from_strings_is_refused_as_one_from_files_is(pairs):
    for name, manifest, files, complaint in [
        ("other", MANIFEST, {}, "other.plugin.ini:6: cannot read src/pool.cu: it is not among the files"),
        ("other", MANIFEST.replace("= src", "= ../../src"), {"src/pool.cu": POOL}, "not among the files"),
        ("other", MANIFEST, {"src/pool.cu": POOL}, "the op pairs.forward exists already"),
        ("other", "[a.b]\ngird = 1", {}, 'other.plugin.ini:2: unknown key "gird"'),
        ("../other", MANIFEST, {}, "name must be a lower-case letter"),
        ("other", MANIFEST, {"src/pool.cu": "a\0b"}, "holds a NUL"),
    ]:
        with pytest.raises(kiln.InvalidError, match=complaint):
            kiln.add_source(name, manifest, files)


def test_one_graph_serves_all_sizes_forward_and_backward(pairs):
    graphs = []
    compiled = torch.compile(
        pairs, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for rows, width in (3, 8), (5, 12), (4, 30):
        x = torch.empty(rows, width, device="meta", requires_grad=True)
        out, peaks = compiled(x)
        assert (out.shape, peaks.shape) == ((rows, width // 2), (rows * width // 2,))
        assert torch.autograd.grad(out.sum(), x)[0].shape == x.shape and not peaks.requires_grad
    assert len(graphs) == 1


def test_the_fakes_shapes_are_the_plugins(reopen):
    axes = [
        "ceil_div(n, 4) * 4 - n % 3, (n + 7) & ~7, n & 3 | 8 ^ 1, 1 << k >> 1",
        "..., n > 5 && !given(y) ? -7 / 2 + n : 1 / 0, max(size(y), min(m, 2)) || flag, sizes[1] - 0x2",
        "shape(x, -1) * ndim(x), itemsize(x) + (dtype(x) == f16), -n % 4 + 9",
    ]
    params = "input x = f16 [..., n]\ninput y = f32 [m] optional\n"
    params += "int k = 3\nbool flag = true\nints sizes = required\n"
    outputs = "".join(f"output out{i} = x [{text}]\n" for i, text in enumerate(axes))
    reopen()
    kiln.add_source(
        "shapes",
        f"[shapes.op]\n{params}{outputs}source = k.cu\nkernel = k()\ngrid = 1\nblock = 1",
        {"k.cu": ""},
    )
    shapes = [out.shape for out in Op("shapes.op")(torch.empty(5, 10, device="meta").half(), sizes=[0, 6])]
    assert shapes == [(11, 16, 11, 4), (5, 7, 1, 4), (20, 3, 7)]


@pytest.mark.gpu
def test_the_op_is_differentiable_eagerly_and_compiled(pairs):
    for function in pairs, torch.compile(lambda x: pairs(x), fullgraph=True):
        for width in 8, 12, 30:
            x = torch.randn(3, width, device="cuda", dtype=torch.float64, requires_grad=True)
            expected = x[:, ::2] * x[:, 1::2]
            out, _ = function(x)
            torch.testing.assert_close(out, expected)
            dout = torch.randn_like(out)
            torch.testing.assert_close(*(torch.autograd.grad(each, x, dout) for each in (out, expected)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint32", "float8_e4m3fn", "float8_e5m2", "complex64", "complex128"])
def test_the_newer_dtypes_arrive_and_return(reopen, either_way_of_reading, dtype):
    reopen()
    manifest = "[new.copy]\ninput x = u32 f8e4m3 f8e5m2 c64 c128 [n]\noutput out = x [n]\nsource = k.cu\n"
    source = "template <class T> __global__ void k(const T *x, T *out) { out[threadIdx.x] = x[threadIdx.x]; }"
    kiln.add_source(
        "new", manifest + "kernel = k<element<K_X>>(x, out)\ngrid = 1\nblock = n", {"k.cu": source}
    )
    x = torch.arange(8.0).to(getattr(torch, dtype)).cuda()[::2]
    out = kiln.call("new.copy", x)
    assert out.dtype == x.dtype and out.cpu().to(torch.complex128).tolist() == [0, 2, 4, 6]


def test_a_conjugate_that_is_not_in_memory_yet_is_refused(reopen, either_way_of_reading):
    x = torch.ones(4, dtype=torch.complex64)
    with pytest.raises(kiln.InvalidError, match="resolve_conj"):
        kiln.call("multi_tensor.copy", [x.conj()], [torch.empty_like(x)])


# ---- The raw launch ----

AXPY = """
#include <vector>
#include "gain.h"
struct view { const float *data; int stride; };
namespace maths {
template <int N>
__global__ void axpy(view x, float *y, double a, uint8_t count, uint64_t seed, int *none, int2 shift) {
    extern __shared__ float tile[];
    const int i = blockIdx.y * blockDim.x + threadIdx.x;
    if (i < count)
        y[i] += tile[threadIdx.x] =
            GAIN * EXTRA * N * a * x.data[i * x.stride] + (seed >> 63) + !none + shift.y;
}
}
std::vector<int> host_code() { return {}; }
"""

# The emulator's device memory is the host's, so a NumPy array can pass for a GPU's.
ON_THE_EMULATOR = """
import ctypes, sys
import numpy as np
import kiln

class OnGpu:
    def __init__(self, array):
        self.array = array
    def __dlpack_device__(self):
        return 2, 0
    def __dlpack__(self, stream=None):
        capsule, pointer_of = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.c_int32.from_address(pointer_of(capsule, b"dltensor") + 8).value = 2
        return capsule

axpy = kiln.Kernel("maths::axpy<2>", file=sys.argv[1], include=[sys.argv[2]], options=["-DEXTRA=(1 + 1)"])
x, y = np.arange(12, dtype="f4"), np.zeros(6, "f4")
for count, array in (5, x), (1, x), (256, x), (1, x.astype("f8")):
    try:
        view = {"data": OnGpu(array), "stride": 2}
        axpy((1, 2), 4, view, OnGpu(y), 0.5, count, 2**63, None, (0, 10), shared=16)
    except kiln.KilnError as error:
        print(error)
print(y.tolist())
with kiln.trace() as rows:
    for _ in range(2):
        kiln.Kernel("k", source="__global__ void k(float *) {}")(1, 1, OnGpu(x))
print(rows[-1]["origin"])
"""


@pytest.fixture
def axpy_files(tmp_path):
    (folder := tmp_path / "it's 窑 ; here").mkdir()
    (tmp_path / "include").mkdir()
    (tmp_path / "include/gain.h").write_text("#define GAIN 3")
    (folder / "a ; b.cu").write_text(AXPY)
    return folder / "a ; b.cu", tmp_path / "include"


@pytest.mark.skipif(sys.platform != "linux", reason="the emulator is for Linux")
def test_a_raw_launch_on_the_emulator(axpy_files):
    command = [ROOT / "tools/emulate", sys.executable, "-c", ON_THE_EMULATOR, *axpy_files]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines() == [
        "maths::axpy<2>: parameter 4 of axpy is 256, but must be at most 255",
        "maths::axpy<2>: member data of parameter 1 of axpy must point to the dtype of its array, "
        "which is f64, but it is a pointer to f32",
        str([24.0, 24.0, 36.0, 48.0, 60.0, 0.0]),
        "disk",
    ]


@pytest.mark.gpu
def test_a_raw_launch_follows_the_stream_is_cached_and_can_be_captured(axpy_files, cold_cache):
    x, y = torch.arange(6.0, device="cuda"), torch.zeros(6, device="cuda")

    def launch():
        axpy = kiln.Kernel(
            "maths::axpy<1>", file=axpy_files[0], include=axpy_files[1:], options=["-DEXTRA=1"]
        )
        axpy(1, 6, {"data": x, "stride": 1}, y, 1, 6, 0, None, (0, -1), shared=24)

    with kiln.trace() as rows, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch()
        launch()
    assert [row["origin"] for row in rows if "kernel" in row] == ["compiled", "disk"] and not y.any()
    graph.replay()
    assert y.tolist() == (6 * x).tolist()


def test_a_raw_launch_refuses_what_it_cannot_pass():
    kernel, x = kiln.Kernel("k", source="__global__ void k(float *) {}"), torch.zeros(1)
    for launch, complaint in [
        (lambda: kernel(1, 1, x, "text"), "a kernel takes arrays, numbers"),
        (lambda: kernel(1, 1, x, {"a = 1, .b": 2}), "a kernel takes arrays, numbers"),
        (lambda: kernel(1, 1, x, 2**64), "does not fit in 64 bits"),
        (lambda: kernel((1, 1, 1, 1), 1, x), "grid must be an integer, or one to three"),
        (lambda: kernel(1, 1000 / 8, x), "block must be an integer, or one to three of them, not 125.0"),
        (lambda: kernel(1, 1, x, shared=2**70), "shared must be an integer"),
        (lambda: kiln.Kernel("k", source=Path("k.cu")), "Pass a path as file"),
        (lambda: kernel(1, 1, 5), "needs an array"),
        (lambda: kernel(1, 1, *[x] * 32), "at most 31 arrays and floats"),
        (lambda: kernel(1, 1, x), "on a GPU"),
        (lambda: kiln.Kernel("k\nblock = 1", source="")(1, 1, x), "holds a line break"),
        (lambda: kiln.Kernel("k"), "either a file or source"),
        (lambda: kiln.Kernel("k", file="absent.cu"), "cannot read absent.cu"),
    ]:
        with pytest.raises(kiln.KilnError, match=complaint):
            launch()
