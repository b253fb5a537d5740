/* What a runtime keeps for each CUDA context, and making the right context current. */
#ifndef KILN_CORE_CONTEXT_H
#define KILN_CORE_CONTEXT_H

#include "cuda/driver.h"

#include <kiln/plugin.h>

typedef struct resource {
    struct resource *next;
    const kiln_resource *type;
    void *instance;
    bool is_held;
} resource;

typedef struct resource_pool {
    os_mutex lock;
    resource *all;
} resource_pool;

/* A variant of a kernel, loaded into one context. */
typedef struct module {
    struct module *next_of_variant, *next_of_context;
    const struct context *context;
    cu_module handle;
    cu_function function;
    int static_shared;
} module;

typedef struct context {
    struct context *next;
    cu_u64 id; /* unlike a handle, it is never reused */
    cu_context handle;
    gpu *gpu;
    os_mutex lock; /* guards the making of the next two */
    module *modules;
    os_shared pool;
    resource_pool resources;
} context;

typedef struct context_visit {
    const driver *cuda;
    context *context;
    bool has_pushed;
} context_visit;

/* Uses the thread's context if it is on `device`, and otherwise pushes the device's primary one. */
kiln_status context_enter(kiln_runtime *runtime, kiln_device device, context_visit *entered);
void context_leave(const context_visit *entered);
void context_close_all(kiln_runtime *runtime);

void resource_pool_close(resource_pool *pool);

#endif
