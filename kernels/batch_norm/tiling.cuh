/* Who owns which elements. A block is K_LANES threads across the columns by POSITION_THREADS along the
 * positions.
 *
 * K_DTYPE, K_VECTOR    the dtype, and the elements in a vector
 * K_THREADS, K_LANES   the block
 * K_STEPS              vectors that a thread loads before it uses any
 * K_COLUMNS_INNERMOST  a vector holds one position of several columns, as in channel-last. Otherwise a block
 *                      has one column, which is a channel, and a vector holds several of its elements, which
 *                      count as one position
 * K_AXES               axes that make up a position
 * K_SAME_STRIDES       all tensors have x's strides */
#pragma once

#include "batch_norm/channels.cuh"

typedef element<K_DTYPE> T;
constexpr int VECTOR = K_VECTOR, LANES = K_LANES, STEPS = K_STEPS, THREADS = K_THREADS;
constexpr int POSITION_THREADS = THREADS / LANES;
constexpr int OWN_COLUMNS = K_COLUMNS_INNERMOST ? VECTOR : 1, BLOCK_COLUMNS = LANES * OWN_COLUMNS;
typedef packed<T, VECTOR> vectors[STEPS];

/* Which of a thread's columns item `i` of a vector belongs to. */
DEVICE constexpr int column_of_item(int i) {
    return K_COLUMNS_INNERMOST ? i : 0;
}

struct cursor {
    const tiling &tiles;
    uint32_t column, position, end;

    DEVICE explicit cursor(const tiling &tiles) : tiles(tiles) {
        column = blockIdx.x * BLOCK_COLUMNS + threadIdx.x % LANES * OWN_COLUMNS;
        position = blockIdx.y * tiles.block_positions + threadIdx.x / LANES;
        end = column < tiles.columns ? min((blockIdx.y + 1) * tiles.block_positions, tiles.positions) : 0;
    }

    DEVICE uint32_t channel(uint32_t own_column) const {
        return K_COLUMNS_INNERMOST ? divide(column + own_column, tiles.per_channel) : column;
    }

    DEVICE bool has(int step) const {
        return position + step * POSITION_THREADS < end;
    }

    DEVICE void advance() {
        position += STEPS * POSITION_THREADS;
    }

    DEVICE T *at(int tensor, int step) const {
        const activation_view &view = tiles.tensors[K_SAME_STRIDES ? ACTIVATION_X : tensor];
        uint32_t rest = position + step * POSITION_THREADS;
        int64_t offset = column * view.column;
        UNROLL
        for (int axis = 0; axis < K_AXES - 1; axis++) {
            const uint32_t outer = divide(rest, tiles.sizes[axis]);
            offset += (rest - outer * tiles.sizes[axis].value) * view.strides[axis];
            rest = outer;
        }
        return (T *)tiles.tensors[tensor].data + (offset + rest * view.strides[K_AXES - 1]);
    }

    /* Steps past the end read as zeros. */
    DEVICE void read(int tensor, vectors &into) const {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            into[step] = {};
            if (has(step))
                into[step] = load<VECTOR>(at(tensor, step));
        }
    }
};
