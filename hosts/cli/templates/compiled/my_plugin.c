/* A plugin for Kiln: out = scale * x + shift. include/kiln/plugin.h documents all that it uses.
 *
 *     cc -O2 -shared -fPIC -Iinclude my_plugin.c -o my_plugin.so       Linux
 *     gcc -O2 -shared -Iinclude my_plugin.c -o my_plugin.dll           MinGW
 *     cl /O2 /LD /std:c11 /Iinclude my_plugin.c                        MSVC
 *
 *     kiln selftest my_plugin --set plugins.path=.
 */
#include <kiln/elements.h>
#include <kiln/plugin.h>

/* ---- The schema. Kiln checks every call against it. ---- */

enum { X, SCALE, SHIFT, RESULT };

static const kiln_param params[] = {
    KILN_PARAM("x", KILN_TENSOR, 0, "f32 f16 bf16", "rows width", "The input, with any strides"),
    KILN_PARAM("scale", KILN_FLOAT, .doc = "Multiplies x", .fallback = "2"),
    KILN_PARAM("shift", KILN_FLOAT, .doc = "Is added", .fallback = "1"),
    KILN_PARAM("out", KILN_TENSOR, KILN_OUT, "=x", "rows width", "The result"),
    {0}};

static const kiln_schema ops[] = {KILN_SCHEMA("my_plugin.forward", "out = scale * x + shift", params), {0}};

/* ---- The CPU provider, with which `kiln selftest` compares the GPU. ---- */

static kiln_status run_on_cpu(const kiln_call *call) {
    const kiln_tensor *x = call->args[X].as.tensor, *out = call->args[RESULT].as.tensor;
    const double scale = call->args[SCALE].as.real, shift = call->args[SHIFT].as.real;
    for (int64_t i = 0, count = kiln_elements(x); i < count; i++)
        kiln_set(out, kiln_offset(out, i), scale * kiln_get(x, kiln_offset(x, i)) + shift);
    return KILN_OK;
}

/* ---- The kernel. It is text, which Kiln compiles for the GPU that it finds. ---- */

#define QUOTED(number) #number
#define LINE_AFTER(number) "#line " QUOTED(number) " \"my_plugin.c\"\n\n" /* so that errors point here */

/* clang-format off */
static const kiln_source sources[] = {{"my_plugin.cu", LINE_AFTER(__LINE__)
    "#include \"kiln/prelude.cuh\"\n"
    "using T = element<K_DTYPE>;\n"
    "struct strides { int64_t row, column; };\n"
    "\n"
    "KERNEL(K_THREADS) my_plugin_forward(const T *x, strides from, T *out, strides to, float scale,\n"
    "                                    float shift, int64_t rows, int64_t width) {\n"
    "    const int64_t column = (int64_t)blockIdx.x * K_THREADS + threadIdx.x;\n"
    "    for (int64_t row = blockIdx.y; row < rows && column < width; row += gridDim.y) {\n"
    "        const float value = widen(x[row * from.row + column * from.column]);\n"
    "        out[row * to.row + column * to.column] = narrow<T>(scale * value + shift);\n"
    "    }\n"
    "}\n"}, {0}};
/* clang-format on */

static const kiln_kernel kernel = KILN_KERNEL("my_plugin_forward", "my_plugin.cu", sources, "DTYPE THREADS");

static const kiln_tuning tuning[] = {KILN_TUNING("threads", 256, "128 256 512", "Threads in a block"), {0}};

static kiln_status run_on_gpu(const kiln_call *call) {
    const kiln_tensor *x = call->args[X].as.tensor, *out = call->args[RESULT].as.tensor;
    void *input = kiln_data(x), *output = kiln_data(out);
    int64_t rows = x->shape[0], width = x->shape[1];
    int64_t from[] = {kiln_stride(x, 0), kiln_stride(x, 1)},
            to[] = {kiln_stride(out, 0), kiln_stride(out, 1)};
    float scale = (float)call->args[SCALE].as.real, shift = (float)call->args[SHIFT].as.real;
    void *arguments[] = {&input, from, &output, to, &scale, &shift, &rows, &width};

    const int32_t threads = call->tuning[0], constants[] = {(int32_t)x->dtype, threads};
    const kiln_launch shape =
        KILN_LAUNCH(.grid = {(width + threads - 1) / threads, rows < 1024 ? rows : 1024}, .block = {threads});
    return call->host->launch(call, &kernel, constants, &shape, arguments,
                              sizeof arguments / sizeof *arguments);
}

static const kiln_provider providers[] = {
    KILN_PROVIDER("my_plugin.forward", "my_plugin.cpu", KILN_CPU, run_on_cpu),
    KILN_PROVIDER("my_plugin.forward", "my_plugin.cuda", KILN_CUDA, run_on_gpu, tuning),
    {0}};

/* ---- What selftest, compile and bench run. ---- */

static const kiln_case cases[] = {
    KILN_CASE("my_plugin.forward", "ramp", "x=f32[3,100]:ramp(0,1)", 1e-5,
              .expected = "out=f32[3,100]:ramp(1,2)"),
    KILN_CASE("my_plugin.forward", "transposed", "x=bf16[5,300]:order(1,0) scale=0.3", 1e-5),
    KILN_CASE("my_plugin.forward", "large", "x=f32[4096,8192]", 1e-5, KILN_BENCHMARK),
    {0}};

KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("my_plugin", ops, providers, cases);
    (void)host;
    return &plugin;
}
