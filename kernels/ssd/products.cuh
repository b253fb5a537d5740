/* What the two kinds of tile in products.cu share: the pipeline over k-tiles, and the way out for dots. */
#pragma once

#include "ssd/sums.cuh"

typedef element<K_DTYPE> T;
constexpr int THREADS = 2 * HALF_SPAN;

/* The sum of S dS is shared out by channels between the two sides, in whole fragments. */
constexpr int SIDE_DEPTH = (K_DEPTH + 31) / 32 * 16;

struct k_tile {
    shared_tile<T, HALF_SPAN, K_DEPTH> rows;
    union {
        shared_tile<T, HALF_SPAN, K_DEPTH> columns;
        shared_tile<T, K_DEPTH, K_COLUMNS> state;
    };
    shared_tile<T, SIDE_DEPTH, K_COLUMNS> other_state;
    step steps[2][HALF_SPAN]; /* of the rows, and of the columns */
};

/* The warps' dots for one k-tile, which the block adds up during the next. */
struct warp_dots {
    float rows[2][HALF_SPAN], columns[4][HALF_SPAN], self[HALF_SPAN];
};

struct product_buffers {
    union {
        k_tile stages[K_STAGES];
        shared_tile<T, HALF_SPAN / 2, K_COLUMNS> factors; /* part of b or c, before the pipeline starts */
    };
    warp_dots dots[2];
};

struct place {
    int row, span, group, split, tile;
    int first_head, k_tiles;
    int start, end; /* the span's steps */
};

DEVICE place find_place(const products_arguments &a, uint32_t block) {
    const scan_plan &plan = a.plan;
    const int tile = take_index(block, a.tiles), split = take_index(block, a.splits),
              group = take_index(block, a.groups), span = take_index(block, a.spans), row = block;
    const int first = divide(plan.group_heads * split, a.splits),
              end = divide(plan.group_heads * (split + 1), a.splits);
    return {row,
            span,
            group,
            split,
            tile,
            group * plan.group_heads + first,
            (end - first) * K_TILES,
            span * SPAN,
            min(span * SPAN + SPAN, plan.length)};
}

/* Where the block leaves its accumulators. It finds its place again, since the pipeline has no registers to
 * keep it in. */
DEVICE float *find_partials(const products_arguments &a) {
    uint32_t block = blockIdx.x;
    forget_derived(block);
    const place at = find_place(a, block);
    return partials_of(a.plan, a.sums, at.row, at.span, at.group) +
           (int64_t)at.split * a.sums.split_fragments * SUMS;
}

DEVICE int row_fragment(int i) {
    return threadIdx.x / WARP % 4 + 4 * i;
}
DEVICE int column_fragment(int j) {
    return threadIdx.x / WARP / 4 + 2 * j;
}

/* Calls use(i, its stage) for each i below `count`, while fill(i, stage) runs ahead. It ends with a barrier.
 */
template <typename Fill, typename Use> DEVICE void pipeline(k_tile *stages, int count, Fill fill, Use use) {
    ROLLED
    for (int i = 1 - K_STAGES; i < count; i++) {
        if constexpr (K_STAGES > 1)
            cp_async_wait_group<K_STAGES - 2>();
        __syncthreads();
        const int ahead = i + K_STAGES - 1;
        if (ahead < count)
            fill(ahead, stages[(uint32_t)ahead % K_STAGES]);
        cp_async_commit_group();
        if constexpr (K_STAGES == 1) {
            cp_async_wait_group<0>();
            __syncthreads();
        }
        if (i >= 0)
            use(i, stages[(uint32_t)i % K_STAGES]);
    }
    __syncthreads();
}

DEVICE int first_channel(uint32_t index) {
    return index % K_TILES * K_DEPTH;
}

/* From one k-tile's offset to the next's, where heads and channels have these strides. */
DEVICE int64_t advance_after(uint32_t index, int64_t head_stride, int64_t channel_stride) {
    return index % K_TILES < K_TILES - 1 ? K_DEPTH * channel_stride
                                         : head_stride - (K_TILES - 1) * K_DEPTH * channel_stride;
}

/* Loads the k-tiles of x or dy for HALF_SPAN steps, in turn. */
struct channel_reader {
    int64_t offset;
    int steps;

    DEVICE channel_reader(const view &tensor, const place &at, int first)
        : offset(offset_in(tensor, at.row, first, at.first_head)), steps(at.end - first) {}

    DEVICE void load(shared_tile<T, HALF_SPAN, K_DEPTH> &to, const scan_plan &plan, const view &tensor,
                     uint32_t index) {
        load_tile_async<THREADS>(
            to, steps_of<const T>(tensor, offset, 0, steps, plan.row_width - first_channel(index)));
        offset += advance_after(index, tensor.strides[2], 1);
    }
};

/* Loads one step of each k-tile's head, in turn. */
struct step_reader {
    const step *next;

    DEVICE step_reader(const scan_plan &plan, const place &at, int t)
        : next(plan.span_steps + first_step(plan, at.row, at.first_head) + t) {}

    DEVICE void load(k_tile &to, const scan_plan &plan, uint32_t index) {
        cp_async<8>(&to.steps[threadIdx.x / HALF_SPAN][threadIdx.x % HALF_SPAN], next);
        next += advance_after(index, plan.pitch, 0);
    }
};

/* Writes one dot of each head, added up over its k-tiles. */
struct dot_writer {
    float *next;
    float total;

    DEVICE void add(uint32_t index, int64_t head_stride, float more) {
        total = index % K_TILES ? total + more : more;
        *next = total;
        next += advance_after(index, head_stride, 0);
    }
};

/* Lanes whose `bit` is clear get the sum of `low` with their partner's, and the others that of `high`. */
DEVICE float fold(float low, float high, int bit) {
    const bool is_high = lane_id() & bit;
    return (is_high ? high : low) + __shfl_xor_sync(ALL_LANES, is_high ? low : high, bit);
}

DEVICE void store_row_dots(warp_dots &to, const float (&dots)[2][2]) {
    const int lane = lane_id();
    to.rows[column_fragment(0)][16 * row_fragment(lane / 2 % 2) + lane % 2 * 8 + lane / 4] =
        fold(fold(dots[0][0], dots[0][1], 1), fold(dots[1][0], dots[1][1], 1), 2);
}

/* Eight lanes hold a fragment's diagonal, one element in each of their two rows. */
DEVICE bool holds_diagonal() {
    return row_of(0) / 2 == column_of(0) / 2;
}
DEVICE float diagonal(const accumulator &sums, int own_row) {
    return row_of(0) % 2 ? sums[6 * own_row + 1] : sums[6 * own_row];
}
