/* Memory that lasts until the runtime closes. Since nothing in it is freed early, warm calls can follow its
 * pointers without a lock. */
#ifndef KILN_CORE_ARENA_H
#define KILN_CORE_ARENA_H

#include "os.h"

typedef struct arena {
    os_mutex lock;
    struct arena_block *blocks;
} arena;

/* Zeroed, or NULL. */
void *arena_take(arena *from, size_t size);
char *arena_copy(arena *from, const char *string);
void arena_free(arena *from);

#endif
