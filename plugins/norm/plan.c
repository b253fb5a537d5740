#include "plan.h"

#include "common/axes.h"

enum { VECTOR_BYTES = 16 };

const char *const generic_lambdas[] = {"-default-device", NULL};

/* Joins x's axes from `begin` up to `end` into the matrix's, from `first`. Returns how many they make. */
static int32_t add_axes(int32_t begin, int32_t end, const operand *operands, int32_t count,
                        matrix_shape *shape, int32_t first) {
    const kiln_tensor *tensors[MAX_JOINED_TENSORS] = {operands[0].tensor};
    if (!kiln_elements(tensors[0]))
        return 0;
    for (int32_t i = 1; i < count; i++)
        tensors[i] = operands[i].tensor;
    joined_axes joined;
    join_axes(tensors, count, row_major_order(tensors[0], begin, end), &joined);
    for (int32_t axis = 0; axis < joined.count; axis++) {
        if (axis < joined.count - 1) /* nothing is divided by the outermost */
            shape->axes[first + axis] = divisor_of(joined.shape[axis]);
        for (int32_t i = 0; i < count; i++)
            operands[i].view->strides[first + axis] = joined.strides[i][axis];
    }
    return joined.count;
}

/* Makes the groups the innermost axis of the rows. Returns how many axes that adds. */
static int32_t add_group_axis(matrix size, const operand *operands, int32_t count, matrix_shape *shape) {
    if (size.groups == 1 || !size.rows)
        return 0;
    shape->axes[0] = divisor_of(size.groups);
    for (int32_t i = 0; i < count; i++) {
        const kiln_tensor *tensor = operands[i].tensor;
        operands[i].view->strides[0] = tensor ? kiln_stride(tensor, tensor->ndim - 1) * size.width : 0;
    }
    return 1;
}

/* The lowest set bit of the result bounds the vector. Weights come from the cache, so theirs may take two
 * accesses. */
static uint64_t alignment_bits(const operand *each, const kiln_tensor *x, int32_t row_axes) {
    const uint64_t accesses = each->tensor->ndim < x->ndim ? 2 : 1;
    const uint64_t bytes = (uint64_t)kiln_dtype_bytes(each->tensor->dtype);
    uint64_t bits = (uintptr_t)each->view->data / bytes | accesses * VECTOR_BYTES / bytes;
    for (int32_t axis = 0; axis < row_axes; axis++)
        bits |= (uint64_t)each->view->strides[axis];
    return bits;
}

/* Full vectors, if each row starts at the same place in one in every tensor of x's shape. Otherwise 0. */
static int32_t ragged_vector(const operand *operands, int32_t count) {
    const operand *x = operands;
    const uint64_t x_start = (uintptr_t)x->view->data / (uint64_t)kiln_dtype_bytes(x->tensor->dtype);
    uint64_t apart = 0, vector = VECTOR_BYTES;
    for (const operand *each = operands; each < operands + count; each++) {
        if (!each->tensor || each->tensor->ndim < x->tensor->ndim)
            continue;
        const uint64_t bytes = (uint64_t)kiln_dtype_bytes(each->tensor->dtype);
        apart |= ((uintptr_t)each->view->data / bytes - x_start) |
                 (uint64_t)(each->view->strides[0] - x->view->strides[0]);
        vector = (uint64_t)lowest_bit(vector | VECTOR_BYTES / bytes);
    }
    return apart % vector ? 0 : (int32_t)vector;
}

matrix_plan plan_matrix(matrix size, const operand *operands, int32_t count, matrix_shape *shape) {
    const kiln_tensor *x = operands[0].tensor;
    const int32_t split = x->ndim - size.axes, group_axes = add_group_axis(size, operands, count, shape);
    matrix_plan plan;
    shape->rows = (uint32_t)size.rows;
    shape->width = (uint32_t)size.width;
    plan.row_axes = (int32_t)max64(1, group_axes + add_axes(0, split, operands, count, shape, group_axes));
    plan.column_axes = add_axes(split, x->ndim, operands, count, shape, plan.row_axes);
    bool has_dense_rows = plan.column_axes <= 1;
    uint64_t bits = shape->width;
    for (int32_t i = 0; i < count; i++) {
        if (!operands[i].tensor)
            continue;
        operands[i].view->data = kiln_data(operands[i].tensor);
        has_dense_rows &= !plan.column_axes || operands[i].view->strides[plan.row_axes] == 1;
        bits |= alignment_bits(&operands[i], x, plan.row_axes);
    }
    plan.column_axes = has_dense_rows ? 0 : plan.column_axes;
    plan.vector = has_dense_rows ? (int32_t)lowest_bit(bits) : 1;
    plan.ragged_vector =
        has_dense_rows && plan.row_axes == 1 && size.groups == 1 ? ragged_vector(operands, count) : 0;
    return plan;
}

/* A row's threads are a power of two within a warp, or else whole warps. */
static int64_t threads_at_least(int64_t threads) {
    return round_up(max64(threads, 1), power_of_two_from(min64(threads, WARP)));
}

static int64_t threads_at_most(int64_t threads) {
    return threads >= WARP ? threads / WARP * WARP : max64(threads_at_least(threads + 1) / 2, 1);
}

row_plan plan_row(int64_t row_vectors, int64_t blocks, row_limits limits) {
    const int64_t vectors = divide_up(row_vectors, blocks);
    const int64_t needed =
        threads_at_least(max64(divide_up(vectors, limits.max_steps), limits.min_threads_per_row));
    if (needed > limits.max_threads)
        return (row_plan){(int32_t)limits.max_threads, 1, 0, 1};
    /* Under four threads, a row moves in fractions of a cache line. Over 512, a multiprocessor holds just one
     * block, and memory idles while it adds. */
    const int64_t wanted = threads_at_most(clamped(vectors / limits.wanted_steps, min64(vectors, 4), 512));
    const int64_t threads = max64(needed, min64(wanted, limits.max_threads));
    const int64_t rows = blocks > 1 ? 1 : max64(limits.wanted_threads / threads, 1);
    return (row_plan){(int32_t)threads, (int32_t)rows, (int32_t)max64(divide_up(vectors, threads), 1),
                      (int32_t)blocks};
}
