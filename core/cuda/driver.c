#include "cuda/driver.h"

#include "base/error.h"
#include "base/log.h"
#include "base/report.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "files.h"

#ifdef _WIN32
#define DRIVER_LIBRARY "nvcuda.dll"
#else
#define DRIVER_LIBRARY "libcuda.so.1"
#endif
#define DRIVER_REMEDY "Install NVIDIA's driver, release 525 or later"

void driver_explain(const driver *cuda, const char *function, cu_result result) {
    const char *name = NULL, *meaning = NULL;
    if (cuda->process != os_process_id()) {
        error_set(
            "CUDA does not work in a process forked after it started. Start the process afresh (spawn)");
        return;
    }
    cuda->api.cuGetErrorName(result, &name);
    cuda->api.cuGetErrorString(result, &meaning);
    error_set("%s failed: %s (%s, %u)", function, meaning ? meaning : "unknown error",
              name ? name : "CUDA error", result);
    /* The parent may have started CUDA through another library, before this runtime knew of it. */
    if (result == CUDA_NOT_INITIALIZED)
        error_set("%s. If this process was forked after CUDA started, start it afresh (spawn)", error_text());
}

cu_enum driver_begin_setup(const driver *cuda) {
    cu_enum mode = CAPTURE_RELAXED;
    cuda->api.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void driver_end_setup(const driver *cuda, cu_enum earlier_mode) {
    cuda->api.cuThreadExchangeStreamCaptureMode(&earlier_mode);
}

/* Whoever has a driver expects to use the GPU, and `device = auto` would pass to the CPU without a word. */
static kiln_status unusable(kiln_runtime *runtime, kiln_status status) {
    log_message(runtime, KILN_WARNING, "%s", error_text());
    return status;
}

static kiln_status load_driver(kiln_runtime *runtime, driver *cuda) {
    static const char *const names[] = {
#define X(name, parameters) #name,
        CUDA_FUNCTIONS(X)
#undef X
    };
    const setting *chosen = settings_find(runtime, "libraries", "driver");
    if (chosen && strcmp(chosen->value, "none") == 0)
        return FAIL(KILN_MISSING, "there is no GPU, because %s sets the driver to none", chosen->origin);
    void *library = chosen ? os_library_open(chosen->value) : os_library_open_system(DRIVER_LIBRARY);
    if (!library && chosen)
        return unusable(runtime, FAIL(KILN_MISSING, "%s: the driver %s does not load: %s", chosen->origin,
                                      chosen->value, os_error().text));
    if (!library)
        return FAIL(KILN_MISSING, "no NVIDIA driver was found (%s). " DRIVER_REMEDY, os_error().text);
    os_function functions[COUNT_OF(names)];
    for (int32_t i = 0; i < COUNT_OF(names); i++)
        if ((functions[i] = os_library_function(library, names[i])) == NULL)
            return unusable(
                runtime,
                FAIL(KILN_MISSING, "the NVIDIA driver is too old: it lacks %s. " DRIVER_REMEDY, names[i]));
    memcpy(&cuda->api, functions, sizeof functions);
    return KILN_OK;
}

/* Lets a large GPU stand in for a small one. */
static void apply_limits(kiln_runtime *runtime, kiln_gpu *properties) {
    const int64_t cap = settings_number(runtime, "shared_memory") * 1024;
    if (cap && cap < properties->shared_per_block) {
        properties->shared_per_multiprocessor -= properties->shared_per_block - (int32_t)cap;
        properties->shared_per_block = (int32_t)cap;
    }
    if (runtime->driver->forced_target.architecture)
        properties->architecture = runtime->driver->forced_target.architecture;
}

static kiln_status describe_gpu(const driver *cuda, int index, gpu *found) {
    kiln_gpu *properties = &found->properties;
    int major = 0, minor = 0, l2_bytes = 0, has_pools = 0;
    size_t memory_bytes = 0;
    const struct {
        int *value;
        cu_enum attribute;
    } wanted[] = {{&major, GPU_MAJOR},
                  {&minor, GPU_MINOR},
                  {&l2_bytes, GPU_L2_BYTES},
                  {&has_pools, GPU_HAS_POOLS},
                  {&properties->multiprocessors, GPU_MULTIPROCESSORS},
                  {&properties->threads_per_multiprocessor, GPU_THREADS},
                  {&properties->shared_per_block, GPU_SHARED_PER_BLOCK},
                  {&properties->shared_per_multiprocessor, GPU_SHARED}};
    KILN_TRY(CUDA(cuda, cuDeviceGet, &found->handle, index));
    KILN_TRY(CUDA(cuda, cuDeviceGetName, found->name, (int)sizeof found->name - 1, found->handle));
    KILN_TRY(CUDA(cuda, cuDeviceTotalMem_v2, &memory_bytes, found->handle));
    for (int32_t i = 0; i < COUNT_OF(wanted); i++)
        KILN_TRY(CUDA(cuda, cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, found->handle));
    properties->size = sizeof *properties;
    properties->architecture = found->architecture = major * 10 + minor;
    properties->l2_bytes = l2_bytes;
    properties->memory_bytes = (int64_t)memory_bytes;
    properties->name = found->name;
    found->has_pools = has_pools;
    return KILN_OK;
}

static kiln_status start(kiln_runtime *runtime, driver *cuda) {
    KILN_TRY(load_driver(runtime, cuda));
    cuda->process = os_process_id();
    KILN_TRY(CUDA(cuda, cuDriverGetVersion, &cuda->version));
    const cu_result result = cuda->api.cuInit(0);
    if (driver_check(cuda, "cuInit", result) != KILN_OK) {
        error_set("the NVIDIA driver offers no GPU: %s", error_text());
        return result == CUDA_NO_DEVICE ? KILN_MISSING : unusable(runtime, KILN_MISSING);
    }
    KILN_TRY(CUDA(cuda, cuDeviceGetCount, &cuda->gpu_count));
    if (cuda->gpu_count == 0)
        return FAIL(KILN_MISSING, "the NVIDIA driver offers no GPU");
    if ((cuda->gpus = arena_take(&runtime->memory, (size_t)cuda->gpu_count * sizeof(gpu))) == NULL)
        return OUT_OF_MEMORY();
    for (int i = 0; i < cuda->gpu_count; i++) {
        KILN_TRY(describe_gpu(cuda, i, &cuda->gpus[i]));
        apply_limits(runtime, &cuda->gpus[i].properties);
    }
    os_store_release(&cuda->ready, cuda);
    return KILN_OK;
}

static kiln_status start_once(kiln_runtime *runtime, driver *cuda) {
    if (cuda->absence)
        return FAIL(KILN_MISSING, "%s", cuda->absence);
    const kiln_status status = os_load_acquire(&cuda->ready) ? KILN_OK : start(runtime, cuda);
    if (status == KILN_MISSING)
        cuda->absence = arena_copy(&runtime->memory, error_text());
    return status;
}

kiln_status driver_start(kiln_runtime *runtime) {
    driver *cuda = runtime->driver;
    if (os_load_acquire(&cuda->ready))
        return KILN_OK;
    lock_and_defer_log(&cuda->lock);
    const kiln_status status = start_once(runtime, cuda);
    unlock_and_flush_log(&cuda->lock);
    return status;
}

kiln_status driver_gpu(kiln_runtime *runtime, kiln_device device, gpu **found) {
    if (device.type != KILN_CUDA)
        return FAIL(KILN_INVALID, "device type %d is not a CUDA GPU", device.type);
    KILN_TRY(driver_start(runtime));
    if (device.index < 0 || device.index >= runtime->driver->gpu_count)
        return FAIL(KILN_MISSING, "there is no cuda:%d; the last GPU is cuda:%d", device.index,
                    runtime->driver->gpu_count - 1);
    *found = &runtime->driver->gpus[device.index];
    return KILN_OK;
}

kiln_gpu driver_typical_gpu(kiln_runtime *runtime, int32_t architecture) {
    const bool is_server = architecture == 80 || (architecture >= 90 && architecture < 110);
    const int32_t shared_kb = architecture < 80                          ? 64
                              : architecture == 80 || architecture == 87 ? 163
                              : architecture >= 90 && architecture < 120 ? 227
                                                                         : 99;
    kiln_gpu properties = {.size = sizeof properties,
                           .architecture = architecture,
                           .multiprocessors = is_server ? 132 : 48,
                           .threads_per_multiprocessor = is_server           ? 2048
                                                         : architecture < 80 ? 1024
                                                                             : 1536,
                           .shared_per_block = shared_kb * 1024,
                           .shared_per_multiprocessor = (shared_kb + (architecture >= 80)) * 1024,
                           .l2_bytes = 48 << 20,
                           .memory_bytes = (int64_t)(is_server ? 80 : 12) << 30,
                           .name = "no GPU"};
    apply_limits(runtime, &properties);
    return properties;
}

kiln_status driver_default_device(kiln_runtime *runtime, kiln_device *device) {
    const setting *chosen = settings_find(runtime, "kiln", "device");
    kiln_device named = device_named(chosen->value);
    gpu *found;
    if (!named.type) {
        const kiln_status status = driver_start(runtime);
        if (status == KILN_FAILED)
            return status;
        named.type = status == KILN_OK ? KILN_CUDA : KILN_CPU;
    }
    const kiln_status status = named.type == KILN_CUDA ? driver_gpu(runtime, named, &found) : KILN_OK;
    if (status != KILN_OK)
        return FAIL(status, "%s: device = %s, but %s", chosen->origin, chosen->value, error_text());
    *device = named;
    return KILN_OK;
}

kiln_status driver_report_devices(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    const kiln_status status = driver_start(runtime);
    for (int32_t i = 0; status == KILN_OK && i < runtime->driver->gpu_count; i++) {
        const kiln_gpu *properties = &runtime->driver->gpus[i].properties;
        text device = TEXT_OF(32);
        text_add(&device, "cuda:%d", i);
        SEND_ROW(row, user, {"device", kiln_string(device.start)}, {"name", kiln_string(properties->name)},
                 {"architecture", kiln_int(properties->architecture)},
                 {"multiprocessors", kiln_int(properties->multiprocessors)},
                 {"memory_bytes", kiln_int(properties->memory_bytes)});
    }
    return status == KILN_MISSING ? KILN_OK : status;
}

kiln_status driver_report_libraries(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    const driver *cuda = runtime->driver;
    const bool started = driver_start(runtime) == KILN_OK;
    const path location = started ? os_library_path((os_function)cuda->api.cuInit) : path_of("");
    text version = TEXT_OF(32);
    if (started)
        text_add(&version, "%d.%d", cuda->version / 1000, cuda->version % 1000 / 10);
    SEND_ROW(
        row, user, {"library", kiln_string("driver")}, {"path", kiln_string(started ? location.text : NULL)},
        {"version", kiln_string(started ? version.start : NULL)},
        {"source", kiln_string(settings_find(runtime, "libraries", "driver") ? "configuration" : "system")},
        {"chosen", kiln_bool(started)}, {"reason", kiln_string(started ? NULL : error_text())},
        {"remedy", kiln_string(started ? NULL : DRIVER_REMEDY)});
    if (!started)
        return libraries_report(runtime, runtime->driver->forced_target.architecture, 0, row, user);
    const kiln_device device = device_named(settings_find(runtime, "kiln", "device")->value);
    const gpu *first = &cuda->gpus[device.index < cuda->gpu_count ? device.index : 0];
    return libraries_report(runtime, first->properties.architecture, cuda->version, row, user);
}
