/* Seeded random numbers for property tests, the same on every system. */
#ifndef KILN_TESTS_DICE_H
#define KILN_TESTS_DICE_H

#include <stdint.h>

/* From 0 to sides - 1. `dice` starts as the seed. */
static inline int roll(uint64_t *dice, int sides) {
    *dice = *dice * 6364136223846793005u + 1442695040888963407u;
    return (int)((*dice >> 33) % (uint64_t)sides);
}

#endif
