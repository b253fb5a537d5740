/* The columns that a thread of norm_backward owns in every row that it takes, and what it holds of them.
 *
 * K_STEPS        its vectors
 * K_TILED        a block has only one tile of the columns, and norm_row_sums has seen the whole row
 * K_READS_AHEAD  it also holds the next row
 * K_RAGGED       rows start and end inside a vector, at the same place in every tensor. Their whole vectors
 *                are the body. Each column before or after it is the edge of one of the first threads
 *
 * Ragged rows that are K_VECTOR apart have the same edges, so a block takes only such rows. */
#pragma once

#include "norm/gradients.cuh"

constexpr int PHASES = K_RAGGED ? K_VECTOR : 1;

/* The weight and bias would load slowly out of phase with a ragged row, and late behind the next row. */
constexpr bool HOLDS_PARAMETERS = K_RAGGED || K_READS_AHEAD;

/* The place of one of this block's rows among those that the grid works on at once. */
DEVICE uint32_t row_in_grid(uint32_t in_block = row_in_block()) {
    return (blockIdx.y / PHASES * K_ROWS_PER_BLOCK + in_block) * PHASES + blockIdx.y % PHASES;
}

/* Widening a pair twice is cheaper than keeping twice the registers. */
template <typename T, int N> DEVICE void forget_widened(packed<T, N> &vector) {
    if constexpr (packed<T, N>::PAIRED) {
        UNROLL
        for (int i = 0; i < N / 2; i++)
            forget_derived(vector.words[i]);
    }
}

template <int N> struct row_elements : operands<N> {
    vector_of<K_DSUM, N> dsum;

    DEVICE void read(const backward_arguments &a, uint32_t row, int64_t column) {
        operands<N>::read(a, row, column);
        if constexpr (K_DSUM != 0)
            dsum = load<N>(at<K_DSUM>(a.shape, a.dsum, row, column));
    }
};

enum { DWEIGHT, DBIAS };

/* N neighbouring columns. */
template <int N> struct piece {
    row_elements<N> in, next;
    parameters<N> held;
    number sums[2][N] = {};

    DEVICE parameters<N> parameters_at(const backward_arguments &a, uint32_t group, int64_t column) {
        if constexpr (HOLDS_PARAMETERS) {
            forget_widened(held.weight);
            forget_widened(held.bias);
            return held;
        } else {
            parameters<N> loaded;
            loaded.read(a, group, column);
            return loaded;
        }
    }
};

struct own_columns {
    piece<K_VECTOR> body[K_STEPS];
    piece<1> edge;
    uint32_t start, end;  /* this block's first column of the body, and the body's end */
    uint32_t edge_column; /* at least the width, if there is none */

    DEVICE explicit own_columns(const backward_arguments &a) {
        /* From the block's index alone, or the assembler would compute it again for each use. */
        const uint32_t address = (uint64_t)at<K_X>(a.shape, a.x, blockIdx.y % PHASES, 0);
        const uint32_t head = -address / sizeof(element<K_X>) % PHASES;
        const uint32_t block = K_TILED || K_BLOCKS_PER_ROW > 1 ? blockIdx.x : 0;
        const uint32_t thread = block * K_THREADS_PER_ROW + thread_in_row();
        start = head + block * BLOCK_WIDTH;
        end = a.shape.width - (a.shape.width - head) % PHASES;
        edge_column = thread < head ? thread : end + thread - head;
    }

    DEVICE bool has_edge(const backward_arguments &a) const {
        return K_RAGGED && edge_column < a.shape.width;
    }

    /* Calls visit(piece, column). */
    template <typename Visit> DEVICE void for_each(const backward_arguments &a, Visit visit) {
        for_my_vectors<K_STEPS>(start, end, [&](int step, int64_t column) { visit(body[step], column); });
        if (has_edge(a))
            visit(edge, edge_column);
    }

    DEVICE void read_parameters(const backward_arguments &a, uint32_t group) {
        for_each(a, [&](auto &each, int64_t column) {
            each.held.template read<K_RAGGED ? 1 : K_VECTOR>(a, group, column);
        });
    }

    DEVICE void read_next(const backward_arguments &a, uint32_t row) {
        for_each(a, [&](auto &each, int64_t column) { each.next.read(a, row, column); });
    }

    /* The next row becomes the present one. */
    DEVICE void advance() {
        UNROLL
        for (auto &each : body)
            each.in = each.next;
        edge.in = edge.next;
    }
};
