#include "call/scratch.h"

#include "base/error.h"
#include "base/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

static kiln_status make_pool(const driver *cuda, context *ctx) {
    const cu_pool_properties properties = {
        .allocation_type = POOL_PINNED, .location_type = POOL_ON_DEVICE, .location = ctx->gpu->handle};
    cu_u64 kept_bytes = 256 << 20;
    cu_pool pool;
    if (os_load_acquire(&ctx->pool))
        return KILN_OK;
    KILN_TRY(CUDA(cuda, cuMemPoolCreate, &pool, &properties));
    os_store_release(&ctx->pool, pool);
    return CUDA(cuda, cuMemPoolSetAttribute, pool, POOL_KEEPS_BYTES, &kept_bytes);
}

static kiln_status take_from_gpu(const kiln_call *call, uint64_t bytes, cu_address *address) {
    const driver *cuda = call->runtime->driver;
    context *ctx = active(call)->context;
    if (!ctx->gpu->has_pools)
        return CUDA(cuda, cuMemAlloc_v2, address, bytes);
    if (!os_load_acquire(&ctx->pool)) {
        const cu_enum mode = driver_begin_setup(cuda);
        os_lock(&ctx->lock);
        const kiln_status status = make_pool(cuda, ctx);
        os_unlock(&ctx->lock);
        driver_end_setup(cuda, mode);
        KILN_TRY(status);
    }
    return CUDA(cuda, cuMemAllocFromPoolAsync, address, bytes, os_load_acquire(&ctx->pool),
                call->frame->stream);
}

kiln_status scratch_acquire(const kiln_call *call, uint64_t bytes, void **memory) {
    active_call *running = active(call);
    const kiln_frame *frame = call->frame;
    *memory = NULL;
    if (!bytes || is_preparing(call))
        return KILN_OK;
    if (running->scratch_count == MAX_SCRATCH)
        return FAIL(KILN_FAILED, "a call may take at most %d pieces of scratch memory", MAX_SCRATCH);
    if (!running->context) {
        *memory = malloc(bytes);
    } else if (frame->allocate) {
        *memory = frame->allocate(frame->allocator, bytes);
    } else {
        cu_address address;
        KILN_TRY(take_from_gpu(call, bytes, &address));
        *memory = (void *)(uintptr_t)address;
    }
    if (!*memory)
        return FAIL(KILN_FAILED, "out of memory for %" PRIu64 " bytes of scratch", bytes);
    running->scratch[running->scratch_count++] = *memory;
    return KILN_OK;
}

static void release_piece(const active_call *finished, void *memory) {
    const kiln_frame *frame = finished->call.frame;
    const cuda_api *api = &finished->call.runtime->driver->api;
    if (!finished->context) {
        free(memory);
    } else if (frame->allocate) {
        frame->release(frame->allocator, memory);
    } else if (finished->context->gpu->has_pools) {
        api->cuMemFreeAsync((uintptr_t)memory, frame->stream);
    } else {
        api->cuStreamSynchronize(frame->stream);
        api->cuMemFree_v2((uintptr_t)memory);
    }
}

void scratch_release_all(active_call *finished) {
    while (finished->scratch_count)
        release_piece(finished, finished->scratch[--finished->scratch_count]);
}
