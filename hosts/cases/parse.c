/* Reads the numbers and tensors of a case's text. */
#include "tensor_spec.h"

#include <stdlib.h>

kiln_status explain(text *why, kiln_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_add_list(why, format, values);
    va_end(values);
    return status;
}

bool take(const char **cursor, const char *literal) {
    if (!starts_with(*cursor, literal))
        return false;
    *cursor += strlen(literal);
    return true;
}

bool take_integer(const char **cursor, int64_t *integer) {
    const word digits = {*cursor, (int)strspn(*cursor, "+-0123456789")};
    if (!word_to_integer(digits, integer))
        return false;
    *cursor += digits.length;
    return true;
}

bool take_real(const char **cursor, double *real) {
    char *end;
    *real = strtod(*cursor, &end);
    if (end == *cursor)
        return false;
    *cursor = end;
    return true;
}

bool take_truth(const char **cursor, int64_t *truth) {
    char start[sizeof "false"];
    const char *rest = start;
    snprintf(start, sizeof start, "%s", *cursor);
    lower_case(start);
    *truth = take(&rest, "true") || take(&rest, "1");
    const bool is_found = *truth || take(&rest, "false") || take(&rest, "0");
    *cursor += rest - start;
    return is_found;
}

bool take_integers(const char **cursor, const char *brackets, int64_t *integers, int32_t room,
                   int32_t *count) {
    const char open[] = {brackets[0], 0}, close[] = {brackets[1], 0};
    *count = 0;
    if (!take(cursor, open))
        return false;
    while (!take(cursor, close))
        if (*count == room || (*count && !take(cursor, ",")) || !take_integer(cursor, &integers[(*count)++]))
            return false;
    return true;
}

static kiln_dtype dtype_before_bracket(const char *value) {
    const size_t length = strcspn(value, "[");
    return value[length] ? kiln_dtype_named(value, length) : 0;
}

bool looks_like_tensor(const char *value) {
    return dtype_before_bracket(value) != 0;
}

static bool take_per_axis(const char **cursor, int32_t ndim, int64_t *integers) {
    int32_t count;
    return take_integers(cursor, "()", integers, KILN_MAX_DIMS, &count) && count == ndim;
}

static bool take_order(const char **cursor, kiln_layout *layout) {
    int64_t order[KILN_MAX_DIMS] = {0};
    bool seen[KILN_MAX_DIMS] = {0};
    if (!take_per_axis(cursor, layout->ndim, order))
        return false;
    for (int32_t i = 0; i < layout->ndim; i++) {
        if (order[i] < 0 || order[i] >= layout->ndim || seen[order[i]])
            return false;
        seen[order[i]] = true;
    }
    lay_out(layout, order);
    return true;
}

static bool take_pair(const char **cursor, tensor_spec *found, filling kind) {
    found->filling = kind;
    return take(cursor, "(") && take_real(cursor, &found->first) && take(cursor, ",") &&
           take_real(cursor, &found->second) && take(cursor, ")");
}

static bool take_values(const char **cursor, tensor_spec *found) {
    double value;
    if (!take(cursor, "("))
        return false;
    found->filling = FILL_VALUES;
    found->values = *cursor;
    found->value_count = 0;
    do {
        if (!take_real(cursor, &value))
            return false;
        found->value_count++;
    } while (take(cursor, ","));
    return take(cursor, ")");
}

/* NULL, or what was expected. */
static const char *take_modifier(const char **cursor, tensor_spec *found) {
    int32_t count;
    if (take(cursor, "order"))
        return take_order(cursor, &found->layout) ? NULL : ":order(...) with each axis once";
    if (take(cursor, "strides"))
        return take_per_axis(cursor, found->layout.ndim, found->layout.strides)
                   ? NULL
                   : ":strides(...) with an integer for each axis";
    if (take(cursor, "offset"))
        return take_integers(cursor, "()", &found->offset, 1, &count) && count && found->offset >= 0
                   ? NULL
                   : ":offset(N) with N of 0 or more";
    if (take(cursor, "normal"))
        return take_pair(cursor, found, FILL_NORMAL) ? NULL : ":normal(MEAN,SPREAD)";
    if (take(cursor, "uniform"))
        return take_pair(cursor, found, FILL_UNIFORM) && found->first <= found->second ? NULL
                                                                                       : ":uniform(LOW,HIGH)";
    if (take(cursor, "ramp"))
        return take_pair(cursor, found, FILL_RAMP) ? NULL : ":ramp(START,STEP)";
    if (take(cursor, "values"))
        return take_values(cursor, found) ? NULL : ":values(...) with one number or more";
    return "order, strides, offset, normal, uniform, values or ramp after the colon";
}

kiln_status take_tensor_spec(const char **cursor, tensor_spec *found, text *why) {
    kiln_layout *layout = &found->layout;
    *found = (tensor_spec){.layout.dtype = dtype_before_bracket(*cursor)};
    if (!layout->dtype)
        return explain(why, KILN_INVALID, "expected a tensor, such as f32[2,3]");
    *cursor = strchr(*cursor, '[');
    if (!take_integers(cursor, "[]", layout->shape, KILN_MAX_DIMS, &layout->ndim))
        return explain(why, KILN_INVALID,
                       "expected a shape of at most %d axes, such as [2,3], with no blanks", KILN_MAX_DIMS);
    lay_out(layout, NULL);
    while (take(cursor, ":")) {
        const char *expected = take_modifier(cursor, found);
        if (expected)
            return explain(why, KILN_INVALID, "expected %s", expected);
    }
    return KILN_OK;
}
