/* The reduction of a row that lanes of a warp, warps of a block, or blocks of a cluster share. */
#pragma once

#include "kiln/cluster.cuh"

namespace kiln {

/* As THREADS_PER_ROW: a row has the blockDim.x threads of one threadIdx.y. Rows of over a warp are then alone
 * in their block. */
constexpr int BLOCK_DIM_X = 0;

/* Combines up to MAX_COUNT numbers from each thread of a row, in a fixed order, and gives every thread the
 * results.
 *
 * THREADS_PER_ROW counts the row's threads in this block: a power of two up to 32, or else a multiple of 32.
 * Each of the block's ROWS_PER_BLOCK rows has consecutive threads. A row that spans a cluster of
 * BLOCKS_PER_ROW blocks, from sm_90, must have more than a warp in each, and be their only row.
 *
 * A kernel has one reducer of each type. Every thread makes it, and then makes the same calls. */
template <typename T, int MAX_COUNT, int THREADS_PER_ROW, int ROWS_PER_BLOCK = 1, int BLOCKS_PER_ROW = 1>
class row_reducer {
    static constexpr int MAX_THREADS = THREADS_PER_ROW ? THREADS_PER_ROW : 1024,
                         MAX_WARPS = MAX_THREADS / WARP;
    static_assert(BLOCKS_PER_ROW == 1 || MAX_WARPS > 1, "a cluster relies on the block's barrier");

    cluster_reducer<BLOCKS_PER_ROW, T, MAX_COUNT> cluster;
    int buffer = 0; /* calls alternate between two, so that one barrier is enough */

    static DEVICE uint32_t threads_per_row() {
        return THREADS_PER_ROW ? THREADS_PER_ROW : blockDim.x;
    }

    template <typename Combine> static DEVICE T reduce_lanes(T value, Combine combine) {
        UNROLL
        for (int distance = (MAX_WARPS ? WARP : MAX_THREADS) / 2; distance > 0; distance /= 2) {
            const T other = __shfl_xor_sync(ALL_LANES, value, distance);
            value = distance < threads_per_row() ? combine(value, other) : value;
        }
        return value;
    }

    template <int COUNT, typename Combine> DEVICE void reduce_warps(T *values, Combine combine, T identity) {
        constexpr int LANES = MAX_WARPS > 16  ? 32
                              : MAX_WARPS > 8 ? 16
                              : MAX_WARPS > 4 ? 8
                              : MAX_WARPS > 2 ? 4
                                              : 2;
        __shared__ T by_warp[2][COUNT][MAX_WARPS * ROWS_PER_BLOCK];
        const int row = ROWS_PER_BLOCK == 1 ? 0 : threadIdx.x / MAX_THREADS;
        const int warp = threadIdx.x % LANES, warps = threads_per_row() / WARP;
        if (threadIdx.x % WARP == 0) {
            UNROLL
            for (int i = 0; i < COUNT; i++)
                by_warp[buffer][i][threadIdx.x / WARP] = values[i];
        }
        /* Many rows in lockstep would all load, and then all compute. */
        if constexpr (ROWS_PER_BLOCK > 2)
            sync_group<MAX_THREADS>(row);
        else
            __syncthreads();
        UNROLL
        for (int i = 0; i < COUNT; i++)
            values[i] =
                warp_reduce<LANES>(warp < warps ? by_warp[buffer][i][row * warps + warp] : identity, combine);
    }

  public:
    /* `identity` is the value that `combine` ignores. */
    template <int COUNT = MAX_COUNT, typename Combine = sum_of>
    DEVICE void reduce(T *values, Combine combine = {}, T identity = 0) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            values[i] = reduce_lanes(values[i], combine);
        if constexpr (MAX_WARPS > 1) {
            if (threads_per_row() > WARP) {
                reduce_warps<COUNT>(values, combine, identity);
                cluster.template reduce<COUNT>(values, combine);
            }
            buffer ^= 1;
        }
    }

    template <typename Combine = sum_of> DEVICE T operator()(T value, Combine combine = {}, T identity = 0) {
        reduce<1>(&value, combine, identity);
        return value;
    }
};

} // namespace kiln
