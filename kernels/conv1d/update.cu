/* Decoding: the outputs of a few new steps, which then join the state. A thread owns V channels of one row.
 *
 * K_SLOTS        steps of a short shifting state, which is held whole in registers. 0 if the state is a ring
 * or is long: only its last PAST steps are then held, and it changes in memory K_DENSE_STATE  the state of a
 * thread's channels is one aligned run of memory
 *
 * taps.cuh has the formula, and it and channels.cuh the other constants. */
#include "conv1d/channels.cuh"

constexpr int HELD = K_SLOTS ? K_SLOTS : PAST;

/* `position` is the slot after the newest. */
DEVICE void load_state(const update_arguments &a, const T *state, int position, float *held) {
    if constexpr (K_DENSE_STATE) {
        load_run<V * HELD>(state, held);
    } else {
        UNROLL
        for (int i = 0; i < HELD; i++) {
            const int slot = position - HELD + i;
            const packed<T, V> vector = load<V>(state + (slot < 0 ? slot + a.slots : slot) * a.state.step);
            UNROLL
            for (int c = 0; c < V; c++)
                held[c * HELD + i] = item(vector, c);
        }
    }
}

DEVICE void store_state(const update_arguments &a, T *state, const float *held) {
    if constexpr (K_DENSE_STATE) {
        store_run<V * HELD>(state, held);
    } else {
        UNROLL
        for (int i = 0; i < HELD; i++) {
            float values[V];
            UNROLL
            for (int c = 0; c < V; c++)
                values[c] = held[c * HELD + i];
            store(state + i * a.state.step, pack<T, V>(values));
        }
    }
}

DEVICE void update_row(const update_arguments &a, int row, int channel) {
    const T *x = at<T>(a.x, row, channel, 0);
    T *out = at<T>(a.out, row, channel, 0);
    packed<T, V> next = load<V>(x);
    const int entry = a.indices.data ? *at<int>(a.indices, row, 0, 0) : row;
    if (entry < 0 || entry >= a.pool) {
        for (int step = 0; step < a.length; step++)
            store(out + step * a.out.step, packed<T, V>{});
        return;
    }
    T *state = at<T>(a.state, entry, channel, 0);
    const bool is_ring = !K_SLOTS && a.positions.data;
    int slot = is_ring ? *at<int>(a.positions, row, 0, 0) % a.slots : 0;
    slot += slot < 0 ? a.slots : 0;
    float held[V * HELD];
    taps filters[V];
    load_state(a, state, K_SLOTS ? K_SLOTS : slot, held);
    load_filters(a.weight, a.bias, channel, filters);
    if (!K_SLOTS && !is_ring) {
        for (; slot < a.slots - a.length; slot++)
            store(state + slot * a.state.step, load<V>(state + (slot + a.length) * a.state.step));
        slot = a.slots - a.length;
    }

    ROLLED
    for (int step = 0; step < a.length; step++) {
        const packed<T, V> newest = next;
        float results[V];
        if (step + 1 < a.length)
            next = load<V>(x + (step + 1) * a.x.step);
        UNROLL
        for (int c = 0; c < V; c++) {
            float window[WIDTH];
            UNROLL
            for (int k = 0; k < WIDTH; k++)
                window[k] = k < PAST ? held[(c + 1) * HELD - PAST + k] : item(newest, c);
            results[c] = output(filters[c], window, nullptr);
            slide<HELD>(held + c * HELD, window[PAST]);
        }
        store(out + step * a.out.step, pack<T, V>(results));
        if (!K_SLOTS && slot >= 0)
            store(state + slot * a.state.step, newest);
        slot = slot + 1 == a.slots ? 0 : slot + 1;
    }
    if (K_SLOTS)
        store_state(a, state, held);
}

KERNEL(THREADS) conv1d_update(const update_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int row = divide(blockIdx.x, a.column_blocks);
    const int channel = ((blockIdx.x - row * a.column_blocks.value) * THREADS + threadIdx.x) * V;
    if (channel < a.dim)
        update_row(a, row, channel);
}
