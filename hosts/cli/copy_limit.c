/* The yardstick of `kiln bench`: a copy in 16-byte vectors, as a plugin that lives in this program. */
#include "timing.h"

#include <inttypes.h>
#include <kiln/plugin.h>
#include <math.h>

enum { FROM, THREADS, VECTORS, TO };

/* Each thread starts all of its loads before its first store. Sizes are whole multiples of a block's share.
 */
static const kiln_source sources[] = {
    {"copy.cu",
     "extern \"C\" __global__ void copy(const uint4 *__restrict__ from, uint4 *__restrict__ to) {\n"
     "    const size_t first = (size_t)blockIdx.x * blockDim.x * K_VECTORS + threadIdx.x;\n"
     "    uint4 held[K_VECTORS];\n"
     "    for (int i = 0; i < K_VECTORS; i++)\n"
     "        held[i] = from[first + i * blockDim.x];\n"
     "    for (int i = 0; i < K_VECTORS; i++)\n"
     "        to[first + i * blockDim.x] = held[i];\n"
     "}\n"},
    {0}};

static const kiln_kernel kernel = KILN_KERNEL("copy", "copy.cu", sources, "VECTORS");

static kiln_status copy_on_gpu(const kiln_call *call) {
    const int32_t threads = (int32_t)call->args[THREADS].as.integer;
    const int32_t vectors = (int32_t)call->args[VECTORS].as.integer;
    void *from = kiln_data(call->args[FROM].as.tensor), *to = kiln_data(call->args[TO].as.tensor);
    const int64_t blocks = kiln_elements(call->args[FROM].as.tensor) / (4 * threads * vectors);
    const kiln_launch shape = KILN_LAUNCH(.grid = {blocks}, .block = {threads});
    return call->host->launch(call, &kernel, &vectors, &shape, (void *[]){(void *)&from, (void *)&to}, 2);
}

static kiln_status copy_on_cpu(const kiln_call *call) {
    const kiln_tensor *from = call->args[FROM].as.tensor;
    memcpy(kiln_data(call->args[TO].as.tensor), kiln_data(from), (size_t)kiln_elements(from) * sizeof(float));
    return KILN_OK;
}

static const kiln_param params[] = {KILN_PARAM("from", KILN_TENSOR, 0, "f32", "length"),
                                    KILN_PARAM("threads", KILN_INT),
                                    KILN_PARAM("vectors", KILN_INT),
                                    KILN_PARAM("to", KILN_TENSOR, KILN_OUT, "=from", "=from"),
                                    {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("copy_limit.copy", "A plain copy", params), {0}};
static const kiln_provider providers[] = {
    KILN_PROVIDER("copy_limit.copy", "copy_limit.cuda", KILN_CUDA, copy_on_gpu),
    KILN_PROVIDER("copy_limit.copy", "copy_limit.cpu", KILN_CPU, copy_on_cpu),
    {0}};
static const kiln_plugin plugin = KILN_PLUGIN("copy_limit", ops, providers);

/* No one launch shape is best on every GPU. */
static kiln_status time_shapes(rotation *turns, bool is_gpu, double *bytes_per_second, text *why) {
    static const int32_t shapes[][2] = {{256, 1}, {128, 1}, {512, 1}, {128, 2}, {256, 2}, {512, 2}, {256, 4}};
    for (int32_t i = 0; i < (is_gpu ? COUNT_OF(shapes) : 1); i++) {
        timing measured;
        for (int32_t j = 0; j < turns->copy_count; j++) {
            turns->copies[j].args[THREADS] = kiln_int(shapes[i][0]);
            turns->copies[j].args[VECTORS] = kiln_int(shapes[i][1]);
        }
        KILN_TRY(rotation_time(turns, &measured, why));
        *bytes_per_second = fmax(*bytes_per_second, turns->bytes / measured.microseconds * 1e6);
    }
    return KILN_OK;
}

kiln_status measure_copy_limit(engine kiln, kiln_device device, double *bytes_per_second, text *why) {
    const kiln_gpu *gpu = gpu_of(kiln, device);
    const double size = gpu ? fmin(20 * (double)gpu->l2_bytes, (double)gpu->memory_bytes / 16) : 64e6;
    const int64_t elements = ((int64_t)size / 65536 + 1) * (65536 / 4);
    const kiln_case subject =
        KILN_CASE(ops[0].name, NULL, formatted("from=f32[%" PRId64 "] threads=256 vectors=1", elements));
    *bytes_per_second = 0;
    KILN_TRY(relay(kiln, kiln.api->add_plugin(kiln.runtime, &plugin), why));
    rotation turns;
    kiln_status status = rotation_open(&turns, kiln, &subject, device, 0, why);
    if (!status)
        status = time_shapes(&turns, gpu != NULL, bytes_per_second, why);
    rotation_close(&turns);
    return status;
}
