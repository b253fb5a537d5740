/* A host as one was built for ABI 1. Like the headers beside it, it must never change.
 * Usage: host CORE FOLDER_OF_THE_FROZEN_PLUGIN DRIVER NVRTC */
#include "kiln/load.h"

#include <stdio.h>
#include <stdlib.h>

static const kiln_api *api;
static const kiln_device cpu = {KILN_CPU, 0};

#define ENSURE(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))
#define ENSURE_OK(status) ENSURE((status) == KILN_OK)

static _Noreturn void give_up(int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n%s\n", __FILE__, line, condition, api ? api->error() : "");
    exit(1);
}

static void count_starts(void *count, int32_t level, const char *text) {
    *(int *)count += level == KILN_INFO && strcmp(text, "frozen has started") == 0;
}

static void count_rows(void *count, const kiln_field *fields, int32_t field_count) {
    const kiln_value provider = kiln_field_named(fields, field_count, "provider");
    *(int *)count += provider.kind == KILN_STRING && strncmp(provider.as.string, "frozen.", 7) == 0;
}

static void use_frozen_plugin(kiln_runtime *runtime) {
    float x[] = {1, 2, 3}, out[3];
    const int64_t length = 3;
    const kiln_tensor input = {x, cpu, 1, KILN_F32, &length, NULL, 0};
    kiln_value args[] = {kiln_one(&input), kiln_none(), kiln_none()};
    kiln_layout layout;
    kiln_op *op;
    int rows = 0, cases = 0;
    ENSURE_OK(api->find_op(runtime, "frozen.scale", &op));
    ENSURE(kiln_param_named(api->schema(op), "out", 3) == 2);
    ENSURE_OK(api->describe(op, args, 2, 2, 0, &layout));
    const kiln_tensor output = kiln_view(&layout, cpu, out);
    args[2] = kiln_one(&output);
    ENSURE(api->call(op, args, 3, NULL) == KILN_OK && out[0] == 2 && out[2] == 6);
    ENSURE_OK(api->configure(runtime, "frozen.scale", "shift", "10"));
    ENSURE(api->call(op, args, 3, NULL) == KILN_OK && out[0] == 13 && out[2] == 17);
    args[1] = kiln_float(-1);
    ENSURE(api->call(op, args, 3, NULL) == KILN_INVALID && strstr(api->error(), "factor is negative"));
    ENSURE(api->report(runtime, "tuning", count_rows, &rows) == KILN_OK && rows == 1);
    for (int32_t i = 0; api->case_at(runtime, i); i++)
        cases += strcmp(api->case_at(runtime, i)->op, "frozen.scale") == 0;
    ENSURE(cases == 2);
}

static void use_gpu(kiln_runtime *runtime) {
    const int64_t length = 1;
    int rows = 0;
    kiln_frame frame = {.size = sizeof frame, .trace = count_rows, .tracer = &rows};
    const kiln_gpu *gpu;
    kiln_op *op;
    void *memory;
    ENSURE(api->default_device(runtime, &frame.device) == KILN_OK && frame.device.type == KILN_CUDA);
    ENSURE(api->gpu(runtime, frame.device, &gpu) == KILN_OK && gpu->architecture == 80 && gpu->name[0]);
    ENSURE_OK(api->allocate(runtime, frame.device, 8, &memory));
    ENSURE_OK(api->create_stream(runtime, frame.device, &frame.stream));
    const kiln_tensor x = {memory, frame.device, 1, KILN_F32, &length, NULL, 0};
    const kiln_tensor out = {memory, frame.device, 1, KILN_F32, &length, NULL, 4};
    const kiln_value args[] = {kiln_one(&x), kiln_int(3), kiln_one(&out)};
    ENSURE_OK(api->find_op(runtime, "frozen.scale", &op));
    ENSURE(api->call(op, args, 3, &frame) == KILN_OK && rows > 0);
    ENSURE_OK(api->synchronize(runtime, frame.device, frame.stream));
    ENSURE_OK(api->destroy_stream(runtime, frame.device, frame.stream));
    ENSURE_OK(api->release(runtime, frame.device, memory));
}

/* Later releases may add optional parameters, but only after these. */
static void use_bundled_plugin(kiln_runtime *runtime) {
    float x[] = {0, 0, 0, 0}, y[4];
    const int64_t shape[] = {1, 4};
    const kiln_tensor scores = {x, cpu, 2, KILN_F32, shape, NULL, 0},
                      result = {y, cpu, 2, KILN_F32, shape, NULL, 0};
    const kiln_value args[] = {kiln_one(&scores), kiln_none(), kiln_float(1), kiln_bool(0),
                               kiln_one(&result)};
    kiln_op *op;
    ENSURE_OK(api->find_op(runtime, "softmax.forward", &op));
    ENSURE(api->call(op, args, 5, NULL) == KILN_OK && y[0] == 0.25f && y[3] == 0.25f);
}

int main(int count, char **arguments) {
    ENSURE(count == 5 && (api = kiln_load(arguments[1])) != NULL);
    const kiln_setting settings[] = {{"plugins", "path", arguments[2]},
                                     {"libraries", "driver", arguments[3]},
                                     {"libraries", "nvrtc", arguments[4]},
                                     {"kiln", "cache", "none"},
                                     {0}};
    int starts = 0;
    const kiln_options options = {sizeof options, KILN_ISOLATED, NULL, settings, count_starts, &starts};
    kiln_runtime *runtime;
    ENSURE(api->open(&options, &runtime) == KILN_OK && starts == 1);
    use_frozen_plugin(runtime);
    use_gpu(runtime);
    use_bundled_plugin(runtime);
    api->close(runtime);
    puts("abi: the version 1 host and plugin passed");
    return 0;
}
