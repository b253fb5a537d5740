#ifndef KILN_CORE_SHA256_H
#define KILN_CORE_SHA256_H

#include <stddef.h>
#include <stdint.h>

typedef struct digest {
    uint8_t bytes[32];
} digest;

typedef struct sha256 {
    uint32_t state[8];
    uint64_t length;
    uint8_t block[64];
} sha256;

sha256 sha256_start(void);
void sha256_add(sha256 *hash, const void *data, size_t size);
digest sha256_finish(sha256 *hash);

#endif
