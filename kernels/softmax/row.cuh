/* A row belongs to the blockDim.x threads of one threadIdx.y: a power of two within a warp, or else a whole
 * block. The number of keys is no constant. A long row is cut into spans, which are what one block can hold.
 *
 * K_DTYPE, K_VECTOR    the dtype, and the elements in a vector
 * K_VECTORS            vectors of the row that a thread holds
 * K_RAGGED             rows may start and end inside a vector, at the same place in every tensor but the
 *                      mask. Their aligned vectors are the body. Each key before or after it is the edge
 *                      of one of the first threads
 * K_LANES              threads that take adjacent vectors; 0 for all of the row's
 * K_BLOCKS_PER_ROW     above 1, a cluster has a block for each span
 * K_LONG               no cluster holds the row, so one block takes the spans in turn, and reads them twice
 * K_STRIDED            some tensor has gaps between its keys
 * K_CAUSAL, K_MASKED   which masks apply */
#pragma once

#include "kiln/reduce.cuh"
#include "softmax/arguments.h"

typedef element<K_DTYPE> T;
constexpr int VECTOR = K_VECTOR;

/* A thread's pieces are its edge, if rows are ragged, and its vectors. As the last, the edge would load late.
 */
constexpr int EDGE = K_RAGGED ? 0 : -1, PIECES = K_RAGGED + K_VECTORS;

DEVICE constexpr int keys_in(int piece) {
    return piece == EDGE ? 1 : VECTOR;
}

DEVICE int32_t span() {
    return blockDim.x * (K_VECTORS * VECTOR);
}

DEVICE int32_t my_span() {
    return blockIdx.x % K_BLOCKS_PER_ROW * span();
}

/* Single elements need many accesses, so each K_LANES threads take a stretch of their own, in which the
 * vectors lie at constant offsets. */
DEVICE int32_t place_in_span(int vector) {
#if K_LANES
    return (threadIdx.x / K_LANES * (K_LANES * K_VECTORS) + threadIdx.x % K_LANES) * VECTOR +
           vector * (K_LANES * VECTOR);
#else
    return (vector * blockDim.x + threadIdx.x) * VECTOR;
#endif
}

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
    int32_t body_start, body_end;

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
        const int32_t to_boundary = -(uint32_t)(uint64_t)output.start / sizeof(T) & (a.body_alignment - 1);
        body_start = K_RAGGED ? min(to_boundary, keys) : 0;
        body_end = K_RAGGED ? keys - ((keys - body_start) & (VECTOR - 1)) : keys;
    }

    /* The first key of a piece, in the span at `start`. */
    DEVICE int32_t key_of(int32_t start, int piece) const {
        const int32_t thread = threadIdx.x;
        if (piece != EDGE)
            return body_start + start + place_in_span(piece - K_RAGGED);
        return start != 0 ? keys : thread < body_start ? thread : body_end + thread - body_start;
    }

    /* A piece that starts here or later is not in the row. */
    DEVICE int32_t end_of(int piece) const {
        return piece == EDGE ? keys : body_end;
    }

    /* Whether item `i` of a piece is visible. Only the diagonal can split a vector. */
    DEVICE bool sees(int32_t start, int piece, int i = 0) const {
        const int32_t key = key_of(start, piece);
        return K_CAUSAL ? i < (K_RAGGED ? min(visible, end_of(piece)) : visible) - key : key < end_of(piece);
    }

    /* Zeros, for a piece of which no key is visible. */
    DEVICE packed<T, VECTOR> read(const keys_of<const T> &from, int32_t start, int piece) const {
        const T *address = from.at(key_of(start, piece));
        union {
            packed<T, VECTOR> vector;
            access<sizeof(T)> first;
        } both = {};
        if (sees(start, piece) && piece == EDGE)
            both.first = *(const access<sizeof(T)> *)address;
        else if (sees(start, piece))
            both.vector = load<VECTOR>(address);
        return both.vector;
    }

    /* The causal mask gives exact zeros, even in a row of NaNs. */
    DEVICE void write(int32_t start, int piece, float (&values)[VECTOR]) const {
        const int32_t key = key_of(start, piece);
        UNROLL
        for (int i = 0; K_CAUSAL && i < keys_in(piece); i++)
            values[i] = sees(start, piece, i) ? values[i] : 0.0f;
        if (key < end_of(piece) && piece == EDGE)
            *output.at(key) = narrow<T>(values[0]);
        else if (key < end_of(piece))
            store(output.at(key), pack<T, VECTOR>(values));
    }
};

typedef kiln::row_reducer<float, 1, kiln::BLOCK_DIM_X, 1, K_BLOCKS_PER_ROW> row_reducer;
