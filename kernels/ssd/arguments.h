/* What the host gives the kernels of the chunked scan. For C and for CUDA. Most views are (batch, step, head
 * or group, column), with rows of whole aligned vectors. */
#ifndef KILN_SSD_ARGUMENTS_H
#define KILN_SSD_ARGUMENTS_H

#include "kiln/copy.h"
#include "kiln/divisor.h"

enum {
    CHUNK = 32,                     /* the steps that a sweep takes at a time */
    SPAN = 256,                     /* the steps from one checkpoint to the next */
    HALF_SPAN = 128,                /* the steps of a tile of products */
    QUARTER_SPAN = 64,              /* the steps of a block of db or dc */
    WARPGROUP = 128,                /* threads */
    TILE_WIDTH = 64,                /* the channels that a warpgroup sweeps */
    CHUNK_SCORES = 3,               /* the 16 x 16 fragments in the lower triangle of a chunk */
    PAIR_TILES = 3,                 /* the tiles in the lower triangle of a span */
    STEP_WARPS = 4,                 /* the heads in a block that works on time steps */
    OVERLAP_SHARES = 128,           /* the parts of the sum of S dS, for each head, span and tile of states */
    MAX_STEP_STRIDE = (1 << 30) - 1 /* so that a row's bytes fit in 32 bits */
};

/* A sweep's inputs that have a value for each channel. */
enum { X, Z, DOUT };

/* What a sweep makes of y. */
enum { PLAIN_OUTPUT, GATED_OUTPUT, GATE_GRADIENTS };

/* For each step of a head, the products kernel leaves these sums, and then STATE_DOTS for each side and tile
 * of states. */
enum { ROW_DOTS, COLUMN_DOTS, FAR_DOTS, SELF_DOTS, STATE_DOTS };

typedef struct step {
    /* The sum of delta a log2(e) up to this step, within its sequence and its chunk or span. */
    float log_decay;
    float delta;
} step;

/* Where a step's sequence starts and ends, counted within the span. `first` is -1 if it started earlier. */
typedef struct extent {
    int16_t first, end;
} extent;

/* What all kernels know. */
typedef struct scan_plan {
    int32_t length, heads, width, groups, group_heads;
    int32_t row_width, row_states;  /* width and states, rounded up to whole vectors */
    int32_t padded_states;          /* of a checkpoint */
    int32_t spans, pitch;           /* pitch is the length, rounded up to a multiple of HALF_SPAN */
    step *chunk_steps, *span_steps; /* (batch, heads, pitch) */
    extent *extents;                /* (batch, pitch), or NULL if no sequences are packed */
    float *scores;                  /* c b^T: (batch, groups, pitch / CHUNK, CHUNK_SCORES) accumulators */
} scan_plan;

typedef struct step_inputs {
    view dt, a, dt_bias;
    float dt_min, dt_max;
    int32_t has_softplus;
} step_inputs;

typedef struct prepare_arguments {
    scan_plan plan;
    step_inputs steps;
    view b, c, seq_idx, cu_seqlens;
    int32_t sequences;
    uint32_t score_blocks;
} prepare_arguments;

typedef struct sweep_arguments {
    scan_plan plan;
    view inputs[3], keys, queries, d, out, dz, cu_seqlens;
    view initial, final; /* fp32 (entry, head, channel, state) */
    void *checkpoints;
    float *carry;     /* y from earlier slices of the states: (batch, heads, pitch, width) */
    float *summaries; /* of the segments: see sweep_state.cuh */
    int32_t segments, segment_steps;
    int32_t is_reverse, has_output;
    int32_t sequences, first_state, is_last_slice;
    divisor head_tiles, group_blocks, groups;
} sweep_arguments;

/* What the products kernel leaves for the two after it. */
typedef struct product_sums {
    int32_t splits, state_tiles;
    int32_t span_fragments; /* SPAN / 16, or fewer if the length is less */
    int32_t split_fragments;
    float *partials;   /* (batch, spans, groups, splits, split_fragments) accumulators */
    float *dots;       /* (batch, heads, STATE_DOTS + 2 state_tiles, pitch) */
    int64_t head_dots; /* the stride of their heads */
    float *overlaps;   /* (batch, spans, heads, state_tiles, OVERLAP_SHARES) */
} product_sums;

typedef struct products_arguments {
    scan_plan plan;
    product_sums sums;
    view x, dy, b, c;
    const void *states, *dstates;
    divisor tiles, splits, groups, spans; /* the grid, innermost first */
} products_arguments;

typedef struct bc_gradient_arguments {
    scan_plan plan;
    product_sums sums;
    view b, c, db, dc;
} bc_gradient_arguments;

typedef struct dt_gradient_arguments {
    scan_plan plan;
    product_sums sums;
    step_inputs steps;
    view ddt;
    float *da, *dbias, *dd; /* partial sums: (batch, spans, heads) */
} dt_gradient_arguments;

typedef struct d_gradient_arguments {
    scan_plan plan;
    view x, dout, z;
    float *dd; /* partial sums: (batch, spans, heads), or with has_width (batch, spans, heads, width) */
    int32_t has_width;
} d_gradient_arguments;

#endif
