#include "call/arguments.h"

#include "base/error.h"

#include <inttypes.h>

void arguments_complain(const arguments *matched, int32_t param, uint32_t item, const char *format, ...) {
    const kiln_param *about = &matched->op->rules[param].param;
    text message = TEXT_OF(1024);
    text_add(&message, "%s: %s", matched->op->schema.name, about->name);
    if (about->kind == KILN_TENSORS && item != UINT32_MAX)
        text_add(&message, "[%" PRIu32 "]", item);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    error_set("%s", message.start);
}

static const char *name_of(const arguments *matched, int32_t param) {
    return matched->op->rules[param].param.name;
}

static const char *kind_name(int32_t kind) {
    static const char *const names[] = {"omitted",    "a tensor",  "a list of tensors",  "a bool",
                                        "an integer", "a number",  "a list of integers", "a string",
                                        "bytes",      "a callback"};
    return kind >= 0 && kind < COUNT_OF(names) ? names[kind] : "of an unknown kind";
}

static bool is_number(int32_t kind) {
    return kind == KILN_BOOL || kind == KILN_INT || kind == KILN_FLOAT;
}

static kiln_status match_kind(arguments *matched, int32_t param, const kiln_value *given,
                              bool needs_outputs) {
    const rule *spec = &matched->op->rules[param];
    const int32_t wanted = spec->param.kind;
    kiln_value *value = &matched->values[param];
    if (!given || given->kind == KILN_NONE) {
        *value = spec->fallback;
        const bool may_omit =
            spec->param.flags & KILN_OPTIONAL || (!needs_outputs && spec->param.flags & KILN_OUT);
        return may_omit ? KILN_OK : REFUSE(matched, param, UINT32_MAX, " is required");
    }
    *value = *given;
    if (wanted == KILN_FLOAT && given->kind == KILN_INT)
        *value = kiln_float((double)given->as.integer);
    else if (wanted == KILN_BOOL && (given->kind == KILN_BOOL || given->kind == KILN_INT))
        *value = kiln_bool(given->as.integer != 0);
    else if (wanted == KILN_INT && given->kind == KILN_BOOL)
        *value = kiln_int(given->as.integer != 0);
    else if (given->kind != wanted && !(given->kind == KILN_TENSOR && is_number(wanted) && spec->dtype_count))
        return REFUSE(matched, param, UINT32_MAX, " must be %s, but is %s", kind_name(wanted),
                      kind_name(given->kind));
    const bool is_counted =
        value->kind == KILN_TENSORS || value->kind == KILN_INTS || value->kind == KILN_BYTES;
    if ((!is_number(value->kind) && !value->as.bytes && (!is_counted || value->count)) ||
        (value->kind == KILN_CALLBACK && !value->as.callback->function))
        return REFUSE(matched, param, UINT32_MAX, " is a null pointer");
    return KILN_OK;
}

/* 0 where the rule refers to an omitted tensor. */
static kiln_dtype dtype_allowed(const arguments *matched, dtype_rule allowed, uint32_t item) {
    const kiln_tensor *like = allowed.like == NO_PARAM ? NULL : tensor_like(matched, allowed.like, item);
    return like ? like->dtype : allowed.dtype;
}

static kiln_status match_dtype(const arguments *matched, int32_t param, uint32_t item, kiln_dtype dtype) {
    const rule *spec = &matched->op->rules[param];
    kiln_dtype any = 0;
    for (int32_t i = 0; i < spec->dtype_count; i++) {
        const kiln_dtype allowed = dtype_allowed(matched, spec->dtypes[i], item);
        if (allowed && allowed == dtype)
            return KILN_OK;
        any |= allowed;
    }
    const char *name = kiln_dtype_name(dtype);
    if (!name)
        return REFUSE(matched, param, item,
                      " has a dtype that Kiln does not know (DLPack code %u, bits %u, lanes %u)",
                      dtype & 0xff, dtype >> 8 & 0xff, dtype >> 16);
    if (!any)
        return KILN_OK;
    text expected = TEXT_OF(256);
    for (int32_t i = 0; i < spec->dtype_count; i++) {
        const kiln_dtype allowed = dtype_allowed(matched, spec->dtypes[i], item);
        if (allowed)
            text_add(&expected, "%s%s",
                     !expected.length            ? ""
                     : i + 1 < spec->dtype_count ? ", "
                                                 : " or ",
                     kiln_dtype_name(allowed));
        if (allowed && spec->dtypes[i].like != NO_PARAM)
            text_add(&expected, " (as %s is)", name_of(matched, spec->dtypes[i].like));
    }
    return REFUSE(matched, param, item, " is %s, but must be %s", name, expected.start);
}

/* Fails with "OP: NAME has shape (2, 3), but ...". */
PRINTF_FORMAT(4)
static kiln_status wrong_shape(const arguments *matched, int32_t param, uint32_t item, const char *format,
                               ...) {
    const kiln_tensor *tensor = tensor_like(matched, param, item);
    text message = TEXT_OF(1024);
    text_add_shape(&message, tensor->shape, tensor->ndim);
    text_add(&message, ", but ");
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    return REFUSE(matched, param, item, " has shape %s", message.start);
}

static kiln_status differs_from(const arguments *matched, int32_t param, uint32_t item, const char *what,
                                int32_t other, const int64_t *shape, int32_t ndim) {
    text expected = TEXT_OF(512);
    text_add_shape(&expected, shape, ndim);
    return wrong_shape(matched, param, item, "%s %s %s", name_of(matched, other), what, expected.start);
}

static kiln_status match_axis(arguments *matched, int32_t param, uint32_t item, int32_t axis, int64_t size,
                              axis_rule wanted) {
    const int32_t symbol = wanted.symbol;
    if (symbol == NO_SYMBOL)
        return size == wanted.offset
                   ? KILN_OK
                   : wrong_shape(matched, param, item, "axis %d must be %d", axis, wanted.offset);
    const word *name = &matched->op->symbols[symbol];
    if (!(matched->bound >> symbol & 1)) {
        if (size < wanted.offset)
            return wrong_shape(matched, param, item, "axis %d must be at least %d", axis, wanted.offset);
        matched->bound |= 1u << symbol;
        matched->sizes[symbol] = size - wanted.offset;
        matched->bound_by[symbol] = param;
    } else if (size - wanted.offset != matched->sizes[symbol]) {
        return wrong_shape(matched, param, item, "must be (%s), and %s gives %.*s = %" PRId64,
                           shape_rule(matched, param)->param.shape,
                           name_of(matched, matched->bound_by[symbol]), name->length, name->start,
                           matched->sizes[symbol]);
    }
    return KILN_OK;
}

static kiln_status match_axes(arguments *matched, int32_t param, uint32_t item, const kiln_tensor *tensor) {
    const rule *spec = shape_rule(matched, param);
    const int32_t leading = tensor->ndim - spec->axis_count;
    if (leading < 0 || (leading && !spec->has_leading_axes))
        return wrong_shape(matched, param, item, "must have %s%d %s (%s)",
                           spec->has_leading_axes ? "at least " : "", spec->axis_count,
                           spec->axis_count == 1 ? "axis" : "axes", spec->param.shape);
    if (spec->has_leading_axes && !matched->leading) {
        matched->leading = tensor;
        matched->leading_count = leading;
        matched->leading_by = param;
    } else if (spec->has_leading_axes && (leading != matched->leading_count ||
                                          !has_sizes(tensor->shape, matched->leading->shape, leading))) {
        return differs_from(matched, param, item, "has the leading axes", matched->leading_by,
                            matched->leading->shape, matched->leading_count);
    }
    for (int32_t i = 0; i < spec->axis_count; i++)
        KILN_TRY(match_axis(matched, param, item, leading + i, tensor->shape[leading + i], spec->axes[i]));
    return KILN_OK;
}

static kiln_status match_tensor(arguments *matched, int32_t param, uint32_t item) {
    const rule *spec = shape_rule(matched, param);
    const kiln_tensor *tensor = &matched->values[param].as.tensor[item];
    if (tensor->ndim < 0 || tensor->ndim > KILN_MAX_DIMS || (tensor->ndim && !tensor->shape))
        return REFUSE(matched, param, item, " must have a shape of at most %d axes", KILN_MAX_DIMS);
    double elements = 1;
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        if (tensor->shape[axis] < 0)
            return wrong_shape(matched, param, item, "sizes cannot be negative");
        elements *= tensor->shape[axis] ? (double)tensor->shape[axis] : 1;
    }
    if (elements >= 0x1p60)
        return wrong_shape(matched, param, item, "the limit is 2^60 elements");
    KILN_TRY(match_dtype(matched, param, item, tensor->dtype));
    if (!takes_tensors(&matched->op->rules[param]))
        return kiln_elements(tensor) == 1 ? KILN_OK : wrong_shape(matched, param, item, "must be one number");
    const kiln_tensor *like =
        spec->shape_like == NO_PARAM ? NULL : tensor_like(matched, spec->shape_like, item);
    if (like && (like->ndim != tensor->ndim || !has_sizes(tensor->shape, like->shape, like->ndim)))
        return differs_from(matched, param, item, "has shape", spec->shape_like, like->shape, like->ndim);
    return spec->has_axes ? match_axes(matched, param, item, tensor) : KILN_OK;
}

static kiln_status match_count(const arguments *matched, int32_t param, int32_t other) {
    const kiln_value *list = &matched->values[param];
    if (other == NO_PARAM || matched->values[other].kind != KILN_TENSORS ||
        matched->values[other].count == list->count)
        return KILN_OK;
    return REFUSE(matched, param, UINT32_MAX, " has %" PRIu32 " tensors, but %s has %" PRIu32, list->count,
                  name_of(matched, other), matched->values[other].count);
}

static kiln_status match_tensors(arguments *matched, int32_t param) {
    const rule *spec = &matched->op->rules[param];
    if (matched->values[param].kind == KILN_TENSORS) {
        KILN_TRY(match_count(matched, param, shape_rule(matched, param)->shape_like));
        for (int32_t i = 0; i < spec->dtype_count; i++)
            KILN_TRY(match_count(matched, param, spec->dtypes[i].like));
    }
    for (uint32_t item = 0, count = kiln_tensor_count(&matched->values[param]); item < count; item++)
        KILN_TRY(match_tensor(matched, param, item));
    return KILN_OK;
}

kiln_status arguments_match(arguments *into, const kiln_op *op, const kiln_value *given, int32_t count,
                            bool needs_outputs) {
    if (count < 0 || count > op->param_count || (count && !given))
        return FAIL(KILN_INVALID, "%s takes at most %d arguments, but got %d", op->schema.name,
                    op->param_count, count);
    into->op = op;
    into->bound = 0;
    into->leading = NULL;
    for (int32_t param = 0; param < op->param_count; param++) {
        const int32_t symbol = op->rules[param].symbol;
        KILN_TRY(match_kind(into, param, param < count ? &given[param] : NULL, needs_outputs));
        if (symbol != NO_SYMBOL && into->values[param].kind == KILN_INT) {
            into->bound |= 1u << symbol;
            into->sizes[symbol] = into->values[param].as.integer;
            into->bound_by[symbol] = param;
        }
    }
    for (int32_t param = 0; param < count; param++)
        KILN_TRY(match_tensors(into, param));
    return KILN_OK;
}
