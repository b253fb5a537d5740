/* A tile of what S gives to dc, or dS to db, and its dots. */
#pragma once

#include "ssd/products.cuh"

constexpr int COUNT = K_COLUMNS / 32;
/* A warp's fragments, as [column][row]. */
typedef accumulator state_sums[COUNT][2];

DEVICE int state_column(int j) {
    return threadIdx.x / HALF_SPAN % 2 * (K_COLUMNS / 2) + 16 * j;
}

/* The warp's part of c or b. */
DEVICE void load_factors(state_sums &to, const products_arguments &a, const place &at,
                         product_buffers &buffers, int side, int first_row, int first_state) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        load_tile_async<THREADS>(buffers.factors,
                                 steps_of<const T>(side == SIDE_C ? a.c : a.b, at.row,
                                                   first_row + i * HALF_SPAN / 2, at.end, at.group,
                                                   first_state, a.plan.row_states));
        cp_async_commit_group();
        cp_async_wait_group<0>();
        __syncthreads();
        UNROLL
        for (int j = 0; j < COUNT; j++)
            to[j][i] = to_accumulator(load_a(buffers.factors, 16 * row_fragment(0), state_column(j)));
        __syncthreads();
    }
}

DEVICE void add_states(state_sums &sums, const state_sums &factors, const k_tile &from, int side,
                       warp_dots &dots) {
    const float last = from.steps[1][0].log_decay;
    float weights[2][2], row_dots[2][2] = {};
    UNROLL
    for (int i = 0; i < 2; i++) {
        step own[2];
        load_row_steps(own, from.steps[0] + 16 * row_fragment(i));
        UNROLL
        for (int r = 0; r < 2; r++)
            weights[i][r] = (side == SIDE_C ? 1 : own[r].delta) *
                            fast_exp2(side == SIDE_C ? own[r].log_decay : last - own[r].log_decay);
    }
    fragment<T> inputs[2][K_DEPTH / 16];
    UNROLL
    for (int k = 0; k < K_DEPTH / 8; k++)
        inputs[k % 2][k / 2] = load_a(from.rows, 16 * row_fragment(k % 2), k / 2 * 16);
    UNROLL
    for (int j = 0; j < COUNT; j++) {
        accumulator products[2] = {};
        UNROLL
        for (int k = 0; k < K_DEPTH / 16; k++) {
            const fragment<T> state = load_b_transposed(from.state, 16 * k, state_column(j));
            mma(products[0], inputs[0][k], state);
            mma(products[1], inputs[1][k], state);
        }
        UNROLL
        for (int e = 0; e < 16; e++) {
            const int i = e / 8, r = own_row(e % 8);
            sums[j][i][e % 8] += weights[i][r] * products[i][e % 8];
            row_dots[i][r] += factors[j][i][e % 8] * products[i][e % 8];
        }
    }
    store_row_dots(dots, row_dots);
}

/* A share of the sum of S dS over one side's channels, in the lanes that hold the diagonal. */
DEVICE float overlap(const k_tile &from, int side) {
    const int row = 16 * row_fragment(0), own_row = side * SIDE_DEPTH + row;
    accumulator products = {};
    UNROLL
    for (int j = 0; j < COUNT && row < SIDE_DEPTH && own_row < K_DEPTH; j++)
        mma(products, load_a(from.state, own_row, state_column(j)),
            load_a(from.other_state, row, state_column(j)));
    return diagonal(products, 0) + diagonal(products, 1);
}

DEVICE void sum_states(const products_arguments &a, const place &at, product_buffers &buffers, int side,
                       int half, int tile) {
    const scan_plan &plan = a.plan;
    const int first_row = at.start + HALF_SPAN * half, first_state = K_COLUMNS * tile;
    state_sums factors, sums = {};
    load_factors(factors, a, at, buffers, side, first_row, first_state);

    const bool has_row = threadIdx.x < HALF_SPAN;
    dot_writer dot = {a.sums.dots +
                      dots_offset(plan, a.sums, at.row, at.first_head, STATE_DOTS + 2 * tile + side) +
                      first_row + threadIdx.x % HALF_SPAN};
    const auto write_dots = [&](uint32_t index) {
        const warp_dots &from = buffers.dots[index % 2];
        if (has_row)
            dot.add(index, a.sums.head_dots, from.rows[0][threadIdx.x] + from.rows[1][threadIdx.x]);
    };
    dot_writer share = {overlaps_of(plan, a.sums, at.row, at.span, at.first_head) + tile * OVERLAP_SHARES +
                        (side * THREADS + threadIdx.x) / 4};

    const view &tensor = side == SIDE_C ? a.dy : a.x;
    channel_reader inputs(tensor, at, first_row);
    step_reader steps(plan, at, has_row ? first_row + (int)threadIdx.x : at.end - 1);
    int64_t state = checkpoint_offset(plan, at.row, at.span, at.first_head) + first_state;
    const auto state_tile = [&](bool is_gradient, uint32_t row, uint32_t index) {
        const uint32_t stride = plan.padded_states & MAX_STEP_STRIDE;
        return global_tile<const T>{(const T *)(is_gradient ? a.dstates : a.states) + state +
                                        (uint64_t)row * stride,
                                    stride,
                                    1,
                                    plan.width - first_channel(index) - (int)row,
                                    plan.padded_states - first_state,
                                    true};
    };
    pipeline(
        buffers.stages, at.k_tiles,
        [&](uint32_t index, k_tile &to) {
            inputs.load(to.rows, plan, tensor, index);
            steps.load(to, plan, index);
            load_tile_async<THREADS>(to.state, state_tile(side == SIDE_B, 0, index));
            if (half == 0)
                load_tile_async<THREADS>(to.other_state,
                                         state_tile(side == SIDE_C, side * SIDE_DEPTH, index));
            state += advance_after(index, checkpoint_offset(plan, 0, 0, 1), plan.padded_states);
        },
        [&](uint32_t index, const k_tile &from) {
            if (index)
                write_dots(index - 1);
            add_states(sums, factors, from, side, buffers.dots[index % 2]);
            if (half == 0) {
                const float own = overlap(from, side);
                if (holds_diagonal())
                    share.add(index, a.sums.state_tiles * OVERLAP_SHARES, own);
            }
        });
    if (at.k_tiles)
        write_dots(at.k_tiles - 1);

    float *partials = find_partials(a);
    UNROLL
    for (int i = 0; i < 2; i++) {
        const int fragment_row = 8 * half + row_fragment(i);
        if (fragment_row >= a.sums.span_fragments)
            continue;
        bool is_cut_off[2];
        UNROLL
        for (int r = 0; r < 2; r++) {
            const extent own = extent_of(plan, at.row, at.start + 16 * fragment_row + row_of(2 * r));
            is_cut_off[r] = K_PACKED && (side == SIDE_C ? own.first >= 0 : own.end < SPAN);
        }
        float *to = partials + (int64_t)state_fragment(a.sums, side, fragment_row, tile, 2 * COUNT) * SUMS;
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            UNROLL
            for (int e = 0; e < 8; e++)
                sums[j][i][e] = is_cut_off[own_row(e)] ? 0 : sums[j][i][e];
            store_sums(to + state_column(j) / 16 * SUMS, sums[j][i]);
        }
    }
}
