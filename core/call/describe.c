#include "call/describe.h"

#include "base/error.h"

#include <inttypes.h>

enum { UNKNOWN_SIZE = -1 };

static uint64_t magnitude(int64_t stride) {
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* An axis of one element, or a broadcast one, says nothing about the order, and keeps its place. */
static void order_as(const kiln_tensor *like, int32_t *order) {
    for (int32_t i = 0; i < like->ndim; i++) {
        for (int32_t j = i + 1; j < like->ndim; j++) {
            const int32_t outer = order[i], inner = order[j];
            const uint64_t outer_stride = magnitude(kiln_stride(like, outer));
            if (like->shape[outer] > 1 && like->shape[inner] > 1 && outer_stride &&
                outer_stride < magnitude(kiln_stride(like, inner))) {
                order[i] = inner;
                order[j] = outer;
            }
        }
    }
}

static void set_strides(const arguments *matched, const rule *spec, uint32_t item, kiln_layout *layout) {
    while (spec->order_like != NO_PARAM && matched->values[spec->order_like].kind == KILN_NONE)
        spec = &matched->op->rules[spec->order_like];
    const kiln_tensor *like =
        spec->order_like == NO_PARAM ? NULL : tensor_like(matched, spec->order_like, item);
    int32_t order[KILN_MAX_DIMS] = {0};
    uint64_t stride = 1;
    for (int32_t axis = 0; axis < layout->ndim; axis++)
        order[axis] = spec->order_count == layout->ndim ? spec->order[axis] : axis;
    if (like && like->ndim == layout->ndim)
        order_as(like, order);
    for (int32_t i = layout->ndim - 1; i >= 0; i--) {
        layout->strides[order[i]] = (int64_t)stride;
        stride *= layout->shape[order[i]] > 1 ? (uint64_t)layout->shape[order[i]] : 1;
    }
}

static kiln_dtype first_dtype(const arguments *matched, int32_t param, uint32_t item) {
    const rule *rules = matched->op->rules;
    kiln_dtype dtype = 0;
    for (int32_t i = 0; i < rules[param].dtype_count && !dtype; i++) {
        const int32_t other = rules[param].dtypes[i].like;
        const kiln_tensor *like = other == NO_PARAM ? NULL : tensor_like(matched, other, item);
        if (other != NO_PARAM && !like && rules[other].param.flags & KILN_OUT)
            dtype = first_dtype(matched, other, item);
        else
            dtype = like ? like->dtype : rules[param].dtypes[i].dtype;
    }
    return dtype;
}

static void set_shape(const arguments *matched, int32_t param, uint32_t item, kiln_layout *layout) {
    const rule *spec = shape_rule(matched, param);
    const kiln_tensor *like =
        spec->shape_like == NO_PARAM ? NULL : tensor_like(matched, spec->shape_like, item);
    layout->ndim = UNKNOWN_SIZE;
    const int32_t copied = like                                         ? like->ndim
                           : spec->has_leading_axes && matched->leading ? matched->leading_count
                                                                        : 0;
    if (!like && (!spec->has_axes || (spec->has_leading_axes && !matched->leading) ||
                  copied + spec->axis_count > KILN_MAX_DIMS))
        return;
    layout->ndim = copied + spec->axis_count;
    for (int32_t axis = 0; axis < copied; axis++)
        layout->shape[axis] = (like ? like : matched->leading)->shape[axis];
    for (int32_t i = 0; i < spec->axis_count; i++) {
        const axis_rule axis = spec->axes[i];
        if (axis.symbol == NO_SYMBOL)
            layout->shape[copied + i] = axis.offset;
        else if (matched->bound >> axis.symbol & 1)
            layout->shape[copied + i] =
                (int64_t)((uint64_t)matched->sizes[axis.symbol] + (uint64_t)axis.offset);
        else
            layout->shape[copied + i] = UNKNOWN_SIZE;
    }
}

static bool is_complete(const kiln_layout *layout) {
    double elements = 1;
    if (layout->ndim < 0 || layout->ndim > KILN_MAX_DIMS || !layout->dtype)
        return false;
    for (int32_t axis = 0; axis < layout->ndim; axis++) {
        if (layout->shape[axis] < 0)
            return false;
        elements *= layout->shape[axis] ? (double)layout->shape[axis] : 1;
    }
    return elements * (double)kiln_dtype_bytes(layout->dtype) < 0x1p60;
}

kiln_status arguments_describe(const arguments *matched, const kiln_call *call, int32_t param, uint32_t item,
                               kiln_layout *layout) {
    const kiln_op *op = matched->op;
    if (param < 0 || param >= op->param_count || !(op->rules[param].param.flags & KILN_OUT))
        return FAIL(KILN_INVALID, "%s: parameter %d is not an output", op->schema.name, param);
    const rule *spec = &op->rules[param];
    const int32_t like = shape_rule(matched, param)->shape_like;
    const bool is_paired =
        spec->param.kind == KILN_TENSORS && like != NO_PARAM && matched->values[like].kind == KILN_TENSORS;
    const bool has_ended = is_paired ? item >= matched->values[like].count
                                     : item && (spec->param.kind == KILN_TENSOR || !op->schema.describe);
    if (has_ended)
        return FAIL(KILN_MISSING, "%s: %s has no item %" PRIu32, op->schema.name, spec->param.name, item);
    memset(layout, 0, sizeof *layout);
    layout->dtype = first_dtype(matched, param, item);
    set_shape(matched, param, item, layout);
    set_strides(matched, spec, item, layout);
    if (op->schema.describe) {
        const kiln_layout before = *layout;
        KILN_TRY(op->schema.describe(call, param, item, layout));
        if (is_complete(layout) && has_sizes(layout->strides, before.strides, KILN_MAX_DIMS))
            set_strides(matched, spec, item, layout);
    }
    return is_complete(layout)
               ? KILN_OK
               : REFUSE(matched, param, item, " has no valid shape and dtype for these arguments");
}

static kiln_status check_described(const arguments *matched, const kiln_call *call, int32_t param) {
    const kiln_value *value = &matched->values[param];
    const uint32_t count = kiln_tensor_count(value);
    for (uint32_t item = 0; item < count + (value->kind == KILN_TENSORS); item++) {
        kiln_layout layout;
        const kiln_status status = arguments_describe(matched, call, param, item, &layout);
        if (value->kind == KILN_TENSORS && status == (item < count ? KILN_MISSING : KILN_OK))
            return REFUSE(matched, param, UINT32_MAX, " has too %s tensors: %" PRIu32,
                          item < count ? "many" : "few", count);
        if (item == count)
            return status == KILN_MISSING ? KILN_OK : status;
        KILN_TRY(status);
        const kiln_tensor *tensor = &value->as.tensor[item];
        if (tensor->ndim != layout.ndim || !has_sizes(tensor->shape, layout.shape, layout.ndim)) {
            text shapes = TEXT_OF(768);
            text_add_shape(&shapes, tensor->shape, tensor->ndim);
            text_add(&shapes, ", but must have shape ");
            text_add_shape(&shapes, layout.shape, layout.ndim);
            return REFUSE(matched, param, item, " has shape %s", shapes.start);
        }
    }
    return KILN_OK;
}

kiln_status arguments_check_described(const arguments *matched, const kiln_call *call) {
    const kiln_op *op = matched->op;
    for (int32_t param = 0; op->schema.describe && param < op->param_count; param++)
        if (op->rules[param].param.flags & KILN_OUT && !op->rules[param].param.shape)
            KILN_TRY(check_described(matched, call, param));
    return KILN_OK;
}
