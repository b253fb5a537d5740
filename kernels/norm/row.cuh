/* Who owns which elements of a row. In each step, its threads take adjacent vectors.
 *
 * K_VECTOR           elements in a vector
 * K_THREADS_PER_ROW  in one block: a power of two up to 32, or else a multiple of 32
 * K_ROWS_PER_BLOCK   rows that a block works on at once
 * K_BLOCKS_PER_ROW   above 1, a cluster of that many blocks shares a wide row */
#pragma once

#include "kiln/reduce.cuh"
#include "norm/matrix.cuh"

constexpr int THREADS = K_THREADS_PER_ROW * K_ROWS_PER_BLOCK;
/* The columns of one step: in a block, and in the whole cluster. */
constexpr int BLOCK_WIDTH = K_THREADS_PER_ROW * K_VECTOR, STEP_WIDTH = BLOCK_WIDTH * K_BLOCKS_PER_ROW;

template <int DTYPE, int N = K_VECTOR> using vector_of = packed<element_or_float<DTYPE>, N>;

template <typename Number, int MAX_COUNT>
using row_reducer =
    kiln::row_reducer<Number, MAX_COUNT, K_THREADS_PER_ROW, K_ROWS_PER_BLOCK, K_BLOCKS_PER_ROW>;

DEVICE uint32_t row_in_block() {
    return K_ROWS_PER_BLOCK == 1 ? 0 : threadIdx.x / K_THREADS_PER_ROW;
}

DEVICE uint32_t thread_in_row() {
    return K_ROWS_PER_BLOCK == 1 ? threadIdx.x : threadIdx.x % K_THREADS_PER_ROW;
}

/* Calls visit(step, column) for each of this thread's vectors, where its block starts at column `start`. Only
 * the last step can fall short. With STEPS at 0 there are as many as the row needs, and `step` is always 0.
 */
template <int STEPS, typename Visit> DEVICE void for_my_vectors(uint32_t start, uint32_t width, Visit visit) {
    const uint32_t first = start + thread_in_row() * K_VECTOR;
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
