"""Source plugins on the GPU, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("gpu")

SWAP = """
using T = element<K_X>;
KERNEL(64) swap(const T *x, T *state, T *out, int64_t count) {
    const int64_t i = blockIdx.x * 64LL + threadIdx.x;
    if (i < count && ((uint64_t)x | (uint64_t)state | (uint64_t)out) % 16 == 0) {
        out[i] = state[i];
        state[i] = x[i];
    }
}
"""
ECHO = """
KERNEL(32) echo(double *out, const float *absent, int64_t a, int b, float c, double d, bool e, float f) {
    DYNAMIC_SHARED(double, tile);
    if (blockIdx.y + blockIdx.z + threadIdx.y)
        return;
    const double values[] = {(double)!absent, (double)a, (double)b, c, d, (double)e, f,
                             HUNDRED * gridDim.y + 10 * gridDim.z + blockDim.y};
    for (int i = 0; i < 8; i++)
        out[i] = tile[i] = values[i];
}
"""
PAIRS = """
KERNEL(32) pairs(const int *x, int64_t row_stride, int64_t stride, int *out, int64_t half) {
    for (int64_t i = threadIdx.x; i < 2 * half; i += 32)
        atomicAdd(&out[blockIdx.x * half + i / 2], x[blockIdx.x * row_stride + i * stride]);
}
"""
MANIFEST = """
[mine.swap]
input x = f32 f16 f64 u8 [...]
inout state = x [...]
output out = x [...]
source = swap.cu
kernel = swap(x, state, out, size(x))
grid = ceil_div(size(x), 64)
block = 64

[mine.echo]
input x = f32 [] optional
int a = required
float c = 0.1
bool e = false
output out = f64 [8]
source = echo.cu
nvrtc = -DHUNDRED=100.0
kernel = echo(out, x, a, i32(a % 1000), c, f64(c), e, f32(a % 10))
grid = 1, 2, 3
block = 1, 4
shared = 64

[mine.pairs]
input x = i32 [rows, width] strided
output out = i32 [rows, width / 2] zeroed
source = pairs.cu
kernel = pairs(x, stride(x, 0), stride(x, 1), out, width / 2)
grid = rows, width > 1
block = 32
"""


@pytest.fixture
def mine(kiln):
    for name, source in {"swap": SWAP, "echo": ECHO, "pairs": PAIRS}.items():
        Path(f"{name}.cu").write_text('#include "kiln/prelude.cuh"' + source)
    Path("mine.plugin.ini").write_text(MANIFEST)
    kiln.options = ["--set", "plugins.path=."]
    return kiln


def random_layout(random, shape):
    strides, stride = [0] * len(shape), int(random.choice([1, 1, 1, 2]))
    for axis in random.permutation(len(shape)) if random.random() < 0.4 else reversed(range(len(shape))):
        strides[axis] = stride * int(random.choice([1, 1, 1, -1]))
        stride = stride * max(shape[axis], 1) + int(random.choice([0, 0, 1, 16]))
    return f":strides({','.join(map(str, strides))}):offset({random.choice([0, 0, 1, 4])})"


def test_tensors_of_any_layout_reach_the_kernel_in_row_major_order(mine):
    random = np.random.default_rng(0)
    cases = []
    for number in range(120):
        shape = [
            int(random.choice([0, 1, 2, 3, 4, 8, 16], p=[0.04, *[0.16] * 6]))
            for _ in range(random.integers(4))
        ]
        tensor = f"{random.choice(['f32', 'f16', 'f64', 'u8'])}[{','.join(map(str, shape))}]"
        first, second = (
            f":values({','.join(map(str, random.integers(200, size=size)))})" for size in (37, 41)
        )
        x, state, out = (tensor + random_layout(random, shape) for _ in range(3))
        cases += [
            f"[case c{number}]\narguments = x={x}{first} state={state}{second} out={out}",
            f"expect = state={tensor}{first} out={tensor}{second}\ntolerance = 0",
        ]
    cases.append("[case broadcast]\narguments = x=f32[3,8]:strides(0,0):values(5) state=f32[3,8]:values(1)")
    cases.append("expect = state=f32[3,8]:values(5) out=f32[3,8]:values(1)\n")
    Path("mine.plugin.ini").write_text(MANIFEST.replace("[mine.echo]", "\n".join(cases) + "[mine.echo]"))
    assert mine.json("selftest", "mine", "--jobs", "1")["passed"] == 121


def test_numbers_and_the_launch_shape_arrive(mine):
    mine("run", "mine.echo", f"a={-(2**40) - 1}", "e=true", "--out", ".")
    assert np.load("out.npy").tolist() == [1, -(2**40) - 1, -777, float(np.float32(0.1)), 0.1, 1, -7, 234]


@pytest.mark.parametrize("width", [71, 1])
def test_a_strided_input_is_not_copied_and_an_output_can_start_at_zero(mine, width):
    x = np.asfortranarray(np.arange(3 * width, dtype=np.int32).reshape(3, width))
    np.save("x.npy", x)
    report = mine.json("run", "mine.pairs", "x=x.npy", "--out", ".")
    assert [row["kernel"] for row in report["kernels"]] == ["pairs"] * (width > 1)
    assert np.array_equal(np.load("out.npy"), x[:, 0:-1:2] + x[:, 1::2])


def test_only_a_right_answer_passes(mine):
    np.save("x.npy", np.int32([[1, 2, 3, 4]]))
    np.save("right.npy", np.int64([[3, 7]]))
    np.save("wrong.npy", np.int64([[3, 8]]))
    lines = [
        "expect = out=right.npy",
        "expect = out=wrong.npy",
        "reference = mine.twin",
        "reference = mine.pairs",
        "",
    ]
    cases = "".join(f"[case c{i}]\narguments = x=x.npy\n{line}\n" for i, line in enumerate(lines))
    twin = MANIFEST[MANIFEST.index("[mine.pairs]") :].replace("mine.pairs", "mine.twin")
    Path("mine.plugin.ini").write_text(MANIFEST + cases + twin)
    report = mine.json("selftest", "mine", status=1)
    assert [case["result"] for case in report["cases"]] == [
        "passed",
        "failed",
        "passed",
        "failed",
        "unchecked",
    ]
