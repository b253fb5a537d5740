/* What names a variant's code: in the cache as a digest, and in messages as text. */
#ifndef KILN_CORE_CACHE_KEY_H
#define KILN_CORE_CACHE_KEY_H

#include "base/sha256.h"
#include "text.h"
#include <kiln/plugin.h>

/* All that decides what a variant's code is, apart from the compiler. */
typedef struct cache_key {
    const kiln_kernel *kernel;
    const int32_t *constants;
    int32_t architecture; /* of the GPU */
    bool wants_ptx, has_line_info;
} cache_key;

digest cache_key_digest(const cache_key *key);
/* Adds "forward-sm_90-" and the start of the digest, for the names of files. */
void cache_key_add_stem(const cache_key *key, const digest *hash, text *to);
/* Adds "DTYPE=73730 WIDTH=4", as the compiler sees them. */
void cache_key_add_constants(const cache_key *key, text *to);
/* Adds "forward (DTYPE=f32 WIDTH=4)", for messages. */
void cache_key_add_name(const cache_key *key, text *to);

/* The bytes of a part, also where it is text that ends with a NUL. */
size_t size_of_part(const kiln_part *part);

#endif
