/* s[t] = exp(dt[t] A) s[t-1] + dt[t] u[t] B[t];  y[t] = C[t] . s[t] + D u[t];  out = y silu(z).
 *
 * For each state in turn, a lane scans its own steps, the lanes combine their results with shuffles, and each
 * scans its steps again from the state that enters them. There is no barrier between states. block.cuh says
 * who owns which elements.
 *
 * K_OUT_DTYPE   of out and y */
#include "ssm/states.cuh"
#include "ssm/tiles.cuh"

typedef element<K_OUT_DTYPE> out_type;

constexpr int TILE_CHUNKS = TILE / CHECKPOINT_STEPS, CHUNK_LANES = CHECKPOINT_STEPS / STEPS;

/* The thread's steps of one channel. */
struct channel_steps {
    float dt[STEPS], dt_u[STEPS], y[STEPS], dt_sum;
    run<T> z;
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

DEVICE void scan_state(const forward_tables &tables, int n, const run<float> &B, const run<float> &C,
                       channel_steps *mine) {
    float ends[CHANNELS];
    UNROLL
    for (int k = 0; k < CHANNELS; k++) {
        channel_steps &at = mine[k];
        const float rate = tables.rates.mine(k, n), carry = tables.carries().mine(k, n);
        float decay[STEPS], input[STEPS], s = my_lane() == 0 ? carry : 0.0f;
        UNROLL
        for (int i = 0; i < STEPS; i++) {
            decay[i] = fast_exp2(at.dt[i] * rate);
            input[i] = at.dt_u[i] * B[i];
            s = fmaf(decay[i], s, input[i]);
        }
        ends[k] = scan_lanes<FORWARDS>(fast_exp2(at.dt_sum * rate), s);
        s = from_lane_before<FORWARDS>(ends[k]);
        s = my_lane() == 0 ? carry : s;
        UNROLL
        for (int i = 0; i < STEPS; i++) {
            s = fmaf(decay[i], s, input[i]);
            at.y[i] = fmaf(C[i], s, at.y[i]);
        }
    }
    __syncwarp();
    UNROLL
    for (int k = 0; k < CHANNELS; k++)
        if (tables.my_end >= 0)
            state_table{tables.rates.data, tables.my_end}.mine(k, n) = ends[k];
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

DEVICE void save_states(const scan_block &block, const forward_tables &tables, int tile, int first_state) {
    const scan_arguments &a = block.a;
    if (a.checkpoints.data)
        for_each_entry<true>(block, first_state, [&](int channel, int n, bool exists) {
            UNROLL
            for (int chunk = 0; chunk < TILE_CHUNKS; chunk++)
                if (exists && chunk * CHECKPOINT_STEPS < block.end - tile)
                    checkpoint(block, tile / CHECKPOINT_STEPS + chunk, channel, first_state + n) =
                        tables.ends(chunk)(channel, n);
        });
    const bool is_last_tile = tile == block.last_tile();
    if (is_last_tile ? block.segment == a.segments - 1 : K_MORE_STATES)
        for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
            const float s = tables.carries()(channel, n);
            if (exists && is_last_tile)
                write_element(a.last_state, state_offset(a.last_state, block, channel, first_state + n), s);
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
                checkpoint(block, chunk, i / a.states, i % a.states) = 0;
}

KERNEL(THREADS, K_MIN_BLOCKS) ssm_forward(const __grid_constant__ scan_arguments a) {
    await_earlier_kernels();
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
    };
    if (K_AHEAD >= 2)
        fetch(block.begin);
    if (K_AHEAD >= 3 && !K_MORE_STATES)
        fetch_weights(block.begin, 0);
    float D[CHANNELS], bias[CHANNELS];
    UNROLL
    for (int k = 0; k < CHANNELS; k++)
        D[k] = my_D(block, k), bias[k] = my_bias(block, k);
    if (!K_MORE_STATES)
        load_tables(block, tables, block.begin, 0);

    ROLLED
    for (int tile = block.begin; tile <= block.last_tile(); tile += TILE) {
        if (K_AHEAD < 2)
            fetch(tile);
        if (K_AHEAD < 3 || K_MORE_STATES)
            fetch_weights(tile, 0);
        if (K_AHEAD == 1) {
            u.prefetch(tile + TILE);
            delta.prefetch(tile + TILE);
            z.prefetch(tile + TILE);
        }
        if (K_MORE_STATES)
            load_tables(block, tables, tile, 0);
        u.stage(), delta.stage(), z.stage(), B.stage(), C.stage();
        __syncthreads();

        channel_steps mine[CHANNELS];
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            const run<T> my_u = u.my_run(k);
            mine[k].z = z.my_run(k);
            mine[k].dt_sum = find_time_steps(delta.my_run(k), bias[k], block.end - tile, mine[k].dt);
            UNROLL
            for (int i = 0; i < STEPS; i++) {
                mine[k].dt_u[i] = mine[k].dt[i] * my_u[i];
                mine[k].y[i] = D[k] * my_u[i];
            }
        }
        if (K_AHEAD >= 2)
            fetch(tile + TILE);
        if (K_AHEAD >= 3 && !K_MORE_STATES)
            fetch_weights(tile + TILE, 0);

        for (int first_state = 0;;) {
            const int count = block.states_from(first_state);
#pragma unroll(K_UNROLL + 0)
            for (int n = 0; n < count; n++)
                scan_state(tables, n, B.my_run(n), C.my_run(n), mine);
            __syncthreads();
            save_states(block, tables, tile, first_state);
            first_state += STATES;
            if (!K_MORE_STATES || first_state >= a.states)
                break;
            fetch_weights(tile, first_state);
            load_tables(block, tables, tile, first_state);
            B.stage(), C.stage();
            __syncthreads();
        }

        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            y.put(tile, k, mine[k].y);
            UNROLL
            for (int i = 0; i < STEPS; i++)
                mine[k].y[i] *= K_Z ? silu(mine[k].z[i]) : 1.0f;
            out.put(tile, k, mine[k].y);
        }
        if (out.IS_STAGED || y.IS_STAGED) {
            __syncthreads();
            out.flush(tile), y.flush(tile);
            __syncthreads();
        }
    }

    out.clear_outside();
    y.clear_outside();
    clear_spare_checkpoints(block);
}
