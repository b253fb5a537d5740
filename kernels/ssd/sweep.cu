/* Runs the recurrence a chunk at a time, with the state S in registers from the first step to the last. With
 * l the steps' log_decay, l_end the chunk's last, and M[i, j] = scores[i, j] 2^(l[i] - l[j]) delta[j] for j
 * <= i:
 *
 *     y^T = (S queries^T) 2^l + x^T M^T + d x^T
 *     S  <- 2^l_end S + (x^T delta 2^(l_end - l)) keys
 *
 * where the queries are c and the keys b. K_REVERSE runs backwards in time, with dy for x, dS for S, and b
 * and c exchanged. The two weights then change places too, M is transposed, and y is dx.
 *
 * K_DTYPE    of x, b and c
 * K_STATES   the columns of S that this launch keeps. K_SLICED: other launches keep the rest, and add to y
 * K_OUTPUT   nothing, y, y silu(z), or dy and dz from dout
 * K_PACKED   sequences may start inside a row
 * K_STAGES   the chunks in shared memory
 * K_TEAMS    the most teams in a block
 *
 * A warp owns 16 channels of S, and a team of four warps 64 of one head. A block's teams are of one group,
 * and share its keys, queries and scores. */
#include "ssd/common.cuh"

typedef element<K_DTYPE> T;
constexpr int FRAGMENTS = K_STATES / 16, CHANNEL_TILES = K_OUTPUT == GATE_GRADIENTS ? 3
                                                         : K_OUTPUT == GATED_OUTPUT ? 2
                                                                                    : 1;

struct group_stage {
    shared_tile<T, CHUNK, K_STATES> keys, queries;
    float scores[CHUNK_SCORES * SUMS];
};

struct team_stage {
    shared_tile<T, CHUNK, TEAM_WIDTH>
        tiles[CHANNEL_TILES]; /* results replace inputs: out or dy in X, dz in Z */
    step steps[CHUNK];
};

/* What a thread works on. */
struct place {
    int entry; /* of the initial and final states; -1 for steps in no sequence of cu_seqlens */
    int row, begin, end, group, head;
    int team_channel, warp_channel; /* the team's first in the head, and the warp's first in the team */
    int channels; /* of the head's rows from the team's first on; 0 if the block has more teams than heads are
                     left */
};

DEVICE place find_place(const sweep_arguments &a) {
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int team =
        take_index(block, a.group_blocks) * (blockDim.x / TEAM_THREADS) + threadIdx.x / TEAM_THREADS;
    const int group = take_index(block, plan.groups), head = team / a.head_teams;
    place at = {(int)block,
                (int)block,
                0,
                plan.length,
                group,
                group * plan.group_heads + head,
                team % a.head_teams * TEAM_WIDTH,
                (int)(threadIdx.x % TEAM_THREADS / WARP * 16),
                0};
    at.channels = head < plan.group_heads ? plan.row_width - at.team_channel : 0;
    if (K_PACKED && a.cu_seqlens.data) {
        const auto bound = [&](int i) {
            return (int)max(0ll, min(read_integer(a.cu_seqlens, i), (int64_t)plan.length));
        };
        const int sequence = (int)block - 1;
        at.entry = sequence < a.sequences ? sequence : -1;
        at.row = 0;
        at.begin = sequence >= 0 ? bound(sequence) : 0;
        at.end = sequence < a.sequences ? bound(sequence + 1) : plan.length;
    }
    return at;
}

/* The steps of one chunk that are of one sequence. The rest of the chunk is loaded as zeros, not multiplied
 * by zero: it may hold a NaN. */
struct piece {
    int begin, end;
    int first, limit; /* the extent of its sequence, counted in the row */

    DEVICE bool exists() const {
        return begin < end;
    }
    DEVICE int chunk_start() const {
        return begin & ~(CHUNK - 1);
    }
    DEVICE bool holds(int step_in_chunk) const {
        return !K_PACKED || (uint32_t)(step_in_chunk - begin % CHUNK) < (uint32_t)(end - begin);
    }
};

DEVICE piece after(const scan_plan &plan, const place &at, piece last) {
    const int t = K_REVERSE ? last.begin - 1 : last.end, chunk_start = t & ~(CHUNK - 1),
              span_start = t & ~(SPAN - 1);
    piece next = {K_REVERSE ? max(chunk_start, 0) : t, K_REVERSE ? t + 1 : min(chunk_start + CHUNK, at.end),
                  last.first, last.limit};
    if (K_PACKED && next.exists()) {
        if (K_REVERSE ? t < last.first || t % SPAN == SPAN - 1 : t >= last.limit) {
            const extent own = extent_of(plan, at.row, t);
            next.first = span_start + own.first;
            next.limit = span_start + own.end;
        }
        next.begin = max(next.begin, next.first);
        next.end = min(next.end, next.limit);
    }
    return next;
}

/* Where the thread's head or group starts in each tensor and table. */
struct offsets {
    int64_t inputs[CHANNEL_TILES], out, dz, keys, queries, steps, scores;
};

DEVICE offsets find_offsets(const sweep_arguments &a, const place &at) {
    const auto of_team = [&](const view &tensor) {
        return computed_once(offset_in(tensor, at.row, 0, at.head) + at.team_channel);
    };
    const auto of_group = [&](const view &tensor) {
        return offset_in(tensor, at.row, 0, at.group) + a.first_state;
    };
    const uint32_t thread = threadIdx.x % TEAM_THREADS;
    offsets to = {{},
                  of_team(a.out),
                  K_OUTPUT == GATE_GRADIENTS ? of_team(a.dz) : 0,
                  of_group(a.keys),
                  of_group(a.queries),
                  computed_once(first_step(a.plan, at.row, at.head) + 2 * thread),
                  scores_offset(a.plan, at.row, at.group, 0)};
    UNROLL
    for (int i = 0; i < CHANNEL_TILES; i++)
        to.inputs[i] = of_team(a.inputs[i]);
    return to;
}

template <typename Element>
DEVICE global_tile<Element> rows_of(const view &tensor, int64_t offset, piece steps, int columns) {
    auto tile = steps_of<Element>(tensor, offset, steps.chunk_start(), steps.end, columns);
    tile.first_row = K_PACKED ? steps.begin % CHUNK : 0;
    return tile;
}

DEVICE void load_piece(const sweep_arguments &a, const place &at, const offsets &to, piece steps,
                       group_stage &group, team_stage &team) {
    const uint32_t thread = threadIdx.x % TEAM_THREADS, first = steps.chunk_start();
    const int states = a.plan.row_states - a.first_state;
    UNROLL
    for (int i = 0; i < CHANNEL_TILES; i++)
        load_tile_async<TEAM_THREADS>(
            team.tiles[i], rows_of<const T>(a.inputs[i], to.inputs[i], steps, at.channels), thread);
    if (thread < CHUNK / 2 && at.channels)
        cp_async<16>(team.steps + 2 * thread, a.plan.chunk_steps + to.steps + first);
    if (threadIdx.x >= TEAM_THREADS)
        return;
    load_tile_async<TEAM_THREADS>(group.keys, rows_of<const T>(a.keys, to.keys, steps, states), thread);
    if constexpr (K_OUTPUT != NO_OUTPUT) {
        load_tile_async<TEAM_THREADS>(group.queries, rows_of<const T>(a.queries, to.queries, steps, states),
                                      thread);
        const float *scores = a.plan.scores + to.scores + (uint64_t)first * (CHUNK_SCORES * SUMS / CHUNK);
        UNROLL
        for (int i = 0; i < CHUNK_SCORES * SUMS; i += 4 * TEAM_THREADS)
            if (i + 4 * thread < CHUNK_SCORES * SUMS)
                cp_async<16>(group.scores + i + 4 * thread, scores + i + 4 * thread);
    }
}

/* Each thread stores the very vectors that it loads next, so no barrier stands between the two. */
DEVICE void store_piece(const sweep_arguments &a, const place &at, const offsets &to, piece steps,
                        const team_stage &team) {
    const uint32_t thread = threadIdx.x % TEAM_THREADS;
    if (K_OUTPUT == NO_OUTPUT || (K_SLICED && !a.is_last_slice))
        return;
    store_tile<TEAM_THREADS>(rows_of<T>(a.out, to.out, steps, at.channels), team.tiles[X], thread);
    if constexpr (K_OUTPUT == GATE_GRADIENTS)
        store_tile<TEAM_THREADS>(rows_of<T>(a.dz, to.dz, steps, a.dz.data ? at.channels : 0), team.tiles[Z],
                                 thread);
}

/* ---- The state ---- */

typedef accumulator warp_state[FRAGMENTS];

DEVICE int channel_of(const place &at, int i) {
    return at.team_channel + at.warp_channel + row_of(i);
}

/* Calls move(two neighbours in registers, the same two in `tensor`) for those that it has. */
template <typename Move>
DEVICE void for_each_pair(const sweep_arguments &a, const place &at, const view &tensor, warp_state &state,
                          Move move) {
    if (!tensor.data || at.entry < 0 || !at.channels)
        return;
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        const int column = a.first_state + column_of(i);
        float *first =
            (float *)tensor.data + offset_in(tensor, at.entry, at.head, channel_of(at, i)) + column;
        UNROLL
        for (int k = 0; k < FRAGMENTS; k++)
            if (channel_of(at, i) < a.plan.width && column + 16 * k < a.plan.row_states)
                move(&state[k][i], *(float2 *)(first + 16 * k));
    }
}

DEVICE void clear(warp_state &state) {
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++)
        state[k] = {};
}

/* Lanes of 16-bit pairs first trade one with their neighbour, so that each store fills whole sectors. */
DEVICE void store_checkpoint(const sweep_arguments &a, const place &at, int span, const warp_state &state) {
    const bool is_odd = lane_id() % 2;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int channel = channel_of(at, 2 * half);
        T *row = (T *)a.checkpoints + checkpoint_offset(a.plan, at.row, span, at.head) +
                 (int64_t)channel * a.plan.padded_states + a.first_state;
        UNROLL
        for (int k = 0; k < FRAGMENTS; k++) {
            const bool exists =
                channel < a.plan.width && (!K_SLICED || a.first_state + 16 * k < a.plan.padded_states);
            const fragment<T> own = to_fragment<T>(state[k]);
            if constexpr (sizeof(T) == 2) {
                const uint32_t left = own.words[half], right = own.words[half + 2];
                const uint32_t traded = __shfl_xor_sync(ALL_LANES, is_odd ? left : right, 1);
                if (exists)
                    *(uint2 *)(row + 16 * k + (is_odd ? 6 : 0) + column_of(0)) = {is_odd ? traded : left,
                                                                                  is_odd ? right : traded};
            } else if (exists) {
                UNROLL
                for (int i = 2 * half; i < 8; i += 4)
                    store(row + 16 * k + column_of(i), pack<T, 2>(&state[k].values[i]));
            }
        }
    }
}

/* ---- One piece ---- */

/* y^T += x^T M^T, or x^T M. */
DEVICE void add_own_steps(accumulator (&y)[2], const fragment<T> (&x)[2], const step (&columns)[2][4],
                          piece steps, const group_stage &group, const team_stage &team) {
    UNROLL
    for (int later = 0; later < 2; later++) {
        step rows[2];
        load_row_steps(rows, team.steps + 16 * later);
        UNROLL
        for (int earlier = 0; earlier <= later; earlier++) {
            accumulator m = load_sums(group.scores + in_triangle(later, earlier) * SUMS);
            UNROLL
            for (int i = 0; i < 8; i++) {
                const step from = columns[earlier][own_column(i)];
                const int below =
                    2 * (later - earlier) + own_row(i) - i / 4; /* the diagonal, in 8 x 8 quarters */
                const bool counts = (below > 0 || (below == 0 && column_of(i) <= row_of(i))) &&
                                    steps.holds(16 * later + row_of(i)) &&
                                    steps.holds(16 * earlier + column_of(i));
                const float weighted =
                    m[i] * from.delta * fast_exp2(rows[own_row(i)].log_decay - from.log_decay);
                m[i] = counts ? weighted : 0;
            }
            if constexpr (K_REVERSE)
                mma(y[earlier], x[later], transposed(to_fragment<T>(m)));
            else
                mma(y[later], x[earlier], to_fragment<T>(m));
        }
    }
}

/* False if a later slice will finish y. */
DEVICE bool join_slices(const sweep_arguments &a, const place &at, piece steps, accumulator (&y)[2]) {
    UNROLL
    for (int i = 0; i < 16; i++) {
        const int channel = channel_of(at, i % 8), t = i / 8 * 16 + column_of(i % 8);
        float *carry = a.carry + first_step(a.plan, at.row, at.head) * a.plan.width +
                       (int64_t)channel * a.plan.pitch + steps.chunk_start() + t;
        if (channel >= a.plan.width || !steps.holds(t))
            continue;
        y[i / 8][i % 8] += a.first_state ? *carry : 0;
        if (!a.is_last_slice)
            *carry = y[i / 8][i % 8];
    }
    return a.is_last_slice;
}

/* Puts the results for 16 steps where the warp's inputs were. */
DEVICE void emit(team_stage &team, int first, int channel, accumulator y) {
    if constexpr (K_OUTPUT == GATED_OUTPUT) {
        const fragment<T> z = load_a_transposed(team.tiles[Z], first, channel);
        UNROLL
        for (int i = 0; i < 8; i++)
            y[i] *= item(z, i) * sigmoid(item(z, i));
    } else if constexpr (K_OUTPUT == GATE_GRADIENTS) {
        const fragment<T> z = load_a_transposed(team.tiles[Z], first, channel),
                          dout = load_a_transposed(team.tiles[DOUT], first, channel);
        accumulator dz;
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float open = sigmoid(item(z, i)), passed = item(dout, i) * open;
            dz[i] = passed * y[i] * (1 + item(z, i) * (1 - open));
            y[i] = passed * item(z, i);
        }
        __syncwarp();
        store_transposed(team.tiles[Z], first, channel, to_fragment<T>(dz));
    }
    store_transposed(team.tiles[X], first, channel, to_fragment<T>(y));
}

DEVICE void run_piece(const sweep_arguments &a, const place &at, piece steps, const float (&d)[2],
                      warp_state &state, const group_stage &group, team_stage &team) {
    const float log_decay = team.steps[(steps.end - 1) % CHUNK].log_decay, decay = fast_exp2(log_decay);
    const auto weight = [&](step of, bool is_to_end) {
        return is_to_end ? of.delta * fast_exp2(log_decay - of.log_decay) : fast_exp2(of.log_decay);
    };
    step columns[2][4];
    fragment<T> x[2], inputs[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        load_column_steps(columns[half], team.steps + 16 * half);
        x[half] = load_a_transposed(team.tiles[X], 16 * half, at.warp_channel);
        accumulator weighted;
        UNROLL
        for (int i = 0; i < 8; i++)
            weighted[i] = item(x[half], i) * (steps.holds(16 * half + column_of(i))
                                                  ? weight(columns[half][own_column(i)], !K_REVERSE)
                                                  : 0);
        inputs[half] = to_fragment<T>(weighted);
    }

    accumulator y[2] = {};
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++) {
        if constexpr (K_OUTPUT != NO_OUTPUT) {
            const fragment<T> before = to_fragment<T>(state[k]);
            UNROLL
            for (int half = 0; half < 2; half++)
                mma(y[half], before, load_b(group.queries, 16 * half, 16 * k));
        }
        UNROLL
        for (int i = 0; i < 8; i++)
            state[k][i] *= decay;
        UNROLL
        for (int half = 0; half < 2; half++)
            mma(state[k], inputs[half], load_b_transposed(group.keys, 16 * half, 16 * k));
    }
    if constexpr (K_OUTPUT != NO_OUTPUT) {
        UNROLL
        for (int i = 0; i < 16; i++)
            y[i / 8][i % 8] *= weight(columns[i / 8][own_column(i % 8)], K_REVERSE);
        if (K_SLICED && !join_slices(a, at, steps, y))
            return;
        add_own_steps(y, x, columns, steps, group, team);
        __syncwarp();
        UNROLL
        for (int half = 0; half < 2; half++) {
            UNROLL
            for (int i = 0; i < 8; i++)
                y[half][i] += d[own_row(i)] * item(x[half], i);
            emit(team, 16 * half, at.warp_channel, y[half]);
        }
    }
}

KERNEL(K_TEAMS *TEAM_THREADS, 1) ssd_sweep(const __grid_constant__ sweep_arguments a) {
    DYNAMIC_SHARED(group_stage, groups);
    team_stage *teams = (team_stage *)(groups + K_STAGES) + threadIdx.x / TEAM_THREADS * K_STAGES;
    const scan_plan &plan = a.plan;
    const place at = find_place(a);
    const bool has_channels = at.warp_channel < at.channels;
    const offsets to = find_offsets(a, at);
    const int edge = K_REVERSE ? at.end : at.begin;
    piece done = {edge, edge, edge, edge}, current = after(plan, at, done), ahead = current;
    UNROLL
    for (int stage = 0; stage < K_STAGES - 1; stage++) {
        if (ahead.exists())
            load_piece(a, at, to, ahead, groups[stage], teams[stage]);
        cp_async_commit_group();
        ahead = after(plan, at, ahead);
    }

    float d[2];
    UNROLL
    for (int i = 0; i < 2; i++)
        d[i] = has_channels && channel_of(at, 2 * i) < plan.width
                   ? read_float(a.d, at.head, channel_of(at, 2 * i))
                   : 0;
    warp_state state = {};
    for_each_pair(a, at, a.initial, state,
                  [](float *own, float2 given) { own[0] = given.x, own[1] = given.y; });

    ROLLED
    for (int stage = 0, spare = K_STAGES - 1;; spare = stage, stage = stage + 1 < K_STAGES ? stage + 1 : 0) {
        if constexpr (K_STAGES > 1)
            cp_async_wait_group<K_STAGES - 2>();
        __syncthreads();
        if (done.exists())
            store_piece(a, at, to, done, teams[spare]);
        if (!current.exists())
            break;
        if (ahead.exists())
            load_piece(a, at, to, ahead, groups[spare], teams[spare]);
        cp_async_commit_group();
        ahead = after(plan, at, ahead);
        if constexpr (K_STAGES == 1) {
            cp_async_wait_group<0>();
            __syncthreads();
        }

        const bool restarts =
            K_PACKED && current.begin == current.first && !(a.cu_seqlens.data && current.begin == at.begin);
        if (restarts && !K_REVERSE)
            clear(state);
        if (has_channels) {
            if (a.checkpoints &&
                (K_REVERSE ? current.end % SPAN == 0 || current.end == at.end : current.begin % SPAN == 0))
                store_checkpoint(a, at, current.begin / SPAN, state);
            run_piece(a, at, current, d, state, groups[stage], teams[stage]);
        }
        if (restarts && K_REVERSE)
            clear(state);
        done = current;
        current = after(plan, at, current);
    }
    admit_later_kernels();
    for_each_pair(a, at, a.final, state, [](const float *own, float2 &wanted) { wanted = {own[0], own[1]}; });
}
