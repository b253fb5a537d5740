/* Memory that is freed all at once. Since nothing in a runtime's is freed early, warm calls can follow its
 * pointers without a lock. */
#ifndef KILN_SUPPORT_ARENA_H
#define KILN_SUPPORT_ARENA_H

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
