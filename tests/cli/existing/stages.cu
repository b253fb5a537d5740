/* A sum in two stages, with a variable that both kernels use, and a third kernel with a constant of its own.
 */
#include <cstdint>

__device__ unsigned int blocks_done;

__global__ void partial_sums(const float *x, float *partials, int count) {
    for (int i = blockIdx.x * K_SPAN + threadIdx.x; i < min(count, (int)(blockIdx.x + 1) * K_SPAN);
         i += blockDim.x)
        atomicAdd(&partials[blockIdx.x], x[i]);
    if (threadIdx.x == 0)
        atomicAdd(&blocks_done, 1);
}

__global__ void total(const float *partials, float *out) {
    out[0] = 0;
    for (uint32_t i = 0; i < blocks_done; i++)
        out[0] += partials[i];
}

constexpr int SHIFT = K_SHIFT;
static_assert(SHIFT < 32 && K_SHIFT >= 0, "only the op that has this constant is held to it");

__global__ void shift(uint32_t *bits) {
    bits[threadIdx.x] <<= SHIFT;
}
