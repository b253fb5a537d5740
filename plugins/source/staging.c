/* A kernel that does not ask for strides gets row-major tensors that start on 16 bytes. Others are copied. */
#include "source.h"

#include "common/axes.h"
#include "common/gpu.h"
#include "source/arguments.h"

enum { PROMISED_ALIGNMENT = 16 };

static bool is_as_promised(const kiln_tensor *tensor) {
    return is_row_major(tensor) && (uintptr_t)kiln_data(tensor) % PROMISED_ALIGNMENT == 0;
}

static void merge_axes(const kiln_tensor *tensor, copy_arguments *into) {
    joined_axes joined = {.shape = {1}};
    join_axes(&tensor, 1, row_major_order(tensor, 0, tensor->ndim), &joined);
    into->ndim = (int32_t)max64(joined.count, 1);
    memcpy(into->shape, joined.shape, sizeof into->shape);
    memcpy(into->strides, joined.strides[0], sizeof into->strides);
}

/* Counts in the widest vectors that every row can be cut into, and gives their bytes. */
static int32_t widen_units(int64_t itemsize, copy_arguments *copy) {
    if (copy->strides[0] != 1)
        return (int32_t)itemsize;
    uint64_t bits = (uint64_t)(PROMISED_ALIGNMENT / itemsize | copy->shape[0]) |
                    (uintptr_t)copy->strided / (uint64_t)itemsize;
    for (int32_t axis = 1; axis < copy->ndim; axis++)
        bits |= (uint64_t)copy->strides[axis];
    const int64_t width = lowest_bit(bits);
    copy->units /= width;
    copy->shape[0] /= width;
    for (int32_t axis = 1; axis < copy->ndim; axis++)
        copy->strides[axis] /= width;
    return (int32_t)(width * itemsize);
}

static kiln_status copy(const kiln_call *call, const kiln_tensor *tensor, void *dense, bool is_gathering) {
    static const kiln_kernel kernel = KILN_KERNEL("source_copy", "source/copy.cu", source_sources, "BYTES");
    copy_arguments arguments = {kiln_data(tensor), dense, kiln_elements(tensor),
                                .is_gathering = is_gathering};
    merge_axes(tensor, &arguments);
    const int32_t unit_bytes = widen_units(kiln_dtype_bytes(tensor->dtype), &arguments);
    const kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY, {min64(divide_up(arguments.units, COPY_THREADS), INT32_MAX)}, {COPY_THREADS});
    return kiln_launch_with(call, &kernel, &unit_bytes, &shape, &arguments);
}

static const kiln_tensor *tensor_or_null(const scope *context, int32_t slot) {
    return context->op->params[slot].kind == KILN_TENSOR ? tensor_in(context, slot) : NULL;
}

kiln_status place_tensors(const scope *context, staging *staged) {
    const source_op *op = context->op;
    uint64_t offsets[MAX_SLOTS], total = 0;
    void *scratch = NULL;
    for (int32_t slot = next_slot(op, -1); slot >= 0; slot = next_slot(op, slot)) {
        const kiln_tensor *tensor = tensor_or_null(context, slot);
        staged->addresses[slot] = data_or_null(tensor);
        staged->is_copy[slot] = tensor && !op->details[slot].is_strided && kiln_elements(tensor) &&
                                (slot >= FIRST_SCRATCH || !is_as_promised(tensor));
        offsets[slot] = total;
        if (tensor && staged->is_copy[slot])
            total += (uint64_t)round_up((int64_t)bytes_of(tensor), SCRATCH_ALIGNMENT);
        if (total >> 60)
            return kiln_fail(context->call, KILN_UNSUPPORTED, "a row-major copy of %s would be too large",
                             op->params[slot].name);
    }
    if (total)
        KILN_TRY(context->call->host->scratch(context->call, total, &scratch));
    for (int32_t slot = next_slot(op, -1); total && slot >= 0; slot = next_slot(op, slot))
        if (staged->is_copy[slot])
            staged->addresses[slot] = (void *)((uintptr_t)scratch + (uintptr_t)offsets[slot]);
    return KILN_OK;
}

kiln_status stage_tensors(const scope *context, const staging *staged) {
    const source_op *op = context->op;
    const kiln_call *call = context->call;
    for (int32_t slot = next_slot(op, -1); slot >= 0; slot = next_slot(op, slot)) {
        const kiln_tensor *tensor = tensor_or_null(context, slot);
        if (tensor && staged->is_copy[slot] && !(op->params[slot].flags & KILN_OUT))
            KILN_TRY(copy(call, tensor, staged->addresses[slot], true));
        if (tensor && op->details[slot].is_zeroed)
            KILN_TRY(call->host->zero(call, staged->addresses[slot], bytes_of(tensor)));
    }
    return KILN_OK;
}

kiln_status return_tensors(const scope *context, const staging *staged) {
    for (int32_t param = 0; param < context->op->param_count; param++)
        if (staged->is_copy[param] && context->op->params[param].flags & (KILN_OUT | KILN_INOUT))
            KILN_TRY(copy(context->call, tensor_in(context, param), staged->addresses[param], false));
    return KILN_OK;
}
