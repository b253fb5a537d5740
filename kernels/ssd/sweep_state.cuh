/* A warp's 16 channels of the state, and the memory that they come from and go to. */
#pragma once

#include "ssd/sweep.cuh"

constexpr int FRAGMENTS = K_STATES / 16;
typedef accumulator warp_state[FRAGMENTS];

/* What a warp works on. */
struct strip {
    int warp, consumer; /* counted in the block */
    int head, first_channel;
    int column; /* of its first channel in the consumer's tiles */
    bool exists;
};

DEVICE strip strip_of(const sweep_arguments &a, const place &at, uint32_t warp) {
    const head_tile tile = tile_of(a, at, warp / WARPS);
    const int column = warp % WARPS * 16;
    return {(int)warp, (int)(warp / WARPS),   tile.head, tile.first_channel + column,
            column,    column < tile.channels};
}

/* A lane whose addresses the compiler works out where they are needed, so that they take no registers in
 * between. */
struct fresh_lane {
    int row, column; /* of its element 0 */

    DEVICE fresh_lane() {
        uint32_t thread = threadIdx.x;
        forget_derived(thread);
        row = thread % WARP / 4;
        column = thread % 4 * 2;
    }
};

DEVICE void clear(warp_state &state) {
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++)
        state[k] = {};
}

/* Calls move(two neighbours in registers, the same two in `tensor`) for those that it has. The warp's first
 * channel is at `offset`, and `channels` follow from there. */
template <typename Move>
DEVICE void for_each_pair(const sweep_arguments &a, const view &tensor, int64_t offset, int channels,
                          warp_state &state, Move move) {
    const fresh_lane lane;
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        const int channel = lane.row + 8 * own_row(i), column = a.first_state + lane.column + 2 * (i & 4);
        float *first = (float *)tensor.data + offset + channel * tensor.strides[2] + column;
        UNROLL
        for (int k = 0; k < FRAGMENTS; k++)
            if (channel < channels && column + 16 * k < a.plan.row_states)
                move(&state[k][i], *(float2 *)(first + 16 * k));
    }
}

DEVICE void load_initial(const sweep_arguments &a, const place &at, const strip &own, warp_state &state) {
    if (a.initial.data && at.entry >= 0 && own.exists)
        for_each_pair(a, a.initial, offset_in(a.initial, at.entry, own.head, own.first_channel),
                      a.plan.width - own.first_channel, state,
                      [](float *pair, float2 given) { pair[0] = given.x, pair[1] = given.y; });
}

DEVICE void store_final(const sweep_arguments &a, int column, const piece_weights &told, warp_state &state) {
    for_each_pair(a, a.final, told.destination + column * a.final.strides[2], told.channels - column, state,
                  [](const float *pair, float2 &wanted) {
                      wanted = {pair[0], pair[1]};
                  });
}

/* Lanes of 16-bit pairs first trade one with their neighbour, so that each store fills whole sectors. */
DEVICE void store_checkpoint(const sweep_arguments &a, int column, const piece_weights &told,
                             const warp_state &state) {
    const fresh_lane lane;
    const bool is_odd = lane.column & 2;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int channel = column + lane.row + 8 * half;
        T *row = (T *)a.checkpoints + told.destination + (int64_t)channel * a.plan.padded_states +
                 a.first_state + lane.column;
        UNROLL
        for (int k = 0; k < FRAGMENTS; k++) {
            const bool exists =
                channel < told.channels && (!K_SLICED || a.first_state + 16 * k < a.plan.padded_states);
            const fragment<T> rounded = to_fragment<T>(state[k]);
            if constexpr (sizeof(T) == 2) {
                const uint32_t left = rounded.words[half], right = rounded.words[half + 2];
                const uint32_t traded = __shfl_xor_sync(ALL_LANES, is_odd ? left : right, 1);
                if (exists)
                    *(uint2 *)(row + 16 * k + (is_odd ? 6 : 0)) = {is_odd ? traded : left,
                                                                   is_odd ? right : traded};
            } else if (exists) {
                UNROLL
                for (int i = 2 * half; i < 8; i += 4)
                    store(row + 16 * k + 2 * (i & 4), pack<T, 2>(&state[k].values[i]));
            }
        }
    }
}

/* ---- Segments. Where rows are cut into them, a first launch sweeps each from zeros, and leaves a summary:
 * the state at its end, and then how much it decays the state that it meets. ---- */

/* The decay of a segment in which a sequence starts. A factor of 0 would let a NaN through. */
constexpr float RESTARTED = -1;

DEVICE float *summary_of(const sweep_arguments &a, const strip &own, int segment) {
    const int64_t warp = ((int64_t)segment * gridDim.x + blockIdx.x) * WARPS + own.warp;
    return a.summaries + warp * (FRAGMENTS * SUMS + WARP);
}

DEVICE void store_summary(float *to, const warp_state &state, float decay) {
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++)
        store_sums(to + k * SUMS, state[k]);
    to[FRAGMENTS * SUMS + lane_id()] = decay;
}

DEVICE void apply_summary(const float *from, warp_state &state) {
    const float decay = from[FRAGMENTS * SUMS + lane_id()];
    UNROLL
    for (int k = 0; k < FRAGMENTS; k++) {
        const accumulator added = load_sums(from + k * SUMS);
        UNROLL
        for (int i = 0; i < 8; i++)
            state[k][i] = decay == RESTARTED ? added[i] : decay * state[k][i] + added[i];
    }
}
