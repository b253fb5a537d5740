"""CUDA source that was written for nvcc, as a source plugin. existing/ has a small file for each obstacle."""

import shutil
from pathlib import Path

import numpy as np
import pytest

FILES = Path(__file__).parent / "existing"
KERNEL = "__global__ void work(float *out) { *out = BODY; }\n"
MANIFEST = """\
[mine.op]
output out = f32 [1]
source = work.cu
kernel = work(out)
grid = 1
block = 1
[case one]
arguments = out=f32[1]
"""


@pytest.fixture
def existing(kiln):
    shutil.copytree(FILES, "窑 plugins")
    kiln.options = ["--set", "plugins.path=窑 plugins"]
    return kiln


@pytest.fixture
def mine(kiln, nvrtc):
    """mine(source, line=...) compiles a kernel, and gives the reason why that failed, or None."""

    def failure(source, *options, line="work(out)", more=""):
        Path("work.cu").write_text(source, encoding="utf-8")
        manifest = MANIFEST.replace("work(out)", line).replace("source =", more + "source =")
        Path("mine.plugin.ini").write_text(manifest)
        command = ["compile", "mine", "--arch", "sm_120", "--set", "plugins.path=.", *options]
        report = kiln.json(*command, status=None)
        failure.kernels = report["kernels"]
        return report["failures"][0]["reason"] if report["failures"] else None

    return failure


@pytest.fixture
def headers(machine, nvrtc):
    """The folders of NVIDIA's headers, by package."""
    rows = [row for row in machine["libraries"] if row["library"].endswith(" headers") and row["chosen"]]
    if len(rows) < 3:
        pytest.skip("no headers of NVIDIA's")
    return {
        row["library"].split()[0]: Path(row["path"].removeprefix("Z:").replace("\\", "/")) for row in rows
    }


# ---- Values ----


def test_the_values_are_right_on_the_emulator(existing):
    report = existing.emulated().json("selftest", "existing", "--jobs", "1")
    assert report["passed"] == len(report["cases"]) == 9


def test_the_values_are_right_on_a_gpu(existing, gpu, headers):
    report = existing.json("selftest", "existing", "libraries")
    assert report["passed"] == len(report["cases"]) == 16


def test_without_nvidias_headers_the_stand_ins_serve(existing, nvrtc):
    kernels = existing.json("compile", "existing", "--arch", "sm_120", "--set", "libraries.headers=none")[
        "kernels"
    ]
    assert len(kernels) == 10 and all(row["registers"] and row["compiled"] for row in kernels)


def test_nvidias_headers_compile_and_a_shipped_cache_needs_neither_them_nor_nvrtc(existing, headers):
    command = ["compile", "libraries", "--arch", "sm_120"]
    assert [row["compiled"] for row in existing.json(*command)["kernels"]] == [True] * 7
    for absent in ["headers"], ["headers", "nvrtc"]:
        report = existing.json(*command, *(f"--set=libraries.{key}=none" for key in absent))
        by_name = {row["kernel"]: row["compiled"] for row in report["kernels"]}
        assert len(by_name) == 6 and not any(by_name.values())


def test_only_a_case_with_float_atomics_may_differ_between_runs(existing):
    np.save("x.npy", x := np.random.default_rng(0).normal(size=500).astype(np.float32) * 1000 + 5000)
    case = f"arguments = x=../x.npy\nexpect = out=f32[1]:values({x.sum(dtype=np.float64)})\n"
    manifest = Path("窑 plugins/existing.plugin.ini")
    text = manifest.read_text().replace("1 << 5", "500").replace("block = 16", "block = 500")
    manifest.write_text(
        text.replace("[case plain]", f"[case a]\n{case}[case b]\n{case}atomics = true\n[case plain]")
    )
    strict, marked, *_ = existing.emulated().json("selftest", "existing.sum", "--jobs", "1", status=1)[
        "cases"
    ]
    assert "differs between two runs" in strict["reason"] and marked["result"] == "passed"


def test_the_newer_dtypes_are_copied_saved_and_compared(kiln):
    Path("copy.cu").write_text(
        '#include "kiln/prelude.cuh"\n'
        "template <class T> __global__ void copy(const T *x, T *out) { out[threadIdx.x] = x[threadIdx.x]; }"
    )
    z = np.complex128([1 + 2j, -3j])
    np.save("z.npy", z)
    np.save("conjugate.npy", z.conj().astype(">c8"))
    Path("mine.plugin.ini").write_text(
        "[mine.copy]\ninput x = c128 u32 f8e5m2 [n]\noutput out = x [n]\nsource = copy.cu\n"
        "kernel = copy<element<K_X>>(x, out)\ngrid = 1\nblock = n\n"
        "[case right]\narguments = x=z.npy out=c128[2]:strides(-3)\nexpect = out=z.npy\n"
        "[case wrong]\narguments = x=z.npy\nexpect = out=conjugate.npy\n"
    )
    kiln = kiln.emulated()
    kiln.options = ["--set", "plugins.path=."]
    right, wrong = kiln.json("selftest", "mine", "--jobs", "1", status=1)["cases"]
    assert right["result"] == "passed" and "-0-3i, but should be -0+3i" in wrong["reason"]
    kiln("run", "mine.copy", "x=f8e5m2[3]:values(1.125,1.4,-70000)", "--out", ".")
    assert np.load("out.npy").tolist() == [1, 1.5, -np.inf]


# ---- Arguments that cannot be right ----


@pytest.mark.parametrize(
    "argument, complaint",
    [
        ("a=128", "a is 128, but must be at most 127"),
        ("b=-1", "b is -1, but must be at least 0"),
        ("c=4294967296", "must be at most 4294967295"),
        ("d=-1", "d is -1, but must be at least 0"),
        ("e=2", "e is 2, but must be at most 1"),
        ("f=1e39", "parameter 7 of numbers is f32, which cannot hold 1e+39"),
    ],
)
def test_a_number_past_its_parameters_range_is_refused(existing, nvrtc, argument, complaint):
    case = f"existing.numbers out=f64[8] {argument}"
    assert complaint in existing("compile", "--arch", "sm_120", "--case", case, status=1).stderr


@pytest.mark.parametrize(
    "parameters, arguments, complaint",
    [
        ("double2 *", "out", "must point to the dtype of out, which is f32, but it is a pointer to f64"),
        ("int2 *", "out", "but it is a pointer to i32"),
        ("int", "0.5", "must be of a floating type, to take a float, but it is i32"),
        ("int", "nullptr", "must be a pointer"),
        ("pair", "1", "but it is a struct or an array, which takes {...}"),
        ("pair", "{1, 2, 3}", "mine.plugin.ini(4): error"),
        ("pair", "{.c = 1}", 'has no member "c"'),
        ("pair", "{.a = 1}", "has default values, so each of its members must be given"),
        ("pair", "{.a = 1, .b = out}", "member b of parameter 1 of work must point to"),
        ("spaced", "{1, 2}", "has an unusual layout. Name its members"),
        ("hidden_by_padding", "{out, 1, 2}", "has an unusual layout. Name its members"),
        ("bit_fields", "{out, 1, 2}", "a bit field"),
        ("long long", "u64(-1)", "must be an unsigned 64-bit integer, but it is i64"),
        ("at::PackedTensorAccessor32<float, 2>", "out", "is an accessor of 2 axes, but out has 1"),
    ],
)
def test_an_argument_of_another_type_is_refused(mine, parameters, arguments, complaint):
    types = (
        "#include <ATen/ATen.h>\nstruct pair { int a, b = 5; }; struct spaced { int a; alignas(16) int b; };"
        "struct hidden_by_padding { float *p; char a; alignas(4) char b; };"
        "struct bit_fields { float *p; int a : 4, b : 4; };"
    )
    source = f"{types} __global__ void work({parameters}) {{}}"
    assert complaint in mine(source, "--set=libraries.headers=none", line=f"work({arguments})")


def test_an_extern_c_kernel_takes_any_64_bits_and_any_float(mine):
    assert not mine('extern "C" __global__ void work(size_t, float) {}', line="work(-1, 1e300)")


def test_a_pointer_to_a_type_that_is_only_declared_takes_any_tensor(mine):
    assert not mine("struct opaque; __global__ void work(opaque *, const void *) {}", line="work(out, out)")


def test_two_options_on_one_line_are_refused(kiln):
    Path("mine.plugin.ini").write_text(MANIFEST.replace("source =", "nvrtc = -DA=1 -DB=2\nsource ="))
    assert ":3: -DA=1 -DB=2 holds several options" in kiln("list", "--set", "plugins.path=.").stderr


def test_a_carried_variable_starts_a_call_as_the_last_kernel_left_it(kiln):
    Path("work.cu").write_text(
        "__device__ int count = 5; __global__ void add() { count += 1; }"
        "__global__ void work(float *out) { *out = count; count = 5; }"
    )
    lines = "scratch carried = i32 [] global(count)\nsource = work.cu\nkernel = add()\ngrid = 1\nblock = 1"
    manifest = MANIFEST.replace("source = work.cu", lines) + "expect = out=f32[1]:values(6)\n"
    Path("mine.plugin.ini").write_text(manifest)
    assert kiln.emulated().json("selftest", "mine", "--jobs", "1", "--set", "plugins.path=.")["passed"] == 1


def test_a_variable_that_two_kernels_use_must_be_carried(existing):
    manifest = Path("窑 plugins/existing.plugin.ini")
    manifest.write_text(manifest.read_text().replace(" global(blocks_done)", ""))
    assert "partial_sums and total both use the variable blocks_done" in existing("list").stderr


# ---- Host code ----

# Each is followed by a kernel that calls f().
AWKWARD_SOURCE = r"""
#define HD __host__ __device__
#define INLINE HD inline
#define PASTE(a, b) a##b
#define NAMED(name) PASTE(made_, name)
#define OPEN namespace outer {
#define CLOSE }
#define BOTH(T) __device__ T both(T x) { return x; } void launch_##T() { other<<<1, 1>>>(); } \
    template void explicit_##T<int>(); static Registrar registered_##T(#T);
#define HOST_FUNCTION(name) void name(std::string text)
#if 0
this isn't C++ {
#endif
static const char *help = R"x(")}; __global__ void work( )x", brace = '{';
#define ERR "error: "
void warn() { puts(ERR"(code {"); }
const long big = 1'000; // a comment that goes on \
} here
__global__ void other() { undefined_unless_needed(); }
__device__ float unused() { return K_OF_ANOTHER_OP; }
float clash(float x) { return host_only(x); }
__host__ constexpr float clash(char) { return 0; }
INLINE float clash(int x) { return x; }
__device__ float made_by_pasting() { return 1; }
BOTH(float)
void check(host_status status, int line) {}
#define check(status) { check(status, __LINE__); }
HOST_FUNCTION(greet) { std::cout << text; }
#ifdef OLD
void two_heads(int a) {
#else
void two_heads(long a) {
#endif
#pragma unroll
    for (;;) other << <1, 1 >> > ();
}
template <typename T, bool WIDE = (sizeof(T) > 2)> struct traits { enum { size = 1 }; };
template <> struct traits<float, true> { enum { size = 4 }; };
template <typename T> struct described { static const std::string name; static const int code; };
template <> const int described<float>::code = CUDA_R_32F;
enum { FIRST, SECOND };
typedef float (*pointer)(int);
typedef struct { float x; } anonymous;
struct __align__(8) vec {
    vec(std::vector<float> all) : x{all[0]}, y(all[1]) {}
    __device__ vec(float both) : x{both}, y(both) {}
    friend std::ostream &operator<<(std::ostream &to, vec) { return to; }
    static vec from_host(cv::Mat);
    __device__ float sum() const;
  private:
    float x, y;
};
__device__ float vec::sum() const { return x + y; }
vec vec::from_host(cv::Mat image) { return {image.mean()}; }
__device__ vec operator-(vec v) { return -v.sum(); }
extern "C" { int main(int count, char **) try { return 0; } catch (...) { return 1; } }
OPEN
__constant__ float table[] = {
#include "table.inc"
};
CLOSE
__device__ float f() {
    const pointer call = clash;
    return call(SECOND) + NAMED(by_pasting)() + both(2.f) + traits<float>::size +
           (-vec(4)).sum() + outer::table[1] + big + anonymous{8}.x;
}
"""


def test_awkward_source_keeps_what_the_kernel_needs_and_nothing_else(mine, kiln):
    Path("table.inc").write_text("0, 100")
    assert not mine(AWKWARD_SOURCE + KERNEL.replace("BODY", "f()"))
    kiln.emulated()("run", "mine.op", "--out", ".", "--set", "plugins.path=.")
    assert np.load("out.npy") == [1 + 1 + 2 + 4 - 16 + 100 + 1000 + 8]


# Without some of these declarations the kernel would still compile, and give other values.
SUBTLE_SOURCE = """
#include <ATen/ATen.h>
#define LIMIT(T, value) template <> const int limit<T> = value
#define ALIAS(name, T) using name = T
#define CONSTANT static const
#define LIST(X) X(first) X(second)
#define ADD(name) +name##_term()
template <class T> const int limit = 0;
LIMIT(float, 1);
template <class T> __device__ int inherits() { return 0; }
template <> int inherits<int>() { return 1; }
template <class T> struct box { T value; __device__ box(T given) : value(given) {} };
box(float) -> box<int>;
namespace mine { template <class T> struct OpMathType; }
struct wide {};
namespace at { template <> struct OpMathType<wide> { typedef double type; }; }
template <class T> struct has_size {
    template <class U> static auto test(int) -> decltype(U::size, std::true_type());
    template <class> static std::false_type test(...);
    static constexpr bool value = decltype(test<T>(0))::value;
};
template <int Q = 1 << 1, bool SMALL = Q < 4> class sized { public: static const int size = SMALL; };
struct range { int items[1]; };
__device__ int *begin(range &all) { return all.items; }
__device__ int *end(range &all) { return all.items + 1; }
__device__ int first_term() { return 1; }
__device__ int second_term() { return 2; }
ALIAS(real, float);
CONSTANT int WARP = 32;
const int THREADS(WARP);
C10_LAUNCH_BOUNDS_1(THREADS) __global__ void work(real *out) {
    range one = {{1}};
    for (int each : one)
        out[0] = each;
    out[1] = limit<float>;
    out[2] = inherits<int>();
    out[3] = box(1.5f).value;
    out[4] = sizeof(at::opmath_type<wide>) / 8;
    out[5] = has_size<sized<>>::value;
    out[6] = (0 LIST(ADD)) / 3;
    out[7] = std::max(int64_t(-4), (std::conditional_t<sizeof(long) == 8, long, int64_t>)1);
}
void launch() { work<<<1, THREADS>>>(nullptr); }
"""


def test_specialisations_and_what_macros_declare_are_kept(mine, kiln):
    assert not mine(SUBTLE_SOURCE, "--set=libraries.headers=none")
    Path("mine.plugin.ini").write_text(MANIFEST.replace("[1]", "[8]"))
    kiln.emulated()("run", "mine.op", "--out", ".", "--set", "plugins.path=.")
    assert np.load("out.npy").tolist() == [1] * 8


def test_source_that_nvrtc_takes_as_it_stands_keeps_all_but_its_other_kernels(mine):
    source = """#include "kiln/prelude.cuh"
    #ifndef M_PI
    #define M_PI 3.f
    #endif
    #define CONSTANT(name, value) static const int32_t name = value
    CONSTANT(ONE, 1);
    DYNAMIC_SHARED(float, tile);
    __device__ float f();
    float f() { static_assert(sizeof M_PI == 4); return tile[ONE]; }
    __global__ void other() { undefined(); }
    """
    assert not mine(source + KERNEL.replace("BODY", "f()"))


def test_a_header_that_only_the_compiler_reads_finds_what_the_file_adds_to_it(mine, kiln):
    Path("own").mkdir()
    Path("own/library.h").write_text(
        "template <class T> __device__ constexpr int hook(T) { return 0; }\n"
        "template <class T> __device__ constexpr int library(T x) { return hook(x); }\n"
        "template <class T> constexpr int trait = 0;\n#define TRAIT(T) template <> constexpr int trait<T> = 1"
    )
    source = """#include <library.h>
    struct mine {};
    __device__ constexpr int hook(mine) { return 1; }
    TRAIT(mine);
    __global__ void work(float *) { static_assert(library(mine()) && trait<mine>); }
    void launch() { work<<<1, 1>>>(nullptr); }"""
    folder = ("Z:" if kiln.launcher else "") + str(Path("own").resolve())  # as Wine names it
    assert not mine(source, more=f"nvrtc = -I{folder}\n")


def test_errors_keep_their_line_and_column_and_a_host_function_stays_out_of_reach(mine):
    reason = mine("int host() {\n    return 1;\n} " + KERNEL.replace("BODY", "host()"))
    assert 'work.cu(3): error: identifier "host" is undefined' in reason


def test_an_error_in_bytes_that_are_not_utf8_is_still_reported(mine, kiln):
    mine(KERNEL)
    Path("work.cu").write_bytes(KERNEL.encode().replace(b"BODY", b"/* caf\xe9 */ absent"))
    report = kiln.json("compile", "mine", "--arch", "sm_120", "--set", "plugins.path=.", status=1)
    assert '"absent" is undefined' in report["failures"][0]["reason"]


def test_source_that_does_without_headers_keeps_its_own_names(mine):
    own = "typedef unsigned long uint64_t; namespace std { template <class T> struct is_same {}; }\n"
    assert not mine(own + KERNEL.replace("BODY", "sizeof(std::is_same<uint64_t>)"))
    assert not mine(
        "float one() { return 1; }" + KERNEL.replace("BODY", "one()"), more="nvrtc = -default-device\n"
    )


def test_a_named_kernel_can_be_linked(mine, nvjitlink):
    Path("part.cu").write_text(
        "#include <cmath>\n__device__ float back();\n__device__ float part() { return std::exp(back()); }"
    )
    source = "__device__ float part(); __device__ float back() { return 2; } template <int N>"
    assert not mine(
        source + KERNEL.replace("BODY", "N * part()"), line="work<3>(out)", more="link = part.cu\n"
    )
    assert mine.kernels[0]["registers"] > 0


# ---- Headers ----


def test_tuples_return_several_values(mine, kiln):
    source = """#include <tuple>
    __device__ std::tuple<int, float, char> three() { return std::make_tuple(1, 20., 3); }
    __device__ float f() {
        float a, b;
        const auto [first, second, third] = three();
        std::tie(a, b) = std::tuple<int, int>{100, std::get<2>(three())};
        return first + second + a * b + std::get<0>(std::tuple<int, int>());
    }"""
    assert not mine(source + KERNEL.replace("BODY", "f()"))
    kiln.emulated()("run", "mine.op", "--out", ".", "--set", "plugins.path=.")
    assert np.load("out.npy") == [321]


def test_cublas_brings_the_half_types(mine, headers):
    assert not mine("#include <cublas_v2.h>\n" + KERNEL.replace("BODY", "__nv_bfloat16(*out)"))


def test_a_missing_header_names_its_remedy(mine):
    reason = mine("#include <cuda_fp16.h>\n" + KERNEL, "--set=libraries.headers=none")
    assert '"cuda_fp16.h"' in reason and 'change or remove "headers"' in reason


def test_a_header_that_nobody_has_is_an_error(mine, headers):
    reason = mine("#include <mystery.h>\n" + KERNEL.replace("BODY", "1"))
    assert '"mystery.h"' in reason and "an empty file will do" in reason


def test_nvidias_headers_count_for_the_cache_wherever_they_lie(mine, headers):
    Path("first").mkdir()
    for name in "cuda_fp16.h", "cuda_fp16.hpp", "vector_types.h":
        shutil.copy(headers["runtime"] / name, "first")
    shutil.copytree("first", "窑 second")

    def compiles(folder):
        source = "#include <cuda_fp16.h>\n" + KERNEL.replace("BODY", "__half(*out)")
        assert not mine(source, f"--set=libraries.headers={folder}")
        return mine.kernels[0]["compiled"]

    assert [compiles("first"), compiles("窑 second")] == [True, False]
    with open("窑 second/cuda_fp16.hpp", "a") as header:
        header.write("\n")
    assert compiles("窑 second")


def test_an_absolute_folder_comes_before_the_stand_ins(mine, kiln):
    Path("own").mkdir()
    Path("own/cstdint").write_text("#define my_function __device__\n#define OWN 1")
    source = "#include <cstdint>\nmy_function int f() { return OWN; }"
    folder = ("Z:" if kiln.launcher else "") + str(Path("own").resolve())  # as Wine names it
    assert not mine(source + KERNEL.replace("BODY", "f()"), more=f"nvrtc = -I{folder}\n")


def test_kiln_link_has_the_same_headers(kiln, headers, nvjitlink):
    source = (
        "#include <cstdint>\n#include <cuda_bf16.h>\n__device__ uint32_t f(__nv_bfloat16 x) { return x; }"
    )
    Path("part.cu").write_text(source)
    kiln("link", "-c", "--arch", "sm_89", "part.cu", "-o", "part.ptx")
    assert "__nv_bfloat16" in Path("part.ptx").read_text()
