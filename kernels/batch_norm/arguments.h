/* What the batch norm kernels receive. For C and for CUDA. */
#ifndef KILN_BATCH_NORM_ARGUMENTS_H
#define KILN_BATCH_NORM_ARGUMENTS_H

enum { MAX_POSITION_AXES = 7, FINISH_THREADS = 128, MERGE_THREADS = 128 };

/* The tensors that have x's shape. */
enum { ACTIVATION_X, ACTIVATION_DY, ACTIVATION_Z, ACTIVATION_OUT, ACTIVATIONS };

/* What apply.cu computes. */
enum { APPLY_FORWARD, APPLY_RELU_BACKWARD, APPLY_BACKWARD };

/* A position is an index over all axes but the column's. Their strides are listed innermost first. */
typedef struct activation_view {
    void *data;
    int64_t column, strides[MAX_POSITION_AXES];
} activation_view;

typedef struct channel_view {
    void *data;
    int64_t stride;
} channel_view;

/* Block (x, y) takes group x of the columns, and `block_positions` positions from y * block_positions on. A
 * column is a channel, or where images are unfolded, one element of a channel's image. */
typedef struct tiling {
    activation_view tensors[ACTIVATIONS];
    divisor sizes[MAX_POSITION_AXES];
    divisor per_channel; /* columns */
    uint32_t columns, positions, block_positions;
} tiling;

typedef struct apply_arguments {
    tiling tiles;
    channel_view mean, inv_std, weight, bias, sum_dy, sum_dy_xmu, counts;
    int32_t ranks, relu;
} apply_arguments;

/* Sums over some of a channel's elements. With d = x - centre, they are those of d and d d for the
 * statistics, and of dy and dy d for the gradients. */
typedef struct partial_sums {
    float count, centre, first, second;
} partial_sums;

typedef struct sum_results {
    channel_view mean, inv_std;                 /* read for the gradients */
    channel_view first, second, dweight, dbias; /* mean and var, or sum_dy and sum_dy_xmu */
    partial_sums *partials;                     /* (channels, parts) */
    uint32_t parts;
} sum_results;

typedef struct sum_arguments {
    tiling tiles;
    sum_results results;
} sum_arguments;

typedef struct merge_arguments {
    channel_view means, vars, counts, mean, var, inv_std;
    int64_t means_rank, vars_rank; /* strides */
    double eps;
    uint32_t channels;
    int32_t ranks;
} merge_arguments;

#endif
