/* What the CUDA providers of the bundled plugins share. */
#ifndef KILN_COMMON_GPU_H
#define KILN_COMMON_GPU_H

#include "tensors.h"

enum { WARP = 32, MAX_GRID_Y = 65535, SCRATCH_ALIGNMENT = 256 };

/* As a kernel's constant, which is 0 for an omitted tensor. */
static inline int32_t dtype_or_zero(const kiln_tensor *tensor) {
    return tensor ? (int32_t)tensor->dtype : 0;
}

/* The smallest power of two that is at least `count`. */
static inline int64_t power_of_two_from(int64_t count) {
    int64_t power = 1;
    while (power < count)
        power *= 2;
    return power;
}

#endif
