/* A team of K_LANES threads shares a row, and a block has K_TEAMS teams. K_LANES is a power of two up to 32,
 * or else a multiple of 32. In each step, a team's lanes take adjacent vectors of K_VECTOR elements.
 * For a wide row, a team spans a cluster of K_BLOCKS blocks, with K_LANES threads in each. */
#pragma once

#include "kiln/cluster.cuh"
#include "norm/table.cuh"

constexpr int THREADS = K_LANES * K_TEAMS;
constexpr int BLOCK_WIDTH = K_LANES * K_VECTOR, STEP_WIDTH = BLOCK_WIDTH * K_BLOCKS; /* columns in a step */

template <int DTYPE> using vector_of = packed<element_or_float<DTYPE>, K_VECTOR>;

DEVICE uint32_t my_team() {
    return K_TEAMS == 1 ? 0 : threadIdx.x / K_LANES;
}

DEVICE uint32_t my_lane() {
    return K_TEAMS == 1 ? threadIdx.x : threadIdx.x % K_LANES;
}

/* Calls visit(step, column) for each of this thread's vectors, where its block starts at column `start`. Only
 * the last step can fall short. With STEPS at 0 there are as many as the row needs, and `step` is always 0.
 */
template <int STEPS, typename Visit> DEVICE void for_my_vectors(uint32_t start, uint32_t width, Visit visit) {
    const uint32_t first = start + my_lane() * K_VECTOR;
    if constexpr (STEPS == 0) {
#pragma unroll 2
        for (uint32_t column = first; column < width; column += STEP_WIDTH)
            visit(0, column);
    } else {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            if (step < STEPS - 1 || first + step * STEP_WIDTH < width)
                visit(step, (int64_t)first + step * STEP_WIDTH);
        }
    }
}

/* Gives every lane its team's totals of up to MOST numbers. The whole block makes the same calls. */
template <typename Number, int MOST> struct team_adder {
    cluster_reducer<K_BLOCKS, Number, MOST> cluster;
    int turn = 0; /* calls alternate between two buffers, so that one barrier is enough */

    template <int COUNT = MOST> DEVICE void add(Number *values) {
        constexpr int WARPS = K_LANES / WARP;
        static_assert(K_BLOCKS == 1 || WARPS > 1, "a cluster relies on the barrier");
        UNROLL
        for (int i = 0; i < COUNT; i++)
            values[i] = warp_reduce<(WARPS ? WARP : K_LANES)>(values[i]);
        if constexpr (WARPS > 1) {
            constexpr int SPAN = WARPS > 16 ? 32 : WARPS > 8 ? 16 : WARPS > 4 ? 8 : WARPS > 2 ? 4 : 2;
            __shared__ Number by_warp[2][COUNT][THREADS / WARP];
            const int warp = threadIdx.x % SPAN;
            if (threadIdx.x % WARP == 0) {
                UNROLL
                for (int i = 0; i < COUNT; i++)
                    by_warp[turn][i][threadIdx.x / WARP] = values[i];
            }
            /* Many teams in lockstep would all load, and then all compute. */
            if constexpr (K_TEAMS > 2)
                sync_group<K_LANES>(my_team());
            else
                __syncthreads();
            UNROLL
            for (int i = 0; i < COUNT; i++)
                values[i] = warp_reduce<SPAN>(warp < WARPS ? by_warp[turn][i][my_team() * WARPS + warp] : 0);
            turn ^= 1;
        }
        cluster.template reduce<COUNT>(values);
    }
};
