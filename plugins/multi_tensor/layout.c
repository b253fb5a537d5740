#include "multi_tensor.h"

static uint64_t magnitude(int64_t stride) {
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* The axes longer than 1, by rising stride. Gives how many there are. */
static int32_t order_axes(const kiln_tensor *tensor, int32_t *order) {
    int32_t count = 0;
    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] == 1)
            continue;
        const uint64_t stride = magnitude(kiln_stride(tensor, axis));
        int32_t place = count++;
        for (; place > 0 && magnitude(kiln_stride(tensor, order[place - 1])) > stride; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

void lay_out(const kiln_tensor *const *lists, int32_t count, int32_t leader, uint32_t item,
             item_layout *layout) {
    const kiln_tensor *leading = &lists[leader][item];
    int32_t order[KILN_MAX_DIMS], axes = 0;
    bool is_dense = true;
    layout->size = kiln_elements(leading);
    for (int32_t i = 0, ordered = layout->size ? order_axes(leading, order) : 0; i < ordered; i++) {
        bool joins = axes > 0;
        for (int32_t list = 0; list < count; list++) {
            int64_t *strides = layout->strides[list];
            strides[axes] = kiln_stride(&lists[list][item], order[i]);
            joins = joins && strides[axes] == strides[axes - 1] * layout->shape[axes - 1];
            is_dense &= axes > 0 || strides[0] == 1;
        }
        if (joins)
            layout->shape[axes - 1] *= leading->shape[order[i]];
        else
            layout->shape[axes++] = leading->shape[order[i]];
    }
    layout->axes = is_dense && axes == 1 ? 0 : axes;
}
