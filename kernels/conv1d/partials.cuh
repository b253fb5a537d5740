/* The partial sums of dweight and dbias. Each part has a row: dim x WIDTH of dweight, then dim of dbias. */
#pragma once

#include "conv1d/taps.cuh"

/* The partial sum of a channel's tap, or of its bias if `tap` is WIDTH. */
DEVICE float *partial_at(float *partials, int64_t dim, int part, int64_t channel, int tap) {
    return partials + part * dim * (WIDTH + 1) +
           (tap < WIDTH ? channel * WIDTH + tap : dim * WIDTH + channel);
}

/* Adds up a block whose x runs over channels and whose y over their steps. The whole block calls it. Each
 * thread brings the sums of CHANNELS channels. */
template <int CHANNELS>
DEVICE void store_partials(float *partials, int dim, int part, int first_channel, const taps *sums) {
    constexpr int SUMS = CHANNELS * (WIDTH + 1);
    __shared__ float shared[THREADS * SUMS];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x, columns = blockDim.x * SUMS;
    UNROLL
    for (int c = 0; c < CHANNELS; c++) {
        UNROLL
        for (int k = 0; k <= WIDTH; k++)
            shared[thread * SUMS + c * (WIDTH + 1) + k] = k < WIDTH ? sums[c].weight[k] : sums[c].bias;
    }
    __syncthreads();
    const int present = min(dim - first_channel, (int)blockDim.x * CHANNELS) * (WIDTH + 1);
    ROLLED
    for (int column = thread; column < present; column += THREADS) {
        float sum = 0.0f;
        ROLLED
        for (int at = column; at < THREADS * SUMS; at += columns)
            sum += shared[at];
        *partial_at(partials, dim, part, first_channel + column / (WIDTH + 1), column % (WIDTH + 1)) = sum;
    }
}
