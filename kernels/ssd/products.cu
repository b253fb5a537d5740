/* The products over a head's channels that db, dc and ddt need, for one span. With S the state at its start,
 * dS the gradient of the state at its end, and l the steps' log_decay within it, these are summed over a
 * group's heads:
 *
 *     W[i, j] = (dy[i] . x[j]) 2^(l[i] - l[j]) delta[j], for j <= i
 *     for dc[i]: 2^l[i] dy[i] S           for db[j]: delta[j] 2^(l_end - l[j]) x[j] dS
 *
 * and these dots are kept for each head, with G = c b^T and only j < i:
 *
 *     ROW_DOTS[i] = the sum of W[i, j] G[i, j]        COLUMN_DOTS[j] = the sum of the same, without delta[j]
 *     SELF_DOTS[i] = dy[i] . x[i]                     STATE_DOTS = dy[i] S c[i], and x[j] dS b[j]
 *
 * FAR_DOTS are the first two for pairs from different halves of the span. Both ends of a pair come from one
 * fp32 number, so they cancel well in dt_gradient.cu.
 *
 * K_DTYPE    of x, b and c
 * K_DEPTH    the channels in a slab; a head has K_SLABS of them
 * K_COLUMNS  the states in a tile
 * K_PACKED   sequences may start inside a row
 * K_STAGES   the slabs in shared memory
 *
 * A block owns one tile of HALF_SPAN rows, for some of the heads. A warp owns every fourth row of its
 * fragments, and every second column. */
#include "ssd/sums.cuh"

typedef element<K_DTYPE> T;
constexpr int THREADS = 256, DEPTHS = K_DEPTH / 16, VECTOR = 16 / sizeof(T);

struct slab {
    shared_tile<T, HALF_SPAN, K_DEPTH> rows;
    union {
        shared_tile<T, HALF_SPAN, K_DEPTH> columns;
        shared_tile<T, K_DEPTH, K_COLUMNS> state;
    };
    step row_steps[HALF_SPAN], column_steps[HALF_SPAN];
};

/* The warps' dots for one slab, which the block adds up during the next. */
struct warp_dots {
    float rows[2][HALF_SPAN], columns[4][HALF_SPAN], self[HALF_SPAN];
};

struct place {
    int row, span, group, first_head, slabs;
    int start, end; /* the span's steps */
    float *partials;
    slab *stages;
    warp_dots *dots;
};

DEVICE int row_fragment(int i) {
    return threadIdx.x / WARP % 4 + 4 * i;
}
DEVICE int column_fragment(int j) {
    return threadIdx.x / WARP / 4 + 2 * j;
}

/* Calls use(i, its stage) for each i below `count`, while fill(i, stage) runs ahead. It ends with a barrier.
 */
template <typename Fill, typename Use> DEVICE void pipeline(slab *stages, int count, Fill fill, Use use) {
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

/* Lanes whose `bit` is clear get the sum of `low` with their partner's, and the others that of `high`. */
DEVICE float fold(float low, float high, int bit) {
    const bool is_high = lane_id() & bit;
    return (is_high ? high : low) + __shfl_xor_sync(ALL_LANES, is_high ? low : high, bit);
}

DEVICE void post_row_dots(warp_dots &to, const float (&dots)[2][2]) {
    const int lane = lane_id();
    to.rows[column_fragment(0)][16 * row_fragment(lane / 2 % 2) + lane % 2 * 8 + lane / 4] =
        fold(fold(dots[0][0], dots[0][1], 1), fold(dots[1][0], dots[1][1], 1), 2);
}

DEVICE void post_column_dots(warp_dots &to, const float (&dots)[4][4]) {
    const int lane = lane_id();
    float quarters[4];
    UNROLL
    for (int j = 0; j < 4; j++)
        quarters[j] = fold(fold(dots[j][0], dots[j][1], 4), fold(dots[j][2], dots[j][3], 4), 8);
    UNROLL
    for (int j = 0; j < 4; j += 2)
        to.columns[row_fragment(0)][16 * column_fragment(j + lane / 16) + (lane & 8) + lane % 4 * 2 +
                                    lane / 4 % 2] = fold(quarters[j], quarters[j + 1], 16);
}

/* Slab `index` of x or dy. `offset` is that of the block's first head. */
DEVICE global_tile<const T> slab_of(const scan_plan &plan, const view &tensor, int64_t offset, uint32_t index,
                                    int first, int end) {
    const int channel = index % K_SLABS * K_DEPTH;
    return steps_of<const T>(tensor, offset + index / K_SLABS * tensor.strides[2] + channel, 0, end - first,
                             plan.row_width - channel);
}

/* One of a thread's dots, which it adds up over a head's slabs. */
struct running_dot {
    int64_t offset;
    float total;

    DEVICE void add(float *dots, int64_t head_stride, uint32_t index, float more) {
        total = index % K_SLABS ? total + more : more;
        dots[offset + index / K_SLABS * head_stride] = total;
    }
};

/* ---- A tile of W ---- */

/* A warp's fragments, as [column][row]. Their elements are numbered 8 column + e in `counts`. */
struct pair_sums {
    accumulator scores[4][2], w[4][2];
    uint32_t counts[2]; /* a bit for each pair that is in order and of one sequence */
};

DEVICE void find_scores(const products_arguments &a, const place &at, int first_row, int first_column,
                        pair_sums &pairs) {
    const scan_plan &plan = a.plan;
    pipeline(
        at.stages, (plan.row_states + K_DEPTH - 1) / K_DEPTH,
        [&](int k, slab &to) {
            load_tile_async<THREADS>(to.rows, steps_of<const T>(a.c, at.row, first_row, at.end, at.group,
                                                                k * K_DEPTH, plan.row_states));
            load_tile_async<THREADS>(to.columns, steps_of<const T>(a.b, at.row, first_column, at.end,
                                                                   at.group, k * K_DEPTH, plan.row_states));
        },
        [&](int, const slab &from) {
            ROLLED
            for (int k = 0; k < K_DEPTH; k += 16) {
                const fragment<T> rows[] = {load_a(from.rows, 16 * row_fragment(0), k),
                                            load_a(from.rows, 16 * row_fragment(1), k)};
                UNROLL
                for (int j = 0; j < 4; j++) {
                    const fragment<T> column = load_b(from.columns, 16 * column_fragment(j), k);
                    mma(pairs.scores[j][0], rows[0], column);
                    mma(pairs.scores[j][1], rows[1], column);
                }
            }
        });

    uint32_t earlier_pairs[2] = {};
    UNROLL
    for (int i = 0; i < 2; i++) {
        ROLLED
        for (int e = 0; e < 32; e++) {
            const int later = first_row + 16 * row_fragment(i) + row_of(e % 8),
                      earlier = first_column + 16 * column_fragment(e / 8) + column_of(e % 8);
            const bool is_pair =
                earlier <= later && (!K_PACKED || earlier - at.start >= extent_of(plan, at.row, later).first);
            pairs.counts[i] |= (uint32_t)is_pair << e;
            earlier_pairs[i] |= (uint32_t)(is_pair && earlier < later) << e;
        }
        UNROLL
        for (int e = 0; e < 32; e++) {
            float &score = pairs.scores[e / 8][i][e % 8];
            /* bc_gradient.cu takes a packed b or c that is not finite for 0, so it must show in W. */
            if (K_PACKED)
                pairs.w[e / 8][i][e % 8] = pairs.counts[i] >> e & 1 ? 0 * score : 0;
            if (K_PACKED || i == e / 16)
                score = earlier_pairs[i] >> e & 1 ? score : 0;
        }
    }
}

/* A thread's dots for one slab. */
struct pair_dots {
    float rows[2][2], columns[4][4];
    float self[2][2]; /* the products on the diagonal, in the lanes and warps that it runs through */
};

/* The warp's row I of fragments, in the left or the right half of the tile. */
template <int I, int HALF> DEVICE void add_pairs(pair_sums &pairs, pair_dots &dots, const slab &from) {
    accumulator products[2] = {};
    UNROLL
    for (int k = 0; k < K_DEPTH; k += 16) {
        const fragment<T> dy = load_a(from.rows, 16 * row_fragment(I), k);
        UNROLL
        for (int j = 0; j < 2; j++)
            mma(products[j], dy, load_b(from.columns, 16 * column_fragment(2 * HALF + j), k));
    }
    step rows[2], columns[4];
    load_row_steps(rows, from.row_steps + 16 * row_fragment(I));
    UNROLL
    for (int j = 2 * HALF; j < 2 * HALF + 2; j++) {
        load_column_steps(columns, from.column_steps + 16 * column_fragment(j));
        UNROLL
        for (int e = 0; e < 8; e++) {
            const step earlier = columns[own_column(e)];
            float decayed = products[j % 2][e] * fast_exp2(rows[own_row(e)].log_decay - earlier.log_decay);
            if (K_PACKED || I == HALF)
                decayed = pairs.counts[I] >> (8 * j + e) & 1 ? decayed : 0;
            const float w = decayed * earlier.delta;
            pairs.w[j][I][e] += w;
            dots.rows[I][own_row(e)] += w * pairs.scores[j][I][e];
            dots.columns[j][own_column(e)] += decayed * pairs.scores[j][I][e];
        }
    }
    if constexpr (I == HALF) {
        const auto on_diagonal = [](const accumulator &of, int e) {
            return row_of(0) % 2 ? of[e + 1] : of[e];
        };
        UNROLL
        for (int r = 0; r < 2; r++)
            dots.self[I][r] =
                row_fragment(0) / 2 ? on_diagonal(products[1], 6 * r) : on_diagonal(products[0], 6 * r);
    }
}

/* The far tile pairs the two halves of the span. The others lie on the diagonal, and have no upper right
 * quarter. */
DEVICE void sum_pairs(const products_arguments &a, const place &at, int row_half, bool is_far) {
    const scan_plan &plan = a.plan;
    const int column_half = is_far ? 0 : row_half;
    const int first_row = at.start + HALF_SPAN * row_half, first_column = at.start + HALF_SPAN * column_half;
    pair_sums pairs = {};
    find_scores(a, at, first_row, first_column, pairs);

    const int own = threadIdx.x % HALF_SPAN;
    const bool adds_rows = threadIdx.x < HALF_SPAN;
    const int64_t head_dots = dots_offset(plan, a.sums, 0, 1, 0),
                  dy = offset_in(a.dy, at.row, first_row, at.first_head),
                  x = offset_in(a.x, at.row, first_column, at.first_head),
                  steps = computed_once(first_step(plan, at.row, at.first_head) +
                                        (adds_rows ? first_row : first_column) + own);
    running_dot dot = {computed_once(dots_offset(plan, a.sums, at.row, at.first_head,
                                                 is_far      ? FAR_DOTS
                                                 : adds_rows ? ROW_DOTS
                                                             : COLUMN_DOTS) +
                                     (adds_rows ? first_row : first_column) + own)};
    running_dot self = {dot.offset + (SELF_DOTS - ROW_DOTS) * (int64_t)plan.pitch};
    const auto add_up_dots = [&](uint32_t index) {
        const warp_dots &from = at.dots[index % 2];
        dot.add(a.sums.dots, head_dots, index,
                adds_rows ? from.rows[0][own] + from.rows[1][own]
                          : from.columns[0][own] + from.columns[1][own] + from.columns[2][own] +
                                from.columns[3][own]);
        if (adds_rows && !is_far)
            self.add(a.sums.dots, head_dots, index, from.self[own]);
    };
    pipeline(
        at.stages, at.slabs,
        [&](uint32_t index, slab &to) {
            load_tile_async<THREADS>(to.rows, slab_of(plan, a.dy, dy, index, first_row, at.end));
            load_tile_async<THREADS>(to.columns, slab_of(plan, a.x, x, index, first_column, at.end));
            cp_async<8>((adds_rows ? to.row_steps : to.column_steps) + own,
                        plan.span_steps + steps + (uint64_t)(index / K_SLABS) * (uint32_t)plan.pitch);
        },
        [&](uint32_t index, const slab &from) {
            if (index)
                add_up_dots(index - 1);
            warp_dots &dots = at.dots[index % 2];
            pair_dots own = {};
            forget_derived(pairs.counts[0]);
            forget_derived(pairs.counts[1]);
            if (is_far)
                add_pairs<0, 1>(pairs, own, from);
            add_pairs<1, 1>(pairs, own, from);
            add_pairs<1, 0>(pairs, own, from);
            add_pairs<0, 0>(pairs, own, from);
            post_row_dots(dots, own.rows);
            post_column_dots(dots, own.columns);
            if (row_fragment(0) % 2 == column_fragment(0) && row_of(0) / 2 == column_of(0) / 2) {
                UNROLL
                for (int k = 0; k < 4; k++)
                    dots.self[16 * row_fragment(k / 2) + row_of(k % 2 * 2)] = own.self[k / 2][k % 2];
            }
        });
    if (at.slabs)
        add_up_dots(at.slabs - 1);

    UNROLL
    for (int k = 0; k < 8; k++) {
        const int later = 8 * row_half + row_fragment(k % 2),
                  earlier = 8 * column_half + column_fragment(k / 2);
        if (earlier <= later && later < a.sums.span_fragments)
            store_sums(at.partials + in_triangle(later, earlier) * SUMS, pairs.w[k / 2][k % 2]);
    }
}

/* ---- A tile of what the states give to dc or db ---- */

DEVICE void sum_states(const products_arguments &a, const place &at, int side, int half, int tile) {
    const scan_plan &plan = a.plan;
    constexpr int COUNT = K_COLUMNS / 32;
    const int first_row = at.start + HALF_SPAN * half, first_state = K_COLUMNS * tile;
    const view &inputs = side == SIDE_C ? a.dy : a.x;
    const int64_t head_dots = dots_offset(plan, a.sums, 0, 1, 0),
                  rows = offset_in(inputs, at.row, first_row, at.first_head),
                  steps =
                      computed_once(first_step(plan, at.row, at.first_head) +
                                    (threadIdx.x < HALF_SPAN ? first_row + (int)threadIdx.x : at.end - 1)),
                  states = checkpoint_offset(plan, at.row, at.span, at.first_head) + first_state;
    const auto state_slab = [&](bool is_own, uint32_t index) {
        const uint32_t channel = index % K_SLABS * K_DEPTH, stride = plan.padded_states & MAX_STEP_STRIDE;
        return global_tile<const T>{(const T *)((side == SIDE_C) == is_own ? a.states : a.dstates) + states +
                                        (uint64_t)(index / K_SLABS * plan.width + channel) * stride,
                                    stride,
                                    1,
                                    plan.width - (int)channel,
                                    plan.padded_states - first_state,
                                    true};
    };

    /* The warp's part of c or b comes through the slabs' room. */
    accumulator factors[COUNT][2];
    auto &given = *(shared_tile<T, HALF_SPAN / 2, K_COLUMNS> *)at.stages;
    UNROLL
    for (int i = 0; i < 2; i++) {
        load_tile_async<THREADS>(given, steps_of<const T>(side == SIDE_C ? a.c : a.b, at.row,
                                                          first_row + i * HALF_SPAN / 2, at.end, at.group,
                                                          first_state, plan.row_states));
        cp_async_commit_group();
        cp_async_wait_group<0>();
        __syncthreads();
        UNROLL
        for (int j = 0; j < COUNT; j++)
            factors[j][i] = to_accumulator(load_a(given, 16 * row_fragment(0), 16 * column_fragment(j)));
        __syncthreads();
    }

    const bool adds_rows = threadIdx.x < HALF_SPAN;
    running_dot dot = {computed_once(
        adds_rows
            ? dots_offset(plan, a.sums, at.row, at.first_head, STATE_DOTS + 2 * tile + side) + first_row +
                  threadIdx.x
            : ((((int64_t)at.row * plan.spans + at.span) * plan.heads + at.first_head) * a.sums.state_tiles +
               tile) * 2 +
                  side)};
    const auto add_up_dots = [&](uint32_t index) {
        const warp_dots &from = at.dots[index % 2];
        if (adds_rows) {
            dot.add(a.sums.dots, head_dots, index, from.rows[0][threadIdx.x] + from.rows[1][threadIdx.x]);
        } else if (threadIdx.x < HALF_SPAN + WARP && half == 0) {
            float parts = 0;
            UNROLL
            for (int i = 0; i < THREADS; i += WARP)
                parts += from.columns[i / HALF_SPAN][i % HALF_SPAN + lane_id()];
            parts = warp_reduce(parts);
            if (lane_id() == 0)
                dot.add(a.sums.overlaps, 2 * a.sums.state_tiles, index, parts);
        }
    };
    accumulator sums[COUNT][2] = {};
    pipeline(
        at.stages, at.slabs,
        [&](uint32_t index, slab &to) {
            load_tile_async<THREADS>(to.rows, slab_of(plan, inputs, rows, index, first_row, at.end));
            load_tile_async<THREADS>(to.state, state_slab(true, index));
            /* The span's last step follows those of the rows. */
            if (threadIdx.x <= HALF_SPAN)
                cp_async<8>(adds_rows ? to.row_steps + threadIdx.x : to.column_steps,
                            plan.span_steps + steps + (uint64_t)(index / K_SLABS) * (uint32_t)plan.pitch);
        },
        [&](uint32_t index, const slab &from) {
            /* The two tiles of the first half each take a share of the sum of S dS. */
            const auto other = state_slab(false, index);
            const auto has_share = [&](int k, int &row, int &column) {
                const uint32_t first = ((2 * side + k) * THREADS + threadIdx.x) * VECTOR;
                row = first / K_COLUMNS, column = first % K_COLUMNS;
                return row < K_DEPTH && other.has(row, column);
            };
            packed<T, VECTOR> shares[2] = {};
            UNROLL
            for (int k = 0, row, column; k < 2; k++)
                if (half == 0 && has_share(k, row, column))
                    shares[k] = load<VECTOR>(other.data + (uint32_t)row * other.row_stride + column);
            if (index)
                add_up_dots(index - 1);

            float weights[2][2], row_dots[2][2] = {};
            const float last = from.column_steps[0].log_decay;
            fragment<T> operands[2][DEPTHS];
            UNROLL
            for (int k = 0; k < 2 * DEPTHS; k++)
                operands[k % 2][k / 2] = load_a(from.rows, 16 * row_fragment(k % 2), k / 2 * 16);
            UNROLL
            for (int i = 0; i < 2; i++) {
                step own[2];
                load_row_steps(own, from.row_steps + 16 * row_fragment(i));
                UNROLL
                for (int r = 0; r < 2; r++)
                    weights[i][r] = (side == SIDE_C ? 1 : own[r].delta) *
                                    fast_exp2(side == SIDE_C ? own[r].log_decay : last - own[r].log_decay);
            }
            UNROLL
            for (int j = 0; j < COUNT; j++) {
                accumulator products[2] = {};
                UNROLL
                for (int k = 0; k < DEPTHS; k++) {
                    const fragment<T> state = load_b_transposed(from.state, 16 * k, 16 * column_fragment(j));
                    mma(products[0], operands[0][k], state);
                    mma(products[1], operands[1][k], state);
                }
                UNROLL
                for (int e = 0; e < 16; e++) {
                    const int i = e / 8, r = own_row(e % 8);
                    sums[j][i][e % 8] += weights[i][r] * products[i][e % 8];
                    row_dots[i][r] += factors[j][i][e % 8] * products[i][e % 8];
                }
            }
            warp_dots &dots = at.dots[index % 2];
            post_row_dots(dots, row_dots);
            if (half)
                return;

            float overlap = 0;
            UNROLL
            for (int k = 0, row, column; k < 2; k++) {
                if (!has_share(k, row, column))
                    continue;
                const auto own = load<VECTOR>(&from.state.at(row, column));
                UNROLL
                for (int e = 0; e < VECTOR; e++)
                    overlap += item(own, e) * item(shares[k], e);
            }
            dots.columns[threadIdx.x / HALF_SPAN][threadIdx.x % HALF_SPAN] = overlap;
        });
    if (at.slabs)
        add_up_dots(at.slabs - 1);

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
        float *to = at.partials + (int64_t)state_fragment(a.sums, side, fragment_row, tile, 2 * COUNT) * SUMS;
        UNROLL
        for (int j = 0; j < COUNT; j++) {
            UNROLL
            for (int e = 0; e < 8; e++)
                sums[j][i][e] = is_cut_off[own_row(e)] ? 0 : sums[j][i][e];
            store_sums(to + column_fragment(j) * SUMS, sums[j][i]);
        }
    }
}

KERNEL(THREADS, 1) ssd_products(const __grid_constant__ products_arguments a) {
    DYNAMIC_SHARED(slab, stages);
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int tile = take_index(block, PAIR_TILES + 4 * a.sums.state_tiles),
              split = take_index(block, a.sums.splits);
    const int group = take_index(block, plan.groups), span = take_index(block, plan.spans), row = block;
    const int first = plan.group_heads * split / a.sums.splits,
              end = plan.group_heads * (split + 1) / a.sums.splits;
    const place at = {row,
                      span,
                      group,
                      group * plan.group_heads + first,
                      (end - first) * K_SLABS,
                      span * SPAN,
                      min(span * SPAN + SPAN, plan.length),
                      partials_of(plan, a.sums, row, span, group) +
                          (int64_t)split * a.sums.split_fragments * SUMS,
                      stages,
                      (warp_dots *)(stages + K_STAGES)};
    const int half = (tile + 1) % 2, of_states = tile - PAIR_TILES;
    await_earlier_kernels();
    admit_later_kernels();
    if (at.start + half * HALF_SPAN >= at.end)
        return;
    if (tile < PAIR_TILES)
        sum_pairs(a, at, half, tile == 0);
    else
        sum_states(a, at, of_states / 2 % 2, half, of_states / 4);
}
