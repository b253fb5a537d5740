"""Ways in which the runtime or the command could report success, or a cause, that is not so."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = '#include "kiln/prelude.cuh"\n'
PLAIN = 'extern "C" __global__ void k(int *out) { *out = 1; }\n'


@pytest.fixture
def plugin(kiln):
    """plugin(source, lines) writes the op mine.op, which has the case "one"."""

    def write(source, lines="", expect="1"):
        Path("k.cu").write_bytes(source if isinstance(source, bytes) else source.encode())
        Path("mine.plugin.ini").write_text(
            f"[mine.op]\noutput out = i32 [1]\nsource = k.cu\nkernel = k(out)\ngrid = 1\nblock = 1\n{lines}\n"
            f"[case one]\narguments = out=i32[1]\nexpect = out=i32[1]:values({expect})\n"
        )

    kiln.options = ["--set", "plugins.path=."]
    return write


def compiled(kiln, *architectures, status=0, options=()):
    report = kiln.json("compile", "mine", "--arch", ",".join(architectures), *options, status=status)
    return [row["target"] for row in report["kernels"]], " ".join(row["reason"] for row in report["failures"])


# ---- kiln compile ----


def test_a_kernel_that_is_not_kept_is_a_failure(kiln, plugin, nvrtc):
    plugin(PLAIN)
    Path("a file").touch()
    for setting, cause in ("cache_size=0", "cache_size = 0"), ("cache=a file/inside", "cannot be written"):
        assert cause in compiled(kiln, "sm_86", status=1, options=[f"--set=kiln.{setting}"])[1]
    assert compiled(kiln, "sm_86", options=["--set=kiln.cache=none"]) == (["sm_86"], "")


def test_a_target_that_would_overrule_arch_is_refused(kiln):
    Path("my.ini").write_text("[kiln]\ntarget = sm_75")
    line = kiln.refuses("compile", "softmax", "--arch", "sm_75,sm_120", "--config", "my.ini")
    assert "--arch names sm_120, but " in line and "my.ini:2: target = sm_75" in line


@pytest.mark.parametrize("key", ["nvrtc = --gpu-architecture=", "nvrtc = -arch ", "nvjitlink = -arch="])
def test_code_is_never_labelled_with_another_target(kiln, plugin, nvrtc, key):
    plugin(PLAIN, key + "sm_90a")
    targets, reason = compiled(kiln, "sm_90", "sm_120", status=1)
    assert targets == ["sm_90a"] and "cannot run on sm_120: its -arch options allow only sm_90a" in reason


def test_a_kernel_lists_its_targets(kiln, plugin, nvrtc):
    source = PLAIN.replace("{", '{\n#if __CUDA_ARCH__ == 900\nasm("wgmma.fence.sync.aligned;");\n#endif\n')
    plugin(source, "nvrtc = -arch=compute_75\nnvrtc = -arch=sm_80\nnvrtc = -arch=sm_90a")
    for _ in "compiled", "from the cache":
        assert compiled(kiln, "sm_86", "sm_90", "sm_120")[0] == ["sm_80", "sm_90a", "compute_75"]
    plugin(PLAIN, "nvrtc = -arch\nnvrtc = sm_90a")
    assert "as in -arch=sm_90a" in compiled(kiln, "sm_90", status=1)[1]
    assert "nvrtc = -arch=sm_90a" in kiln.refuses("compile", "--arch", "sm_90a", status=2)


def test_a_part_is_never_labelled_with_another_target(kiln, nvjitlink):
    Path("k.cu").write_text(PLAIN)
    done = kiln("link", "-c", "--arch", "sm_86", "--nvrtc=-arch=sm_90", "k.cu", "-o", "k.ptx", status=1)
    assert "cannot have the option -arch=sm_90" in done.stderr


# ---- Wrong values ----

SLOW_WRITER = """
KERNEL(1) k(int *out) {
    admit_later_kernels();
    for (const long long start = clock64(); clock64() - start < 200000;) {}
    *out = 1;
}
KERNEL(32) reader(const int *QUALIFIER x, int *QUALIFIER out) {
    __shared__ int tile[32];
    tile[threadIdx.x] = 1;
    __syncthreads();
    await_earlier_kernels();
    out[0] = LOAD(x) + tile[31 - threadIdx.x];
}
"""
READS = [("", "*", True), ("__restrict__", "*", False), ("", "__ldg", False)]


def write_slow_writer(plugin, qualifier, load):
    lines = "kernel = reader(middle, out)\nblock = 32\nearly = true"
    plugin(PRELUDE + SLOW_WRITER.replace("QUALIFIER", qualifier).replace("LOAD", load), lines, expect="2")
    manifest = Path("mine.plugin.ini")
    scratch = "scratch middle = i32 [1] zeroed\nsource = k.cu\nkernel = k(middle)"
    manifest.write_text(manifest.read_text().replace("source = k.cu\nkernel = k(out)", scratch))


@pytest.mark.parametrize("qualifier, load, is_early", READS)
def test_a_kernel_whose_loads_could_pass_the_wait_does_not_start_early(
    kiln, plugin, nvrtc, qualifier, load, is_early
):
    write_slow_writer(plugin, qualifier, load)
    assert [row["early"] for row in kiln.json("compile", "mine", "--arch", "sm_90")["kernels"]] == [
        False,
        is_early,
    ]


@pytest.mark.parametrize("qualifier, load, is_early", READS)
def test_an_early_kernel_never_reads_stale_input(kiln, plugin, gpu, qualifier, load, is_early):
    write_slow_writer(plugin, qualifier, load)
    assert kiln.json("selftest", "mine")["passed"] == 1


def test_integers_are_narrowed_exactly(kiln, plugin, nvrtc):
    body = """*out = narrow<int32_t>(16777217) + (narrow<int64_t>(9007199254740993) & 1) +
        (narrow<uint32_t>(4294967295u) & 2) + narrow<int32_t>(4.75f) + (int)widen(narrow<f16>(8)) +
        (narrow<int32_t>(16777233.0) & 17) + narrow<int64_t>(32.5f) + (int)narrow<float>(64);"""
    plugin(PRELUDE + f"KERNEL(1) k(int *out) {{ {body} }}")
    compiled(kiln, "sm_75")
    kiln.emulated()("run", "mine.op", "--out", ".")
    assert np.load("out.npy") == [16777217 + 1 + 2 + 4 + 8 + 17 + 32 + 64]


def test_integers_in_cases_and_files_stay_exact(kiln, plugin):
    large = 2**53 + 1
    plugin("__global__ void k(const long long *x, long long *out) { *out = *x; }")
    manifest = Path("mine.plugin.ini")
    manifest.write_text(
        manifest.read_text()
        .split("[case")[0]
        .replace("output out = i32", "input x = i64 [1]\noutput out = i64")
        .replace("k(out)", "k(x, out)")
    )
    np.save("x.npy", np.array([large], ">i8"))
    for value in "x.npy", "i64:x.npy", f"i64[1]:values({large})":
        kiln.emulated()("run", "mine.op", f"x={value}", "--out", ".")
        assert np.load("out.npy").tolist() == [large]


# ---- NVIDIA's libraries ----


def test_a_product_that_cublaslt_refuses_late_takes_the_other_path(kiln):
    kiln.environment["KILN_EMULATOR_REFUSES_MATMUL"] = "1"
    cases = [
        "dense.gemm a=f32[5,8] b=f32[8,16] c=f32[5,16] beta=2",
        "dense.linear_forward x=f32[5,8] weight=f32[16,8] bias=f32[16]",
        "dense.linear_backward x=f32[5,8] weight=f32[16,8] dout=f32[5,16] dx=auto dweight=auto dbias=auto",
    ]
    assert kiln.emulated().json("selftest", *(f"--case={case}" for case in cases))["passed"] == 3


RESETTING_HOST = """
#include <kiln/load.h>
#include <stdio.h>

static kiln_status softmax_of_two(const kiln_api *kiln, kiln_runtime *runtime, float *values) {
    const kiln_device gpu = {KILN_CUDA, 0};
    kiln_tensor x = {NULL, gpu, 2, KILN_F32, (int64_t[]){1, 2}, NULL, 0};
    kiln_op *op;
    KILN_TRY(kiln->allocate(runtime, gpu, 8, &x.data));
    KILN_TRY(kiln->copy(runtime, gpu, NULL, x.data, (float[]){3, 3}, 8));
    KILN_TRY(kiln->find_op(runtime, "softmax.forward", &op));
    kiln_value args[KILN_MAX_PARAMS] = {kiln_one(&x)};
    const int32_t out = kiln_param_named(kiln->schema(op), "y", 1);
    args[out] = args[0];
    KILN_TRY(kiln->call(op, args, out + 1, NULL));
    return kiln->copy(runtime, gpu, NULL, values, x.data, 8);
}

int main(int count, char **arguments) {
    const kiln_api *kiln = kiln_load(arguments[1]);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *primary;
    kiln_runtime *runtime;
#define CUDA(name, ...) ((int (*)())dlsym(driver, #name))(__VA_ARGS__)
    if (CUDA(cuInit, 0) || CUDA(cuDevicePrimaryCtxRetain, &primary, 0) || kiln->open(NULL, &runtime))
        return 2;
    for (int round = 0; round < 3; round++) {
        float values[2];
        if (CUDA(cuCtxSetCurrent, round == 1 ? NULL : primary) || CUDA(cuDevicePrimaryCtxReset_v2, 0))
            return 2;
        softmax_of_two(kiln, runtime, values) ? puts(kiln->error()) : printf("%g ", values[1]);
    }
    kiln->close(runtime);
}
"""


def test_calls_work_after_the_device_is_reset(kiln, posix, cc, gpu, machine):
    Path("host.c").write_text(RESETTING_HOST)
    cc("-std=c11", f"-I{ROOT}/core/include", "host.c", "-ldl", "-o", "host")
    kiln.program = Path("host").resolve()
    assert kiln(machine["core"]).stdout == "0.5 " * 3


# ---- Cost ----

COUNTER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
static int calls;
#define COUNT(name)                                                        \\
    void *name(void *a, void *b) {                                         \\
        __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);                   \\
        return ((void *(*)(void *, void *))dlsym(RTLD_NEXT, #name))(a, b); \\
    }
COUNT(stat) COUNT(stat64) COUNT(realpath) COUNT(readdir) COUNT(readdir64)
__attribute__((destructor)) static void tell(void) { fprintf(stderr, "%d", calls); }
"""


@pytest.fixture
def lookups(kiln, posix, cc):
    """Runs the command, and gives how often it asked about a file or read a folder's entry."""
    Path("count").mkdir()
    Path("count/count.c").write_text(COUNTER)
    cc("-shared", "-fPIC", "count/count.c", "-ldl", "-o", "count/count.so")
    kiln.environment["LD_PRELOAD"] = os.path.abspath("count/count.so")
    return lambda *arguments: int(kiln(*arguments).stderr)


def test_many_manifests_cost_no_more_each_than_a_few(kiln, plugin, lookups):
    plugin(PLAIN)
    before = lookups("list")
    for index in range(300):
        text = Path("mine.plugin.ini").read_text().replace("mine.", f"mine{index}.")
        Path(f"mine{index}.plugin.ini").write_text(text)
    assert 300 < lookups("list") - before < 10 * 300


@pytest.mark.parametrize("size", [0, 1000], ids=["with room", "full"])
def test_a_large_cache_is_listed_once(kiln, plugin, lookups, nvrtc, size):
    plugin(PLAIN)
    command = ["compile", "mine", "--arch", "sm_75,sm_80,sm_86,sm_89", "--set", "kiln.cache_size=2"]
    Path("cache").mkdir()
    for index in range(2200):
        Path(f"cache/old-sm_80-{index}.kiln").write_bytes(bytes(size))
    before = lookups(*command, "--set", "kiln.cache=none")
    assert 2200 < lookups(*command) - before < 3 * 2200
    shipped = [*command, "--set", "libraries.nvrtc=none", "--jobs", "1"]
    assert lookups(*shipped) - lookups(*shipped[:3], "sm_75", *shipped[4:]) < 100


# ---- Causes ----


def test_a_gpu_that_is_too_old_is_named_as_the_cause(kiln, plugin):
    plugin(PLAIN)
    reason = compiled(kiln, "sm_61", status=1, options=["--set=libraries.nvrtc=none"])[1]
    assert "sm_61 is older than sm_75" in reason


def test_a_wrong_setting_names_its_option(kiln):
    assert kiln.refuses("selftest", "--device", "gpu").startswith("kiln: --device: device must be auto, cpu")
    assert kiln.refuses("selftest", "--set", "kiln.device=gpu").startswith("kiln: --set: device must be")


def test_a_core_without_its_plugins_says_so(kiln):
    for name in kiln.program.name, "kiln.dll" if kiln.suffix == ".dll" else "libkiln.so":
        shutil.copy(kiln.program.with_name(name), ".")
    kiln.program = Path(kiln.program.name).resolve()
    warning, failure = kiln("run", "rope.forward", "--out", ".", status=1).stderr.splitlines()
    assert "own plugins are missing" in warning and "own plugins are missing" in failure
    assert "no plugin is loaded" in kiln("selftest", "rope", status=1).stderr


@pytest.mark.parametrize("end", ["\r", "\r\n", "\r\r\n"])
def test_any_line_ends_keep_their_numbers(kiln, plugin, nvrtc, end):
    plugin(("// a comment\n\n" + PLAIN.replace("1;", "absent;")).replace("\n", end))
    assert 'k.cu(3): error: identifier "absent"' in compiled(kiln, "sm_86", status=1)[1]


@pytest.mark.parametrize("encoding, text", [("shift_jis", "表"), ("gbk", "誠"), ("big5", "功")])
def test_a_comment_that_would_hide_the_next_line_is_refused(kiln, plugin, encoding, text):
    plugin(f"// {text}.\n/* {text}\n*/ // {text} \n{PLAIN}".encode(encoding))
    assert "k.cu:3: this comment is not UTF-8" in kiln("list").stderr
    plugin(f"#define ONE // {text}\\\n\n{PLAIN}")
    assert not kiln("list").stderr
