/* A tile of W, and its dots. The far tile pairs the two halves of the span. The others lie on the diagonal,
 * and have no upper right quarter. */
#pragma once

#include "ssd/products.cuh"

/* A warp's fragments, as [column][row]. Their elements are numbered 8 column + e in `counts`. */
struct pair_sums {
    accumulator scores[4][2], w[4][2];
    uint32_t counts[2]; /* a bit for each pair that is in order and of one sequence */
};

template <bool IS_FAR> DEVICE bool has_quarter(int row, int column) {
    return IS_FAR || column <= row;
}
template <bool IS_FAR> DEVICE bool has_mask(int row, int column) {
    return K_PACKED || (!IS_FAR && column == row);
}

template <bool IS_FAR>
DEVICE void find_scores(const products_arguments &a, const place &at, k_tile *stages, int first_row,
                        int first_column, pair_sums &pairs) {
    const scan_plan &plan = a.plan;
    const auto states_of = [&](const view &tensor, int first, int k) {
        return steps_of<const T>(tensor, at.row, first, at.end, at.group, k * K_DEPTH, plan.row_states);
    };
    pipeline(
        stages, (plan.row_states + K_DEPTH - 1) / K_DEPTH,
        [&](int k, k_tile &to) {
            load_tile_async<THREADS>(to.rows, states_of(a.c, first_row, k));
            load_tile_async<THREADS>(to.columns, states_of(a.b, first_column, k));
        },
        [&](int, const k_tile &from) {
            ROLLED
            for (int k = 0; k < K_DEPTH; k += 16) {
                const fragment<T> rows[] = {load_a(from.rows, 16 * row_fragment(0), k),
                                            load_a(from.rows, 16 * row_fragment(1), k)};
                UNROLL
                for (int j = 0; j < 4; j++) {
                    const fragment<T> column = load_b(from.columns, 16 * column_fragment(j), k);
                    if (has_quarter<IS_FAR>(0, j / 2))
                        mma(pairs.scores[j][0], rows[0], column);
                    mma(pairs.scores[j][1], rows[1], column);
                }
            }
        });
}

template <bool IS_FAR>
DEVICE void mask_scores(const scan_plan &plan, const place &at, int first_row, int first_column,
                        pair_sums &pairs) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        uint32_t earlier_pairs = 0;
        ROLLED
        for (int e = 0; e < 32; e++) {
            const int later = first_row + 16 * row_fragment(i) + row_of(e % 8),
                      earlier = first_column + 16 * column_fragment(e / 8) + column_of(e % 8);
            const bool is_pair =
                earlier <= later && (!K_PACKED || earlier - at.start >= extent_of(plan, at.row, later).first);
            pairs.counts[i] |= (uint32_t)is_pair << e;
            earlier_pairs |= (uint32_t)(is_pair && earlier < later) << e;
        }
        UNROLL
        for (int e = 0; e < 32; e++) {
            float &score = pairs.scores[e / 8][i][e % 8];
            /* bc_gradient.cu takes a packed b or c that is not finite for 0, so it must show in W. */
            if (K_PACKED)
                pairs.w[e / 8][i][e % 8] = pairs.counts[i] >> e & 1 ? 0 * score : 0;
            if (has_mask<IS_FAR>(i, e / 16))
                score = earlier_pairs >> e & 1 ? score : 0;
        }
    }
}

/* Adds one k-tile to the left or the right half of the tile. */
template <bool IS_FAR, int HALF>
DEVICE void add_pairs(pair_sums &pairs, const k_tile &from, float (&row_dots)[2][2], warp_dots &dots) {
    constexpr int FIRST = IS_FAR ? 0 : HALF;
    accumulator products[2][2] = {};
    UNROLL
    for (int k = 0; k < K_DEPTH; k += 16) {
        const fragment<T> x[] = {load_b(from.columns, 16 * column_fragment(2 * HALF), k),
                                 load_b(from.columns, 16 * column_fragment(2 * HALF + 1), k)};
        UNROLL
        for (int i = FIRST; i < 2; i++) {
            const fragment<T> dy = load_a(from.rows, 16 * row_fragment(i), k);
            mma(products[0][i], dy, x[0]);
            mma(products[1][i], dy, x[1]);
        }
    }
    if (!IS_FAR && row_fragment(0) % 2 == column_fragment(0) && holds_diagonal()) {
        UNROLL
        for (int r = 0; r < 2; r++)
            dots.self[16 * row_fragment(HALF) + row_of(2 * r)] =
                row_fragment(0) / 2 ? diagonal(products[1][HALF], r) : diagonal(products[0][HALF], r);
    }

    float folded[2];
    UNROLL
    for (int j = 2 * HALF; j < 2 * HALF + 2; j++) {
        step rows[2], columns[4];
        float column_dots[4] = {};
        load_column_steps(columns, from.steps[1] + 16 * column_fragment(j));
        UNROLL
        for (int i = FIRST; i < 2; i++) {
            load_row_steps(rows, from.steps[0] + 16 * row_fragment(i));
            UNROLL
            for (int e = 0; e < 8; e++) {
                const step earlier = columns[own_column(e)];
                float decayed =
                    products[j % 2][i][e] * fast_exp2(rows[own_row(e)].log_decay - earlier.log_decay);
                if (has_mask<IS_FAR>(i, HALF))
                    decayed = pairs.counts[i] >> (8 * j + e) & 1 ? decayed : 0;
                const float w = decayed * earlier.delta;
                pairs.w[j][i][e] += w;
                row_dots[i][own_row(e)] += w * pairs.scores[j][i][e];
                column_dots[own_column(e)] += decayed * pairs.scores[j][i][e];
            }
        }
        folded[j % 2] =
            fold(fold(column_dots[0], column_dots[1], 4), fold(column_dots[2], column_dots[3], 4), 8);
    }
    const int lane = lane_id();
    dots.columns[row_fragment(0)][16 * column_fragment(2 * HALF + lane / 16) + (lane & 8) + lane % 4 * 2 +
                                  lane / 4 % 2] = fold(folded[0], folded[1], 16);
}

template <bool IS_FAR>
DEVICE void sum_pairs(const products_arguments &a, const place &at, product_buffers &buffers, int row_half) {
    const scan_plan &plan = a.plan;
    const int column_half = IS_FAR ? 0 : row_half;
    const int first_row = at.start + HALF_SPAN * row_half, first_column = at.start + HALF_SPAN * column_half;
    pair_sums pairs = {};
    find_scores<IS_FAR>(a, at, buffers.stages, first_row, first_column, pairs);
    mask_scores<IS_FAR>(plan, at, first_row, first_column, pairs);

    /* A thread loads the steps, and writes the dots, of one row or one column. */
    const bool has_row = threadIdx.x < HALF_SPAN;
    const int own = threadIdx.x % HALF_SPAN, t = (has_row ? first_row : first_column) + own;
    const auto writer = [&](int kind) {
        return dot_writer{a.sums.dots + dots_offset(plan, a.sums, at.row, at.first_head, kind) + t};
    };
    dot_writer dot = writer(IS_FAR ? FAR_DOTS : has_row ? ROW_DOTS : COLUMN_DOTS), self = writer(SELF_DOTS);
    const auto write_dots = [&](uint32_t index) {
        const warp_dots &from = buffers.dots[index % 2];
        dot.add(index, a.sums.head_dots,
                has_row ? from.rows[0][own] + from.rows[1][own]
                        : from.columns[0][own] + from.columns[1][own] + from.columns[2][own] +
                              from.columns[3][own]);
        if (!IS_FAR && has_row)
            self.add(index, a.sums.head_dots, from.self[own]);
    };
    channel_reader dy(a.dy, at, first_row), x(a.x, at, first_column);
    step_reader steps(plan, at, t);
    pipeline(
        buffers.stages, at.k_tiles,
        [&](uint32_t index, k_tile &to) {
            dy.load(to.rows, plan, a.dy, index);
            x.load(to.columns, plan, a.x, index);
            steps.load(to, plan, index);
        },
        [&](uint32_t index, const k_tile &from) {
            if (index)
                write_dots(index - 1);
            warp_dots &dots = buffers.dots[index % 2];
            float row_dots[2][2] = {};
            forget_derived(pairs.counts[0]);
            forget_derived(pairs.counts[1]);
            add_pairs<IS_FAR, 0>(pairs, from, row_dots, dots);
            add_pairs<IS_FAR, 1>(pairs, from, row_dots, dots);
            store_row_dots(dots, row_dots);
        });
    if (at.k_tiles)
        write_dots(at.k_tiles - 1);

    float *partials = find_partials(a);
    UNROLL
    for (int k = 0; k < 8; k++) {
        const int later = 8 * row_half + row_fragment(k % 2),
                  earlier = 8 * column_half + column_fragment(k / 2);
        if (has_quarter<IS_FAR>(k % 2, k / 4) && earlier <= later && later < a.sums.span_fragments)
            store_sums(partials + in_triangle(later, earlier) * SUMS, pairs.w[k / 2][k % 2]);
    }
}
