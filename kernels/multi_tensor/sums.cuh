/* Reductions over a block's chunk, which finish.cu completes. */
#pragma once

#include "multi_tensor/traverse.cuh"

DEVICE void store_partial(const table_head &head, const chunk &mine, int which, double value) {
    head.sums.values[which][mine.block] = value;
    if (which == 0 && mine.range.count)
        head.sums.ranges[mine.item] = mine.range;
}

/* A sum of squares in fp32 that does not overflow: a second one, scaled down, stands in where it would. */
struct squares {
    float plain = 0, scaled_down = 0;

    DEVICE void add(float value) {
        const float reduced = value * 0x1p-80f;
        plain = fmaf(value, value, plain);
        scaled_down = fmaf(reduced, reduced, scaled_down);
    }

    DEVICE void finish(const table_head &head, const chunk &mine, int which) const {
        float sum = block_reduce<K_THREADS>(plain);
        const bool fits = is_finite(sum);
        if (!fits)
            sum = block_reduce<K_THREADS>(scaled_down);
        if (threadIdx.x == 0)
            store_partial(head, mine, which, sum * (fits ? 1.0 : 0x1p160));
    }
};
