/* Checks a launch as the driver would, and queues it. */
#include "scheduler.h"
#include "stream.h"

enum { PARAMETER_ALIGNMENT = 64 };

typedef struct queued_launch {
    launch shape;
    void *parameters[EMULATOR_MAX_PARAMETERS];
    char values[];
} queued_launch;

static unsigned cluster_of(const cu_launch_config *config, cu_function function) {
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == LAUNCH_CLUSTER)
            return config->attributes[i].value[0];
    return function->kernel->cluster;
}

static unsigned threads_of(const cu_launch_config *config) {
    return config->block[0] * config->block[1] * config->block[2];
}

/* Registers are not counted. */
cu_result cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, cu_function function, int threads,
                                                      size_t dynamic_shared) {
    const emulated_gpu gpu = the_gpu();
    const int by_shared =
        (gpu.shared_per_block + 1024) / (function->module->static_shared_bytes + (int)dynamic_shared + 1024);
    *blocks = gpu.threads / threads < by_shared ? gpu.threads / threads : by_shared;
    return CUDA_OK;
}

cu_result cuOccupancyMaxActiveClusters(int *clusters, cu_function function, const cu_launch_config *config) {
    int blocks;
    cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, (int)threads_of(config),
                                                config->shared_bytes);
    *clusters = blocks * the_gpu().multiprocessors / (int)cluster_of(config, function);
    return CUDA_OK;
}

static cu_result check_launch(const cu_launch_config *config, cu_function function) {
    const unsigned cluster = cluster_of(config, function);
    if (threads_of(config) > function->kernel->max_threads)
        return refuse(INVALID_VALUE, "%s has %u threads, but its launch bounds allow %u", function->name,
                      threads_of(config), function->kernel->max_threads);
    if ((int)config->shared_bytes > function->max_dynamic_shared)
        return refuse(INVALID_VALUE, "%s asks for %u bytes of dynamic shared memory, but may have %d",
                      function->name, config->shared_bytes, function->max_dynamic_shared);
    if (cluster > (the_gpu().architecture < 90 ? 1 : MAX_CLUSTER) || config->grid[0] % cluster)
        return refuse(INVALID_VALUE, "%s cannot run %u blocks in clusters of %u", function->name,
                      config->grid[0], cluster);
    return CUDA_OK;
}

static cu_result run_launch(void *job) {
    queued_launch *queued = job;
    return run_grid(&queued->shape, queued->parameters);
}

/* The parameters are copied at the kernel's own sizes, so AddressSanitizer sees a host's struct that is
 * shorter. */
cu_result cuLaunchKernelEx(const cu_launch_config *config, cu_function function, void **parameters,
                           void **extra) {
    const emulated_kernel *kernel = function->kernel;
    const cu_result result = check_launch(config, function);
    if (result)
        return result;
    size_t size = sizeof(queued_launch);
    for (unsigned i = 0; i < kernel->parameter_count; i++)
        size += kernel->parameter_bytes[i] + PARAMETER_ALIGNMENT;
    queued_launch *queued = zeroed(size);
    queued->shape = (launch){function,
                             {config->grid[0], config->grid[1], config->grid[2]},
                             {config->block[0], config->block[1], config->block[2]},
                             cluster_of(config, function),
                             config->shared_bytes};
    char *next = queued->values;
    for (unsigned i = 0; i < kernel->parameter_count; next += kernel->parameter_bytes[i++]) {
        next += -(uintptr_t)next % PARAMETER_ALIGNMENT;
        queued->parameters[i] = memcpy(next, parameters[i], kernel->parameter_bytes[i]);
    }
    return enqueue(config->stream, run_launch, queued);
}
