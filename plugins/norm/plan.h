/* How a call's tensors and threads are laid out for the kernels. */
#ifndef KILN_NORM_PLAN_H
#define KILN_NORM_PLAN_H

#include "norm.h"

#include "common/clusters.h"
#include "common/gpu.h"
#include "norm/arguments.h"

/* The constants of matrix.cuh, row.cuh and gate.cuh, which every kernel has. */
#define SHARED_CONSTANTS(K)                                                                                  \
    K(ROW_AXES)                                                                                              \
    K(COLUMN_AXES)                                                                                           \
    K(GROUPED)                                                                                               \
    K(VECTOR)                                                                                                \
    K(THREADS_PER_ROW)                                                                                       \
    K(ROWS_PER_BLOCK)                                                                                        \
    K(BLOCKS_PER_ROW)                                                                                        \
    K(Z)                                                                                                     \
    K(GATES_OUTPUT)                                                                                          \
    K(SIGMOID)                                                                                               \
    K(X)                                                                                                     \
    K(WEIGHT)                                                                                                \
    K(RMS)

/* Their initializers, from norm_inputs, a matrix_plan and a row_plan. */
#define SHARED_VALUES(in, layout, plan)                                                                      \
    .K_ROW_AXES = (layout).row_axes, .K_COLUMN_AXES = (layout).column_axes,                                  \
    .K_GROUPED = (in).size.groups > 1, .K_VECTOR = (layout).vector,                                          \
    .K_THREADS_PER_ROW = (plan).threads_per_row, .K_ROWS_PER_BLOCK = (plan).rows_per_block,                  \
    .K_BLOCKS_PER_ROW = (plan).blocks_per_row, .K_Z = dtype_or_zero((in).z),                                 \
    .K_GATES_OUTPUT = (in).gates_output, .K_SIGMOID = (in).sigmoid_gate, .K_X = dtype_or_zero((in).x),       \
    .K_WEIGHT = dtype_or_zero((in).weight), .K_RMS = (in).rms

/* NVRTC's options for a kernel that has generic lambdas, which it would otherwise take for host code. */
extern const char *const generic_lambdas[];

/* A tensor of x's shape or of the weight's, or NULL, and the view to fill in for it. */
typedef struct operand {
    const kiln_tensor *tensor;
    matrix_view *view;
} operand;

typedef struct matrix_plan {
    int32_t row_axes, column_axes; /* as kernels/norm/matrix.cuh takes them */
    int32_t vector;                /* how many elements every operand can move at once */
    int32_t ragged_vector; /* the same, if the parameters and the ends of rows move apart; 0 if they cannot */
} matrix_plan;

/* The first operand is x. */
matrix_plan plan_matrix(matrix size, const operand *operands, int32_t count, matrix_shape *shape);

/* As kernels/norm/row.cuh takes them. */
typedef struct row_plan {
    int32_t threads_per_row, rows_per_block, steps, blocks_per_row;
} row_plan;

/* Steps are those of a thread, and threads those of a block. */
typedef struct row_limits {
    int64_t wanted_steps, max_steps;
    int64_t wanted_threads, max_threads;
    int64_t min_threads_per_row;
} row_limits;

/* For a row of that many vectors, shared by that many blocks. If it does not fit them, `steps` is 0 and the
 * row has one block, as large as it may be. */
row_plan plan_row(int64_t vectors, int64_t blocks, row_limits limits);

static inline int64_t bytes_or_zero(const kiln_tensor *tensor) {
    return tensor ? kiln_dtype_bytes(tensor->dtype) : 0;
}

static inline scalar scalar_of(double value) {
    return (scalar){value, (float)value};
}

static inline statistic statistic_of(const kiln_tensor *tensor) {
    return (statistic){data_or_null(tensor), stride_or_zero(tensor, 0)};
}

#endif
