/* What the host passes to the dense kernels. For C and for CUDA. Strides and pitches count elements. */
#ifndef KILN_DENSE_ARGUMENTS_H
#define KILN_DENSE_ARGUMENTS_H

enum { NO_ACTIVATION, RELU, SIGMOID, GELU };

enum {
    THREADS = 256,
    ROWS_IN_FLIGHT = 4, /* that a thread loads before it uses one */
    COPY_COLUMNS_PER_THREAD = 8,
    MAX_AXES = 16
};

typedef struct strided_axis {
    int64_t length, from_stride, to_stride;
} strided_axis;

typedef struct copy_arguments {
    const void *from; /* not read if scale is 0 */
    void *to;
    double scale;
    int64_t rows; /* the product of all lengths but the first */
    int32_t axis_count;
    strided_axis axes[MAX_AXES]; /* innermost first */
} copy_arguments;

/* A row-major matrix. */
typedef struct pitched {
    void *data;
    int64_t pitch;
} pitched;

typedef struct activate_arguments {
    pitched z, y;
    int64_t rows, columns;
} activate_arguments;

typedef struct gradient_arguments {
    pitched dy, saved, dz;
    void *partials; /* (gridDim.y, columns), or NULL */
    int64_t rows, columns;
} gradient_arguments;

/* A layer with one output. The forward kernel uses the members up to `activation`. */
typedef struct head_arguments {
    pitched x, y;
    const void *weight, *bias;
    int64_t rows, columns;
    int32_t activation;
    pitched dy, dx;
    void *dweight_partials, *dbias_partials; /* (gridDim.y, columns) and (gridDim.y), or NULL */
} head_arguments;

#endif
