/* What a block of gradients.cu keeps in shared memory and in registers. */
#pragma once

#include "delta_rule/chunks.cuh"

constexpr int WARPS = KEYS / WARP_KEYS, THREADS = WARPS * WARP, OWN_TILES = WARP_KEYS / 16;
constexpr int SLICE = 128 / sizeof(T), SLICE_TILES = SLICE / 16;
/* The blocks of A and then of C are dealt out to the warps. */
constexpr int PAIR_BLOCKS = 2 * TRIANGLE_BLOCKS, OWN_BLOCKS = (PAIR_BLOCKS + WARPS - 1) / WARPS;

typedef shared_tile<T, CHUNK, SLICE> slice_tile;
enum { DOUT, D, E, SLICED };
enum { DQ, DK_READ, DK_WRITE, PARTS };

struct gradient_shared {
    key_tile q, k;
    union {
        slice_tile slices[2][SLICED];
        struct {
            triangle pairs[2][TERMS];       /* A and C, with the norms' factors */
            float dots[WARPS][PARTS][WARP]; /* each warp's share of the row sums in dc */
            float at_end[WARPS], dbeta[WARP];
        } tail; /* after the last slice */
    };
    token_factors tokens[WARP];
};
static_assert(sizeof(gradient_shared) == GRADIENT_SHARED_BYTES(CHUNK, sizeof(T), KEYS),
              "the host sizes this");

typedef accumulator own_columns[TOKEN_TILES][OWN_TILES];

struct sums {
    own_columns parts[PARTS];
    accumulator pairs[OWN_BLOCKS];
    accumulator states; /* its trace is the warp's share of <S, dS> */
};

DEVICE int warp_id() {
    return threadIdx.x / WARP;
}

DEVICE int own_key(int m) {
    return warp_id() * WARP_KEYS + 16 * m;
}

/* Block (i, j) of A or of C. One that does not exist repeats another, which is quicker than a branch. */
struct pair_block {
    bool exists, is_C;
    int i, j;

    DEVICE explicit pair_block(int own) {
        const int index = warp_id() + own * WARPS, within = index % TRIANGLE_BLOCKS;
        exists = index < PAIR_BLOCKS;
        is_C = index >= TRIANGLE_BLOCKS;
        i = within > 0;
        j = within > 1;
    }
};
