#include "cuda/device.h"

#include "base/error.h"
#include "base/report.h"
#include "cuda/context.h"

#include <inttypes.h>
#include <stdlib.h>

/* Returns the result of one driver call, made in the device's context. */
#define RETURN_FROM_DRIVER(function, ...)                                                                    \
    do {                                                                                                     \
        context_visit entered;                                                                               \
        KILN_TRY(context_enter(runtime, device, &entered));                                                  \
        const kiln_status status = CUDA(entered.cuda, function, __VA_ARGS__);                                \
        context_leave(&entered);                                                                             \
        return status;                                                                                       \
    } while (0)

static kiln_status allocate_on_gpu(kiln_runtime *runtime, kiln_device device, uint64_t size,
                                   cu_address *address) {
    RETURN_FROM_DRIVER(cuMemAlloc_v2, address, size);
}

kiln_status device_allocate(kiln_runtime *runtime, kiln_device device, uint64_t size, void **memory) {
    cu_address address;
    *memory = NULL;
    if (!size)
        return KILN_OK;
    if (device.type == KILN_CPU) {
        *memory = size >> 60 ? NULL : malloc(size);
        return *memory ? KILN_OK : FAIL(KILN_FAILED, "out of memory for %" PRIu64 " bytes", size);
    }
    KILN_TRY(allocate_on_gpu(runtime, device, size, &address));
    *memory = (void *)(uintptr_t)address;
    return KILN_OK;
}

kiln_status device_release(kiln_runtime *runtime, kiln_device device, void *memory) {
    if (memory && device.type != KILN_CPU)
        RETURN_FROM_DRIVER(cuMemFree_v2, (uintptr_t)memory);
    free(memory);
    return KILN_OK;
}

static kiln_status queue_copy(kiln_runtime *runtime, kiln_device device, void *stream, void *to,
                              const void *from, uint64_t size) {
    RETURN_FROM_DRIVER(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size, stream);
}

kiln_status device_copy(kiln_runtime *runtime, kiln_device device, void *stream, void *to, const void *from,
                        uint64_t size) {
    if (size && (!to || !from))
        return FAIL(KILN_INVALID, "cannot copy to or from a null pointer");
    if (size && device.type == KILN_CPU)
        memmove(to, from, size);
    else if (size)
        KILN_TRY(queue_copy(runtime, device, stream, to, from, size));
    return device_synchronize(runtime, device, stream);
}

kiln_status device_create_stream(kiln_runtime *runtime, kiln_device device, void **stream) {
    *stream = NULL;
    if (device.type != KILN_CPU)
        RETURN_FROM_DRIVER(cuStreamCreate, (cu_stream *)stream, NON_BLOCKING_STREAM);
    return KILN_OK;
}

kiln_status device_destroy_stream(kiln_runtime *runtime, kiln_device device, void *stream) {
    if (stream && device.type != KILN_CPU)
        RETURN_FROM_DRIVER(cuStreamDestroy_v2, stream);
    return KILN_OK;
}

kiln_status device_synchronize(kiln_runtime *runtime, kiln_device device, void *stream) {
    if (device.type != KILN_CPU)
        RETURN_FROM_DRIVER(cuStreamSynchronize, stream);
    return KILN_OK;
}

static kiln_status find_free_bytes(kiln_runtime *runtime, kiln_device device, size_t *free_bytes) {
    RETURN_FROM_DRIVER(cuMemGetInfo_v2, free_bytes, &(size_t){0});
}

kiln_status device_report_memory(kiln_runtime *runtime, kiln_device device, kiln_row_fn row, void *user) {
    size_t free_bytes;
    text name = TEXT_OF(32);
    if (device.type == KILN_CPU)
        return KILN_OK;
    KILN_TRY(find_free_bytes(runtime, device, &free_bytes));
    text_add(&name, "cuda:%d", (int)device.index);
    SEND_ROW(row, user, {"device", kiln_string(name.start)}, {"free_bytes", kiln_int((int64_t)free_bytes)});
    return KILN_OK;
}
