/* Joins the axes that follow one another in memory, so that a kernel has as few as possible to index. */
#ifndef KILN_COMMON_AXES_H
#define KILN_COMMON_AXES_H

#include "tensors.h"

enum { MAX_JOINED_TENSORS = 10, NO_AXIS = -1 };

/* Axes of a tensor, innermost first. Those of one element are left out. */
typedef struct axis_order {
    int32_t count;
    int8_t axes[KILN_MAX_DIMS];
} axis_order;

/* The axes from `begin` up to `end`. */
static inline axis_order row_major_order(const kiln_tensor *tensor, int32_t begin, int32_t end) {
    axis_order order = {0};
    for (int32_t axis = end - 1; axis >= begin; axis--)
        if (tensor->shape[axis] != 1)
            order.axes[order.count++] = (int8_t)axis;
    return order;
}

static inline uint64_t distance_along(const kiln_tensor *tensor, int32_t axis) {
    const int64_t stride = kiln_stride(tensor, axis);
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* All axes but `skipped`, which may be NO_AXIS, by rising stride. */
static inline axis_order order_in_memory(const kiln_tensor *tensor, int32_t skipped) {
    axis_order order = {0};
    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--) {
        if (axis == skipped || tensor->shape[axis] == 1)
            continue;
        const uint64_t distance = distance_along(tensor, axis);
        int32_t place = order.count++;
        for (; place > 0 && distance_along(tensor, order.axes[place - 1]) > distance; place--)
            order.axes[place] = order.axes[place - 1];
        order.axes[place] = (int8_t)axis;
    }
    return order;
}

/* Innermost first. Only the first `count` lengths and strides are set. */
typedef struct joined_axes {
    int32_t count;
    int64_t shape[KILN_MAX_DIMS], strides[MAX_JOINED_TENSORS][KILN_MAX_DIMS];
} joined_axes;

/* Goes through the first tensor's axes in `order`, and joins each to the one before if every tensor allows
 * it. The others line up with it at the last axis, and have a stride of 0 where they lack one or are NULL. */
static inline void join_axes(const kiln_tensor *const *tensors, int32_t count, axis_order order,
                             joined_axes *into) {
    int32_t next = 0;
    for (int32_t i = 0; i < order.count; i++) {
        bool joins = next > 0;
        for (int32_t t = 0; t < count; t++) {
            const int32_t own = tensors[t] ? order.axes[i] + tensors[t]->ndim - tensors[0]->ndim : NO_AXIS;
            int64_t *strides = into->strides[t];
            strides[next] = own < 0 ? 0 : kiln_stride(tensors[t], own);
            /* Unsigned, since nothing limits the strides of an empty tensor. */
            joins = joins &&
                    (uint64_t)strides[next] == (uint64_t)strides[next - 1] * (uint64_t)into->shape[next - 1];
        }
        if (!joins)
            into->shape[next++] = 1;
        into->shape[next - 1] *= tensors[0]->shape[order.axes[i]];
    }
    into->count = next;
}

#endif
