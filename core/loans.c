/* What a call borrows until it returns: scratch memory and resources. */
#include "call.h"
#include "runtime.h"

#include <inttypes.h>
#include <stdlib.h>

static kiln_status make_pool(const driver *cuda, context *of) {
    const cu_pool_properties properties = {
        .allocation_type = POOL_PINNED, .location_type = POOL_ON_DEVICE, .location = of->gpu->handle};
    cu_u64 kept_bytes = 256 << 20;
    cu_pool pool;
    if (os_observe(&of->pool))
        return KILN_OK;
    KILN_TRY(CUDA(cuda, cuMemPoolCreate, &pool, &properties));
    os_publish(&of->pool, pool);
    return CUDA(cuda, cuMemPoolSetAttribute, pool, POOL_KEEPS_BYTES, &kept_bytes);
}

static kiln_status take_from_gpu(const kiln_call *call, uint64_t bytes, cu_address *address) {
    const driver *cuda = &call->runtime->driver;
    context *of = active(call)->context;
    if (!of->gpu->has_pools)
        return CUDA(cuda, cuMemAlloc_v2, address, bytes);
    if (!os_observe(&of->pool)) {
        const cu_enum mode = driver_begin_setup(cuda);
        os_lock(&of->lock);
        const kiln_status status = make_pool(cuda, of);
        os_unlock(&of->lock);
        driver_end_setup(cuda, mode);
        KILN_TRY(status);
    }
    return CUDA(cuda, cuMemAllocFromPoolAsync, address, bytes, os_observe(&of->pool), call->frame->stream);
}

kiln_status lend_scratch(const kiln_call *call, uint64_t bytes, void **memory) {
    active_call *running = active(call);
    const kiln_frame *frame = call->frame;
    *memory = NULL;
    if (!bytes || is_preparing(call))
        return KILN_OK;
    if (running->scratch_count == MOST_SCRATCH)
        return FAIL(KILN_FAILED, "a call may take at most %d pieces of scratch memory", MOST_SCRATCH);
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

static void return_scratch(const active_call *finished, void *memory) {
    const kiln_frame *frame = finished->call.frame;
    const cuda_api *api = &finished->call.runtime->driver.api;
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

static resource_pool *pool_of(const active_call *running) {
    return running->context ? &running->context->resources : &running->call.runtime->resources;
}

static kiln_status make_resource(const kiln_call *call, const kiln_resource *type, resource **made) {
    const driver *cuda = active(call)->context ? &call->runtime->driver : NULL;
    resource_pool *pool = pool_of(active(call));
    resource *added = *made = arena_take(&call->runtime->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    *added = (resource){.type = type, .is_lent = true};
    const cu_enum mode = cuda ? driver_begin_setup(cuda) : 0;
    const kiln_status status = type->create(call, &added->instance);
    if (cuda)
        driver_end_setup(cuda, mode);
    KILN_TRY(status);
    os_lock(&pool->lock);
    added->next = pool->all;
    pool->all = added;
    os_unlock(&pool->lock);
    return KILN_OK;
}

kiln_status lend_resource(const kiln_call *call, const kiln_resource *type, void **instance) {
    active_call *running = active(call);
    resource_pool *pool = pool_of(running);
    for (int32_t i = 0; i < running->resource_count; i++) {
        if (running->resources[i] && running->resources[i]->type == type) {
            *instance = running->resources[i]->instance;
            return KILN_OK;
        }
    }
    if (running->resource_count == MOST_RESOURCES)
        return FAIL(KILN_FAILED, "a call may use at most %d resources", MOST_RESOURCES);
    /* The place is taken first, since `create` may ask for other resources. */
    resource **place = &running->resources[running->resource_count++], *found;
    *place = NULL;
    os_lock(&pool->lock);
    for (found = pool->all; found && (found->type != type || found->is_lent);)
        found = found->next;
    if (found)
        found->is_lent = true;
    os_unlock(&pool->lock);
    if (!found)
        KILN_TRY(make_resource(call, type, &found));
    *place = found;
    *instance = found->instance;
    return KILN_OK;
}

void return_loans(active_call *finished) {
    resource_pool *pool = pool_of(finished);
    while (finished->scratch_count)
        return_scratch(finished, finished->scratch[--finished->scratch_count]);
    while (finished->resource_count) {
        resource *lent = finished->resources[--finished->resource_count];
        os_lock(&pool->lock);
        if (lent)
            lent->is_lent = false;
        os_unlock(&pool->lock);
    }
}
