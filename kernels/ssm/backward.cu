/* The gradients of forward.cu. With decay[t] = exp(dt[t] A) and dy = dout silu(z), for each state:
 *
 *   ds[t] = C[t] dy[t] + decay[t+1] ds[t+1]          w[t] = ds[t] decay[t] s[t-1]
 *   du = dt sum(ds B) + D dy      ddt = u sum(ds B) + sum(w A)      dA = sum(w dt)
 *   dB = sum(ds dt u)             dC = sum(s dy)
 *
 * Tiles go from last to first, and each rebuilds its states, and y, from a checkpoint. dB and dC are summed
 * over the block's channels in shared memory. Every sum across blocks is left as partial sums. block.cuh says
 * who owns which elements.
 *
 * K_OUT_DTYPE   of dout and out */
#include "ssm/states.cuh"
#include "ssm/tiles.cuh"

typedef element<K_OUT_DTYPE> out_type;
/* Where channels share delta, each writes its own gradient to scratch. */
typedef either<K_SHARED_DELTA, float, delta_type> ddelta_type;

/* The thread's steps of one channel. ds_B and w_rate are sums over the states. */
struct channel_steps {
    float dt[STEPS], dt_u[STEPS], dy[STEPS], y[STEPS], ds_B[STEPS], w_rate[STEPS], dt_sum;
    run<T> u, z;
    run<out_type> dout;
};

/* Sums over time, for each channel: dA in a row for each state, then dD and dbias. A thread has one float of
 * each row in shared memory. Of the lanes that span a tile, half keep the first channel's and half the
 * second's, so adding takes one shuffle and no register. */
struct running_sums {
    static constexpr int D_ROW = STATES, BIAS_ROW = STATES + 1, HALF = LANES / 2, PITCH = THREADS + 1;
    static constexpr int BYTES = RUNNING_SUMS_BYTES(THREADS, STATES);
    static_assert(CHANNELS == 2, "each half of the lanes keeps one channel");
    float *shared;

    DEVICE void add(int row, const float (&values)[CHANNELS]) const {
        const bool is_second = my_lane() >= HALF;
        const float kept = is_second ? values[1] : values[0], sent = is_second ? values[0] : values[1];
        shared[row * PITCH + threadIdx.x] += kept + __shfl_xor_sync(ALL_LANES, sent, WARP / 2);
    }

    /* These are for any channel of the block, and need a barrier between them and add(). */
    DEVICE float &part(int channel, int row, int lane) const {
        const int k = channel / (THREADS / LANES), set = channel % (THREADS / LANES);
        const int thread = set / LANE_STRIDE * WARP + (k * HALF + lane) * LANE_STRIDE + set % LANE_STRIDE;
        return shared[row * PITCH + thread];
    }
    DEVICE void start(int channel, int row, float value) const {
        UNROLL
        for (int lane = 0; lane < HALF; lane++)
            part(channel, row, lane) = lane ? 0 : value;
    }
    DEVICE float total(int channel, int row) const {
        float sum = 0;
        UNROLL
        for (int lane = 0; lane < HALF; lane++)
            sum += part(channel, row, lane);
        return sum;
    }
};

/* `starts` is the state that enters the tile, and `carries` the gradient that enters it from the next. */
struct backward_tables {
    state_table rates, starts, carries;
    running_sums sums;

    /* Of the thread's channel k. They wait in the tables' spare floats, since registers are short. */
    DEVICE float &D(int k) const {
        return rates.mine(k, STATES);
    }
    DEVICE float &bias(int k) const {
        return starts.mine(k, STATES);
    }
};

/* One state of one channel over the thread's steps: what its second pass needs, and the gradient that leaves
 * them. `entering` is the state before the steps, and `passed` the gradient from those after. */
struct scanned_state {
    float decay[STEPS], input[STEPS], rate, entering, passed, leaving;
};

DEVICE scanned_state first_pass(const backward_tables &tables, int k, int n, const run<weight_type> &B,
                                const run<weight_type> &C, const channel_steps &at) {
    const float start = tables.starts.mine(k, n), carry = tables.carries.mine(k, n);
    const bool is_first = my_lane() == 0, is_last = my_lane() == LANES - 1;
    scanned_state state;
    state.rate = tables.rates.mine(k, n);
    float s = is_first ? start : 0.0f, passed = is_last ? carry : 0.0f;
    UNROLL
    for (int i = 0; i < STEPS; i++) {
        state.decay[i] = fast_exp2(at.dt[i] * state.rate);
        state.input[i] = at.dt_u[i] * B[i];
        s = fmaf(state.decay[i], s, state.input[i]);
    }
    UNROLL
    for (int i = STEPS - 1; i >= 0; i--)
        passed = state.decay[i] * fmaf(C[i], at.dy[i], passed);

    const float lane_decay = fast_exp2(at.dt_sum * state.rate);
    s = from_lane_before<FORWARDS>(scan_lanes<FORWARDS>(lane_decay, s));
    state.entering = is_first ? start : s;
    state.leaving = scan_lanes<BACKWARDS>(lane_decay, passed);
    passed = from_lane_before<BACKWARDS>(state.leaving);
    state.passed = is_last ? carry : passed;
    return state;
}

/* Adds channel k to dB and dC, and returns the thread's share of dA. */
DEVICE float second_pass(int k, const run<weight_type> &B, const run<weight_type> &C,
                         const scanned_state &state, channel_steps &at, float *dB, float *dC) {
    float s[STEPS + 1] = {state.entering}, passed = state.passed, dA = 0;
    UNROLL
    for (int i = 0; i < STEPS; i++) {
        s[i + 1] = fmaf(state.decay[i], s[i], state.input[i]);
        at.y[i] = fmaf(C[i], s[i + 1], at.y[i]);
        dC[i] = k ? fmaf(s[i + 1], at.dy[i], dC[i]) : s[i + 1] * at.dy[i];
    }
    UNROLL
    for (int i = STEPS - 1; i >= 0; i--) {
        const float ds = fmaf(C[i], at.dy[i], passed);
        passed = state.decay[i] * ds;
        const float w = passed * s[i];
        at.ds_B[i] = fmaf(ds, B[i], at.ds_B[i]);
        at.w_rate[i] = fmaf(w, state.rate, at.w_rate[i]);
        dA = fmaf(w, at.dt[i], dA);
        dB[i] = k ? fmaf(ds, at.dt_u[i], dB[i]) : ds * at.dt_u[i];
    }
    return dA;
}

/* Sums one state's dB and dC over the block's channels. Each set of lanes has a row of both. States use two
 * buffers in turn, so that each needs one barrier. */
struct weight_gradients {
    static constexpr int ROWS = THREADS / LANES, PITCH = EXCHANGE_PITCH(TILE, LANES) / 4,
                         BYTES = 2 * ROWS * PITCH * 4;
    static_assert(THREADS == 2 * TILE, "a thread adds up one step of dB or of dC");
    float *shared;
    int written[STEPS / 4], read;

    DEVICE weight_gradients(float *shared) : shared(shared) {
        UNROLL
        for (int i = 0; i < STEPS; i += 4)
            written[i / 4] = pinned(my_lane_set() * PITCH + place_of(my_lane(), i));
        const uint32_t step = threadIdx.x % TILE;
        read = pinned(int(threadIdx.x - step + place_of(step / STEPS, step % STEPS)));
    }

    /* The lanes' first four steps come first, and so on, with a swizzle: writers and readers both miss
     * conflicts. */
    static DEVICE int place_of(int lane, int i) {
        const int quad = i / 4;
        return (quad * LANES + (lane ^ quad * (WARP / STEPS) % LANES)) * 4 + i % 4;
    }

    DEVICE void put(int n, const float *dB, const float *dC) const {
        float *buffer = shared + (n & 1) * (ROWS * PITCH);
        UNROLL
        for (int i = 0; i < STEPS; i += 4) {
            store(buffer + written[i / 4], pack<float, 4>(dB + i));
            store(buffer + written[i / 4] + TILE, pack<float, 4>(dC + i));
        }
    }

    /* After a barrier. `partials` is the thread's step in the state's partial sums of dB or dC. */
    DEVICE void add_up(int n, float *partials, bool exists) const {
        const float *from = shared + (n & 1) * (ROWS * PITCH) + read;
        float sums[2] = {from[0], from[PITCH]};
        UNROLL
        for (int row = 2; row < ROWS; row++)
            sums[row % 2] += from[row * PITCH];
        const float sum = pinned(sums[0] + sums[1]);
        if (exists)
            *partials = sum;
    }
};

/* Software pipelined: while one channel's first pass waits for its exponentials and shuffles, the channel
 * before it takes its second pass, and the state before it is added up. The first `wanted` states go to
 * `partials`, `pitch` apart. */
DEVICE void reverse_states(const backward_tables &tables, const weight_tiles<K_B> &all_B,
                           const weight_tiles<K_C> &all_C, const weight_gradients &exchange, float *partials,
                           int pitch, int wanted, channel_steps *mine) {
    scanned_state state = first_pass(tables, 0, 0, all_B.my_run(0), all_C.my_run(0), mine[0]);
#pragma unroll 2
    for (int n = 0; n < STATES; n++, partials += pitch) {
        if (STATES > 1)
            exchange.add_up(n - 1, partials - pitch, uint32_t(n - 1) < wanted);
        const run<weight_type> B = all_B.my_run(n), C = all_C.my_run(n);
        const int following = (n + 1) % STATES; /* the last is wasted, which costs less than a branch */
        float dB[STEPS], dC[STEPS], leaving[CHANNELS], dA[CHANNELS];
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            const scanned_state next = k + 1 < CHANNELS
                                           ? first_pass(tables, k + 1, n, B, C, mine[k + 1])
                                           : first_pass(tables, 0, following, all_B.my_run(following),
                                                        all_C.my_run(following), mine[0]);
            dA[k] = second_pass(k, B, C, state, mine[k], dB, dC);
            leaving[k] = state.leaving;
            state = next;
        }
        exchange.put(n, dB, dC);
        __syncthreads();
        tables.sums.add(n, dA);
        UNROLL
        for (int k = 0; k < CHANNELS; k++)
            if (my_lane() == 0)
                tables.carries.mine(k, n) = leaving[k];
    }
    exchange.add_up(STATES - 1, partials - pitch, STATES - 1 < wanted);
}

/* Where the block's partial sums of one state start, in dB_partials and dC_partials. */
DEVICE int64_t weights_offset(const scan_block &block, int state) {
    const scan_arguments &a = block.a;
    return ((((int64_t)block.group_block * a.batch + block.batch) * a.groups.value + block.group) * a.states +
            state) *
           a.length;
}

DEVICE void load_tables(const scan_block &block, const backward_tables &tables, int tile, int first_state) {
    const scan_arguments &a = block.a;
    const bool is_resumed = K_MORE_STATES && tile < block.last_tile();
    for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
        const int state = first_state + n;
        const int64_t entry = block.scratch_row(block.segment, channel) * a.states + state;
        const float rate = tables.rates(channel, n) = exists ? rate_of(block, channel, state) : 0;
        tables.sums.start(channel, n, exists && is_resumed ? a.dA_partials[entry] : 0);
        tables.carries(channel, n) =
            !exists      ? 0
            : is_resumed ? a.carries[entry]
                         : entering_segment<BACKWARDS>(block, a.dlast_state, channel, state, rate);
    });
}

DEVICE void load_starts(const scan_block &block, const my_checkpoints &checkpoints,
                        const backward_tables &tables, int tile, int first_state) {
    if (tile == 0)
        for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
            tables.starts(channel, n) =
                exists ? load_float(block.a.initial_state,
                                    state_offset(block.a.initial_state, block, channel, first_state + n))
                       : 0;
        });
    else
        for_each_entry<true>(block, first_state, [&](int channel, int n, bool exists) {
            tables.starts(channel, n) =
                exists && tile < block.end
                    ? *checkpoints.at((uint32_t)tile / CHECKPOINT_STEPS - 1, channel, first_state)
                    : 0;
        });
}

DEVICE void prefetch_starts(const scan_block &block, const my_checkpoints &checkpoints, int tile) {
    if (tile > 0 && tile < block.end)
        for_each_entry<true>(block, 0, [&](int channel, int, bool exists) {
            const float *address = checkpoints.at((uint32_t)tile / CHECKPOINT_STEPS - 1, channel, 0);
            if (exists)
                prefetch_to_l2(address);
        });
}

DEVICE void save_tables(const scan_block &block, const backward_tables &tables, int tile, int first_state) {
    const scan_arguments &a = block.a;
    for_each_entry(block, first_state, [&](int channel, int n, bool exists) {
        if (!exists)
            return;
        const int64_t entry = block.scratch_row(block.segment, channel) * a.states + first_state + n;
        a.dA_partials[entry] = tables.sums.total(channel, n);
        if (tile > block.begin)
            a.carries[entry] = tables.carries(channel, n);
        else if (block.segment == 0)
            store_state(a.dinitial_state, block, channel, first_state + n, tables.carries(channel, n));
    });
}

/* The partial sums of dbias are (sequences, segments, sharers, delta_dim). */
DEVICE void save_channel_sums(const scan_block &block, const running_sums &sums) {
    const scan_arguments &a = block.a;
    const int mine = threadIdx.x;
    if (mine >= block.channels)
        return;
    const int64_t row = block.scratch_row(block.segment, mine);
    const uint32_t channel = block.first_channel + mine, delta_row = divide(channel, a.delta_sharers);
    a.dD_partials[row] = sums.total(mine, sums.D_ROW);
    a.dbias_partials[row - channel + (channel - delta_row * a.delta_sharers.value) * a.delta_dim +
                     delta_row] = sums.total(mine, sums.BIAS_ROW);
}

/* Made anew for each tile, since the loop over states has no registers to spare for their addresses. */
struct output_tiles {
    const channel_tiles<T, K_DU> du;
    const channel_tiles<ddelta_type, K_DDELTA, K_SHARED_DELTA> ddelta;
    const channel_tiles<T, K_DZ> dz;
    const channel_tiles<out_type, K_OUT> out;

    DEVICE output_tiles(const scan_block &block, shared_arena arena)
        : du(block, block.a.du, arena), ddelta(block, block.a.ddelta, arena), dz(block, block.a.dz, arena),
          out(block, block.a.out, arena) {}

    DEVICE void flush(int tile) const {
        if (du.IS_STAGED || ddelta.IS_STAGED || dz.IS_STAGED || out.IS_STAGED) {
            __syncthreads();
            du.flush(tile), ddelta.flush(tile), dz.flush(tile), out.flush(tile);
            __syncthreads();
        }
    }
    DEVICE void clear_outside() const {
        du.clear_outside(), ddelta.clear_outside(), dz.clear_outside(), out.clear_outside();
    }
};

KERNEL(THREADS, K_MIN_BLOCKS) ssm_backward(const __grid_constant__ scan_arguments a) {
    admit_later_kernels();
    const scan_block block(a);
    DYNAMIC_SHARED(char, memory);
    shared_arena inputs = {memory};
    const int my_row = my_table_row();
    const auto table = [&] { return state_table{inputs.take<float>(state_table::BYTES), my_row}; };
    const running_sums sums = {inputs.take<float>(running_sums::BYTES)};
    const backward_tables tables = {table(), table(), table(), sums};
    const my_checkpoints checkpoints(block);
    /* It steps back with the tile, so that the loop keeps one address and not two. */
    float *partials = pinned((threadIdx.x < TILE ? a.dB_partials : a.dC_partials) + weights_offset(block, 0) +
                             block.origin + block.last_tile() + threadIdx.x % TILE);
    weight_tiles<K_B> B(block, a.B, inputs);
    weight_tiles<K_C> C(block, a.C, inputs);
    /* The inputs, the exchange and the outputs follow one another in the same memory. */
    const shared_arena output_memory = inputs;
    const weight_gradients exchange((float *)inputs.next);
    channel_tiles<T, K_U> u(block, a.u, inputs);
    channel_tiles<delta_type, K_DELTA, K_SHARED_DELTA> delta(block, a.delta, inputs);
    channel_tiles<T, K_Z> z(block, a.z, inputs);
    channel_tiles<out_type, K_DOUT> dout(block, a.dout, inputs);

    const auto fetch_weights = [&](int tile, int first_state) {
        B.fetch(tile, first_state);
        C.fetch(tile, first_state);
    };
    const auto prefetch = [&](int tile) {
        u.prefetch(tile), delta.prefetch(tile), z.prefetch(tile), dout.prefetch(tile);
        prefetch_starts(block, checkpoints, tile);
    };
    prefetch(block.last_tile());
    UNROLL
    for (int k = 0; k < CHANNELS; k++)
        if (my_lane() == 0)
            tables.D(k) = my_D(block, k), tables.bias(k) = my_bias(block, k);
    if (threadIdx.x < BLOCK_CHANNELS)
        sums.start(threadIdx.x, sums.D_ROW, 0), sums.start(threadIdx.x, sums.BIAS_ROW, 0);
    if (!K_MORE_STATES)
        load_tables(block, tables, block.last_tile(), 0);

    ROLLED
    for (int tile = block.last_tile(); tile >= block.begin; tile -= TILE, partials -= TILE) {
        const int steps = block.end - tile;
        u.fetch(tile), delta.fetch(tile), z.fetch(tile), dout.fetch(tile);
        fetch_weights(tile, 0);
        if (tile > block.begin)
            prefetch(tile - TILE);
        load_starts(block, checkpoints, tables, tile, 0);
        if (K_MORE_STATES)
            load_tables(block, tables, tile, 0);
        u.stage(), delta.stage(), z.stage(), dout.stage(), B.stage(), C.stage();
        __syncthreads();

        channel_steps mine[CHANNELS];
        float dD[CHANNELS] = {}, dbias[CHANNELS] = {};
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            channel_steps &at = mine[k];
            at.u = u.my_run(k), at.z = z.my_run(k), at.dout = dout.my_run(k);
            at.dt_sum = find_time_steps(delta.my_run(k), tables.bias(k), steps, at.dt);
            UNROLL
            for (int i = 0; i < STEPS; i++) {
                at.dt_u[i] = pinned(at.dt[i] * at.u[i]);
                at.dy[i] = pinned(at.dout[i] * (K_Z ? silu(at.z[i]) : 1.0f));
                at.y[i] = tables.D(k) * at.u[i];
                at.ds_B[i] = at.w_rate[i] = 0;
                dD[k] = fmaf(at.dy[i], at.u[i], dD[k]);
            }
        }
        sums.add(sums.D_ROW, dD);
        if (u.IS_STAGED || delta.IS_STAGED || z.IS_STAGED || dout.IS_STAGED)
            __syncthreads();

        for (int first_state = 0;;) {
            const int wanted = int(threadIdx.x % TILE) < steps ? block.states_from(first_state) : 0;
            reverse_states(tables, B, C, exchange, partials + first_state * (int64_t)a.length, a.length,
                           wanted, mine);
            __syncthreads();
            if (!K_MORE_STATES)
                break;
            save_tables(block, tables, tile, first_state);
            first_state += STATES;
            if (first_state >= a.states)
                break;
            fetch_weights(tile, first_state);
            load_starts(block, checkpoints, tables, tile, first_state);
            load_tables(block, tables, tile, first_state);
            B.stage(), C.stage();
            __syncthreads();
        }

        const output_tiles outputs(block, output_memory);
        UNROLL
        for (int k = 0; k < CHANNELS; k++) {
            channel_steps &at = mine[k];
            at.u.forget_values(), at.z.forget_values(), at.dout.forget_values();
            float my_du[STEPS], my_ddelta[STEPS], my_dz[STEPS], my_out[STEPS];
            UNROLL
            for (int i = 0; i < STEPS; i++) {
                const float ddt = fmaf(at.u[i], at.ds_B[i], LN_2 * at.w_rate[i]), gate = sigmoid(at.z[i]);
                my_du[i] = fmaf(at.dt[i], at.ds_B[i], tables.D(k) * at.dy[i]);
                my_ddelta[i] = K_SOFTPLUS           ? ddt * softplus_derivative(at.dt[i])
                               : my_step(i) < steps ? ddt
                                                    : 0.0f;
                my_dz[i] = at.dout[i] * at.y[i] * gate * fmaf(at.z[i], 1.0f - gate, 1.0f);
                my_out[i] = at.y[i] * (K_Z ? at.z[i] * gate : 1.0f);
                dbias[k] += my_ddelta[i];
            }
            outputs.du.put(tile, k, my_du), outputs.ddelta.put(tile, k, my_ddelta);
            outputs.dz.put(tile, k, my_dz), outputs.out.put(tile, k, my_out);
        }
        sums.add(sums.BIAS_ROW, dbias);
        outputs.flush(tile);
    }

    if (!K_MORE_STATES)
        save_tables(block, tables, block.begin, 0);
    __syncthreads();
    save_channel_sums(block, sums);
    output_tiles(block, output_memory).clear_outside();
    block.for_steps_outside(a.states, [&](int state, int step) {
        const int64_t offset = weights_offset(block, state) + block.origin + step;
        a.dB_partials[offset] = a.dC_partials[offset] = 0;
    });
}
