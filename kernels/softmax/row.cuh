/* A row belongs to the blockDim.x threads of one threadIdx.y: a power of two within a warp, or else a whole
 * block. The number of keys is no constant. A long row is cut into spans, which are what one block can hold.
 *
 * K_DTYPE, K_VECTOR    the dtype, and the elements in a vector
 * K_PIECES             vectors of the row that a thread holds
 * K_LANES              threads that take adjacent vectors; 0 for all of the row's
 * K_BLOCKS_PER_ROW     above 1, a cluster has a block for each span
 * K_LONG               no cluster holds the row, so one block takes the spans in turn, and reads them twice
 * K_STRIDED            some tensor has gaps between its keys
 * K_CAUSAL, K_MASKED   which masks apply */
#pragma once

#include "kiln/reduce.cuh"
#include "softmax/arguments.h"

typedef element<K_DTYPE> T;
constexpr int VECTOR = K_VECTOR, PIECES = K_PIECES;

/* One tensor's part of a row. */
template <typename Element> struct keys_of {
    Element *start;
    int64_t stride;

    DEVICE Element *at(int32_t key) const {
        return K_STRIDED ? start + key * stride : start + key;
    }
};

struct score_row {
    keys_of<const T> input;
    keys_of<const either<K_MASKED, uint8_t, T>> other;
    keys_of<T> output;
    int32_t keys;    /* 0 past the last row */
    int32_t visible; /* the keys that the causal mask leaves */

    DEVICE explicit score_row(const softmax_arguments &a) {
        const uint32_t row = blockIdx.x / K_BLOCKS_PER_ROW * blockDim.y + threadIdx.y,
                       matrix = divide(row, a.queries);
        const uint32_t batch = divide(matrix, a.heads), head = matrix - batch * a.heads.value;
        const uint32_t query = row - matrix * a.queries.value;
        const auto offset = [&](const score_view &view) {
            return batch * view.batch + head * view.head + query * view.query;
        };
        input = {(const T *)a.input.data + offset(a.input), a.input.key};
        other = {(decltype(other.start))a.other.data + offset(a.other), a.other.key};
        output = {(T *)a.output.data + offset(a.output), a.output.key};
        keys = row < a.rows ? a.keys : 0;
        visible = K_CAUSAL ? keys - (int32_t)(a.queries.value - 1 - query) : keys;
    }

    /* Zeros, for a vector of which no key is visible. */
    DEVICE packed<T, VECTOR> read(const keys_of<const T> &from, int32_t key) const {
        packed<T, VECTOR> vector = {};
        if (key < visible)
            vector = load<VECTOR>(from.at(key));
        return vector;
    }

    /* Whether item `i` of the vector at `key` is visible. Only the diagonal can split a vector. */
    DEVICE bool sees(int32_t key, int i) const {
        return K_CAUSAL ? i < visible - key : key < visible;
    }

    /* The causal mask gives exact zeros, even in a row of NaNs. */
    DEVICE void write(int32_t key, float (&values)[VECTOR]) const {
        if constexpr (K_CAUSAL) {
            UNROLL
            for (int i = 0; i < VECTOR; i++)
                values[i] = sees(key, i) ? values[i] : 0.0f;
        }
        if (key < keys)
            store(output.at(key), pack<T, VECTOR>(values));
    }
};

DEVICE int32_t span() {
    return blockDim.x * (PIECES * VECTOR);
}

DEVICE int32_t my_span() {
    return blockIdx.x % K_BLOCKS_PER_ROW * span();
}

/* Narrow vectors need many accesses, so each K_LANES threads take a stretch of their own, in which the pieces
 * lie at constant offsets. */
DEVICE int32_t key_of(int32_t start, int piece) {
#if K_LANES
    const int32_t first = threadIdx.x / K_LANES * (K_LANES * PIECES) + threadIdx.x % K_LANES;
    return start + first * VECTOR + piece * (K_LANES * VECTOR);
#else
    return start + (int32_t)((piece * blockDim.x + threadIdx.x) * VECTOR);
#endif
}

typedef kiln::row_reducer<float, 1, kiln::BLOCK_DIM_X, 1, K_BLOCKS_PER_ROW> row_reducer;
