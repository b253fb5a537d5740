/* A compiled kernel. */
#ifndef KILN_CORE_IMAGE_H
#define KILN_CORE_IMAGE_H

#include "base/sha256.h"

#include <string.h>

/* A cache file holds exactly these bytes, in little-endian order. */
typedef struct image {
    digest checksum; /* of all that follows */
    char format[8];
    digest key;
    int32_t architecture;
    uint8_t is_ptx;
    char suffix;            /* of the target: the a of sm_90a, or 0 */
    uint8_t may_load_early; /* from global memory, whatever a PDL wait says */
    uint8_t reserved;
    int32_t compiler_version;
    int32_t registers, local_bytes, spill_bytes, static_shared;
    uint32_t name_bytes; /* at the end of `code`: the lowered names, each with its NUL */
    uint64_t code_bytes;
    char code[];
} image;

/* NULL past the last. */
static inline const char *image_name(const image *code, int32_t index) {
    const char *end = code->code + code->code_bytes, *name = end - code->name_bytes;
    for (; index > 0 && name < end; index--)
        name += strlen(name) + 1;
    return !index && name < end ? name : NULL;
}

#endif
