/* Who owns which elements. A block is K_LANES threads across the columns by WALKERS along the positions,
 * and a thread loads K_STEPS vectors before it uses any. Where columns are innermost in memory (K_ACROSS),
 * a vector holds one position of several columns. Otherwise a block has one column, which is a channel, and a
 * vector holds several of its elements, which count as one position. */
#pragma once

#include "batch_norm/channels.cuh"

typedef element<K_DTYPE> T;
constexpr int VECTOR = K_VECTOR, LANES = K_LANES, STEPS = K_STEPS, THREADS = K_THREADS;
constexpr int WALKERS = THREADS / LANES;
constexpr int OWN_COLUMNS = K_ACROSS ? VECTOR : 1, BLOCK_COLUMNS = LANES * OWN_COLUMNS;
typedef packed<T, VECTOR> vectors[STEPS];

/* Which of a thread's columns item `i` of a vector belongs to. */
DEVICE constexpr int column_of_item(int i) {
    return K_ACROSS ? i : 0;
}

struct walker {
    const walk &over;
    uint32_t column, position, end;

    DEVICE explicit walker(const walk &over) : over(over) {
        column = blockIdx.x * BLOCK_COLUMNS + threadIdx.x % LANES * OWN_COLUMNS;
        position = blockIdx.y * over.share + threadIdx.x / LANES;
        end = column < over.columns ? min((blockIdx.y + 1) * over.share, over.positions) : 0;
    }

    DEVICE uint32_t channel(uint32_t own_column) const {
        return K_ACROSS ? divide(column + own_column, over.per_channel) : column;
    }

    DEVICE bool has(int step) const {
        return position + step * WALKERS < end;
    }

    DEVICE void advance() {
        position += STEPS * WALKERS;
    }

    DEVICE T *at(int tensor, int step) const {
        const activation_view &view = over.tensors[K_ALIKE ? ACTIVATION_X : tensor];
        uint32_t rest = position + step * WALKERS;
        int64_t offset = column * view.column;
        UNROLL
        for (int axis = 0; axis < K_AXES - 1; axis++) {
            const uint32_t outer = divide(rest, over.sizes[axis]);
            offset += (rest - outer * over.sizes[axis].value) * view.strides[axis];
            rest = outer;
        }
        return (T *)over.tensors[tensor].data + (offset + rest * view.strides[K_AXES - 1]);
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
