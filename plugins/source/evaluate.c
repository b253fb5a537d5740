/* The value of a formula in one call. It neither overflows nor divides by zero unnoticed. */
#include "node.h"

#include "common/tensors.h"

#include <math.h>

int64_t symbol_value(const scope *context, int32_t symbol) {
    for (int32_t param = 0; param < context->op->param_count; param++) {
        const details *input = &context->op->details[param];
        const kiln_tensor *tensor = tensor_at(context->call, param);
        for (int32_t i = 0; i < input->axis_count && tensor; i++)
            if (input->symbols[i] == symbol)
                return tensor->shape[tensor->ndim - input->axis_count + i] - input->offsets[i];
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

static int64_t shift(operation how, int64_t a, int64_t bits, const char **fault) {
    if (bits < 0 || bits > 63) {
        *fault = "shifts by a count outside 0 to 63";
        return 0;
    }
    return how == SHIFT_LEFT ? unless_wrapped((uint64_t)a << bits, ldexp((double)a, (int)bits), fault)
           : a < 0           ? ~(~a >> bits)
                             : a >> bits;
}

static int64_t combine(operation how, int64_t a, int64_t b, const char **fault) {
    switch (how) {
    case EQUAL:
        return a == b;
    case NOT_EQUAL:
        return a != b;
    case LESS_EQUAL:
        return a <= b;
    case GREATER_EQUAL:
        return a >= b;
    case LESS:
        return a < b;
    case GREATER:
        return a > b;
    case MINIMUM:
        return min64(a, b);
    case MAXIMUM:
        return max64(a, b);
    case BIT_OR:
        return a | b;
    case BIT_XOR:
        return a ^ b;
    case BIT_AND:
        return a & b;
    case SHIFT_LEFT:
    case SHIFT_RIGHT:
        return shift(how, a, b, fault);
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

static int64_t value_of(const scope *context, const node *term, const char **fault) {
    const kiln_call *call = context->call;
    const int32_t position = (int32_t)term->value;
    const int64_t first = term->operands[0] ? value_of(context, term->operands[0], fault) : 0;
    switch (term->kind) {
    case NUMBER:
        return term->value;
    case PARAMETER:
        return call->args[position].as.integer;
    case SYMBOL:
        return symbol_value(context, position);
    case TUNING:
        return call->tuning[position];
    case CONSTANT:
        return context->constants[position];
    case ARCHITECTURE:
        return call->gpu->architecture;
    case MULTIPROCESSORS:
        return call->gpu->multiprocessors;
    case SHARED_PER_BLOCK:
        return call->gpu->shared_per_block;
    case ITEM:
        if ((uint64_t)first < call->args[position].count)
            return call->args[position].as.ints[first];
        *fault = "names an item that the list lacks";
        return 0;
    case CHOICE:
        return value_of(context, term->operands[first ? 1 : 2], fault);
    case LOGICAL_OR:
        return first || value_of(context, term->operands[1], fault);
    case LOGICAL_AND:
        return first && value_of(context, term->operands[1], fault);
    default:
        return term->kind <= STRIDE
                   ? property_of(tensor_in(context, position), term->kind, first, fault)
                   : combine(term->kind, first, value_of(context, term->operands[1], fault), fault);
    }
}

kiln_status evaluate(const scope *context, const formula *written, int64_t min, int64_t max, int64_t *value) {
    const char *fault = NULL;
    *value = value_of(context, written->root, &fault);
    if (fault)
        return kiln_fail(context->call, KILN_INVALID, "%s: %s %s", written->origin, written->text, fault);
    if (*value < min || *value > max)
        return kiln_fail(context->call, KILN_UNSUPPORTED, "%s: %s is %" PRId64 ", but must be at %s %" PRId64,
                         written->origin, written->text, *value, *value < min ? "least" : "most",
                         *value < min ? min : max);
    return KILN_OK;
}
