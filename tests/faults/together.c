/* A plugin whose first call starts threads in the core. */
#include "faults.h"

static const kiln_source sources[] = {{"idle.cu", "extern \"C\" __global__ void idle(int unused) {}"}, {0}};
static const kiln_kernel kernel = KILN_KERNEL("idle", "idle.cu", sources, .constants = "NUMBER");

static kiln_status run(const kiln_call *call) {
    static const int32_t numbers[] = {0, 1, 2};
    static const kiln_variant variants[] = {
        {&kernel, numbers}, {&kernel, numbers + 1}, {&kernel, numbers + 2}};
    const kiln_launch shape = KILN_LAUNCH(.grid = {1});
    kiln_compile_variants(call, variants, COUNT_OF(variants));
    for (int32_t i = 0; i < COUNT_OF(variants); i++)
        KILN_TRY(kiln_launch_with(call, &kernel, variants[i].constants, &shape, numbers));
    return KILN_OK;
}

static const kiln_param params[] = {KILN_PARAM("x", KILN_TENSOR, .doc = "Names the device"), {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("together.run", "Launches three kernels", params), {0}};
static const kiln_provider providers[] = {KILN_PROVIDER("together.run", "together.cuda", KILN_CUDA, run),
                                          {0}};

const kiln_plugin together_plugin = KILN_PLUGIN("together", ops, providers);
