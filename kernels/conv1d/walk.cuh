/* Channel-last.
 *
 * A thread owns V channels and walks a stretch of one row, with the last WIDTH steps in registers. It loads
 * K_DEPTH steps at a time, a group. A block's x runs over channels, and its y over stretches. */
#pragma once

#include "conv1d/channels.cuh"

struct walk {
    int part;                     /* counts blocks along the stretches */
    int row, channel, start, end; /* a thread with nothing to do has start = end */
};

DEVICE walk my_walk(const walk_args &a) {
    const int part = divide(blockIdx.x, a.column_blocks), index = part * blockDim.y + threadIdx.y;
    const int channel = ((blockIdx.x - part * a.column_blocks.value) * blockDim.x + threadIdx.x) * V;
    const int row = divide(index, a.row_walks), start = (index - row * a.row_walks.value) * a.steps;
    if (row >= a.of.batch || channel >= a.of.dim)
        return {part, 0, channel, 0, 0};
    return {part, row, channel, start, start + min(a.steps, a.of.length - start)};
}

/* Goes through one tensor step by step. It counts bytes, which makes a step a plain addition. */
template <typename E> struct cursor {
    char *address;
    int64_t stride;

    DEVICE cursor(const view &of, const walk &mine, int step)
        : address((char *)at<E>(of, mine.row, mine.channel, step)), stride(of.step * sizeof(E)) {}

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

/* x is often a slice of a wider tensor. With K_GATHERED, that tensor's pitch allows no vectors. */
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

/* The window as it stands before the walk's first step. */
DEVICE window window_before(const operands &of, const walk &mine) {
    window result = {};
    UNROLL
    for (int back = PAST; back > 0; back--) {
        const int step = mine.start - back;
        result.push((step >= 0 ? x_step::at(at<T>(of.x, mine.row, mine.channel, step)) : x_step{}).joined(),
                    id_at(of, mine.row, step));
    }
    if (K_INITIAL && mine.start < PAST) {
        UNROLL
        for (int back = PAST; back > 0; back--)
            if (mine.start < back) {
                UNROLL
                for (int c = 0; c < V; c++)
                    result.x[c][WIDTH - back] = initial_at(of, mine.row, mine.channel + c, mine.start - back);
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
