/* Reductions over a block's share, which finish.cu completes. */
#pragma once

#include "multi_tensor/traverse.cuh"

DEVICE void publish(const table_head &head, const share &ours, int which, double value) {
    head.sums.values[which][ours.block] = value;
    if (which == 0 && ours.range.count)
        head.sums.ranges[ours.item] = ours.range;
}

/* A sum of squares in fp32 that does not overflow: a second one, scaled down, stands in where it would. */
struct squares {
    float plain = 0, shrunk = 0;

    DEVICE void add(float value) {
        const float reduced = value * 0x1p-80f;
        plain = fmaf(value, value, plain);
        shrunk = fmaf(reduced, reduced, shrunk);
    }

    DEVICE void finish(const table_head &head, const share &ours, int which) const {
        float sum = block_reduce<K_THREADS>(plain);
        const bool fits = is_finite(sum);
        if (!fits)
            sum = block_reduce<K_THREADS>(shrunk);
        if (threadIdx.x == 0)
            publish(head, ours, which, sum * (fits ? 1.0 : 0x1p160));
    }
};
