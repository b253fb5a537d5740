/* For kernels whose tensors pass through shared memory. A block moves them in whatever way suits their
 * layouts, and in between each thread goes through a segment of one channel, element by element. A block's x
 * runs over channels, and its y over segments. */
#pragma once

#include "conv1d/taps.cuh"

/* One tensor's part of a segment, in shared memory. Indices count from the segment's start. */
template <int STRIDE> struct line {
    T *start;

    DEVICE T &operator[](int i) const {
        return start[i * STRIDE];
    }
};

struct segment {
    int row, channel, start;
};

DEVICE bool exists(const operands &conv, const segment &mine) {
    return mine.channel < conv.dim && mine.start < conv.length;
}

/* The last WIDTH steps that a thread has read of its segment. */
struct window {
    float x[WIDTH] = {};
    int ids[WIDTH] = {};
    const int *next_id;

    template <typename Line>
    DEVICE window(const operands &conv, const segment &mine, Line inputs)
        : next_id(at<int>(conv.ids, mine.row, 0, mine.start)) {
        UNROLL
        for (int i = -PAST, step = mine.start + i; i < 0; i++, step++) {
            slide<WIDTH>(x, step < 0 ? initial_at(conv, mine.row, mine.channel, step) : widen(inputs[i]));
            slide<WIDTH>(ids, id_at(conv, mine.row, step));
        }
    }

    DEVICE void advance(const operands &conv, T input, bool is_in_row = true) {
        slide<WIDTH>(x, is_in_row ? widen(input) : 0.0f);
        slide<WIDTH>(ids, K_IDS && is_in_row ? *next_id : -1);
        next_id += conv.ids.step;
    }
};

DEVICE int my_thread() {
    return threadIdx.y * blockDim.x + threadIdx.x;
}
