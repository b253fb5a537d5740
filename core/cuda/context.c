#include "cuda/context.h"

#include "base/error.h"
#include "base/runtime.h"

static context *known_context(kiln_runtime *runtime, cu_u64 id) {
    context *each = os_load_acquire(&runtime->driver->contexts);
    while (each && each->id != id)
        each = each->next;
    return each;
}

/* These two need the driver's lock. */
static kiln_status retain_primary(const driver *cuda, gpu *owner) {
    cu_context primary;
    const cu_enum mode = driver_begin_setup(cuda);
    const kiln_status status = CUDA(cuda, cuDevicePrimaryCtxRetain, &primary, owner->handle);
    driver_end_setup(cuda, mode);
    KILN_TRY(status);
    owner->retain_count++;
    os_store_release(&owner->primary, primary);
    return KILN_OK;
}

/* The context is current. If the primary one is in use it may be this one, and is held so that it lasts. */
static kiln_status add_context(kiln_runtime *runtime, cu_context handle, cu_u64 id, context **found) {
    const driver *cuda = runtime->driver;
    int device, is_active;
    unsigned int flags;
    if ((*found = known_context(runtime, id)) != NULL)
        return KILN_OK;
    KILN_TRY(CUDA(cuda, cuCtxGetDevice, &device));
    KILN_TRY(CUDA(cuda, cuDevicePrimaryCtxGetState, device, &flags, &is_active));
    gpu *owner = cuda->gpus;
    while (owner->handle != device && owner < cuda->gpus + cuda->gpu_count - 1)
        owner++;
    if (is_active && !os_load_acquire(&owner->primary))
        KILN_TRY(retain_primary(cuda, owner));
    context *added = *found = arena_take(&runtime->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    added->next = os_load_acquire(&runtime->driver->contexts);
    added->id = id;
    added->handle = handle;
    added->gpu = owner;
    os_store_release(&runtime->driver->contexts, added);
    return KILN_OK;
}

/* `is_live` is false for a context that has been destroyed, as the primary one is by cudaDeviceReset. */
static kiln_status identify(const driver *cuda, cu_context handle, cu_u64 *id, bool *is_live) {
    const cu_result result = handle ? cuda->api.cuCtxGetId(handle, id) : CUDA_CONTEXT_IS_DESTROYED;
    *is_live = result == CUDA_OK;
    return result == CUDA_CONTEXT_IS_DESTROYED ? KILN_OK : driver_check(cuda, "cuCtxGetId", result);
}

static kiln_status find_context(kiln_runtime *runtime, cu_context handle, cu_u64 id, context **found) {
    if ((*found = known_context(runtime, id)) != NULL)
        return KILN_OK;
    os_lock(&runtime->driver->lock);
    const kiln_status status = add_context(runtime, handle, id, found);
    os_unlock(&runtime->driver->lock);
    return status;
}

/* Retaining a primary context starts it, also after a reset. */
static kiln_status start_primary(driver *cuda, gpu *owner, cu_u64 *id) {
    bool is_live;
    KILN_TRY(identify(cuda, os_load_acquire(&owner->primary), id, &is_live));
    if (is_live)
        return KILN_OK;
    os_lock(&cuda->lock);
    const kiln_status status = retain_primary(cuda, owner);
    os_unlock(&cuda->lock);
    KILN_TRY(status);
    return CUDA(cuda, cuCtxGetId, os_load_acquire(&owner->primary), id);
}

kiln_status context_enter(kiln_runtime *runtime, kiln_device device, context_visit *entered) {
    driver *cuda = runtime->driver;
    gpu *wanted;
    cu_context current;
    cu_u64 id;
    bool is_live;
    *entered = (context_visit){.cuda = cuda};
    KILN_TRY(driver_gpu(runtime, device, &wanted));
    KILN_TRY(CUDA(cuda, cuCtxGetCurrent, &current));
    KILN_TRY(identify(cuda, current, &id, &is_live));
    if (is_live) {
        KILN_TRY(find_context(runtime, current, id, &entered->context));
        if (entered->context->gpu == wanted)
            return KILN_OK;
    }
    KILN_TRY(start_primary(cuda, wanted, &id));
    KILN_TRY(CUDA(cuda, cuCtxPushCurrent_v2, os_load_acquire(&wanted->primary)));
    entered->has_pushed = true;
    const kiln_status status =
        find_context(runtime, os_load_acquire(&wanted->primary), id, &entered->context);
    if (status != KILN_OK)
        context_leave(entered);
    return status;
}

void context_leave(const context_visit *entered) {
    cu_context popped;
    if (entered->has_pushed)
        entered->cuda->api.cuCtxPopCurrent_v2(&popped);
}

void resource_pool_close(resource_pool *pool) {
    for (const resource *each = pool->all; each; each = each->next)
        if (each->type->destroy)
            each->type->destroy(each->instance);
}

/* A context that the host made may be gone, and its handle then means nothing. So only one that is current
 * or that we hold is touched; what we loaded into another goes when it does. */
static void close_context(const cuda_api *api, context *closing) {
    cu_context current = NULL;
    cu_u64 id;
    api->cuCtxGetCurrent(&current);
    if (closing->handle != current && closing->handle != os_load_acquire(&closing->gpu->primary))
        return;
    if (api->cuCtxGetId(closing->handle, &id) != CUDA_OK || id != closing->id ||
        api->cuCtxPushCurrent_v2(closing->handle) != CUDA_OK)
        return;
    api->cuCtxSynchronize();
    resource_pool_close(&closing->resources);
    for (const module *each = closing->modules; each; each = each->next_of_context)
        api->cuModuleUnload(each->handle);
    if (os_load_acquire(&closing->pool))
        api->cuMemPoolDestroy(os_load_acquire(&closing->pool));
    api->cuCtxPopCurrent_v2(&current);
}

void context_close_all(kiln_runtime *runtime) {
    driver *cuda = runtime->driver;
    if (!os_load_acquire(&cuda->ready) || cuda->process != os_process_id())
        return;
    for (context *each = os_load_acquire(&runtime->driver->contexts); each; each = each->next)
        close_context(&cuda->api, each);
    for (int32_t i = 0; i < cuda->gpu_count; i++)
        for (int32_t held = 0; held < cuda->gpus[i].retain_count; held++)
            cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->gpus[i].handle);
}
