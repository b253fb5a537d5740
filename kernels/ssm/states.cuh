/* What the scan keeps for each channel and state: A, and the states at the ends of tiles and segments. */
#pragma once
#include "ssm/block.cuh"

DEVICE int64_t state_offset(const state_view &view, const scan_block &block, int channel, int state) {
    return block.sequence * view.sequence + (block.first_channel + channel) * view.channel +
           state * view.state;
}

/* An omitted tensor ignores it. */
DEVICE void store_state(const state_view &to, const scan_block &block, int channel, int state, float value) {
    if (to.data)
        store_float(to, state_offset(to, block, channel, state), value);
}

/* `chunk` counts from the start of the sequence. */
DEVICE int64_t checkpoint_offset(const scan_block &block, int chunk, int channel, int state) {
    const state_view &view = block.a.checkpoints;
    return block.batch * view.sequence + (block.first_chunk + chunk) * view.chunk +
           (block.first_channel + channel) * view.channel + state * view.state;
}

/* These two are for the thread's channel k, and 0 if there is none. */
DEVICE float my_D(const scan_block &block, int k) {
    return my_channel(k) < block.channels
               ? load_float(block.a.D, (block.first_channel + my_channel(k)) * block.a.D.channel)
               : 0;
}
DEVICE float my_bias(const scan_block &block, int k) {
    const scan_arguments &a = block.a;
    const uint32_t row = divide(block.first_channel + my_channel(k), a.delta_sharers);
    return my_channel(k) < block.channels ? load_float(a.bias, row * a.bias.channel) : 0;
}

/* A in base 2: a decay is exp2(dt rate). It stays finite, since the steps that pad a tile have a dt of 0. */
DEVICE float rate_of(const scan_block &block, int channel, int state) {
    const float A = load_float(block.a.A, state_offset(block.a.A, block, channel, state));
    return greatest_or_nan(LOG2_E * A, -3e38f);
}

/* A value in shared memory for each of the block's channels and the STATES states at hand. */
struct state_table {
    static constexpr int BYTES = TABLE_BYTES(BLOCK_CHANNELS, STATES);
    float *data;
    int my_row;

    DEVICE float &operator()(int channel, int n) const {
        return data[channel * TABLE_PITCH(STATES) + n];
    }
    /* The same for the thread's channel k. */
    DEVICE float &mine(int k, int n) const {
        return data[my_row + k * (THREADS / LANES) * TABLE_PITCH(STATES) + n];
    }
};

DEVICE int my_table_row() {
    return pinned(my_channel(0) * TABLE_PITCH(STATES));
}

/* Calls visit(channel, n, exists) for each entry of a table whose n = 0 is `first_state`. An entry always
 * goes to the same thread, so two visits need no barrier between them. */
template <bool IS_UNROLLED = false, typename Visit>
DEVICE void for_each_entry(const scan_block &block, int first_state, Visit visit) {
    constexpr int ENTRIES = BLOCK_CHANNELS * STATES, COUNT = (ENTRIES + THREADS - 1) / THREADS;
    if (ENTRIES < THREADS && threadIdx.x >= ENTRIES)
        return;
#pragma unroll(IS_UNROLLED ? COUNT : 1)
    for (int j = 0; j < COUNT; j++) {
        const int channel = threadIdx.x / STATES + j * (THREADS / STATES), n = threadIdx.x % STATES;
        visit(channel, n, channel < block.channels && first_state + n < block.a.states);
    }
}

/* The checkpoints of the table entries that for_each_entry() gives this thread. */
struct my_checkpoints {
    const state_view &view;
    float *const first;

    DEVICE my_checkpoints(const scan_block &block)
        : view(block.a.checkpoints),
          first(pinned((float *)view.data +
                       checkpoint_offset(block, 0, threadIdx.x / STATES, threadIdx.x % STATES))) {}

    DEVICE float *at(int chunk, int channel, int first_state) const {
        return pinned(first + chunk * view.chunk + first_state * view.state) +
               int(channel - threadIdx.x / STATES) * view.channel;
    }
};

/* What enters the block's segment: `outer` enters the sequence, and goes through the summaries of the
 * segments before this one. Backwards, these are gradients. */
template <direction WAY>
DEVICE float entering_segment(const scan_block &block, const state_view &outer, int channel, int state,
                              float rate) {
    const scan_arguments &a = block.a;
    const int count = WAY == FORWARDS ? block.segment : a.segments.value - 1 - block.segment;
    float value = load_float(outer, state_offset(outer, block, channel, state));
#pragma unroll 8
    for (int i = 0; i < count; i++) {
        const int64_t row = block.scratch_row(WAY == FORWARDS ? i : a.segments.value - 1 - i, channel);
        value = fmaf(fast_exp2(rate * a.segment_dt[row]), value, a.segment_states[row * a.states + state]);
    }
    return value;
}
