#include "plugin_api.h"

#include "api.h"
#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "call/resource.h"
#include "call/scratch.h"
#include "jit/launch.h"
#include "jit/variant.h"
#include "ops/plugin_loader.h"

static kiln_status fail(const kiln_call *call, kiln_status status, const char *message) {
    error_set("%s", message ? message : "no reason was given");
    return call ? call_result(call, status) : status;
}

static void send_message(kiln_runtime *runtime, int32_t level, const char *message) {
    log_message(runtime, level, "%s", message);
}

static kiln_status zero(const kiln_call *call, void *memory, uint64_t size) {
    if (!size || is_preparing(call))
        return KILN_OK;
    if (call->gpu)
        return CUDA(call->runtime->driver, cuMemsetD8Async, (uintptr_t)memory, 0, size, call->frame->stream);
    memset(memory, 0, size);
    return KILN_OK;
}

static kiln_status copy(const kiln_call *call, void *to, const void *from, uint64_t size) {
    if (!size || is_preparing(call))
        return KILN_OK;
    if (call->gpu)
        return CUDA(call->runtime->driver, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size,
                    call->frame->stream);
    memcpy(to, from, size);
    return KILN_OK;
}

static kiln_status invoke(const kiln_call *call, kiln_op *op, const kiln_value *args, int32_t count,
                          const char *provider_name) {
    kiln_frame frame = *call->frame;
    frame.provider = provider_name;
    return call_op(op, args, count, &frame);
}

static kiln_status library_function(const kiln_call *call, const char *library, const char *name,
                                    os_function *function) {
    return libraries_function(call->runtime, call->gpu ? call->gpu->architecture : 0,
                              call_driver_version(call), library, name, function);
}

const kiln_host host_table = {.size = sizeof(kiln_host),
                              .api = &api_table,
                              .fail = fail,
                              .message = send_message,
                              .launch = launch_kernel,
                              .resident_blocks = launch_resident_blocks,
                              .global = launch_global,
                              .parameter_limit = launch_parameter_limit,
                              .scratch = scratch_acquire,
                              .zero = zero,
                              .invoke = invoke,
                              .resource = resource_acquire,
                              .library_function = library_function,
                              .copy = copy,
                              .add_loaded = plugins_add_loaded,
                              .resident_clusters = launch_resident_clusters,
                              .lowered_name = launch_lowered_name,
                              .function = launch_function,
                              .compile = variants_compile};
