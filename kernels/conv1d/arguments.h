/* What the launch code passes to the kernels. For C and for CUDA. */
#ifndef KILN_CONV1D_ARGUMENTS_H
#define KILN_CONV1D_ARGUMENTS_H

#include "kiln/divisor.h"

enum { THREADS = 128 };
enum { SHORT_ROW_DEPTH = 2 }; /* the most vectors of a row group that a thread moves */
enum { STEP_GROUP = 4 };      /* in short rows, a backward segment is a multiple of this many steps */

/* Strides are in elements. An omitted tensor has no data, and an axis that a tensor lacks has stride 0. */
typedef struct view {
    void *data;
    int64_t row, channel, step;
} view;

typedef struct operands {
    view x, weight, bias, ids, initial, dout, dfinal;
    view out; /* whichever tensor the kernel writes: out, dx or a state */
    int32_t batch, dim, length;
} operands;

/* Bits of K_VECTORIZED: the tensors that move in vectors. */
enum { X_VECTORIZED = 1, DOUT_VECTORIZED = 2, OUT_VECTORIZED = 4 };

/* In these four, `partials` is for the backward kernels, and `column_blocks` counts blocks along the
 * channels. */
typedef struct channel_first_arguments {
    operands conv;
    float *partials;
    divisor row_vectors, row_chunks, dim;
    int32_t chunk_vectors, chunks, warps;
} channel_first_arguments;

typedef struct channel_last_arguments {
    operands conv;
    float *partials;
    divisor row_segments, column_blocks;
    int32_t steps;
} channel_last_arguments;

typedef struct short_rows_arguments {
    operands conv;
    float *partials;
    divisor column_blocks;
    int32_t steps, rounds; /* of a segment, and of a block: one row group each */
} short_rows_arguments;

typedef struct mixed_layout_arguments {
    operands conv;
    float *partials;
    divisor column_blocks, row_tiles;
    int32_t rounds; /* of a block: one tile each */
} mixed_layout_arguments;

typedef struct update_arguments {
    view x, weight, bias, state, positions, indices, out;
    int32_t dim, length, pool, slots;
    divisor column_blocks;
} update_arguments;

typedef struct varlen_arguments {
    view x, bounds, states;
    int64_t tokens;
    int32_t batch, dim, slots;
} varlen_arguments;

#endif
