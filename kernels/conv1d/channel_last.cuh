/* Channel-last.
 *
 * A thread owns V channels over a segment of one row's steps, with the last WIDTH steps in registers. A
 * block's x runs over channels, and its y over segments.
 *
 * K_DEPTH     steps that a thread loads at a time, a group
 * K_GATHERED  x is a slice of a wider tensor whose pitch allows no vectors
 *
 * channels.cuh has more constants. */
#pragma once

#include "conv1d/channels.cuh"

struct segment {
    int part;                     /* counts blocks along the segments */
    int row, channel, start, end; /* a thread with nothing to do has start = end */
};

DEVICE segment my_segment(const channel_last_arguments &a) {
    const int part = divide(blockIdx.x, a.column_blocks), index = part * blockDim.y + threadIdx.y;
    const int channel = ((blockIdx.x - part * a.column_blocks.value) * blockDim.x + threadIdx.x) * V;
    const int row = divide(index, a.row_segments), start = (index - row * a.row_segments.value) * a.steps;
    if (row >= a.conv.batch || channel >= a.conv.dim)
        return {part, 0, channel, 0, 0};
    return {part, row, channel, start, start + min(a.steps, a.conv.length - start)};
}

/* Goes through one tensor step by step. It counts bytes, which makes a step a plain addition. */
template <typename E> struct cursor {
    char *address;
    int64_t stride;

    DEVICE cursor(const view &tensor, const segment &mine, int step)
        : address((char *)at<E>(tensor, mine.row, mine.channel, step)), stride(tensor.step * sizeof(E)) {}

    DEVICE E *advance() {
        address += stride;
        return (E *)(address - stride);
    }
};

/* One step of a thread's channels, as it is loaded: in pieces of N. Joining them waits for the loads. */
template <int N> struct loaded_step {
    packed<T, N> pieces[V / N];

    static DEVICE loaded_step at(const T *address) {
        loaded_step result;
        UNROLL
        for (int i = 0; i < V / N; i++)
            result.pieces[i] = load<N>(address + i * N);
        return result;
    }

    DEVICE packed<T, V> joined() const {
        const union {
            loaded_step apart;
            packed<T, V> together;
        } both = {*this};
        return both.together;
    }
};

typedef loaded_step<K_GATHERED ? 1 : V> x_step;
typedef loaded_step<V> whole_step;

/* These two read the next K_DEPTH steps, of which only `left` may exist. */
template <typename Step> DEVICE void read_group(cursor<T> &from, int left, Step *group) {
    UNROLL
    for (int i = 0; i < K_DEPTH; i++) {
        const T *address = from.advance();
        group[i] = i < left ? Step::at(address) : Step{};
    }
}

DEVICE void read_group(cursor<int> &from, int left, int *ids) {
    UNROLL
    for (int i = 0; i < K_DEPTH; i++) {
        const int *address = from.advance();
        ids[i] = K_IDS && i < left ? *address : -1;
    }
}

struct window {
    float x[V][WIDTH];
    int ids[WIDTH];

    DEVICE void push(const packed<T, V> &newest, int id) {
        UNROLL
        for (int c = 0; c < V; c++)
            slide<WIDTH>(x[c], item(newest, c));
        slide<WIDTH>(ids, id);
    }
};

/* The window as it stands before the segment's first step. */
DEVICE window window_before(const operands &conv, const segment &mine) {
    window result = {};
    UNROLL
    for (int back = PAST; back > 0; back--) {
        const int step = mine.start - back;
        result.push((step >= 0 ? x_step::at(at<T>(conv.x, mine.row, mine.channel, step)) : x_step{}).joined(),
                    id_at(conv, mine.row, step));
    }
    if (K_INITIAL && mine.start < PAST) {
        UNROLL
        for (int back = PAST; back > 0; back--)
            if (mine.start < back) {
                UNROLL
                for (int c = 0; c < V; c++)
                    result.x[c][WIDTH - back] =
                        initial_at(conv, mine.row, mine.channel + c, mine.start - back);
            }
    }
    return result;
}

/* Whether a group, and all that it reads, is of one sequence. Most are, and need no test for each tap. */
DEVICE bool is_one_sequence(const window &recent, const int *ids) {
    int differences = 0;
    UNROLL
    for (int i = 1 - WIDTH; i < K_DEPTH; i++)
        differences |= ids[0] ^ (i < 0 ? recent.ids[WIDTH + i] : ids[i]);
    return !K_IDS || (differences == 0 && ids[0] >= 0);
}
