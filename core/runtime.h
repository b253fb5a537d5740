/* All the state of a runtime. The core has no other, apart from each thread's messages. */
#ifndef KILN_CORE_RUNTIME_H
#define KILN_CORE_RUNTIME_H

#include "arena.h"
#include "context.h"
#include "error.h"
#include "libraries.h"
#include "registry.h"
#include "settings.h"

enum { KERNEL_BUCKETS = 256 };

struct kiln_runtime {
    arena memory;
    void (*message)(void *user, int32_t level, const char *text);
    void *listener;
    target forced_target;      /* [kiln] target; all zeros for auto */
    struct recorder *recorder; /* NULL without [kiln] record */

    os_mutex lock; /* guards the next two, and the making of routes */
    setting *settings;
    registry registry;

    driver driver;
    os_shared contexts;
    resource_pool resources; /* for calls with no context */
    library_set libraries;

    os_mutex kernel_lock; /* guards additions to the kernel table */
    os_shared kernels[KERNEL_BUCKETS];
    os_shared cache_warned;
};

extern const kiln_api api_table;
extern const kiln_host host_table;

/* Copies a sized struct from any release: members that it lacks are zero, and ones that we lack are left. */
static inline void adopt(void *ours, size_t our_size, const void *theirs) {
    const uint32_t their_size = theirs ? *(const uint32_t *)theirs : 0;
    memset(ours, 0, our_size);
    if (their_size)
        memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    *(uint32_t *)ours = (uint32_t)our_size;
}

/* Walks an array of sized structs, which may be NULL. */
#define FOR_EACH_SIZED(type, item, array)                                                                    \
    for (const type *item = (array); item && item->size;         /* NOLINT: a declaration */                 \
         item = (const type *)((const char *)item + item->size)) /* NOLINT: a name */

#endif
