#include "call/placement.h"

#include "base/error.h"
#include "views.h"

#include <kiln/elements.h>
#include <math.h>

kiln_device arguments_device(const arguments *matched) {
    for (int32_t param = 0; param < matched->op->param_count; param++) {
        const rule *spec = &matched->op->rules[param];
        if (takes_tensors(spec) && !(spec->param.flags & KILN_ON_HOST) &&
            kiln_tensor_count(&matched->values[param]))
            return matched->values[param].as.tensor->device;
    }
    return (kiln_device){0, 0};
}

static void add_device(text *to, kiln_device device) {
    if (device.type == KILN_CPU)
        text_add(to, "the CPU");
    else if (device.type == KILN_CUDA)
        text_add(to, "cuda:%d", device.index);
    else
        text_add(to, "a device of DLPack type %d", device.type);
}

static kiln_status check_device(const arguments *matched, int32_t param, uint32_t item, kiln_device actual,
                                kiln_device wanted) {
    if (actual.type == wanted.type && (actual.index == wanted.index || actual.type == KILN_CPU))
        return KILN_OK;
    text message = TEXT_OF(128);
    add_device(&message, actual);
    text_add(&message, ", but this call needs it on ");
    add_device(&message, wanted);
    return REFUSE(matched, param, item, " is on %s", message.start);
}

/* The bytes from `low` up to `high` hold a tensor; an empty one has none. */
typedef struct extent {
    uintptr_t low, high;
} extent;

static kiln_status check_memory(const arguments *matched, int32_t param, uint32_t item, extent *found) {
    const kiln_tensor *tensor = &matched->values[param].as.tensor[item];
    const uintptr_t start = (uintptr_t)kiln_data(tensor), bytes = (uintptr_t)kiln_dtype_bytes(tensor->dtype);
    const int64_t elements = kiln_elements(tensor);
    uint64_t below = 0, above = tensor->strides ? 0 : (uint64_t)elements - 1;
    double reach = tensor->strides ? 0 : (double)elements;
    bool repeats = false;
    *found = (extent){0};
    if (!elements)
        return KILN_OK;
    if (!tensor->data || start & (bytes - 1))
        return REFUSE(matched, param, item,
                      tensor->data ? " is not aligned to the size of its elements" : " has no data");
    for (int32_t axis = 0; tensor->strides && axis < tensor->ndim; axis++) {
        const int64_t steps = tensor->shape[axis] - 1, stride = tensor->strides[axis];
        reach += (double)steps * fabs((double)stride);
        repeats |= steps && !stride;
        if (stride < 0)
            below -= (uint64_t)steps * (uint64_t)stride;
        else
            above += (uint64_t)steps * (uint64_t)stride;
    }
    if (reach * (double)bytes >= 0x1p60)
        return REFUSE(matched, param, item, " spans more than the limit of 2^60 bytes");
    if (is_written(&matched->op->rules[param]) && (repeats || below + above + 1 < (uint64_t)elements))
        return REFUSE(matched, param, item, " is written, so its elements must not share memory");
    *found = (extent){start - below * bytes, start + (above + 1) * bytes};
    return KILN_OK;
}

/* A tensor with no gaps owns its whole extent, and every tensor owns both ends of its own. */
static bool holds_an_end(const kiln_tensor *tensor, const extent *range, const extent *other) {
    return (other->low >= range->low || other->high <= range->high) && is_dense(tensor);
}

/* Lists are compared item by item, and by their first elements alone: more would cost as much as the call. */
static kiln_status check_pair(const arguments *matched, const extent *extents, int32_t written,
                              int32_t other) {
    const kiln_value *ours = &matched->values[written], *theirs = &matched->values[other];
    const rule *rules = matched->op->rules;
    const extent *a = &extents[written], *b = &extents[other];
    const bool is_single = ours->kind == KILN_TENSOR && theirs->kind == KILN_TENSOR;
    if (is_single ? a->low >= b->high || b->low >= a->high
                  : kiln_tensor_count(ours) != kiln_tensor_count(theirs))
        return KILN_OK;
    for (uint32_t item = 0; item < kiln_tensor_count(ours); item++) {
        const kiln_tensor *mine = &ours->as.tensor[item], *yours = &theirs->as.tensor[item];
        const bool overlaps =
            (is_single && (holds_an_end(mine, a, b) || holds_an_end(yours, b, a))) ||
            (kiln_data(mine) == kiln_data(yours) && kiln_elements(mine) && kiln_elements(yours));
        if (overlaps && !(rules[written].param.flags & KILN_IN_PLACE && !is_written(&rules[other]) &&
                          is_same_view(mine, yours)))
            return REFUSE(matched, written, item, " is written, so it must not overlap %s",
                          rules[other].param.name);
    }
    return KILN_OK;
}

static kiln_status read_number(arguments *matched, int32_t param, bool has_data) {
    const int32_t kind = matched->op->rules[param].param.kind;
    const kiln_tensor *tensor = matched->values[param].as.tensor;
    const double number = has_data ? kiln_get(tensor, 0) : 1;
    if (kind == KILN_INT && (!(fabs(number) < 0x1p53) || number != (double)(int64_t)number))
        return REFUSE(matched, param, 0, " must be a whole number below 2^53, but is %g", number);
    matched->values[param] = kind == KILN_FLOAT ? kiln_float(number)
                             : kind == KILN_INT ? kiln_int((int64_t)number)
                                                : kiln_bool(number != 0);
    return KILN_OK;
}

kiln_status arguments_place(arguments *matched, kiln_device device, bool has_data) {
    const kiln_op *op = matched->op;
    extent extents[KILN_MAX_PARAMS];
    int32_t present[KILN_MAX_PARAMS], count = 0;
    for (int32_t param = 0; param < op->param_count; param++) {
        const kiln_value *value = &matched->values[param];
        const uint32_t items = kiln_tensor_count(value);
        if (!items)
            continue;
        const bool is_host_number =
            !takes_tensors(&op->rules[param]) && value->as.tensor->device.type == KILN_CPU;
        const kiln_device wanted = is_host_number || op->rules[param].param.flags & KILN_ON_HOST
                                       ? (kiln_device){KILN_CPU, 0}
                                       : device;
        for (uint32_t item = 0; item < items; item++) {
            KILN_TRY(check_device(matched, param, item, value->as.tensor[item].device, wanted));
            if (has_data)
                KILN_TRY(check_memory(matched, param, item, &extents[param]));
        }
        if (is_host_number)
            KILN_TRY(read_number(matched, param, has_data));
        else if (has_data)
            present[count++] = param;
    }
    for (int32_t i = 0; i < count; i++)
        for (int32_t j = 0; j < count && is_written(&op->rules[present[i]]); j++)
            if (i != j)
                KILN_TRY(check_pair(matched, extents, present[i], present[j]));
    return KILN_OK;
}
