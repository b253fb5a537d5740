/* Seeded random numbers for property tests, the same on every system. */
#ifndef KILN_TESTS_RNG_H
#define KILN_TESTS_RNG_H

#include <stdint.h>

/* From 0 to bound - 1. `rng` starts as the seed. */
static inline int rng_below(uint64_t *rng, int bound) {
    *rng = *rng * 6364136223846793005u + 1442695040888963407u;
    return (int)((*rng >> 33) % (uint64_t)bound);
}

#endif
