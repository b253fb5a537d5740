/* What the grid kernels are given, and the tables of a field. For C and for CUDA. */
#ifndef KILN_GRID_ARGUMENTS_H
#define KILN_GRID_ARGUMENTS_H

#include "kiln/divisor.h"

#ifdef __CUDACC__
#define TABLE_ROW alignas(16)
#define HOST_OR_DEVICE DEVICE
#else
#define TABLE_ROW
#define HOST_OR_DEVICE static inline
#endif

enum { MAX_CAPTURES = 32, MAX_GLOBALS = 32, FINISH_THREADS = 1024, EXCHANGE_THREADS = 128 };

/* A warp copies COPY_CELLS at a time. A patch of ghost cells has no more. */
enum { COPY_CELLS = 256, MAX_PATCH_CELLS = 1 << 15 };

/* The reductions are numbered as kiln/grid.h numbers them. */
enum { KIND_SUM, KIND_MIN, KIND_MAX, KIND_ALL, KIND_ANY, KIND_IN, KIND_OUT, KIND_INOUT, KIND_VALUE, KINDS };

/* Where a loop's boxes come from. With CUT_BOXES, some box is in several pieces. */
enum { ONE_BOX, WHOLE_BOXES, CUT_BOXES };

/* One box of an array, with its ghost cells. Cell (i, j, k) is element origin + i + j stride_j + k stride_k.
 */
typedef struct TABLE_ROW array_part {
    int64_t origin;
    int32_t stride_j, stride_k;
    int32_t lo[3], hi[3], unused[2];
} array_part;

/* Loops give every piece the same number of tiles, so boxes of very different sizes are cut to be alike. */
typedef struct TABLE_ROW box_piece {
    int32_t lo[3], box;
    int32_t hi[3],
        faces; /* bit `axis` is set if the piece has its box's low face, and 3 + axis the high one */
} box_piece;

/* A box of cells to copy: at most MAX_PATCH_CELLS. Strides are along j and k. In a message, a patch's
 * components follow one another, and `to` or `from` counts the cells of the patches before it. */
typedef struct TABLE_ROW patch {
    int64_t to, from;
    int32_t to_strides[2], from_strides[2], size[3], unused;
} patch;

typedef struct array_argument {
    array_part part;         /* of an array that all boxes share */
    const array_part *parts; /* or of each box */
    int64_t component_stride;
    int32_t stride_i, components;
} array_argument;

typedef struct loop_arguments {
    int32_t lo[3], hi[3], ghosts[3];
    uint32_t threads_z, span[3]; /* a tile's cells along each axis */
    divisor threads_x, threads_y, tiles[3];
    uint32_t tile_count, tiles_per_block;
    uint32_t piece_count, lead; /* how many pieces ahead the tables are fetched */
    const box_piece *pieces;
    double *partials; /* [reduction][block] */
} loop_arguments;

typedef struct finish_arguments {
    const double *partials;
    double *results;
    int64_t result_stride;
    uint32_t blocks;
    uint64_t kinds[2]; /* four bits for each reduction */
} finish_arguments;

/* The data of a field, or the messages to or from all its neighbours. */
typedef struct patch_side {
    void *data;
    int64_t component_stride;
    int32_t stride_i, is_message;
} patch_side;

typedef struct exchange_arguments {
    patch_side to, from;
    const patch *patches;
    uint32_t count, components;
    divisor warps; /* for each patch */
} exchange_arguments;

/* Where a patch's first cell is, given its `to` or `from`. */
HOST_OR_DEVICE int64_t patch_start(const patch_side *side, int64_t offset, int64_t cells, int64_t component,
                                   int64_t components) {
    return side->is_message ? offset * components + component * cells
                            : offset + component * side->component_stride;
}

#endif
