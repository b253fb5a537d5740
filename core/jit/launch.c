#include "jit/launch.h"

#include "base/error.h"
#include "base/report.h"
#include "base/runtime.h"
#include "base/sized.h"
#include "jit/targets.h"
#include "jit/variant.h"

#include <inttypes.h>

static int64_t or_one(int64_t count) {
    return count ? count : 1;
}

static int32_t threads_of(const kiln_launch *shape) {
    return (int32_t)(or_one(shape->block[0]) * or_one(shape->block[1]) * or_one(shape->block[2]));
}

static int32_t shared_of(const ready_kernel *ready, const kiln_launch *shape) {
    return shape->shared_bytes + (ready->module ? ready->module->static_shared : ready->image->static_shared);
}

static kiln_status check_shape(const kiln_call *call, const ready_kernel *ready, const kiln_launch *shape) {
    const char *entry = ready->key.kernel->entry;
    if (shape->flags & ~(uint32_t)KILN_LAUNCH_EARLY || shape->reserved)
        return FAIL(KILN_INVALID, "the launch of %s has flags unknown to Kiln " KILN_VERSION, entry);
    if ((uint64_t)shape->grid[0] > INT32_MAX || (uint64_t)shape->grid[1] > 65535 ||
        (uint64_t)shape->grid[2] > 65535)
        return FAIL(KILN_UNSUPPORTED,
                    "%s needs a grid of (%" PRId64 ", %" PRId64 ", %" PRId64
                    "), past the limit of (2^31 - 1, 65535, 65535)",
                    entry, shape->grid[0], shape->grid[1], shape->grid[2]);
    if ((uint32_t)shape->block[0] > 1024 || (uint32_t)shape->block[1] > 1024 ||
        (uint32_t)shape->block[2] > 64 || threads_of(shape) > 1024)
        return FAIL(KILN_UNSUPPORTED, "%s needs a block of (%d, %d, %d), past the limit of 1024 threads",
                    entry, shape->block[0], shape->block[1], shape->block[2]);
    if ((uint32_t)shape->shared_bytes > 1 << 30 || shared_of(ready, shape) > call->gpu->shared_per_block)
        return FAIL(KILN_UNSUPPORTED, "%s needs %u bytes of shared memory, but a block on this GPU has %d",
                    entry, (uint32_t)shape->shared_bytes + (uint32_t)ready->image->static_shared,
                    call->gpu->shared_per_block);
    if (shape->cluster > 1 && ready->image->architecture < 90)
        return FAIL(KILN_UNSUPPORTED, "%s needs clusters, which came with sm_90", entry);
    if (shape->cluster > 1 && !call->runtime->kernels->allows_clusters)
        return FAIL(KILN_UNSUPPORTED, "%s needs clusters, which clusters = false in [kiln] forbids", entry);
    return KILN_OK;
}

/* Code for an older target does not wait, and graphs have held early launches only since CUDA 12.3. */
static bool uses_pdl(const kiln_call *call, const image *code, const kiln_launch *shape) {
    return shape->flags & KILN_LAUNCH_EARLY && code->architecture >= 90 && !code->may_load_early &&
           call->runtime->kernels->allows_pdl &&
           (!active(call)->context || call->runtime->driver->version >= 12030);
}

static void trace(const kiln_call *call, const ready_kernel *ready, const kiln_launch *shape) {
    const kiln_frame *frame = call->frame;
    const image *code = ready->image;
    text constants = TEXT_OF(2048), made_for = TEXT_OF(32);
    cache_key_add_constants(&ready->key, &constants);
    text_add_target(&made_for, image_target(code));
    SEND_ROW(frame->trace, frame->tracer, {"kernel", kiln_string(ready->key.kernel->entry)},
             {"constants", kiln_string(constants.start)}, {"target", kiln_string(made_for.start)},
             {"origin", kiln_string(ready->origin)}, {"registers", kiln_int(code->registers)},
             {"local_bytes", kiln_int(code->local_bytes)}, {"spill_bytes", kiln_int(code->spill_bytes)},
             {"blocks", kiln_int(shape->grid[0] * or_one(shape->grid[1]) * or_one(shape->grid[2]))},
             {"threads", kiln_int(threads_of(shape))}, {"shared_bytes", kiln_int(shared_of(ready, shape))},
             {"early", kiln_bool(uses_pdl(call, code, shape))},
             {"file", kiln_string(ready->file[0] ? ready->file : NULL)});
}

/* `attributes` has room for two. */
static cu_launch_config config_of(const kiln_call *call, const kiln_launch *shape,
                                  cu_launch_attribute *attributes) {
    cu_launch_config config = {.shared_bytes = (unsigned int)shape->shared_bytes,
                               .stream = call->frame->stream,
                               .attributes = attributes};
    for (int axis = 0; axis < 3; axis++) {
        config.grid[axis] = (unsigned int)or_one(shape->grid[axis]);
        config.block[axis] = (unsigned int)or_one(shape->block[axis]);
    }
    if (shape->cluster > 1)
        attributes[config.attribute_count++] =
            (cu_launch_attribute){LAUNCH_CLUSTER, {(unsigned int)shape->cluster, 1, 1}};
    return config;
}

kiln_status launch_kernel(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const kiln_launch *given, void **parameters, int32_t count) {
    const driver *cuda = call->runtime->driver;
    ready_kernel ready;
    kiln_launch shape;
    copy_sized(&shape, sizeof shape, given);
    if (!given->size || count < 0 || (count && !parameters))
        return FAIL(KILN_INVALID, "a launch needs its size set, and its arguments");
    if (!shape.grid[0])
        return KILN_OK;
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    KILN_TRY(check_shape(call, &ready, &shape));
    const char *earlier_origin = os_load_acquire(ready.untraced_origin);
    if (earlier_origin) {
        ready.origin = earlier_origin;
        os_store_release(ready.untraced_origin, NULL);
    }
    if (call->frame->trace)
        trace(call, &ready, &shape);
    if (is_preparing(call))
        return KILN_OK;

    cu_launch_attribute attributes[2];
    cu_launch_config config = config_of(call, &shape, attributes);
    if (uses_pdl(call, ready.image, &shape))
        attributes[config.attribute_count++] = (cu_launch_attribute){LAUNCH_PDL, {1}};
    return CUDA(cuda, cuLaunchKernelEx, &config, ready.module->function, parameters, NULL);
}

static int32_t smaller(int32_t a, int32_t b) {
    return a < b ? a : b;
}

kiln_status launch_resident_blocks(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                   const kiln_launch *given, int32_t *blocks) {
    ready_kernel ready;
    kiln_launch shape;
    copy_sized(&shape, sizeof shape, given);
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    KILN_TRY(check_shape(call, &ready, &shape));
    const int32_t threads = threads_of(&shape);
    if (ready.module) {
        KILN_TRY(CUDA(call->runtime->driver, cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks,
                      ready.module->function, threads, (size_t)shape.shared_bytes));
    } else {
        const int32_t registers = ready.image->registers ? (ready.image->registers + 7) / 8 * 8 : 64;
        *blocks =
            smaller(smaller(call->gpu->threads_per_multiprocessor, 65536 / registers) / threads,
                    smaller(32, call->gpu->shared_per_multiprocessor / (shared_of(&ready, &shape) + 1024)));
    }
    *blocks = *blocks < 1 ? 1 : *blocks; /* callers divide by it; if none fits, the launch says so */
    return KILN_OK;
}

kiln_status launch_resident_clusters(const kiln_call *call, const kiln_kernel *kernel,
                                     const int32_t *constants, const kiln_launch *given, int32_t *clusters) {
    kiln_launch shape;
    copy_sized(&shape, sizeof shape, given);
    if (shape.cluster > 1 && !call->runtime->kernels->allows_clusters) {
        *clusters = 0;
        return KILN_OK;
    }
    if (shape.cluster <= 1 || is_preparing(call)) {
        int32_t blocks;
        KILN_TRY(launch_resident_blocks(call, kernel, constants, given, &blocks));
        *clusters = blocks * call->gpu->multiprocessors;
        if (shape.cluster > 1)
            *clusters = (*clusters + shape.cluster - 1) / shape.cluster;
        return KILN_OK;
    }
    ready_kernel ready;
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    KILN_TRY(check_shape(call, &ready, &shape));
    shape.grid[0] = shape.cluster; /* the caller may be about to choose it */
    cu_launch_attribute attributes[2];
    const cu_launch_config config = config_of(call, &shape, attributes);
    const driver *cuda = call->runtime->driver;
    const cu_result result =
        cuda->api.cuOccupancyMaxActiveClusters(clusters, ready.module->function, &config);
    /* Some drivers say so in place of counting none. */
    if (result == CUDA_INVALID_CLUSTER_SIZE || result == CUDA_NOT_SUPPORTED) {
        *clusters = 0;
        return KILN_OK;
    }
    return driver_check(cuda, "cuOccupancyMaxActiveClusters", result);
}

kiln_status launch_global(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const char *name, void **address, uint64_t *size) {
    const driver *cuda = call->runtime->driver;
    ready_kernel ready;
    cu_address found = 0;
    size_t found_size = 0;
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    const cu_result result =
        is_preparing(call) ? CUDA_OK
                           : cuda->api.cuModuleGetGlobal_v2(&found, &found_size, ready.module->handle, name);
    if (result == CUDA_NOT_FOUND)
        return FAIL(KILN_MISSING, "%s has no global variable named %s",
                    ready.key.kernel->parts ? ready.key.kernel->entry : ready.key.kernel->file, name);
    *address = (void *)(uintptr_t)found;
    *size = found_size;
    return driver_check(cuda, "cuModuleGetGlobal_v2", result);
}

kiln_status launch_lowered_name(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                int32_t index, const char **name) {
    ready_kernel ready;
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    if (ready.was_fetched)
        os_store_release(ready.untraced_origin, (void *)ready.origin);
    *name = image_name(ready.image, index);
    return *name ? KILN_OK : FAIL(KILN_INVALID, "%s has no name %d", ready.key.kernel->entry, index);
}

kiln_status launch_function(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                            void **function) {
    ready_kernel ready;
    KILN_TRY(variant_find(call, kernel, constants, &ready));
    *function = is_preparing(call) ? NULL : ready.module->function;
    return KILN_OK;
}

/* No NVRTC from before CUDA 12.1 is ever chosen, so only the driver and the GPU can lower it. */
int32_t launch_parameter_limit(const kiln_call *call) {
    const int32_t driver_version = call_driver_version(call);
    const bool is_old =
        (driver_version && driver_version < 12010) || (call->gpu && call->gpu->architecture < 70);
    return is_old ? 4096 : 32764;
}
