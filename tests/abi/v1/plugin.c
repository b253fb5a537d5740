/* A plugin as one was built for ABI 1. Like the headers beside it, it must never change. */
#include "kiln/plugin.h"

#include <stdlib.h>

enum { X, FACTOR, OUTPUT };

static kiln_status create_counter(const kiln_call *call, void **counter) {
    *counter = calloc(1, sizeof(int));
    return *counter ? KILN_OK : kiln_fail(call, KILN_FAILED, "out of memory");
}

/* out = factor * x + shift + the number of earlier calls */
static kiln_status run_on_cpu(const kiln_call *call) {
    static const kiln_resource counter_type = KILN_RESOURCE(create_counter, free);
    const kiln_tensor *x = call->args[X].as.tensor, *out = call->args[OUTPUT].as.tensor;
    void *counter, *zeros;
    if (call->state != call->runtime || strcmp(call->user, "cpu") != 0)
        return kiln_fail(call, KILN_FAILED, "the state or the user's pointer is wrong");
    KILN_TRY(call->host->resource(call, &counter_type, &counter));
    KILN_TRY(call->host->scratch(call, sizeof(float), &zeros));
    KILN_TRY(call->host->zero(call, zeros, sizeof(float)));
    const float shift = *(float *)zeros + (float)(call->tuning[0] + (*(int *)counter)++);
    for (int64_t i = 0; i < kiln_elements(x); i++)
        ((float *)kiln_data(out))[kiln_offset(out, i)] =
            (float)call->args[FACTOR].as.real * ((float *)kiln_data(x))[kiln_offset(x, i)] + shift;
    return KILN_OK;
}

static kiln_status run_on_gpu(const kiln_call *call) {
    static const kiln_source sources[] = {
        {"mark.cu", "extern \"C\" __global__ void mark(float *out) { *out = K_VALUE; }"}, {0}};
    static const kiln_kernel kernel = KILN_KERNEL("mark", "mark.cu", sources, "VALUE");
    const kiln_launch shape = KILN_LAUNCH(.grid = {3}, .block = {32});
    void *out = kiln_data(call->args[OUTPUT].as.tensor);
    return kiln_launch_with(call, &kernel, &call->gpu->architecture, &shape, &out);
}

static kiln_status check(const kiln_call *call) {
    return call->args[FACTOR].as.real < 0 ? kiln_fail(call, KILN_INVALID, "factor is negative") : KILN_OK;
}

static kiln_status start(const kiln_host *host, kiln_runtime *runtime, void **state) {
    host->message(runtime, KILN_INFO, "frozen has started");
    *state = runtime;
    return KILN_OK;
}

static const kiln_param params[] = {KILN_PARAM("x", KILN_TENSOR, 0, "f32", "count"),
                                    KILN_PARAM("factor", KILN_FLOAT, KILN_OPTIONAL, .fallback = "2"),
                                    KILN_PARAM("out", KILN_TENSOR, KILN_OUT, "=x", "=x"),
                                    {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("frozen.scale", "Scales and shifts", params, check), {0}};
static const kiln_tuning keys[] = {KILN_TUNING("shift", 0, "0 10", "Is added"), {0}};
static const kiln_provider providers[] = {
    KILN_PROVIDER("frozen.scale", "frozen.cpu", KILN_CPU, run_on_cpu, keys, .user = "cpu"),
    KILN_PROVIDER("frozen.scale", "frozen.cuda", KILN_CUDA, run_on_gpu),
    {0}};
static const kiln_case cases[] = {KILN_CASE("frozen.scale", "first", "x=f32[3]", 0),
                                  KILN_CASE("frozen.scale", "second", "x=f32[4]", 0.5),
                                  {0}};

KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("frozen", ops, providers, cases, start);
    return host->size >= sizeof *host ? &plugin : NULL;
}
