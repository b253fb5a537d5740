/* s[t] = exp(dt[t] A) s[t-1] + dt[t] u[t] B[t];  y[t] = C[t] . s[t] + D u[t];  out = y silu(z).
 *
 * For each state, a lane scans its own steps and the lanes combine their results with shuffles. In a second
 * pass, each scans its steps again from the state that enters them. There is no barrier between states.
 * block.cuh says who owns which elements.
 *
 * K_OUT_DTYPE   of out and y */
#include "ssm/states.cuh"
#include "ssm/tiles.cuh"

static_assert(CHANNELS == 1, "a thread has one channel");
typedef element<K_OUT_DTYPE> out_type;

constexpr int TILE_CHUNKS = TILE / CHECKPOINT_STEPS, CHUNK_LANES = CHECKPOINT_STEPS / STEPS;

/* One state leaves the scan bound by memory, with registers to spare: the next tile waits in them. With more
 * states, it waits in L2. */
constexpr bool LOADS_AHEAD = STATES == 1;

/* The thread's steps of its channel. */
struct channel_steps {
    float dt[STEPS], dt_u[STEPS], y[STEPS], dt_sum;
};

/* `ends` is the state after each chunk of the tile. The last chunk's enters the next tile. */
struct forward_tables {
    static constexpr int BYTES = (1 + TILE_CHUNKS) * state_table::BYTES;
    state_table rates;
    int my_end; /* where the thread leaves its last state, or -1 if its steps end no chunk */

    DEVICE forward_tables(shared_arena &arena) : rates{arena.take<float>(BYTES), my_table_row()} {
        const int chunk = my_lane() / CHUNK_LANES;
        my_end = pinned(
            (my_lane() + 1) % CHUNK_LANES ? -1 : rates.my_row + (1 + chunk) * (state_table::BYTES / 4));
    }

    DEVICE state_table ends(int chunk) const {
        return {rates.data + (1 + chunk) * (state_table::BYTES / 4), rates.my_row};
    }
    DEVICE state_table carries() const {
        return ends(TILE_CHUNKS - 1);
    }
};

/* One state over the thread's steps: what its second pass needs, and the state after them. */
struct scanned_state {
    float decay[STEPS], input[STEPS], entering, end;
};

DEVICE scanned_state first_pass(const forward_tables &tables, int n, const run<weight_type> &B,
                                const channel_steps &mine) {
    const float rate = tables.rates.mine(0, n), carry = tables.carries().mine(0, n);
    scanned_state state;
    float s = my_lane() == 0 ? carry : 0.0f;
    UNROLL
    for (int i = 0; i < STEPS; i++) {
        state.decay[i] = fast_exp2(mine.dt[i] * rate);
        state.input[i] = mine.dt_u[i] * B[i];
        s = fmaf(state.decay[i], s, state.input[i]);
    }
    state.end = scan_lanes<FORWARDS>(fast_exp2(mine.dt_sum * rate), s);
    s = from_lane_before<FORWARDS>(state.end);
    state.entering = my_lane() == 0 ? carry : s;
    return state;
}

DEVICE void second_pass(const forward_tables &tables, int n, const run<weight_type> &C,
                        const scanned_state &state, channel_steps &mine) {
    float s = state.entering;
    UNROLL
    for (int i = 0; i < STEPS; i++) {
        s = fmaf(state.decay[i], s, state.input[i]);
        mine.y[i] = fmaf(C[i], s, mine.y[i]);
    }
    __syncwarp();
    if (tables.my_end >= 0)
        state_table{tables.rates.data, tables.my_end}.mine(0, n) = state.end;
}

/* A whole warp's scan is a long chain of shuffles, so it takes two states at once. */
constexpr int STATES_AT_ONCE = LANES == WARP && STATES > 1 ? 2 : 1;
constexpr int UNROLLED_STATES = LANES == WARP || STATES < 4 ? STATES_AT_ONCE : 4;

/* The branches between unrolled states keep the compiler from overlapping more than the registers hold. */
DEVICE void scan_states(const forward_tables &tables, const weight_tiles<K_B> &B, const weight_tiles<K_C> &C,
                        int count, channel_steps &mine) {
    ROLLED
    for (int first = 0; first < count; first += UNROLLED_STATES) {
        UNROLL
        for (int offset = 0; offset < UNROLLED_STATES; offset += STATES_AT_ONCE) {
            const int n = first + offset;
            if (offset && n >= count)
                continue;
            scanned_state states[STATES_AT_ONCE];
            UNROLL
            for (int j = 0; j < STATES_AT_ONCE; j++)
                states[j] = first_pass(tables, n + j, B.my_run(n + j), mine);
            UNROLL
            for (int j = 0; j < STATES_AT_ONCE; j++)
                second_pass(tables, n + j, C.my_run(n + j), states[j], mine);
        }
    }
}

DEVICE void load_tables(const scan_block &block, const forward_tables &tables, int tile, int first_state) {
    const scan_arguments &a = block.a;
    for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
        const int state = first_state + n;
        const float rate = tables.rates(channel, n) = exists ? rate_of(block, channel, state) : 0;
        tables.carries()(channel, n) =
            !exists ? 0
            : K_MORE_STATES && tile > block.begin
                ? a.carries[block.scratch_row(block.segment, channel) * a.states + state]
                : entering_segment<FORWARDS>(block, a.initial_state, channel, state, rate);
    });
}

DEVICE void save_checkpoints(const scan_block &block, const forward_tables &tables, int tile,
                             int first_state) {
    const my_checkpoints checkpoints(block);
    UNROLL
    for (int chunk = 0; chunk < TILE_CHUNKS; chunk++)
        for_each_entry<true>(block, first_state, [&](int channel, int n, bool exists) {
            float *address = checkpoints.at((uint32_t)tile / CHECKPOINT_STEPS + chunk, channel, first_state);
            const float s = tables.ends(chunk)(channel, n);
            if (exists & (chunk * CHECKPOINT_STEPS < block.end - tile))
                *address = s;
        });
}

DEVICE void save_carries(const scan_block &block, const forward_tables &tables, int tile, int first_state) {
    const scan_arguments &a = block.a;
    const bool is_last_tile = tile == block.last_tile();
    if (!is_last_tile || block.segment == a.segments.value - 1)
        for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
            const float s = tables.carries()(channel, n);
            if (exists && is_last_tile)
                store_state(a.last_state, block, channel, first_state + n, s);
            else if (exists)
                a.carries[block.scratch_row(block.segment, channel) * a.states + first_state + n] = s;
        });
}

/* A packed sequence clears the checkpoints between its own and the next one's; the first, those before it
 * too. */
DEVICE void clear_spare_checkpoints(const scan_block &block) {
    const scan_arguments &a = block.a;
    if (!K_PACKED || !a.checkpoints.data || block.segment > 0)
        return;
    const int next = block.sequence == a.sequences - 1
                         ? a.chunks
                         : FIRST_PACKED_CHUNK(block.sequence + 1, block.origin + block.length);
    for (int chunk = block.sequence ? 0 : -block.first_chunk; chunk < next - block.first_chunk; chunk++)
        if (chunk < 0 || chunk * (int64_t)CHECKPOINT_STEPS >= block.length)
            for (int i = threadIdx.x; i < block.channels * a.states; i += THREADS)
                ((float *)a.checkpoints.data)[checkpoint_offset(block, chunk, i / a.states, i % a.states)] =
                    0;
}

KERNEL(THREADS, K_MIN_BLOCKS) ssm_forward(const __grid_constant__ scan_arguments a) {
    admit_later_kernels();
    const scan_block block(a);
    DYNAMIC_SHARED(char, memory);
    shared_arena inputs = {memory};
    const forward_tables tables(inputs);
    weight_tiles<K_B> B(block, a.B, inputs);
    weight_tiles<K_C> C(block, a.C, inputs);
    shared_arena outputs = inputs;
    channel_tiles<T, K_U> u(block, a.u, inputs);
    channel_tiles<delta_type, K_DELTA, K_SHARED_DELTA> delta(block, a.delta, inputs);
    channel_tiles<T, K_Z> z(block, a.z, inputs);
    const channel_tiles<out_type, K_OUT> out(block, a.out, outputs);
    const channel_tiles<out_type, K_Y> y(block, a.y, outputs);

    const auto fetch_weights = [&](int tile, int first_state) {
        B.fetch(tile, first_state);
        C.fetch(tile, first_state);
    };
    const auto fetch = [&](int tile) {
        u.fetch(tile);
        delta.fetch(tile);
        z.fetch(tile);
        fetch_weights(tile, 0);
    };
    const auto prefetch = [&](int tile) { u.prefetch(tile), delta.prefetch(tile), z.prefetch(tile); };
    if (LOADS_AHEAD)
        fetch(block.begin);
    else
        prefetch(block.begin);
    const float D = my_D(block, 0), bias = my_bias(block, 0);
    if (!K_MORE_STATES)
        load_tables(block, tables, block.begin, 0);

    ROLLED
    for (int tile = block.begin; tile <= block.last_tile(); tile += TILE) {
        if (!LOADS_AHEAD) {
            fetch(tile);
            prefetch(tile + TILE);
        }
        if (K_MORE_STATES)
            load_tables(block, tables, tile, 0);
        u.stage(), delta.stage(), z.stage(), B.stage(), C.stage();
        __syncthreads();

        const run<T> my_u = u.my_run(0), my_z = z.my_run(0);
        channel_steps mine;
        mine.dt_sum = find_time_steps(delta.my_run(0), bias, block.end - tile, mine.dt);
        UNROLL
        for (int i = 0; i < STEPS; i++) {
            mine.dt_u[i] = mine.dt[i] * my_u[i];
            mine.y[i] = D * my_u[i];
        }
        if (LOADS_AHEAD)
            fetch(tile + TILE);

        for (int first_state = 0;;) {
            scan_states(tables, B, C, block.states_from(first_state), mine);
            __syncthreads();
            if (a.checkpoints.data)
                save_checkpoints(block, tables, tile, first_state);
            if (K_MORE_STATES)
                save_carries(block, tables, tile, first_state);
            first_state += STATES;
            if (!K_MORE_STATES || first_state >= a.states)
                break;
            fetch_weights(tile, first_state);
            load_tables(block, tables, tile, first_state);
            B.stage(), C.stage();
            __syncthreads();
        }

        y.put(tile, 0, mine.y);
        UNROLL
        for (int i = 0; i < STEPS; i++)
            mine.y[i] *= K_Z ? silu(my_z[i]) : 1.0f;
        out.put(tile, 0, mine.y);
        if (out.IS_STAGED || y.IS_STAGED) {
            __syncthreads();
            out.flush(tile), y.flush(tile);
            __syncthreads();
        }
    }

    if (!K_MORE_STATES)
        save_carries(block, tables, block.last_tile(), 0);
    out.clear_outside();
    y.clear_outside();
    clear_spare_checkpoints(block);
}
