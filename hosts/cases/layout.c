/* Where a tensor's elements lie. */
#include "tensor_spec.h"

#include "views.h"

#include <kiln/elements.h>
#include <math.h>
#include <stdlib.h>

/* Of elements, and of the bytes that they span. Far more than memory holds, since preparing needs none. */
static const double MAX_EXTENT = 17592186044416.0;

void lay_out(kiln_layout *layout, const int64_t *order) {
    uint64_t stride = 1; /* wraps only for a shape that extent_of refuses */
    for (int32_t i = layout->ndim - 1; i >= 0; i--) {
        const int64_t axis = order ? order[i] : i;
        layout->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)(layout->shape[axis] > 1 ? layout->shape[axis] : 1);
    }
}

/* In doubles, which are exact below the limit and cannot overflow above it. */
kiln_status extent_of(const tensor_spec *tensor, extent *found, text *why) {
    const kiln_layout *layout = &tensor->layout;
    const double size = (double)kiln_dtype_bytes(layout->dtype);
    double elements = 1, below = (double)tensor->offset, above = 1;
    bool is_empty = false;
    for (int32_t axis = 0; axis < layout->ndim; axis++) {
        if (layout->shape[axis] < 0)
            return explain(why, KILN_INVALID, "an axis cannot have a negative length");
        const double length = fmax((double)layout->shape[axis], 1);
        const double reach = (length - 1) * (double)layout->strides[axis];
        is_empty |= layout->shape[axis] == 0;
        elements *= length;
        *(reach < 0 ? &below : &above) += fabs(reach);
    }
    if (elements > MAX_EXTENT || (below + above) * size > MAX_EXTENT)
        return explain(why, KILN_INVALID, "a tensor may have at most 2^44 elements, and span as many bytes");
    const kiln_tensor view = kiln_view(layout, (kiln_device){KILN_CPU, 0}, NULL);
    *found = is_empty ? (extent){0, 0, 0, true}
                      : (extent){(int64_t)elements, (int64_t)((below + above) * size),
                                 (int64_t)(below * size), !tensor->offset && is_dense(&view)};
    return KILN_OK;
}

bool is_complex(kiln_dtype dtype) {
    return dtype == KILN_C64 || dtype == KILN_C128;
}

bool is_floating(kiln_dtype dtype) {
    return dtype == KILN_F32 || dtype == KILN_F16 || dtype == KILN_BF16 || dtype == KILN_F64 ||
           dtype == KILN_F8E4M3 || dtype == KILN_F8E5M2 || is_complex(dtype);
}

float_format float_format_of(kiln_dtype dtype) {
    static const float_format formats[] = {
        {KILN_F32, 24, -125}, {KILN_BF16, 8, -125},   {KILN_F16, 11, -13},  {KILN_F64, 53, -1021},
        {KILN_C64, 24, -125}, {KILN_C128, 53, -1021}, {KILN_F8E4M3, 4, -5}, {KILN_F8E5M2, 3, -13}};
    int which = 0;
    while (which + 1 < COUNT_OF(formats) && formats[which].dtype != dtype)
        which++;
    return formats[which];
}

double imaginary_part(const kiln_tensor *tensor, int64_t offset) {
    const kiln_tensor parts = kiln_imaginary(tensor);
    return is_complex(tensor->dtype) ? kiln_get(&parts, offset) : 0;
}

bool set_element(const kiln_tensor *tensor, int64_t offset, double real, double imaginary) {
    const kiln_tensor parts = kiln_imaginary(tensor);
    if (!dtype_holds(tensor->dtype, real) || (imaginary != 0 && !is_complex(tensor->dtype)))
        return false;
    kiln_set(tensor, offset, real);
    if (is_complex(tensor->dtype))
        kiln_set(&parts, offset, imaginary);
    return true;
}

bool dtype_holds(kiln_dtype dtype, double value) {
    if (is_floating(dtype))
        return true;
    const bool is_signed = dtype != KILN_U8 && dtype != KILN_U32 && dtype != KILN_B8;
    const double end = dtype == KILN_B8 ? 2 : ldexp(1, (int)kiln_dtype_bytes(dtype) * 8 - is_signed);
    return value == floor(value) && value < end && value >= (is_signed ? -end : 0);
}

walk walk_over(const kiln_layout *layout) {
    walk w = {.left = 1};
    for (int32_t axis = layout->ndim - 1; axis >= 0; axis--) {
        const struct walk_axis next = {layout->shape[axis], 0, layout->strides[axis], w.left};
        w.left *= next.length;
        if (next.length <= 1)
            continue;
        int32_t at = w.ndim++;
        for (; at > 0 && llabs(w.axes[at - 1].stride) > llabs(next.stride); at--)
            w.axes[at] = w.axes[at - 1];
        w.axes[at] = next;
    }
    return w;
}
