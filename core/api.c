#include "api.h"

#include "base/error.h"
#include "base/runtime.h"
#include "base/sized.h"
#include "call/record.h"
#include "cuda/device.h"
#include "cuda/measure.h"
#include "jit/cache.h"
#include "jit/link.h"
#include "jit/variant.h"
#include "ops/configure.h"
#include "ops/plugin_loader.h"
#include "ops/route.h"
#include "plugin_api.h"

#include <stdlib.h>

kiln_runtime *runtime_create(void) {
    struct {
        kiln_runtime runtime; /* first, so that freeing it frees the rest */
        library_set libraries;
        driver cuda;
        resource_pool resources;
        registry known;
        kernel_table kernels;
        cache_state cache;
    } *layers = calloc(1, sizeof *layers);
    if (!layers)
        return NULL;
    layers->runtime = (kiln_runtime){.host = &host_table,
                                     .libraries = &layers->libraries,
                                     .driver = &layers->cuda,
                                     .resources = &layers->resources,
                                     .registry = &layers->known,
                                     .kernels = &layers->kernels,
                                     .cache = &layers->cache};
    return &layers->runtime;
}

static void close_runtime(kiln_runtime *runtime) {
    if (!runtime)
        return;
    context_close_all(runtime);
    resource_pool_close(runtime->resources);
    plugins_unload(runtime);
    arena_free(&runtime->memory);
    free(runtime);
}

static kiln_status start_runtime(kiln_runtime *runtime, const kiln_options *options) {
    runtime->message = options->message;
    runtime->listener = options->listener;
    KILN_TRY(settings_load(runtime, options));
    const char *forced = settings_find(runtime, "kiln", "target")->value;
    const bool is_ptx = starts_with(forced, "compute_");
    runtime->driver->forced_target =
        (target){architecture_named(forced, is_ptx ? "compute_" : "sm_"), is_ptx, ""};
    variants_start(runtime);
    KILN_TRY(plugins_load(runtime));
    KILN_TRY(route_check_settings(runtime));
    return record_start(runtime);
}

static kiln_status open_runtime(const kiln_options *given, kiln_runtime **opened) {
    kiln_options options;
    if (!opened || (given && !given->size))
        return FAIL(KILN_INVALID, "open needs a place for the runtime, and options whose size is set");
    *opened = NULL;
    copy_sized(&options, sizeof options, given);
    if (options.flags & ~(uint32_t)KILN_ISOLATED)
        return FAIL(KILN_INVALID, "the options have flags unknown to Kiln " KILN_VERSION);
    kiln_runtime *runtime = runtime_create();
    const kiln_status status = runtime ? start_runtime(runtime, &options) : OUT_OF_MEMORY();
    if (status == KILN_OK)
        *opened = runtime;
    else
        close_runtime(runtime);
    return status;
}

static const kiln_schema *schema_of(const kiln_op *op) {
    return &op->schema;
}

static kiln_status gpu_properties(kiln_runtime *runtime, kiln_device device, const kiln_gpu **properties) {
    gpu *found;
    KILN_TRY(driver_gpu(runtime, device, &found));
    *properties = &found->properties;
    return KILN_OK;
}

typedef struct receiver {
    os_mutex *lock;
    kiln_row_fn row;
    void *user;
} receiver;

/* The host's function may wait for another thread. No item of a list is freed, so the walk can resume. */
static void send_unlocked(void *user, const kiln_field *fields, int32_t count) {
    const receiver *to = user;
    os_unlock(to->lock);
    to->row(to->user, fields, count);
    os_lock(to->lock);
}

static kiln_status report_memory(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    kiln_device device;
    KILN_TRY(driver_default_device(runtime, &device));
    return device_report_memory(runtime, device, row, user);
}

static kiln_status report(kiln_runtime *runtime, const char *topic, kiln_row_fn row, void *user) {
    static const struct {
        const char *name;
        kiln_status (*send)(kiln_runtime *runtime, kiln_row_fn row, void *user);
        bool needs_lock;
    } topics[] = {{"settings", settings_report, true},
                  {"plugins", registry_report_plugins, true},
                  {"providers", registry_report_providers, true},
                  {"tuning", registry_report_tuning, true},
                  {"devices", driver_report_devices, false},
                  {"memory", report_memory, false},
                  {"libraries", driver_report_libraries, false},
                  {"cache", cache_report, false}};
    if (!runtime || !topic || !row)
        return FAIL(KILN_INVALID, "report needs a runtime, a topic and a function");
    for (int32_t i = 0; i < COUNT_OF(topics); i++) {
        if (strcmp(topics[i].name, topic) != 0)
            continue;
        if (!topics[i].needs_lock)
            return topics[i].send(runtime, row, user);
        os_lock(&runtime->lock);
        const kiln_status status =
            topics[i].send(runtime, send_unlocked, &(receiver){&runtime->lock, row, user});
        os_unlock(&runtime->lock);
        return status;
    }
    return FAIL(KILN_MISSING, "there is no report on \"%s\"", topic);
}

const kiln_api api_table = {.size = sizeof(kiln_api),
                            .version = KILN_VERSION,
                            .error = error_text,
                            .open = open_runtime,
                            .close = close_runtime,
                            .configure = settings_configure,
                            .add_plugin = plugins_add,
                            .find_op = registry_find_op,
                            .op_at = registry_op_at,
                            .case_at = registry_case_at,
                            .schema = schema_of,
                            .describe = call_describe,
                            .call = call_op,
                            .default_device = driver_default_device,
                            .gpu = gpu_properties,
                            .allocate = device_allocate,
                            .release = device_release,
                            .copy = device_copy,
                            .create_stream = device_create_stream,
                            .destroy_stream = device_destroy_stream,
                            .synchronize = device_synchronize,
                            .measure = device_measure,
                            .report = report,
                            .clear_cache = cache_clear,
                            .open_linker = linker_open,
                            .close_linker = linker_close,
                            .add_part = linker_add,
                            .link = linker_link,
                            .compile_part = linker_compile};

KILN_EXPORT const kiln_api *kiln_get_api(uint32_t abi) {
    return abi == KILN_ABI ? &api_table : NULL;
}
