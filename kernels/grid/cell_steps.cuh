/* cell_steps.h for the GPU.
 *
 * K_DTYPE          that of the problem, if the step touches it
 * K_DIMENSIONS     2 or 3
 * K_ALPHA, K_BETA  whether these vary */
#pragma once

#include "kiln/prelude.cuh"

#include "grid/step_arguments.h"

typedef element<K_DTYPE> wide;
#define DIMENSIONS K_DIMENSIONS
#define HAS_ALPHA K_ALPHA
#define HAS_BETA K_BETA

DEVICE wide load_wide(const step_arguments *, const void *data, int64_t at) {
    return ((const wide *)data)[at];
}
DEVICE void store_wide(const step_arguments *, void *data, int64_t at, wide value) {
    ((wide *)data)[at] = value;
}
/* A division would branch. */
DEVICE float reciprocal(float value) {
    return fast_reciprocal(value);
}
DEVICE float multiply_add(float a, float b, float c) {
    return fmaf(a, b, c);
}

#include "grid/cell_steps.h"
