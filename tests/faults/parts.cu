#include "kiln/prelude.cuh"

KERNEL(1) parts(const float *x, float *out) {
    out[blockIdx.x] = x[blockIdx.x];
}
