/* The value of a formula in one call. It neither overflows nor divides by zero unnoticed. */
#include "node.h"

#include "common/tensors.h"

#include <math.h>

int64_t symbol_value(const scope *in, int32_t symbol) {
    for (int32_t param = 0; param < in->op->param_count; param++) {
        const details *of = &in->op->details[param];
        const kiln_tensor *tensor = tensor_at(in->call, param);
        for (int32_t i = 0; i < of->axis_count && tensor; i++)
            if (of->symbols[i] == symbol)
                return tensor->shape[tensor->ndim - of->axis_count + i] - of->offsets[i];
    }
    return 0;
}

/* All are 0 for an omitted tensor. */
static int64_t property_of(const kiln_tensor *tensor, operation which, int64_t axis, const char **fault) {
    if (!tensor)
        return 0;
    const int64_t itemsize = kiln_dtype_bytes(tensor->dtype);
    switch (which) {
    case GIVEN:
        return 1;
    case DTYPE:
        return tensor->dtype;
    case ITEMSIZE:
        return itemsize;
    case ELEMENTS:
        return kiln_elements(tensor);
    case NDIM:
        return tensor->ndim;
    case VECTOR:
        return tensor->ndim ? vector_along(tensor, tensor->ndim - 1, (int32_t)(16 / itemsize)) : 1;
    default:
        axis += axis < 0 ? tensor->ndim : 0;
        if (axis >= 0 && axis < tensor->ndim)
            return which == SHAPE ? tensor->shape[axis] : kiln_stride(tensor, (int32_t)axis);
        *fault = "names an axis that the tensor lacks";
        return 0;
    }
}

static int64_t divide(operation how, int64_t a, int64_t b, const char **fault) {
    if (b == 0 || (b == -1 && a == INT64_MIN)) {
        *fault = b ? "overflows" : "divides by zero";
        return 0;
    }
    return how == REMAINDER ? a % b : a / b + (how == CEIL_DIV && a % b != 0 && (a < 0) == (b < 0));
}

/* A result that has wrapped lies a multiple of 2^64 from its estimate. */
static int64_t unless_wrapped(uint64_t result, double estimate, const char **fault) {
    if (fabs((double)(int64_t)result - estimate) > 0x1p62)
        *fault = "overflows";
    return (int64_t)result;
}

static int64_t combine(operation how, int64_t a, int64_t b, const char **fault) {
    switch (how) {
    case EQUAL:
        return a == b;
    case UNEQUAL:
        return a != b;
    case AT_MOST:
        return a <= b;
    case AT_LEAST:
        return a >= b;
    case BELOW:
        return a < b;
    case ABOVE:
        return a > b;
    case LEAST:
        return min64(a, b);
    case MOST:
        return max64(a, b);
    case SUM:
        return unless_wrapped((uint64_t)a + (uint64_t)b, (double)a + (double)b, fault);
    case DIFFERENCE:
        return unless_wrapped((uint64_t)a - (uint64_t)b, (double)a - (double)b, fault);
    case PRODUCT:
        return unless_wrapped((uint64_t)a * (uint64_t)b, (double)a * (double)b, fault);
    default:
        return divide(how, a, b, fault);
    }
}

static int64_t value_of(const scope *in, const node *of, const char **fault) {
    const kiln_call *call = in->call;
    const int32_t position = (int32_t)of->value;
    const int64_t first = of->operands[0] ? value_of(in, of->operands[0], fault) : 0;
    switch (of->does) {
    case NUMBER:
        return of->value;
    case PARAMETER:
        return call->args[position].as.integer;
    case SYMBOL:
        return symbol_value(in, position);
    case TUNING:
        return call->tuning[position];
    case CONSTANT:
        return in->constants[position];
    case ARCHITECTURE:
        return call->gpu->architecture;
    case MULTIPROCESSORS:
        return call->gpu->multiprocessors;
    case SHARED_PER_BLOCK:
        return call->gpu->shared_per_block;
    case CHOICE:
        return value_of(in, of->operands[first ? 1 : 2], fault);
    case EITHER:
        return first || value_of(in, of->operands[1], fault);
    case BOTH:
        return first && value_of(in, of->operands[1], fault);
    default:
        return of->does <= STRIDE ? property_of(tensor_at(call, position), of->does, first, fault)
                                  : combine(of->does, first, value_of(in, of->operands[1], fault), fault);
    }
}

kiln_status evaluate(const scope *in, const formula *of, int64_t low, int64_t high, int64_t *value) {
    const char *fault = NULL;
    *value = value_of(in, of->root, &fault);
    if (fault)
        return kiln_fail(in->call, KILN_INVALID, "%s: %s %s", of->origin, of->text, fault);
    if (*value < low || *value > high)
        return kiln_fail(in->call, KILN_UNSUPPORTED, "%s: %s is %" PRId64 ", but must be at %s %" PRId64,
                         of->origin, of->text, *value, *value < low ? "least" : "most",
                         *value < low ? low : high);
    return KILN_OK;
}
