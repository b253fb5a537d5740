/* Channel-first, with short rows that end inside a vector and lie one after another.
 *
 * The rows of a few neighbouring channels then make one aligned run of memory, a slab, which a block can move
 * in whole vectors. staged.cuh says what its threads do in between. */
#pragma once

#include "conv1d/staged.cuh"

constexpr int V = 16 / sizeof(T), SLAB_ROOM = SLAB_DEPTH * THREADS * V;

struct slab {
    int part; /* counts blocks along the batch */
    int first_channel, elements;
};

DEVICE slab my_slab(const slabs_args &a) {
    const int part = divide(blockIdx.x, a.column_blocks);
    const int first_channel = (blockIdx.x - part * a.column_blocks.value) * blockDim.x;
    return {part, first_channel, min(a.of.dim - first_channel, (int)blockDim.x) * a.of.length};
}

DEVICE stretch my_stretch(const slabs_args &a, const slab &mine, int row) {
    return {row, mine.first_channel + (int)threadIdx.x, (int)threadIdx.y * a.steps};
}

DEVICE line<1> my_line(const slabs_args &a, T *shared) {
    return {shared + threadIdx.x * a.of.length + threadIdx.y * a.steps};
}

/* A thread's share of a slab, on its way between global and shared memory. */
struct slab_share {
    packed<T, V> vectors[SLAB_DEPTH] = {};

    template <typename Move> static DEVICE void for_each(const slab &mine, Move move) {
        UNROLL
        for (int i = 0; i < SLAB_DEPTH; i++) {
            const int offset = (i * THREADS + my_thread()) * V;
            if (offset < mine.elements)
                move(i, offset);
        }
    }

    DEVICE void read(const slab &mine, const T *from) {
        for_each(mine, [&](int i, int offset) { vectors[i] = load<V>(from + offset); });
    }

    DEVICE void write(const slab &mine, T *to) const {
        for_each(mine, [&](int i, int offset) { store(to + offset, vectors[i]); });
    }
};

DEVICE void copy_slab(const slab &mine, T *to, const T *from) {
    slab_share share;
    share.read(mine, from);
    share.write(mine, to);
}
