/* Who owns what in the scan's kernels.
 *
 * A block owns BLOCK_CHANNELS channels of one group, over one segment of one sequence, and goes through it in
 * tiles of TILE steps. A thread owns CHANNELS channels and STEPS consecutive steps of the tile, so LANES
 * lanes of a warp span it. Neighbouring lanes have the same steps of different channels: shared memory then
 * serves their reads of B and C together.
 *
 * K_STEPS, K_LANES, K_CHANNELS, K_WARPS   as above
 * K_STATES, K_MORE_STATES                 the states that a block holds, and whether there are more
 * K_DTYPE, K_DELTA_DTYPE, K_B_DTYPE       of u and z; of delta; of B and C
 * K_U, K_DELTA, K_Z, K_B, K_C, ...        how each tensor moves, as arguments.h lists
 * K_SOFTPLUS, K_SHARED_DELTA, K_PACKED    the options */
#pragma once
#include "kiln/dtypes.cuh"

#include "ssm/activations.cuh"
#include "ssm/arguments.h"
#include "ssm/checkpoints.h"
#include "ssm/pinned.cuh"

using namespace kiln;

constexpr int STEPS = K_STEPS, LANES = K_LANES, CHANNELS = K_CHANNELS, STATES = K_STATES;
constexpr int THREADS = K_WARPS * WARP, TILE = LANES * STEPS;
constexpr int LANE_STRIDE = WARP / LANES; /* from a lane to the one with the next steps */
constexpr int BLOCK_CHANNELS = THREADS / LANES * CHANNELS;
static_assert(TILE % CHECKPOINT_STEPS == 0, "a tile must start at a checkpoint");

typedef element<K_DTYPE> T;
typedef element<K_DELTA_DTYPE> delta_type;
typedef element<K_B_DTYPE> B_type;
typedef either<WIDENS_WEIGHTS(LANES), float, B_type> weight_type; /* of B and C in shared memory */

/* This thread's place among the LANES that span a tile, and which such set of lanes it is in. */
DEVICE int my_lane() {
    return threadIdx.x % WARP / LANE_STRIDE;
}
DEVICE int my_lane_set() {
    return threadIdx.x / WARP * LANE_STRIDE + threadIdx.x % LANE_STRIDE;
}
/* Within the block and the tile. */
DEVICE int my_channel(int k) {
    return k * (THREADS / LANES) + my_lane_set();
}
DEVICE int my_step(int i) {
    return my_lane() * STEPS + i;
}

/* Over the lanes that span a tile. All get the result. */
DEVICE float sum_over_lanes(float value) {
    UNROLL
    for (int distance = LANE_STRIDE; distance < WARP; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

enum direction { FORWARDS, BACKWARDS };

/* How many lanes come before this one, in a scan that runs this way. */
template <direction WAY> DEVICE int lanes_before() {
    return WAY == FORWARDS ? my_lane() : LANES - 1 - my_lane();
}

template <direction WAY> DEVICE float from_lane_before(float value, int distance = 1) {
    return WAY == FORWARDS ? __shfl_up_sync(ALL_LANES, value, distance * LANE_STRIDE)
                           : __shfl_down_sync(ALL_LANES, value, distance * LANE_STRIDE);
}

/* Each lane maps a state s to decay s + state. Returns the state after this lane and all before it. The first
 * lane's decay counts as 0, which cancels whatever a shuffle brings from before it. */
template <direction WAY> DEVICE float scan_lanes(float decay, float state) {
    decay = lanes_before<WAY>() ? decay : 0.0f;
    UNROLL
    for (int distance = 1; distance < LANES; distance *= 2) {
        state = fmaf(decay, from_lane_before<WAY>(state, distance), state);
        if (2 * distance < LANES)
            decay *= from_lane_before<WAY>(decay, distance);
    }
    return state;
}

struct scan_block {
    const scan_arguments &a;
    int sequence, batch, segment, group, group_block;
    int first_channel, channels; /* at the end of a group, there may be fewer than BLOCK_CHANNELS */
    int origin, length;          /* of the sequence */
    int begin, end;              /* of the segment, within the sequence */
    int first_chunk;

    DEVICE scan_block(const scan_arguments &a) : a(a) {
        const uint32_t group_index = divide(blockIdx.x, a.group_blocks),
                       segment_index = divide(group_index, a.groups);
        sequence = divide(segment_index, a.segments);
        segment = segment_index - sequence * a.segments.value;
        group = group_index - segment_index * a.groups.value;
        group_block = blockIdx.x - group_index * a.group_blocks.value;
        batch = K_PACKED ? 0 : sequence;
        first_channel = group * a.group_channels + group_block * BLOCK_CHANNELS;
        channels = min(a.group_channels - group_block * BLOCK_CHANNELS, BLOCK_CHANNELS);
        origin = K_PACKED ? bound(sequence) : 0;
        length = K_PACKED ? max(bound(sequence + 1) - origin, 0) : a.length;
        first_chunk = K_PACKED ? FIRST_PACKED_CHUNK(sequence, origin) : 0;
        const uint32_t tiles = (length + TILE - 1) / TILE,
                       share = divide(tiles + a.segments.value - 1, a.segments) * TILE;
        begin = min((int)(segment * share), length);
        end = min((int)(begin + share), length);
    }

    DEVICE int bound(int index) const {
        const int64_t value = load_integer(a.cu_seqlens, index * a.cu_seqlens.sequence);
        return value < 0 ? 0 : value > a.length ? a.length : value;
    }

    /* How many states the block holds, in the pass that starts at `first_state`. */
    DEVICE int states_from(int first_state) const {
        return min(a.states - first_state, STATES);
    }

    /* A segment with no steps has one empty tile, which passes its state on. */
    DEVICE int last_tile() const {
        return begin + max(end - begin - 1, 0) / TILE * TILE;
    }

    /* Where a channel of the block lies in scratch of (sequences, segments, dim). */
    DEVICE int64_t scratch_row(int which_segment, int channel) const {
        return ((int64_t)sequence * a.segments.value + which_segment) * a.dim + first_channel + channel;
    }

    /* Calls visit(row, step) for steps of the batch that lie in no packed sequence. Steps count from the
     * start of this one. */
    template <typename Visit> DEVICE void for_steps_outside(int rows, Visit visit) const {
        if (!K_PACKED || segment > 0)
            return;
        const int before = sequence == 0 ? origin : 0,
                  after = sequence == a.sequences - 1 ? a.length - origin - length : 0;
        ROLLED
        for (int row = 0; row < rows; row++) {
            ROLLED
            for (int i = threadIdx.x; i < before + after; i += THREADS)
                visit(row, i - before + (i < before ? 0 : length));
        }
    }
};

/* Hands out dynamic shared memory, in pieces that are multiples of 16 bytes. */
struct shared_arena {
    char *next;

    template <typename Item> DEVICE Item *take(int bytes) {
        next += bytes;
        return (Item *)(next - bytes);
    }
};
