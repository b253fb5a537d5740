"""The emulator passes a sound kernel, and catches each fault that is planted in it."""

from pathlib import Path

import pytest

# Adds the reverse of each row of 128 to its lane-swapped self.
SOUND = """
#include "kiln/prelude.cuh"

KERNEL(128) mirror(const float *x, float *out, int64_t rows) {
    __shared__ float row[128];
    const int64_t at = blockIdx.x * 128 + threadIdx.x;
    if (blockIdx.x < rows) {
        const float mine = item(load<2>(x + at / 2 * 2), at % 2);
        row[threadIdx.x] = mine;
        __syncthreads();
        out[at] = row[127 - threadIdx.x] + __shfl_xor_sync(ALL_LANES, mine, 1);
    }
}
"""
MANIFEST = f"""
[planted.mirror]
input x = f32 [rows, 128]
output out = f32 [rows, 128]
source = mirror.cu
kernel = mirror(x, out, rows)
grid = rows + 1
block = 128

[case ramp]
arguments = x=f32[1,128]:ramp(0,1)
expect = out=f32[1,128]:values({",".join(str(127 - i + (i ^ 1)) for i in (0, 1))})
"""
FAULTS = {
    "missing barrier": ("__syncthreads();", "", "out differs between two runs"),
    "bound off by one": ("blockIdx.x < rows", "blockIdx.x <= rows", "heap-buffer-overflow"),
    "shared index off by one": ("127 - threadIdx.x", "128 - threadIdx.x", "index 128 out of bounds"),
    "unwritten shared memory": (
        "row[threadIdx.x] = mine",
        "if (threadIdx.x) row[threadIdx.x] = mine",
        "out[0, 127]",
    ),
    "lane outside its mask": ("ALL_LANES", "0xffff", "not in the mask 0x0000ffff"),
    "mask with an absent lane": (
        "__syncthreads();",
        "if (threadIdx.x % 2) __syncwarp(); __syncthreads();",
        "deadlock",
    ),
    "misaligned vector": ("x + at / 2 * 2", "x + at / 4 * 2 + 1", "misaligned address"),
}


def selftest(kiln, source, status, *emulator):
    Path("planted").mkdir(exist_ok=True)
    Path("planted/mirror.cu").write_text(source)
    Path("planted/planted.plugin.ini").write_text(MANIFEST)
    done = kiln.emulated(*emulator)("selftest", "planted", "--set", "plugins.path=planted", status=status)
    return done.stdout + done.stderr


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
def test_a_sound_kernel_passes_and_the_report_says_emulated(kiln, architecture):
    report = selftest(kiln, SOUND, 0, architecture)
    assert report == f"1 passed, 0 failed, 0 skipped on cuda:0 (emulated {architecture})\n"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(kiln, fault):
    sound, faulty, sign = FAULTS[fault]
    assert SOUND.count(sound) == 1
    assert sign in selftest(kiln, SOUND.replace(sound, faulty), 1)


def test_the_seed_alone_decides_the_order_of_warps(kiln):
    """Each warp takes a ticket."""
    Path("order.cu").write_text("""
        extern "C" __global__ void order(int *out) {
            if (threadIdx.x % 32 == 0)
                out[1 + atomicAdd(out, 1)] = blockIdx.x * 8 + threadIdx.x / 32;
        }""")
    Path("order.plugin.ini").write_text(
        "[planted.order]\noutput out = i32 [25] zeroed\n"
        "source = order.cu\nkernel = order(out)\ngrid = 3\nblock = 256\n"
    )

    def order(seed):
        kiln.emulated(seed=seed)("run", "planted.order", "--set", "plugins.path=.", "--out", ".")
        return Path("out.npy").read_bytes()

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize("options", [("sm_70",), ("sm_120", "x")])
def test_wrong_options_are_refused(kiln, options):
    assert "tools/emulate" in kiln.emulated(*options)("doctor", status=2).stderr


@pytest.mark.parametrize("example", ["conv1d", "feed_forward"])
def test_an_example_does_not_claim_a_gpu(kiln, example):
    core, kiln.program = kiln.program.with_name("libkiln.so"), kiln.program.parent / "examples" / example
    Path("kiln.ini").touch()
    output = kiln.emulated()(core, "kiln.ini").stdout
    assert "on emulated sm_120" in output
    assert "GPU" not in output


@pytest.mark.parametrize(
    ("architecture", "setting", "is_fused"),
    [("sm_120", None, False), ("sm_75", None, False), ("sm_90", None, True), ("sm_120", 1, True)],
)
def test_gelu_is_unfused_on_a_geforce(kiln, architecture, setting, is_fused):
    options = ["--device=cuda:0", "--out=out", "--explain"]
    options += ["--set", f"dense.gelu_forward.fuse_activation={setting}"] if setting else []
    tensors = "x=bf16[16,16]", "weight1=bf16[16,16]", "weight2=bf16[16,16]"
    report = kiln.emulated(architecture).json("run", "dense.gelu_forward", *tensors, *options)
    assert [each["kernel"] for each in report["kernels"]] == ([] if is_fused else ["dense_activate"])
