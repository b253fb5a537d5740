"""kiln/tiles.cuh as a plugin's author uses it, on the GPU or else emulated."""

import re
from pathlib import Path

import numpy as np
import pytest

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "tiles.md"

# Every way between a tile and a fragment, for panels of 32, 64 and 128 bytes. `a` lies transposed.
EVERY_FORM = """
#include "kiln/tiles.cuh"
using namespace kiln;

template <typename T, int DEPTH> DEVICE void work(const float *a, const float *b, float *out) {
    __shared__ shared_tile<T, DEPTH, 16> a_tile;
    __shared__ shared_tile<T, 16, DEPTH> b_tile, a_again;
    __shared__ shared_tile<T, DEPTH, 16> b_again;
    for (int i = threadIdx.x; i < 16 * DEPTH; i += WARP) {
        a_tile.at(i / 16, i % 16) = narrow<T>(a[i % 16 * 64 + i / 16]);
        b_tile.at(i % 16, i / 16) = narrow<T>(b[i % 16 * 64 + i / 16]);
    }
    __syncwarp();
    accumulator first = {}, second = {};
    for (int k = 0; k < DEPTH; k += 16) {
        mma(first, load_a_transposed(a_tile, k, 0), load_b(b_tile, 0, k));
        store_transposed(a_again, 0, k, load_a(a_tile, k, 0));
        store_fragment(b_again, k, 0, transposed(to_fragment<T>(to_accumulator(load_a(b_tile, 0, k)))));
        __syncwarp();
        mma(second, load_a(a_again, 0, k), load_b_transposed(b_again, k, 0));
    }
    for (int i = 0; i < 8; i++) {
        out[row_of(i) * 16 + column_of(i)] = first[i];
        out[256 + row_of(i) * 16 + column_of(i)] = second[i];
    }
}

template <typename T> DEVICE void each_depth(const float *a, const float *b, float *out) {
    work<T, 32>(a, b, out);
    work<T, 48>(a, b, out + 512);
    if constexpr (sizeof(T) == 2)
        work<T, 64>(a, b, out + 1024);
}

KERNEL(32) forms(const float *a, const float *b, float *out) {
    each_depth<f16>(a, b, out);
    each_depth<bf16>(a, b, out + 1536);
    each_depth<float>(a, b, out + 3072);
}
"""

MANIFEST = """
[tiles.product]
input a = f32 f16 bf16 [rows, depth]
input b = a [rows, depth]
output out = a [rows, rows]
source = product.cu
kernel = product(a, b, out, rows, depth)
grid = 1
block = 128

[tiles.forms]
input a = f32 [16, 64]
input b = f32 [16, 64]
output out = f32 [8, 2, 16, 16]
source = forms.cu
kernel = forms(a, b, out)
grid = 1
block = 32
"""


@pytest.fixture(params=["sm_75", "sm_120", "compute_75", "compute_80", "compute_90"])
def run(kiln, request):
    """Runs an op on a and b."""
    Path("mine").mkdir()
    Path("mine/product.cu").write_text(
        re.search(r"```cuda\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    )
    Path("mine/forms.cu").write_text(EVERY_FORM)
    Path("mine/tiles.plugin.ini").write_text(MANIFEST)
    kiln.options = ["--set", "plugins.path=mine"]
    if request.param.startswith("sm_"):
        kiln = kiln.emulated(request.param)
    elif int(request.param[-2:]) <= request.getfixturevalue("gpu"):
        kiln.options += ["--set", f"kiln.target={request.param}"]
    else:
        pytest.skip("the GPU is older")

    def call(op, a, b):
        np.save("a.npy", a)
        np.save("b.npy", b)
        kiln("run", op, "a=a.npy", "b=b.npy", "--out", "results")
        return np.load("results/out.npy")

    return call


def small_integers(shape, dtype):
    """Two matrices whose products are exact in every dtype."""
    return np.random.default_rng(0).integers(-4, 5, (2, *shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_manuals_kernel_multiplies_aligned_and_odd_matrices(run, dtype):
    for shape in (40, 24), (19, 13):
        a, b = small_integers(shape, dtype)
        np.testing.assert_array_equal(run("tiles.product", a, b), a @ b.T)


def test_floats_are_rounded_without_bias_and_a_nan_stays_one(run):
    a = np.exp(np.random.default_rng(0).normal(0, 5, (32, 32))).astype(np.float32)
    a.view(np.uint32)[:2, 0] = 0x7FFFFFFF, 0xFFFFFFFF  # which a carry would turn into zeros
    out = run("tiles.product", a, np.eye(32, dtype=np.float32))
    errors = (out[2:] / a[2:] - 1) * 2**10
    assert np.isnan(out[:2]).all() and np.abs(errors).max() < 0.73 and abs(errors.mean()) < 0.03


def test_every_form_of_load_and_store_gives_the_same_product(run):
    a, b = small_integers((16, 64), np.float32)
    out = run("tiles.forms", a, b)
    for depth, products in zip([32, 48, 64, 32, 48, 64, 32, 48], out, strict=True):
        np.testing.assert_array_equal(products, [a[:, :depth] @ b[:, :depth].T] * 2)
