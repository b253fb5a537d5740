/* What a tensor's strides say about its memory. An axis of one element may have any stride. */
#ifndef KILN_SUPPORT_VIEWS_H
#define KILN_SUPPORT_VIEWS_H

#include <kiln/kiln.h>

#include <stdbool.h>

/* Strides are multiplied as unsigned numbers here, since nothing limits those of an empty tensor. */

/* Whether the elements lie end to end, with the last axis innermost. */
static inline bool is_row_major(const kiln_tensor *tensor) {
    uint64_t covered = 1;
    for (int32_t axis = tensor->ndim - 1; axis >= 0 && tensor->strides; axis--) {
        if (tensor->shape[axis] > 1 && (uint64_t)tensor->strides[axis] != covered)
            return false;
        covered *= (uint64_t)tensor->shape[axis];
    }
    return true;
}

/* Whether the elements fill one range of memory, once each, with the axes in any order and direction. */
static inline bool is_dense(const kiln_tensor *tensor) {
    const uint64_t elements = (uint64_t)kiln_elements(tensor);
    for (uint64_t covered = 1; covered < elements && tensor->strides;) {
        const uint64_t before = covered;
        for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--)
            if ((uint64_t)tensor->strides[axis] == covered || (uint64_t)tensor->strides[axis] == 0 - covered)
                covered *= (uint64_t)tensor->shape[axis];
        if (covered == before)
            return false;
    }
    return true;
}

/* Whether each index names the same bytes in both. */
static inline bool is_same_view(const kiln_tensor *a, const kiln_tensor *b) {
    if (kiln_data(a) != kiln_data(b) || a->ndim != b->ndim ||
        kiln_dtype_bytes(a->dtype) != kiln_dtype_bytes(b->dtype))
        return false;
    for (int32_t axis = 0; axis < a->ndim; axis++)
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && kiln_stride(a, axis) != kiln_stride(b, axis)))
            return false;
    return true;
}

#endif
