#include "shim.h"

#include <stdlib.h>

typedef struct held {
    struct held *next;
    object *value;
} held;

void holdings_start(holdings *all) {
    all->objects = all->blocks = NULL;
    all->has_capsules = all->has_last_axis = false;
    all->used = 0;
}

void holdings_end(holdings *all) {
    for (held *entry = all->objects; entry; entry = entry->next)
        py.Py_DecRef(entry->value);
    while (all->blocks) {
        held *block = all->blocks;
        all->blocks = block->next;
        free(block);
    }
}

void *hold_memory(holdings *all, size_t bytes) {
    const size_t words = (bytes + sizeof *all->space - 1) / sizeof *all->space;
    if (words <= sizeof all->space / sizeof *all->space - all->used) {
        all->used += words;
        return all->space + all->used - words;
    }
    held *block = malloc(sizeof *block + bytes);
    if (!block)
        return py.PyErr_NoMemory();
    block->next = all->blocks;
    all->blocks = block;
    return block + 1;
}

object *hold(holdings *all, object *value) {
    held *entry = value ? hold_memory(all, sizeof *entry) : NULL;
    if (!entry) {
        py.Py_DecRef(value);
        return NULL;
    }
    *entry = (held){all->objects, value};
    all->objects = entry;
    return value;
}
