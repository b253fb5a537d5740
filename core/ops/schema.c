#include "ops/schema.h"

#include "base/error.h"
#include "base/sized.h"

bool is_name(const char *name, const char *also) {
    return name && is_lower_name(whole(name), also);
}

static kiln_status malformed(const char *what, word found) {
    return FAIL(KILN_INVALID, "\"%.*s\" is not a valid %s", found.length, found.start, what);
}

/* Resolves "=NAME" among the parameters parsed so far. */
static kiln_status parse_reference(const kiln_op *op, word found, int32_t *param) {
    for (*param = 0; *param < op->param_count; ++*param) {
        const rule *earlier = &op->rules[*param];
        if (takes_tensors(earlier) && word_is((word){found.start + 1, found.length - 1}, earlier->param.name))
            return KILN_OK;
    }
    return FAIL(KILN_INVALID, "\"%.*s\" names no earlier tensor", found.length, found.start);
}

static kiln_status symbol_of(kiln_op *op, word name, int32_t *symbol) {
    for (*symbol = 0; *symbol < op->symbol_count; ++*symbol)
        if (is_same_word(op->symbols[*symbol], name))
            return KILN_OK;
    if (op->symbol_count == MAX_SYMBOLS)
        return FAIL(KILN_INVALID, "an op may have at most %d shape symbols", MAX_SYMBOLS);
    op->symbols[op->symbol_count++] = name;
    return KILN_OK;
}

static kiln_status parse_dtypes(const kiln_op *op, rule *into) {
    word found;
    for (const char *cursor = into->param.dtypes; next_word(&cursor, &found);) {
        dtype_rule allowed = {kiln_dtype_named(found.start, (size_t)found.length), NO_PARAM};
        if (found.start[0] == '=')
            KILN_TRY(parse_reference(op, found, &allowed.like));
        if ((!allowed.dtype && allowed.like == NO_PARAM) || into->dtype_count == MAX_DTYPES)
            return malformed("dtype", found);
        into->dtypes[into->dtype_count++] = allowed;
    }
    return KILN_OK;
}

static kiln_status parse_axis(kiln_op *op, word found, axis_rule *axis) {
    const bool is_number = found.start[0] >= '0' && found.start[0] <= '9';
    const word name = {found.start, is_number ? 0 : (int)strspn(found.start, NAME_LETTERS)};
    const word number = {found.start + name.length, found.length - name.length};
    int64_t offset = 0;
    if ((!is_number && !name.length) || (number.length && !word_to_integer(number, &offset)) ||
        offset != (int32_t)offset)
        return malformed("axis", found);
    *axis = (axis_rule){NO_SYMBOL, (int32_t)offset};
    return is_number ? KILN_OK : symbol_of(op, name, &axis->symbol);
}

static kiln_status parse_shape(kiln_op *op, rule *into) {
    const char *cursor = into->param.shape;
    word found;
    if (cursor && cursor[0] == '=')
        return parse_reference(op, whole(cursor), &into->shape_like);
    into->has_axes = cursor != NULL;
    while (next_word(&cursor, &found)) {
        if (word_is(found, "...") && !into->axis_count && !into->has_leading_axes)
            into->has_leading_axes = true;
        else if (into->axis_count < KILN_MAX_DIMS)
            KILN_TRY(parse_axis(op, found, &into->axes[into->axis_count++]));
        else
            return malformed("shape", whole(into->param.shape));
    }
    return KILN_OK;
}

static kiln_status parse_order(const kiln_op *op, rule *into) {
    const char *cursor = into->param.order;
    uint32_t seen = 0;
    word found;
    into->order_like = cursor ? NO_PARAM : into->shape_like;
    if (cursor && cursor[0] == '=')
        return parse_reference(op, whole(cursor), &into->order_like);
    for (int64_t axis; next_word(&cursor, &found); seen |= 1u << axis) {
        if (!word_to_integer(found, &axis) || axis < 0 || axis >= KILN_MAX_DIMS || seen >> axis & 1)
            return malformed("order", whole(into->param.order));
        into->order[into->order_count++] = (int32_t)axis;
    }
    return seen & (seen + 1) ? malformed("order", whole(into->param.order)) : KILN_OK;
}

static kiln_status parse_fallback(rule *into) {
    const char *given = into->param.fallback;
    kiln_value *value = &into->fallback;
    if (!given)
        return KILN_OK;
    bool is_valid = false;
    value->kind = into->param.kind;
    if (value->kind == KILN_STRING) {
        value->as.string = given;
        is_valid = true;
    } else if (value->kind == KILN_BOOL) {
        value->as.integer = strcmp(given, "true") == 0 || strcmp(given, "1") == 0;
        is_valid = value->as.integer || strcmp(given, "false") == 0 || strcmp(given, "0") == 0;
    } else if (value->kind == KILN_INT) {
        is_valid = word_to_integer(whole(given), &value->as.integer);
    } else if (value->kind == KILN_FLOAT) {
        is_valid = parse_real(given, &value->as.real);
    }
    into->param.flags |= KILN_OPTIONAL;
    return is_valid ? KILN_OK : malformed("fallback", whole(given));
}

static kiln_status parse_param(kiln_op *op, rule *into) {
    const kiln_param *param = &into->param;
    const uint32_t known_flags = KILN_OUT | KILN_INOUT | KILN_OPTIONAL | KILN_IN_PLACE | KILN_ON_HOST;
    if (!is_name(param->name, "_"))
        return FAIL(KILN_INVALID, "a name is made of lower-case letters, digits and _");
    if (kiln_param_named(&op->schema, param->name, strlen(param->name)) >= 0)
        return FAIL(KILN_INVALID, "the name is taken");
    if (param->kind < KILN_TENSOR || param->kind > KILN_CALLBACK || param->flags & ~known_flags)
        return FAIL(KILN_INVALID, "the kind or a flag is unknown to Kiln " KILN_VERSION);
    if (is_written(into) && !takes_tensors(into))
        return FAIL(KILN_INVALID, "only tensors can be written");
    into->symbol = NO_SYMBOL;
    into->shape_like = NO_PARAM;
    if (param->kind == KILN_INT && !param->dtypes)
        KILN_TRY(symbol_of(op, whole(param->name), &into->symbol));
    KILN_TRY(parse_dtypes(op, into));
    KILN_TRY(parse_shape(op, into));
    KILN_TRY(parse_order(op, into));
    return parse_fallback(into);
}

/* Its value may lie on the GPU, where no check can see it. */
static kiln_status check_not_a_symbol(const kiln_op *op, const kiln_param *param) {
    for (int32_t i = 0; i < op->symbol_count && param->kind == KILN_INT && param->dtypes; i++)
        if (word_is(op->symbols[i], param->name))
            return FAIL(KILN_INVALID, "%s, parameter \"%s\": an integer with dtypes cannot be an axis",
                        op->schema.name, param->name);
    return KILN_OK;
}

kiln_status schema_parse(arena *memory, const kiln_schema *schema, kiln_op **parsed) {
    kiln_schema ours;
    size_t count = 0;
    copy_sized(&ours, sizeof ours, schema);
    if (!is_name(ours.name, "_.") || !strchr(ours.name, '.'))
        return FAIL(KILN_INVALID,
                    "op \"%s\" needs a lower-case name such as family.op, of at most 40 characters",
                    ours.name ? ours.name : "");
    FOR_EACH_SIZED (kiln_param, param, ours.params)
        count++;
    if (!ours.params || count > KILN_MAX_PARAMS)
        return FAIL(KILN_INVALID, "%s needs a list of at most %d parameters", ours.name, KILN_MAX_PARAMS);
    kiln_op *op = *parsed = arena_take(memory, sizeof *op + count * sizeof(rule));
    kiln_param *shown = arena_take(memory, (count + 1) * sizeof *shown);
    if (!op || !shown)
        return OUT_OF_MEMORY();
    op->schema = ours;
    op->schema.params = shown; /* hosts see each as it was understood, at this release's size */
    FOR_EACH_SIZED (kiln_param, param, ours.params) {
        rule *into = &op->rules[op->param_count];
        copy_sized(&into->param, sizeof into->param, param);
        if (parse_param(op, into) != KILN_OK)
            return FAIL(KILN_INVALID, "%s, parameter \"%s\": %s", ours.name,
                        into->param.name ? into->param.name : "", error_text());
        shown[op->param_count++] = into->param;
    }
    for (int32_t i = 0; i < op->param_count; i++)
        KILN_TRY(check_not_a_symbol(op, &op->rules[i].param));
    return KILN_OK;
}
