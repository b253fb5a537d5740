/* Where the products kernel leaves its sums. */
#pragma once

#include "ssd/common.cuh"

enum { SIDE_C, SIDE_B };

/* The first split's accumulators: the lower triangle of W, and then what the states give to dc and to db. */
DEVICE float *partials_of(const scan_plan &plan, const product_sums &sums, int row, int span, int group) {
    return sums.partials + (((int64_t)row * plan.spans + span) * plan.groups + group) * sums.splits *
                               sums.split_fragments * SUMS;
}

/* The place among them of the first of a tile's `count` fragments in row i. */
DEVICE int state_fragment(const product_sums &sums, int side, int i, int tile, int count) {
    return in_triangle(sums.span_fragments, 0) +
           ((side * sums.span_fragments + i) * sums.state_tiles + tile) * count;
}

DEVICE int64_t dots_offset(const scan_plan &plan, const product_sums &sums, int row, int head, int kind) {
    return ((int64_t)row * plan.heads + head) * sums.head_dots + (int64_t)kind * plan.pitch;
}

DEVICE float *overlaps_of(const scan_plan &plan, const product_sums &sums, int row, int span, int head) {
    return sums.overlaps +
           (((int64_t)row * plan.spans + span) * plan.heads + head) * sums.state_tiles * OVERLAP_SHARES;
}
