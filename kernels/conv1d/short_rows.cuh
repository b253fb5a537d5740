/* Channel-first, with short rows that end inside a vector and lie one after another.
 *
 * The rows of a few neighbouring channels then make one aligned run of memory, a row group, which a block can
 * move in whole vectors. staged.cuh says what its threads do in between. */
#pragma once

#include "conv1d/staged.cuh"

constexpr int V = 16 / sizeof(T), GROUP_ELEMENTS = SHORT_ROW_DEPTH * THREADS * V;

struct row_group {
    int part; /* counts blocks along the batch */
    int first_channel, elements;
};

DEVICE row_group my_row_group(const short_rows_arguments &a) {
    const int part = divide(blockIdx.x, a.column_blocks);
    const int first_channel = (blockIdx.x - part * a.column_blocks.value) * blockDim.x;
    return {part, first_channel, min(a.conv.dim - first_channel, (int)blockDim.x) * a.conv.length};
}

DEVICE segment my_segment(const short_rows_arguments &a, const row_group &mine, int row) {
    return {row, mine.first_channel + (int)threadIdx.x, (int)threadIdx.y * a.steps};
}

DEVICE line<1> my_line(const short_rows_arguments &a, T *shared) {
    return {shared + threadIdx.x * a.conv.length + threadIdx.y * a.steps};
}

/* A thread's part of a row group, on its way between global and shared memory. */
struct fragment {
    packed<T, V> vectors[SHORT_ROW_DEPTH] = {};

    template <typename Move> static DEVICE void for_each(const row_group &mine, Move move) {
        UNROLL
        for (int i = 0; i < SHORT_ROW_DEPTH; i++) {
            const int offset = (i * THREADS + my_thread()) * V;
            if (offset < mine.elements)
                move(i, offset);
        }
    }

    DEVICE void read(const row_group &mine, const T *from) {
        for_each(mine, [&](int i, int offset) { vectors[i] = load<V>(from + offset); });
    }

    DEVICE void write(const row_group &mine, T *to) const {
        for_each(mine, [&](int i, int offset) { store(to + offset, vectors[i]); });
    }
};

DEVICE void copy_row_group(const row_group &mine, T *to, const T *from) {
    fragment held;
    held.read(mine, from);
    held.write(mine, to);
}
