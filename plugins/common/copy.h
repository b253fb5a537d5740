/* Copies between a caller's tensor and the layout or dtype that a kernel needs. */
#ifndef KILN_COMMON_COPY_H
#define KILN_COMMON_COPY_H

#include "gpu.h"

#include "kiln/copy.h"

/* Of any tensor of up to four axes, or of none. */
static inline view view_of(const kiln_tensor *tensor) {
    view result = {data_or_null(tensor), {0}, dtype_or_zero(tensor)};
    for (int32_t axis = 0; tensor && axis < tensor->ndim; axis++)
        result.strides[axis] = stride_or_zero(tensor, axis);
    return result;
}

/* Both views are of f32, f16 or bf16, and `shape` has four axes under 2^30. The last axis of `to` has
 * `columns` elements, and gets zeros past shape[3]. */
static inline kiln_status copy_floats(const kiln_call *call, view from, view to, const int64_t *shape,
                                      int64_t columns) {
    static const kiln_kernel kernel = KILN_KERNEL("copy_floats", "kiln/copy.cu", NULL);
    const copy_arguments arguments = {
        from,
        to,
        {(int32_t)shape[0], (int32_t)shape[1], (int32_t)shape[2], (int32_t)shape[3]},
        (int32_t)columns};
    const int64_t blocks =
        shape[0] * divide_up(shape[1], COPY_TILE) * shape[2] * divide_up(columns, COPY_TILE);
    const kiln_launch launch = KILN_LAUNCH(KILN_LAUNCH_EARLY, {blocks}, {COPY_THREADS});
    return kiln_launch_with(call, &kernel, NULL, &launch, &arguments);
}

#endif
