#include "call/resource.h"

#include "base/error.h"
#include "base/runtime.h"

static resource_pool *pool_of(const active_call *running) {
    return running->context ? &running->context->resources : running->call.runtime->resources;
}

static kiln_status make_resource(const kiln_call *call, const kiln_resource *type, resource **made) {
    const driver *cuda = active(call)->context ? call->runtime->driver : NULL;
    resource_pool *pool = pool_of(active(call));
    resource *added = *made = arena_take(&call->runtime->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    *added = (resource){.type = type, .is_held = true};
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

kiln_status resource_acquire(const kiln_call *call, const kiln_resource *type, void **instance) {
    active_call *running = active(call);
    resource_pool *pool = pool_of(running);
    for (int32_t i = 0; i < running->resource_count; i++) {
        if (running->resources[i] && running->resources[i]->type == type) {
            *instance = running->resources[i]->instance;
            return KILN_OK;
        }
    }
    if (running->resource_count == MAX_RESOURCES)
        return FAIL(KILN_FAILED, "a call may use at most %d resources", MAX_RESOURCES);
    /* The place is taken first, since `create` may ask for other resources. */
    resource **place = &running->resources[running->resource_count++], *found;
    *place = NULL;
    os_lock(&pool->lock);
    for (found = pool->all; found && (found->type != type || found->is_held);)
        found = found->next;
    if (found)
        found->is_held = true;
    os_unlock(&pool->lock);
    if (!found)
        KILN_TRY(make_resource(call, type, &found));
    *place = found;
    *instance = found->instance;
    return KILN_OK;
}

void resource_release_all(active_call *finished) {
    resource_pool *pool = pool_of(finished);
    while (finished->resource_count) {
        resource *held = finished->resources[--finished->resource_count];
        os_lock(&pool->lock);
        if (held)
            held->is_held = false;
        os_unlock(&pool->lock);
    }
}
