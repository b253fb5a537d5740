/* What the host passes to the norm kernels. For C and for CUDA. */
#ifndef KILN_NORM_ARGUMENTS_H
#define KILN_NORM_ARGUMENTS_H

#include "kiln/divisor.h"

/* A tensor's 16, and one more: for groups, or where none of them counts rows. */
enum { MAX_AXES = 17 };

/* The shape that a call's tensors share. Axes that they all lay end to end are merged. Those that count rows
 * come first, innermost first, and then those that count columns. With groups, each is a row of its own, and
 * the first axis counts them. */
typedef struct matrix_shape {
    uint32_t rows, width;
    divisor axes[MAX_AXES];
} matrix_shape;

typedef struct matrix_view {
    void *data;
    int64_t strides[MAX_AXES];
} matrix_view;

/* One number for each row. */
typedef struct statistic {
    void *data;
    int64_t stride;
} statistic;

/* In both precisions, because a GeForce converts from double slowly. */
typedef struct scalar {
    double f64;
    float f32;
} scalar;

typedef struct forward_arguments {
    scalar eps, inverse_width;
    statistic mean, rstd;
    matrix_shape shape;
    matrix_view x, residual, weight, bias, out, sum, z;
} forward_arguments;

enum { ROW_SUMS = 3 };

typedef struct backward_arguments {
    scalar min_weight, inverse_width;
    statistic mean, rstd;
    uint32_t first_row, end_row; /* the rows of this launch */
    uint32_t prefetches;
    uint32_t rows_at_once; /* that the grid works on; a multiple of the groups */
    void *row_sums;        /* [end_row - first_row][ROW_SUMS], where rows are cut into tiles */
    void *partials[2];     /* of dweight and dbias: [parts][groups][width] */
    matrix_shape shape;
    matrix_view x, dout, dsum, weight, bias, dx, dresidual, z, dz, out;
} backward_arguments;

#endif
