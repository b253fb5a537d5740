#include "plan.h"

#include "common/axes.h"

enum { VECTOR_BYTES = 16 };

/* Joins x's axes from `begin` up to `end` into the table's, from `first`. Returns how many they make. */
static int32_t add_axes(const kiln_tensor *x, int32_t begin, int32_t end, const operand *operands,
                        int32_t count, table *shape, int32_t first) {
    if (!kiln_elements(x))
        return 0;
    const kiln_tensor *tensors[MAX_JOINED_TENSORS] = {x};
    for (int32_t i = 0; i < count; i++)
        tensors[1 + i] = operands[i].tensor;
    joined_axes joined;
    join_axes(tensors, 1 + count, row_major_order(x, begin, end), &joined);
    for (int32_t axis = 0; axis < joined.count; axis++) {
        if (axis < joined.count - 1) /* nothing is divided by the outermost */
            shape->axes[first + axis] = divisor_of(joined.shape[axis]);
        for (int32_t i = 0; i < count; i++)
            operands[i].view->strides[first + axis] = joined.strides[1 + i][axis];
    }
    return joined.count;
}

/* The lowest set bit of the result bounds the vector. Weights come from the cache, so theirs may take two
 * accesses. */
static uint64_t alignment_bits(const operand *of, const kiln_tensor *x, int32_t row_axes) {
    const uint64_t accesses = of->tensor->ndim < x->ndim ? 2 : 1;
    const uint64_t bytes = (uint64_t)kiln_dtype_bytes(of->tensor->dtype);
    uint64_t bits = (uintptr_t)of->view->data / bytes | accesses * VECTOR_BYTES / bytes;
    for (int32_t axis = 0; axis < row_axes; axis++)
        bits |= (uint64_t)of->view->strides[axis];
    return bits;
}

table_plan plan_table(const kiln_call *call, const operand *operands, int32_t count, table *shape) {
    const kiln_tensor *x = tensor_at(call, X);
    const matrix size = matrix_of(call);
    const int32_t split = x->ndim - size.axes;
    table_plan plan;
    shape->rows = (uint32_t)size.rows;
    shape->width = (uint32_t)size.width;
    plan.row_axes = (int32_t)max64(1, add_axes(x, 0, split, operands, count, shape, 0));
    plan.column_axes = add_axes(x, split, x->ndim, operands, count, shape, plan.row_axes);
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
    return plan;
}

static int64_t team_at_least(int64_t lanes) {
    return round_up(max64(lanes, 1), power_of_two_from(min64(lanes, WARP)));
}

static int64_t team_at_most(int64_t lanes) {
    return lanes >= WARP ? lanes / WARP * WARP : max64(team_at_least(lanes + 1) / 2, 1);
}

team_plan plan_teams(int64_t row_vectors, int64_t blocks, team_limits limits) {
    const int64_t vectors = divide_up(row_vectors, blocks);
    const int64_t needed = team_at_least(divide_up(vectors, limits.max_steps));
    if (needed > limits.max_threads)
        return (team_plan){(int32_t)limits.max_threads, 1, 0, 1};
    /* Under four lanes, a row moves in scraps of a cache line. Over 512, a multiprocessor holds just one
     * block, and memory idles while it adds. */
    const int64_t wanted = team_at_most(clamped(vectors / limits.wanted_steps, min64(vectors, 4), 512));
    const int64_t lanes = max64(needed, min64(wanted, limits.max_threads));
    const int64_t teams = blocks > 1 ? 1 : max64(limits.wanted_threads / lanes, 1);
    return (team_plan){(int32_t)lanes, (int32_t)teams, (int32_t)max64(divide_up(vectors, lanes), 1),
                       (int32_t)blocks};
}
