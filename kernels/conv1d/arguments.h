/* What the launch code passes to the kernels. For C and for CUDA. */
#ifndef KILN_CONV1D_ARGUMENTS_H
#define KILN_CONV1D_ARGUMENTS_H

#include "kiln/divisor.h"

enum { THREADS = 128 };
enum { SLAB_DEPTH = 2 }; /* the most vectors of a slab that a thread moves */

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

/* Bits of K_VECTORS: the tensors that move in vectors. */
enum { X_VECTORS = 1, DOUT_VECTORS = 2, OUT_VECTORS = 4 };

/* In these four, `partials` is for the backward kernels, and `column_blocks` counts blocks along the
 * channels. */
typedef struct rows_args {
    operands of;
    float *partials;
    divisor row_vectors, row_chunks, dim;
    int32_t chunk_vectors, chunks, warps;
} rows_args;

typedef struct walk_args {
    operands of;
    float *partials;
    divisor row_walks, column_blocks;
    int32_t steps;
} walk_args;

typedef struct slabs_args {
    operands of;
    float *partials;
    divisor column_blocks;
    int32_t steps, rounds; /* of a stretch, and of a block: one slab each */
} slabs_args;

typedef struct tiles_args {
    operands of;
    float *partials;
    divisor column_blocks, row_tiles;
    int32_t rounds; /* of a block: one tile each */
} tiles_args;

typedef struct update_args {
    view x, weight, bias, state, positions, indices, out;
    int32_t dim, length, pool, slots;
    divisor column_blocks;
} update_args;

typedef struct varlen_args {
    view x, bounds, states;
    int64_t tokens;
    int32_t batch, dim, slots;
} varlen_args;

#endif
