/* A compiled kernel. */
#ifndef KILN_CORE_IMAGE_H
#define KILN_CORE_IMAGE_H

#include "base/sha256.h"

/* A cache file holds exactly these bytes, in little-endian order. */
typedef struct image {
    digest checksum; /* of all that follows */
    char format[8];
    digest key;
    int32_t architecture, is_ptx, compiler_version;
    int32_t registers, local_bytes, spill_bytes, static_shared, reserved;
    uint64_t code_bytes;
    char code[];
} image;

#endif
