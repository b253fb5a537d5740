/* The CUDA driver, opened at first use, and the GPUs that it shows. */
#ifndef KILN_CORE_DRIVER_H
#define KILN_CORE_DRIVER_H

#include "cuda/cuda_api.h"
#include "cuda/discovery/libraries.h"

typedef struct gpu {
    kiln_gpu properties; /* as limited by the settings */
    char name[128];
    int handle;
    int32_t architecture; /* whatever [kiln] target says */
    bool has_pools;
    os_shared primary;    /* a cu_context, once it is retained */
    int32_t retain_count; /* under the driver's lock */
} gpu;

typedef struct driver {
    target forced_target; /* [kiln] target; all zeros for auto */
    os_mutex lock;
    os_shared contexts;
    const char *absence; /* why there is no GPU, once that is known */
    os_shared ready;     /* set once everything below is */
    cuda_api api;
    int32_t version, gpu_count;
    int64_t process;
    gpu *gpus;
} driver;

/* KILN_MISSING, with advice, where there is no driver or no GPU. */
kiln_status driver_start(kiln_runtime *runtime);
kiln_status driver_gpu(kiln_runtime *runtime, kiln_device device, gpu **found);
/* Typical properties of an architecture, for preparing a call with no GPU. */
kiln_gpu driver_typical_gpu(kiln_runtime *runtime, int32_t architecture);
kiln_status driver_default_device(kiln_runtime *runtime, kiln_device *device);
kiln_status driver_report_devices(kiln_runtime *runtime, kiln_row_fn row, void *user);
kiln_status driver_report_libraries(kiln_runtime *runtime, kiln_row_fn row, void *user);

void driver_explain(const driver *cuda, const char *function, cu_result result);

static inline kiln_status driver_check(const driver *cuda, const char *function, cu_result result) {
    if (result == CUDA_OK)
        return KILN_OK;
    driver_explain(cuda, function, result);
    return KILN_FAILED;
}

/* Calls the driver, and gives a kiln_status. */
#define CUDA(cuda, function, ...) driver_check(cuda, #function, (cuda)->api.function(__VA_ARGS__))

/* Set-up is no part of a graph that this thread may be capturing, and the driver has to be told so. */
cu_enum driver_begin_setup(const driver *cuda);
void driver_end_setup(const driver *cuda, cu_enum earlier_mode);

#endif
