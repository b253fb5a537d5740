#include "probe.h"

#include <inttypes.h>

enum { TEXT_BYTES = 1 << 16 };

kiln_status do_nothing(const kiln_call *call) {
    (void)call;
    return KILN_OK;
}

static void close_runtime(void *runtime) {
    api->close(runtime);
}

engine opened(const kiln_options *options) {
    engine kiln = {api, NULL};
    REQUIRE_OK(api->open(options, &kiln.runtime));
    test_defer(close_runtime, kiln.runtime);
    return kiln;
}

kiln_op *op_named(engine kiln, const char *name) {
    kiln_op *op;
    REQUIRE_OK(api->find_op(kiln.runtime, name, &op));
    return op;
}

const char *formatted(const char *format, ...) {
    text *result = new_rows();
    va_list values;
    va_start(values, format);
    text_add_list(result, format, values);
    va_end(values);
    return result->start;
}

int32_t occurrences(const char *string, const char *fragment) {
    int32_t count = 0;
    for (; (string = strstr(string, fragment)) != NULL; string++)
        count++;
    return count;
}

/* ---- Rows ---- */

text *new_rows(void) {
    text *rows = test_memory(sizeof *rows);
    *rows = (text){test_memory(TEXT_BYTES), TEXT_BYTES, 0, false};
    return rows;
}

void record_row(void *rows, const kiln_field *fields, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const kiln_value *value = &fields[i].value;
        text_add(rows, "%s=", fields[i].name);
        if (value->kind == KILN_INT || value->kind == KILN_BOOL)
            text_add(rows, "%" PRId64, value->as.integer);
        else
            text_add(rows, "%s", value->kind == KILN_STRING ? value->as.string : "-");
        text_add(rows, i + 1 < count ? " " : "\n");
    }
}

const char *report_of(engine kiln, const char *topic) {
    text *rows = new_rows();
    REQUIRE_OK(api->report(kiln.runtime, topic, record_row, rows));
    return rows->start;
}

const char *setting_of(engine kiln, const char *section, const char *key) {
    const char *start = formatted("section=%s key=%s value=", section, key);
    const char *row = strstr(report_of(kiln, "settings"), start), *value = row ? row + strlen(start) : NULL;
    return value ? formatted("%.*s", (int)(strstr(value, " origin=") - value), value) : NULL;
}

/* ---- Scripts ---- */

static kiln_status follow_script(const kiln_call *call) {
    const kiln_callback *steps = call->args[0].as.callback;
    return ((script)steps->function)(call, steps->user);
}

static const kiln_param probe_params[] = {KILN_PARAM("script", KILN_CALLBACK), {0}};
static const kiln_schema probe_ops[] = {KILN_SCHEMA("probe.run", .params = probe_params), {0}};
static const kiln_provider probe_providers[] = {
    KILN_PROVIDER("probe.run", "probe.cpu", KILN_CPU, .run = follow_script),
    KILN_PROVIDER("probe.run", "probe.cuda", KILN_CUDA, .run = follow_script),
    {0}};
const kiln_plugin probe_plugin = KILN_PLUGIN("probe", probe_ops, .providers = probe_providers);

engine probe_engine(const kiln_setting *settings) {
    kiln_setting all[16] = {{"libraries", "driver", setting_of(shared_engine(), "libraries", "driver")},
                            {"libraries", "nvrtc", setting_of(shared_engine(), "libraries", "nvrtc")}};
    for (int32_t i = 0; settings && settings[i].section; i++) {
        REQUIRE(i + 3 < COUNT_OF(all));
        all[i + 2] = settings[i];
    }
    const engine kiln = fresh_engine(all);
    REQUIRE_OK(api->add_plugin(kiln.runtime, &probe_plugin));
    return kiln;
}

kiln_status run_script(engine kiln, const kiln_frame *frame, script steps, void *user) {
    const kiln_callback callback = {(void (*)(void))steps, user};
    const kiln_value argument = {KILN_CALLBACK, .as.callback = &callback};
    kiln_op *op;
    KILN_TRY(api->find_op(kiln.runtime, "probe.run", &op));
    return api->call(op, &argument, 1, frame);
}

/* ---- Kernels ---- */

static const kiln_source fill_sources[] = {
    {"fill.cu", "extern \"C\" __global__ void fill(int *out) { out[threadIdx.x] = K_VALUE + threadIdx.x; }"},
    {0}};
const kiln_kernel fill_kernel = KILN_KERNEL("fill", "fill.cu", fill_sources, .constants = "VALUE");

kiln_status launch_fill(const kiln_call *call, void *user) {
    const fill_job *wanted = user;
    const kiln_launch shape = KILN_LAUNCH(.grid = {1}, .block = {FILL_COUNT});
    return kiln_launch_with(call, &fill_kernel, &wanted->value, &shape, &wanted->out);
}

const char *prepare_fill(engine kiln, int32_t value) {
    text *rows = new_rows();
    const kiln_frame *frame = FRAME(KILN_PREPARE, .architecture = 80, .trace = record_row, .tracer = rows);
    REQUIRE_OK(run_script(kiln, frame, launch_fill, &(fill_job){value, NULL}));
    return rows->start;
}

void check_filled(engine kiln, void *stream, const fill_job *job) {
    const int32_t *values = fetched(kiln, stream, job->out, FILL_COUNT * sizeof *values);
    for (int32_t i = 0; i < FILL_COUNT; i++)
        REQUIRE(values[i] == job->value + i);
}

bool can_compile(void) {
    static bool is_known, has_nvrtc;
    if (!is_known)
        has_nvrtc =
            run_script(probe_engine(NULL), PREPARING(80), launch_fill, &(fill_job){0}) != KILN_MISSING;
    is_known = true;
    if (!has_nvrtc)
        test_skip("no NVRTC");
    return has_nvrtc;
}

typedef struct allocation {
    kiln_runtime *runtime;
    void *memory;
} allocation;

static void release_allocation(void *user) {
    const allocation *held = user;
    api->release(held->runtime, test_device, held->memory);
}

void *device_memory(engine kiln, uint64_t size) {
    allocation *held = test_memory(sizeof *held);
    held->runtime = kiln.runtime;
    REQUIRE_OK(api->allocate(kiln.runtime, test_device, size, &held->memory));
    test_defer(release_allocation, held);
    return held->memory;
}

void *fetched(engine kiln, void *stream, const void *memory, uint64_t size) {
    void *copy = test_memory(size);
    REQUIRE_OK(api->copy(kiln.runtime, test_device, stream, copy, memory, size));
    return copy;
}
