/* A sweep's producer. While the consumers multiply one piece, it stores the results of the last, starts to
 * load a later one, and weighs the next. Of two producers, the first moves the tiles and the second weighs.
 */
#pragma once

#include "ssd/sweep.cuh"

DEVICE uint32_t producer_thread() {
    return threadIdx.x % WARPGROUP;
}

DEVICE piece empty_piece(const sweep_arguments &a, const place &at) {
    const int edge = a.is_reverse ? at.end : at.begin;
    return {edge, edge, edge, edge};
}

DEVICE piece next_piece(const sweep_arguments &a, const place &at, piece last) {
    const int t = a.is_reverse ? last.begin - 1 : last.end, chunk_start = t & ~(CHUNK - 1),
              span_start = t & ~(SPAN - 1);
    piece next = {a.is_reverse ? max(chunk_start, at.begin) : t,
                  a.is_reverse ? t + 1 : min(chunk_start + CHUNK, at.end), last.first, last.limit};
    if (K_PACKED && next.exists()) {
        if (a.is_reverse ? t < last.first || t % SPAN == SPAN - 1 : t >= last.limit) {
            const extent own = extent_of(a.plan, at.row, t);
            next.first = span_start + own.first;
            next.limit = span_start + own.end;
        }
        next.begin = max(next.begin, next.first);
        next.end = min(next.end, next.limit);
    }
    return next;
}

/* Where the block's group and each consumer's tile start in the tensors and tables. */
struct offsets {
    int64_t keys, queries, scores;
    struct {
        int64_t inputs[INPUTS], out, dz, steps;
        int channels;
    } tiles[K_CONSUMERS];
};

DEVICE offsets find_offsets(const sweep_arguments &a, const place &at) {
    const auto of_group = [&](const view &tensor) {
        return offset_in(tensor, at.row, 0, at.group) + a.first_state;
    };
    offsets to = {of_group(a.keys), of_group(a.queries), scores_offset(a.plan, at.row, at.group, 0)};
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++) {
        const head_tile tile = tile_of(a, at, consumer);
        const auto of_tile = [&](const view &tensor) {
            return offset_in(tensor, at.row, 0, tile.head) + tile.first_channel;
        };
        to.tiles[consumer] = {
            {}, of_tile(a.out), of_tile(a.dz), first_step(a.plan, at.row, tile.head), tile.channels};
        UNROLL
        for (int i = 0; i < INPUTS; i++)
            to.tiles[consumer].inputs[i] = of_tile(a.inputs[i]);
    }
    return to;
}

template <typename Element>
DEVICE global_tile<Element> rows_of(const view &tensor, int64_t offset, piece steps, int columns) {
    auto tile = steps_of<Element>(tensor, offset, steps.chunk_start(), steps.end, columns);
    tile.first_row = K_PACKED ? steps.begin % CHUNK : 0;
    return tile;
}

template <typename Tile>
DEVICE void load_rows(Tile &to, const view &tensor, int64_t offset, piece steps, int columns) {
    load_tile_async<WARPGROUP>(to, rows_of<const T>(tensor, offset, steps, columns), producer_thread());
}

DEVICE void load_piece(const sweep_arguments &a, const offsets &from, piece steps, stage &to) {
    if (steps.exists()) {
        UNROLL
        for (int i = 0; i < K_CONSUMERS * INPUTS; i++) {
            const auto &tile = from.tiles[i / INPUTS];
            load_rows(to.channels[i / INPUTS][i % INPUTS], a.inputs[i % INPUTS], tile.inputs[i % INPUTS],
                      steps, tile.channels);
        }
        load_rows(to.keys, a.keys, from.keys, steps, a.plan.row_states - a.first_state);
        if (a.has_output)
            load_rows(to.queries, a.queries, from.queries, steps, a.plan.row_states - a.first_state);
    }
}

DEVICE void load_tables(const sweep_arguments &a, const offsets &from, piece steps, chunk_tables &to) {
    if (!steps.exists())
        return;
    const uint32_t thread = producer_thread(), first = steps.chunk_start();
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++)
        if (thread < CHUNK / 2)
            cp_async<16>(to.steps[consumer] + 2 * thread,
                         a.plan.chunk_steps + from.tiles[consumer].steps + first + 2 * thread);
    const float *scores = a.plan.scores + from.scores + (uint64_t)first * (CHUNK_SCORES * SUMS / CHUNK);
    UNROLL
    for (uint32_t i = 0; i < CHUNK_SCORES * SUMS; i += 4 * WARPGROUP)
        if (a.has_output && i + 4 * thread < CHUNK_SCORES * SUMS)
            cp_async<16>(to.scores + i + 4 * thread, scores + i + 4 * thread);
}

/* Each thread stores the very vectors that it loads next, so no barrier stands between the two. */
DEVICE void store_piece(const sweep_arguments &a, const offsets &to, piece steps, const stage &from) {
    if (!steps.exists() || !a.has_output || (K_SLICED && !a.is_last_slice))
        return;
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++) {
        const auto &tile = to.tiles[consumer];
        store_tile<WARPGROUP>(rows_of<T>(a.out, tile.out, steps, tile.channels), from.channels[consumer][X],
                              producer_thread());
        if constexpr (K_OUTPUT == GATE_GRADIENTS)
            store_tile<WARPGROUP>(rows_of<T>(a.dz, tile.dz, steps, a.dz.data ? tile.channels : 0),
                                  from.channels[consumer][Z], producer_thread());
    }
}

/* ---- The weights. Each of the first warps makes one fragment of M, and the last makes the rest. ---- */

DEVICE void weigh_scores(const sweep_arguments &a, int warp, piece steps, const chunk_tables &from,
                         piece_weights (&to)[K_CONSUMERS]) {
    const int first_row = warp > 0 ? 16 : 0, first_column = warp > 1 ? 16 : 0;
    const accumulator scores = load_sums(from.scores + warp * SUMS);
    step rows[K_CONSUMERS][2], columns[K_CONSUMERS][4];
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++) {
        load_row_steps(rows[consumer], from.steps[consumer] + first_row);
        load_column_steps(columns[consumer], from.steps[consumer] + first_column);
    }
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++) {
        accumulator m;
        UNROLL
        for (int i = 0; i < 8; i++) {
            const int row = first_row + row_of(i), column = first_column + column_of(i);
            const step earlier = columns[consumer][own_column(i)];
            const float weighted = scores[i] * earlier.delta *
                                   fast_exp2(rows[consumer][own_row(i)].log_decay - earlier.log_decay);
            m[i] = column <= row && steps.holds(row) && steps.holds(column) ? weighted : 0;
        }
        const fragment<T> rounded = to_fragment<T>(m);
        store(to[consumer].m[warp][lane_id()], a.is_reverse ? transposed(rounded) : rounded);
    }
}

DEVICE void weigh_state(const sweep_arguments &a, piece steps, const chunk_tables &from,
                        piece_weights (&to)[K_CONSUMERS]) {
    const int lane = lane_id();
    UNROLL
    for (int consumer = 0; consumer < K_CONSUMERS; consumer++) {
        const step own = load_step(from.steps[consumer] + lane);
        const float last = from.steps[consumer][(steps.end - 1) & (CHUNK - 1)].log_decay;
        const float from_start = fast_exp2(own.log_decay),
                    to_end = own.delta * fast_exp2(last - own.log_decay);
        to[consumer].into_state[column_order(lane)] = !steps.holds(lane) ? 0
                                                      : a.is_reverse     ? from_start
                                                                         : to_end;
        to[consumer].from_state[row_order(lane)] = a.is_reverse ? to_end : from_start;
        if (lane == 0)
            to[consumer].decay = fast_exp2(last);
    }
}

/* Where a consumer's tile of the state starts among the first span's checkpoints and the final states. */
struct destinations {
    int64_t checkpoint, final;
    int channels;
};

DEVICE destinations destinations_of(const sweep_arguments &a, const place &at, int consumer) {
    const head_tile tile = tile_of(a, at, consumer);
    const bool has_final = a.final.data && at.entry >= 0 && at.segment == a.segments - 1;
    return {checkpoint_offset(a.plan, at.row, 0, tile.head) +
                (int64_t)tile.first_channel * a.plan.padded_states,
            has_final ? offset_in(a.final, at.entry, tile.head, tile.first_channel) : NOWHERE,
            tile.channels ? a.plan.width - tile.first_channel : 0};
}

DEVICE void describe_piece(const sweep_arguments &a, const place &at, const destinations &own, piece last,
                           piece steps, piece_weights &to) {
    const bool meets_checkpoint =
        a.is_reverse ? steps.end % SPAN == 0 || steps.end == at.end : steps.begin % SPAN == 0;
    to.destination = !steps.exists() ? own.final
                     : a.checkpoints && a.plan.padded_states && meets_checkpoint
                         ? own.checkpoint + checkpoint_offset(a.plan, 0, steps.begin / SPAN, 0)
                         : NOWHERE;
    to.begin = steps.begin;
    to.end = steps.end;
    to.channels = own.channels;
    const piece later = a.is_reverse ? last : steps;
    to.restarts = K_PACKED && later.exists() && later.begin == later.first &&
                  !(a.cu_seqlens.data && later.begin == at.begin);
}

DEVICE void produce(const sweep_arguments &a, const place &at, uint32_t producer_warp,
                    sweep_buffers &buffers) {
    const int warp = producer_warp % WARPS;
    const bool moves = K_PRODUCERS == 1 || producer_warp < WARPS, weighs = K_PRODUCERS == 1 || !moves;
    const offsets to = find_offsets(a, at);
    const int lane = lane_id();
    const destinations own = destinations_of(a, at, lane);
    /* The last piece, the consumers' piece, and those after it. The first is weighed in turn -1, and
     * multiplied in turn 0. */
    piece pieces[K_STAGES + 2];
    UNROLL
    for (piece &each : pieces)
        each = empty_piece(a, at);
    ROLLED
    for (int turn = -K_STAGES, full = K_STAGES - 1;; turn++) {
        const int spare = full;
        full = full + 1 < K_STAGES ? full + 1 : 0;
        UNROLL
        for (int i = 0; i < K_STAGES + 2; i++)
            pieces[i] = i <= K_STAGES ? pieces[i + 1] : next_piece(a, at, pieces[i]);
        if constexpr (K_STAGES > 1)
            cp_async_wait_group<K_STAGES - 2>();
        if (turn >= -1)
            sync_block();
        if (moves)
            store_piece(a, to, pieces[0], buffers.stages[spare]);
        if (turn >= 0 && !pieces[1].exists())
            return;
        if (moves)
            load_piece(a, to, pieces[K_STAGES], buffers.stages[spare]);
        if (weighs)
            load_tables(a, to, pieces[K_STAGES + 1], buffers.stages[spare].next);
        cp_async_commit_group();
        if constexpr (K_STAGES == 1) {
            cp_async_wait_group<0>();
            sync_block();
        }

        if (turn < -1 || !weighs)
            continue;
        const chunk_tables &tables = buffers.stages[full].next;
        auto &weights = buffers.weights[(turn + 1) & 1];
        if (warp == CHUNK_SCORES) {
            weigh_state(a, pieces[2], tables, weights);
            if (lane < K_CONSUMERS)
                describe_piece(a, at, own, pieces[1], pieces[2], weights[lane]);
        } else if (a.has_output) {
            weigh_scores(a, warp, pieces[2], tables, weights);
        }
    }
}
