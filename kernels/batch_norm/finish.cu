/* Combines the partial sums that sum.cu left, in a fixed order. sums.cuh has the constants. A block owns a
 * channel. */
#include "batch_norm/sums.cuh"

constexpr int STEPS = 4;

KERNEL(FINISH_THREADS) batch_norm_finish(const sum_results a) {
    const partial_sums *partials = a.partials + (int64_t)blockIdx.x * a.parts;
    await_earlier_kernels();
    admit_later_kernels();
    partial_sums total = {};
    for (uint32_t first = threadIdx.x; first < a.parts; first += STEPS * FINISH_THREADS) {
        packed<float, 4> parts[STEPS] = {};
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            if (first + step * FINISH_THREADS < a.parts)
                parts[step] = load<4>(&partials[first + step * FINISH_THREADS].count);
        }
        UNROLL
        for (const auto &part : parts) {
            total = combined(total, {item(part, 0), item(part, 1), item(part, 2), item(part, 3)});
        }
    }
    total = combined_in_warp<1>(total);

    __shared__ partial_sums by_warp[FINISH_THREADS / WARP];
    if (threadIdx.x % WARP == 0)
        by_warp[threadIdx.x / WARP] = total;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    UNROLL
    for (int warp = 1; warp < FINISH_THREADS / WARP; warp++)
        total = combined(total, by_warp[warp]);
    write_results(a, blockIdx.x, total);
}
