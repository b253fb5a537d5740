/* results[r] = the partial results of reduction r, combined in a fixed order. Block r owns reduction r. */
#include "grid/combine.cuh"

constexpr int HELD = 8;

KERNEL(FINISH_THREADS) grid_finish(const finish_arguments all) {
    const int kind = (blockIdx.x < 16 ? all.kinds[0] : all.kinds[1]) >> blockIdx.x % 16 * 4 & 15;
    const combine_as combine = {kind};
    const double identity = identity_of(kind);
    await_earlier_kernels();
    const double *partials = all.partials + (uint64_t)blockIdx.x * all.blocks;
    double total = identity;
    for (uint32_t first = threadIdx.x; first < all.blocks; first += HELD * FINISH_THREADS) {
        double held[HELD];
        UNROLL
        for (int n = 0; n < HELD; n++) {
            const uint32_t block = first + n * FINISH_THREADS;
            held[n] = block < all.blocks ? partials[block] : identity;
        }
        UNROLL
        for (int n = 0; n < HELD; n++)
            total = combine(total, held[n]);
    }
    total = block_reduce<FINISH_THREADS>(total, combine);
    if (threadIdx.x == 0)
        all.results[blockIdx.x * all.result_stride] = total;
}
