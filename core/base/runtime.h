/* All the state of a runtime. The core has no other, apart from each thread's messages. Each layer above this
 * one keeps its state in a struct that only it defines. */
#ifndef KILN_CORE_RUNTIME_H
#define KILN_CORE_RUNTIME_H

#include "arena.h"

struct kiln_runtime {
    arena memory;
    void (*message)(void *user, int32_t level, const char *text);
    void *listener;
    const struct kiln_host *host; /* the table that plugins receive */

    os_mutex lock; /* guards the settings, the registry and the making of routes */
    struct setting *settings;

    struct library_set *libraries;   /* cuda/discovery/libraries.h */
    struct driver *driver;           /* cuda/driver.h */
    struct resource_pool *resources; /* cuda/context.h; for calls with no context */
    struct registry *registry;       /* ops/registry.h */
    struct recorder *recorder;       /* call/record.h; NULL without [kiln] record */
    struct kernel_table *kernels;    /* jit/variant.h */
    struct cache_state *cache;       /* jit/cache.h */
};

#endif
