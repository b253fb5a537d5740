/* A sweep's consumers, which keep the state and do all the products. */
#pragma once

#include "ssd/sweep_state.cuh"

/* The results of a chunk: two fragments, with the steps along their rows. */
typedef accumulator warp_output[2];

/* False if a later slice will finish y. */
DEVICE bool join_slices(const sweep_arguments &a, const place &at, const strip &own, piece steps,
                        warp_output &y) {
    UNROLL
    for (int i = 0; i < 16; i++) {
        const int t = i / 8 * 16 + row_of(i % 8), channel = own.first_channel + column_of(i % 8);
        float *carry = a.carry +
                       (first_step(a.plan, at.row, own.head) + steps.chunk_start() + t) * a.plan.width +
                       channel;
        if (channel >= a.plan.width || !steps.holds(t))
            continue;
        y[i / 8][i % 8] += a.first_state ? *carry : 0;
        if (!a.is_last_slice)
            *carry = y[i / 8][i % 8];
    }
    return a.is_last_slice;
}

/* Puts the results for 16 steps where the warp's inputs were. */
DEVICE void emit(channel_tiles &tiles, int first, int channel, accumulator y) {
    if constexpr (K_OUTPUT == GATED_OUTPUT) {
        const fragment<T> z = load_a(tiles[Z], first, channel);
        UNROLL
        for (int i = 0; i < 8; i++)
            y[i] *= item(z, i) * sigmoid(item(z, i));
    } else if constexpr (K_OUTPUT == GATE_GRADIENTS) {
        const fragment<T> z = load_a(tiles[Z], first, channel), dout = load_a(tiles[DOUT], first, channel);
        accumulator dz;
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float open = sigmoid(item(z, i)), passed = item(dout, i) * open;
            dz[i] = passed * y[i] * (1 + item(z, i) * (1 - open));
            y[i] = passed * item(z, i);
        }
        __syncwarp();
        store_fragment(tiles[Z], first, channel, to_fragment<T>(dz));
    }
    store_fragment(tiles[X], first, channel, to_fragment<T>(y));
}

/* y = 2^l queries S^T */
DEVICE void read_state(warp_output &y, const warp_state &state, const stage &loaded,
                       const piece_weights &weights) {
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++) {
        const fragment<T> rounded = to_fragment<T>(state[k]);
        UNROLL
        for (int half = 0; half < 2; half++)
            mma(y[half], load_a(loaded.queries, 16 * half, 16 * k), rounded);
    }
    const auto rows = load<4>(weights.from_state + 4 * row_of(0));
    UNROLL
    for (int i = 0; i < 16; i++)
        y[i / 8][i % 8] *= item(rows, i / 8 * 2 + own_row(i));
}

/* y += d x */
DEVICE void add_skip(warp_output &y, const float *d, const channel_tiles &tiles, int column) {
    const auto columns = load<4>(d + 2 * column_of(0));
    UNROLL
    for (int half = 0; half < 2; half++) {
        const fragment<T> x = load_a(tiles[X], 16 * half, column);
        UNROLL
        for (int i = 0; i < 8; i++)
            y[half][i] += item(columns, own_column(i)) * item(x, i);
    }
}

/* y += M x */
DEVICE void add_own_steps(warp_output &y, const fragment<T> (&x_transposed)[2], const piece_weights &weights,
                          bool is_reverse) {
    const auto m = [&](int later, int earlier) {
        return load<8>(weights.m[in_triangle(later, earlier)][lane_id()]);
    };
    const fragment<T> corner = m(1, 0);
    UNROLL
    for (int half = 0; half < 2; half++)
        mma(y[half], m(half, half), x_transposed[half]);
    if (is_reverse)
        mma(y[0], corner, x_transposed[1]);
    else
        mma(y[1], corner, x_transposed[0]);
}

/* S <- 2^l_end S + (x^T delta 2^(l_end - l)) keys */
DEVICE void update_state(warp_state &state, const fragment<T> (&x_transposed)[2], const stage &loaded,
                         const piece_weights &weights) {
    const float decay = weights.decay;
    UNROLL
    for (int i = 0; i < 8 * FRAGMENTS; i++)
        state[i / 8][i % 8] *= decay;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const auto columns = load<4>(weights.into_state + 16 * half + 2 * column_of(0));
        accumulator weighted;
        UNROLL
        for (int i = 0; i < 8; i++)
            weighted[i] = item(x_transposed[half], i) * item(columns, own_column(i));
        const fragment<T> added = to_fragment<T>(weighted);
        UNROLL
        for (int k = 0; k < FRAGMENTS; k++)
            mma(state[k], added, load_b_transposed(loaded.keys, 16 * half, 16 * k));
    }
}

DEVICE void run_piece(const sweep_arguments &a, const place &at, const strip &own, const float *d,
                      warp_state &state, stage &loaded, const piece_weights &weights) {
    channel_tiles &tiles = loaded.channels[own.consumer];
    warp_output y = {};
    if (a.has_output)
        read_state(y, state, loaded, weights);
    const fragment<T> x_transposed[] = {load_b_transposed(tiles[X], 0, own.column),
                                        load_b_transposed(tiles[X], 16, own.column)};
    if (a.has_output && (!K_SLICED || join_slices(a, at, own, {weights.begin, weights.end}, y))) {
        add_skip(y, d, tiles, own.column);
        add_own_steps(y, x_transposed, weights, a.is_reverse);
        __syncwarp();
        UNROLL
        for (int half = 0; half < 2; half++)
            emit(tiles, 16 * half, own.column, y[half]);
    }
    update_state(state, x_transposed, loaded, weights);
}

DEVICE void consume(const sweep_arguments &a, const place &at, int warp, sweep_buffers &buffers) {
    const strip own = strip_of(a, at, warp);
    const bool summarizes = K_CONSUMERS == 1 && !a.has_output && !a.checkpoints;
    float *d = buffers.d + 16 * warp;
    const int lane = lane_id(), channel = own.first_channel + lane;
    if (lane < 16)
        d[column_order(lane)] = channel < a.plan.width ? read_float(a.d, own.head, channel) : 0;
    warp_state state = {};
    if (!summarizes) {
        load_initial(a, at, own, state);
        ROLLED
        for (int segment = 0; K_CONSUMERS == 1 && segment < at.segment; segment++)
            apply_summary(summary_of(a, own, segment), state);
    }

    /* The producer's turn before the first piece. */
    sync_block();
    if constexpr (K_STAGES == 1)
        sync_block();

    float decay = 1;
    ROLLED
    for (int full = 0, parity = 0;; full = full + 1 < K_STAGES ? full + 1 : 0, parity ^= 1) {
        const piece_weights &weights = buffers.weights[parity][own.consumer];
        sync_block();
        if (K_PACKED && weights.restarts) {
            clear(state);
            decay = RESTARTED;
        }
        if (weights.begin >= weights.end) {
            admit_later_kernels();
            if (summarizes)
                store_summary(summary_of(a, own, at.segment), state, decay);
            else if (weights.destination != NOWHERE)
                store_final(a, own.column, weights, state);
            return;
        }
        if constexpr (K_STAGES == 1)
            sync_block();
        if (!own.exists)
            continue;

        if (weights.destination != NOWHERE)
            store_checkpoint(a, own.column, weights, state);
        run_piece(a, at, own, d, state, buffers.stages[full], weights);

        decay = decay == RESTARTED ? RESTARTED : decay * weights.decay;
    }
}
