#include "arena.h"

#include <stdlib.h>

typedef struct arena_block {
    struct arena_block *next;
    _Alignas(16) char payload[];
} arena_block;

void *arena_take(arena *from, size_t size) {
    arena_block *block = calloc(1, sizeof *block + size);
    if (!block)
        return NULL;
    os_lock(&from->lock);
    block->next = from->blocks;
    from->blocks = block;
    os_unlock(&from->lock);
    return block->payload;
}

char *arena_copy(arena *from, const char *string) {
    const size_t size = strlen(string) + 1;
    char *copy = arena_take(from, size);
    return copy ? memcpy(copy, string, size) : NULL;
}

void arena_free(arena *from) {
    while (from->blocks) {
        arena_block *block = from->blocks;
        from->blocks = block->next;
        free(block);
    }
}
