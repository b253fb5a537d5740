/* Public structs that start with their size, and so may come from an older or a newer release. */
#ifndef KILN_CORE_SIZED_H
#define KILN_CORE_SIZED_H

#include <stdint.h>
#include <string.h>

/* Copies a sized struct from any release: members that it lacks are zero, and ones that we lack are left. */
static inline void copy_sized(void *ours, size_t our_size, const void *theirs) {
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
