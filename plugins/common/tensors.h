/* Small helpers that the bundled plugins share. */
#ifndef KILN_COMMON_TENSORS_H
#define KILN_COMMON_TENSORS_H

#include "views.h"

#include <kiln/plugin.h>

#include <inttypes.h>
#include <stdbool.h>

#define FLOATS "f32 f16 bf16"

/* For code that loops over a schema; binding.h reads arguments by name. NULL if the argument is omitted. */
static inline const kiln_tensor *tensor_at(const kiln_call *call, int32_t param) {
    return call->args[param].as.tensor;
}

/* False for an omitted tensor too. An empty one can have huge axes, which no loop must walk. */
static inline bool has_elements(const kiln_tensor *tensor) {
    return tensor && kiln_elements(tensor) > 0;
}

static inline bool is_preparing(const kiln_call *call) {
    return call->frame->flags & KILN_PREPARE;
}

static inline void *data_or_null(const kiln_tensor *tensor) {
    return tensor ? kiln_data(tensor) : NULL;
}

/* 0 where it cannot matter: for an omitted tensor, or an axis of one element. */
static inline int64_t stride_or_zero(const kiln_tensor *tensor, int32_t axis) {
    return tensor && tensor->shape[axis] > 1 ? kiln_stride(tensor, axis) : 0;
}

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamped(int64_t value, int64_t low, int64_t high) {
    return max64(low, min64(value, high));
}

static inline int64_t divide_up(int64_t count, int64_t group) {
    return (count + group - 1) / group;
}

static inline int64_t round_up(int64_t count, int64_t group) {
    return divide_up(count, group) * group;
}

/* For a schema's `describe`. Strides are multiplied unsigned, since nothing limits an empty tensor's axes. */
static inline kiln_status lay_out_row_major(kiln_layout *layout, const int64_t *shape, int32_t ndim) {
    uint64_t stride = 1;
    layout->ndim = ndim;
    for (int32_t axis = ndim - 1; axis >= 0; axis--) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)max64(shape[axis], 1);
    }
    return KILN_OK;
}

/* Given numbers ORed together, the largest power of two that divides them all. */
static inline int64_t lowest_bit(uint64_t bits) {
    return (int64_t)(bits & (0 - bits));
}

/* The largest power of two, up to `limit`, such that `axis` can be moved in aligned vectors of that many
 * elements wherever the other axes stand. The axis's length is not considered. */
static inline int32_t vector_along(const kiln_tensor *tensor, int32_t axis, int32_t limit) {
    if (tensor->shape[axis] > 1 && kiln_stride(tensor, axis) != 1)
        return 1;
    uint64_t bits =
        (uint64_t)limit | (uintptr_t)kiln_data(tensor) / (uint64_t)kiln_dtype_bytes(tensor->dtype);
    for (int32_t other = 0; other < tensor->ndim; other++)
        bits |= other == axis ? 0 : (uint64_t)stride_or_zero(tensor, other);
    return (int32_t)lowest_bit(bits);
}

#endif
