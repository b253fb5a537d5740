/* A team of K_LANES threads shares a row, and a block has K_TEAMS teams. K_LANES is a power of two up to 32,
 * or else a multiple of 32. In each step, a team's lanes take adjacent vectors of K_VECTOR elements. */
#pragma once

#include "norm/table.cuh"

constexpr int THREADS = K_LANES * K_TEAMS, STEP_WIDTH = K_LANES * K_VECTOR;

template <int DTYPE> using vector_of = packed<element_or_float<DTYPE>, K_VECTOR>;

DEVICE uint32_t my_team() {
    return K_TEAMS == 1 ? 0 : threadIdx.x / K_LANES;
}

DEVICE uint32_t my_lane() {
    return K_TEAMS == 1 ? threadIdx.x : threadIdx.x % K_LANES;
}

/* Calls visit(step, column) for each of this thread's vectors, from column `start`. Only the last step can
 * fall short. With STEPS at 0 there are as many as the row needs, and `step` is always 0. */
template <int STEPS, typename Visit> DEVICE void for_my_vectors(uint32_t start, uint32_t width, Visit visit) {
    const uint32_t first = start + my_lane() * K_VECTOR;
    if constexpr (STEPS == 0) {
        _Pragma("unroll 2") for (uint32_t column = first; column < width; column += STEP_WIDTH)
            visit(0, column);
    } else {
        UNROLL for (int step = 0; step < STEPS; step++) {
            if (step < STEPS - 1 || first + step * STEP_WIDTH < width)
                visit(step, (int64_t)first + step * STEP_WIDTH);
        }
    }
}

/* Gives every lane its team's totals. The whole block calls it. Calls take turns, 0 and 1, so that one
 * barrier is enough. */
template <int COUNT, typename Number> DEVICE void sum_over_team(Number *values, int turn) {
    constexpr int WARPS = K_LANES / WARP;
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = warp_reduce<(WARPS ? WARP : K_LANES)>(values[i]);
    if constexpr (WARPS > 1) {
        constexpr int SPAN = WARPS > 16 ? 32 : WARPS > 8 ? 16 : WARPS > 4 ? 8 : WARPS > 2 ? 4 : 2;
        __shared__ Number by_warp[2][COUNT][THREADS / WARP];
        const int warp = threadIdx.x % SPAN;
        if (threadIdx.x % WARP == 0) {
            UNROLL for (int i = 0; i < COUNT; i++) by_warp[turn][i][threadIdx.x / WARP] = values[i];
        }
        __syncthreads();
        UNROLL for (int i = 0; i < COUNT; i++) values[i] =
            warp_reduce<SPAN>(warp < WARPS ? by_warp[turn][i][my_team() * WARPS + warp] : 0);
    }
}
