/* A kernel that does not ask for strides gets row-major tensors that start on 16 bytes. Others are copied. */
#include "source.h"

#include "common/axes.h"
#include "common/gpu.h"
#include "source/arguments.h"

enum { PROMISED_ALIGNMENT = 16 };

static bool is_as_promised(const kiln_tensor *tensor) {
    int64_t stride = 1;
    for (int32_t axis = tensor->ndim - 1; axis >= 0 && tensor->strides; stride *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
            return false;
    return (uintptr_t)kiln_data(tensor) % PROMISED_ALIGNMENT == 0;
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

kiln_status stage_tensors(const kiln_call *call, const source_op *op, staging *staged) {
    uint64_t offsets[KILN_MAX_PARAMS], total = 0;
    void *scratch = NULL;
    for (int32_t param = 0; param < op->param_count; param++) {
        const kiln_tensor *tensor = op->params[param].kind == KILN_TENSOR ? tensor_at(call, param) : NULL;
        staged->addresses[param] = data_or_null(tensor);
        staged->is_copy[param] =
            tensor && !op->details[param].is_strided && kiln_elements(tensor) && !is_as_promised(tensor);
        offsets[param] = total;
        if (tensor && staged->is_copy[param])
            total += (uint64_t)round_up((int64_t)bytes_of(tensor), SCRATCH_ALIGNMENT);
        if (total >> 60)
            return kiln_fail(call, KILN_UNSUPPORTED, "a row-major copy of %s would be too large",
                             op->params[param].name);
    }
    if (total)
        KILN_TRY(call->host->scratch(call, total, &scratch));
    for (int32_t param = 0; param < op->param_count; param++) {
        if (staged->is_copy[param])
            staged->addresses[param] = (void *)((uintptr_t)scratch + (uintptr_t)offsets[param]);
        if (staged->is_copy[param] && !(op->params[param].flags & KILN_OUT))
            KILN_TRY(copy(call, tensor_at(call, param), staged->addresses[param], true));
        if (op->details[param].is_zeroed && tensor_at(call, param))
            KILN_TRY(call->host->zero(call, staged->addresses[param], bytes_of(tensor_at(call, param))));
    }
    return KILN_OK;
}

kiln_status return_tensors(const kiln_call *call, const source_op *op, const staging *staged) {
    for (int32_t param = 0; param < op->param_count; param++)
        if (staged->is_copy[param] && op->params[param].flags & (KILN_OUT | KILN_INOUT))
            KILN_TRY(copy(call, tensor_at(call, param), staged->addresses[param], false));
    return KILN_OK;
}
