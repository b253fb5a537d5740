/* What the producer and the consumers of a sweep share: their buffers, and their place in the problem. */
#pragma once

#include "ssd/common.cuh"

typedef element<K_DTYPE> T;
constexpr int WARPS = WARPGROUP / WARP, THREADS = (K_CONSUMERS + K_PRODUCERS) * WARPGROUP;
constexpr int INPUTS = K_OUTPUT == GATE_GRADIENTS ? 3 : K_OUTPUT == GATED_OUTPUT ? 2 : 1;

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

/* Results replace a consumer's inputs: out or dy in X, and dz in Z. */
typedef shared_tile<T, CHUNK, TILE_WIDTH> channel_tiles[INPUTS];

/* What the producer makes a piece's weights from. */
struct chunk_tables {
    float scores[CHUNK_SCORES * SUMS];
    step steps[K_CONSUMERS][CHUNK];
};

struct stage {
    shared_tile<T, CHUNK, K_STATES> keys, queries;
    channel_tiles channels[K_CONSUMERS];
    chunk_tables next; /* of the next piece */
};

/* No offset, even with negative strides. */
constexpr int64_t NOWHERE = 1ll << 62;

/* What the producer tells one consumer about one piece. */
struct alignas(16) piece_weights {
    T m[CHUNK_SCORES][WARP][8];
    float into_state[CHUNK]; /* in column_order */
    float from_state[CHUNK]; /* in row_order */
    /* The consumer has no registers to spare for working these out. */
    int64_t destination; /* of the tile's state: among the checkpoints, or at the end the final states */
    int begin, end;      /* the piece's steps; none at the end */
    int channels;        /* from the tile's first to the head's last */
    float decay;
    bool restarts; /* the state is zeroed first: a sequence starts between this piece and the last */
};

/* The four steps of a lane's rows become neighbours, and so do those of its columns in each fragment. */
DEVICE int row_order(int step) {
    return step % 8 * 4 + step / 8;
}
DEVICE int column_order(int step) {
    return step / 16 * 16 + step % 8 / 2 * 4 + step % 16 / 8 * 2 + step % 2;
}

struct sweep_buffers {
    stage stages[K_STAGES];
    piece_weights weights[2][K_CONSUMERS];
    float d[K_CONSUMERS * TILE_WIDTH]; /* in column_order */
};

/* Producers and consumers come from different instructions, which __syncthreads() does not allow. */
DEVICE void sync_block() {
    __barrier_sync(0);
}

/* What a block works on. */
struct place {
    int entry; /* of the initial and final states; -1 for steps in no sequence of cu_seqlens */
    int row, begin, end, group;
    int first_tile; /* among those of the group's heads */
    int segment;    /* counted in the sweep's direction */
};

DEVICE place find_place(const sweep_arguments &a) {
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int first_tile = take_index(block, a.group_blocks) * K_CONSUMERS,
              group = take_index(block, a.groups), segment = blockIdx.y;
    if (K_PACKED && a.cu_seqlens.data) {
        const auto bound = [&](int i) {
            return (int)max(0ll, min(read_integer(a.cu_seqlens, i), (int64_t)plan.length));
        };
        const int sequence = (int)block - 1;
        const bool is_last = sequence == a.sequences;
        return {is_last ? -1 : sequence,
                0,
                sequence < 0 ? 0 : bound(sequence),
                is_last ? plan.length : bound(sequence + 1),
                group,
                first_tile,
                segment};
    }
    const int begin = (a.is_reverse ? a.segments - 1 - segment : segment) * a.segment_steps;
    return {(int)block, (int)block, begin,  min(begin + a.segment_steps, plan.length),
            group,      first_tile, segment};
}

/* What a consumer works on. */
struct head_tile {
    int head, first_channel;
    int channels; /* from the first to the end of the head's rows; 0 if the group has no tile left for it */
};

DEVICE head_tile tile_of(const sweep_arguments &a, const place &at, int consumer) {
    uint32_t tile = at.first_tile + consumer;
    const int first_channel = take_index(tile, a.head_tiles) * TILE_WIDTH;
    const bool exists = (int)tile < a.plan.group_heads;
    return {at.group * a.plan.group_heads + (exists ? (int)tile : 0), first_channel,
            exists ? a.plan.row_width - first_channel : 0};
}
