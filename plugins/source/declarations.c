/* The lines of a manifest that give a name its meaning: parameters, tuning keys and constants. */
#include "source.h"

#include <inttypes.h>

enum { MAX_DTYPES = 12 };

static const char *tensor_with_constant(const source_op *op, word name) {
    for (int32_t slot = next_slot(op, -1); slot >= 0; slot = next_slot(op, slot))
        if (op->details[slot].constant && word_is(name, op->details[slot].constant))
            return op->params[slot].name;
    return NULL;
}

static kiln_status require_unused(const reader *line, word name) {
    const char *tensor = tensor_with_constant(line->op, name);
    if (tensor)
        return REFUSE(line, "the name %.*s is taken by the constant that holds the dtype of %s", name.length,
                      name.start, tensor);
    return is_known_name(line->op, name) ? REFUSE(line, "the name %.*s is taken", name.length, name.start)
                                         : KILN_OK;
}

static kiln_status require_lower_case(const reader *line, word name) {
    return is_lower_name(name, "_")
               ? KILN_OK
               : REFUSE(line, "\"%.*s\" must be a lower-case letter, then letters, digits and _, 40 at most",
                        name.length, name.start);
}

/* ---- Constants and requirements ---- */

static kiln_status add_step(reader *line, step added) {
    source_op *op = line->op;
    if (op->step_count == MAX_STEPS)
        return REFUSE(line, "an op may have at most %d tensors, constants and requirements", MAX_STEPS);
    if (added.kind != SCRATCH_SHAPE)
        KILN_TRY(parse_formula(line, FOR_LAUNCH, &added.value));
    op->steps[op->step_count++] = added;
    return KILN_OK;
}

kiln_status declare_requirement(reader *line) {
    return add_step(line, (step){.kind = REQUIREMENT});
}

static kiln_status add_constant(reader *line, word name) {
    source_op *op = line->op;
    if (op->constant_count == KILN_MAX_CONSTANTS)
        return REFUSE(line, "an op may have at most %d tensors and constants", KILN_MAX_CONSTANTS);
    KILN_TRY(add_step(line, (step){.kind = CONSTANT_VALUE, .index = op->constant_count}));
    return (op->constants[op->constant_count++] = keep_word(line, name)) != NULL ? KILN_OK
                                                                                 : OUT_OF_MEMORY(line);
}

kiln_status declare_constant(reader *line, word name) {
    KILN_TRY(require_unused(line, name));
    return add_constant(line, name);
}

/* As if the manifest said "constant X = dtype(x)", except that an axis may be named X too. Formulas then mean
 * the axis. */
static kiln_status declare_dtype_constant(const reader *line, const char *tensor, details *into) {
    text name = TEXT_OF(64), value = TEXT_OF(64);
    reader implied = *line;
    for (const char *letter = tensor; *letter; letter++)
        text_add(&name, "%c", *letter >= 'a' && *letter <= 'z' ? *letter - 'a' + 'A' : *letter);
    text_add(&value, "dtype(%s)", tensor);
    if (find_name(line->op->constants, line->op->constant_count, whole(name.start)) >= 0)
        return REFUSE(line, "the name %s is taken, but the constant that holds the dtype of %s needs it",
                      name.start, tensor);
    implied.at = value.start;
    KILN_TRY(add_constant(&implied, whole(name.start)));
    into->constant = line->op->constants[line->op->constant_count - 1];
    return KILN_OK;
}

/* ---- Parameters ---- */

static kiln_status add_param(const reader *line, word name, kiln_param *param) {
    source_op *op = line->op;
    KILN_TRY(require_lower_case(line, name));
    /* An integer may give its value to a symbol that earlier shapes use. */
    if (param->kind != KILN_INT || find_param(op, name) >= 0 ||
        find_name(op->symbols, op->symbol_count, name) < 0)
        KILN_TRY(require_unused(line, name));
    if (op->param_count == KILN_MAX_PARAMS)
        return REFUSE(line, "an op may have at most %d parameters", KILN_MAX_PARAMS);
    if ((param->name = keep_word(line, name)) == NULL)
        return OUT_OF_MEMORY(line);
    op->params[op->param_count++] = *param;
    return KILN_OK;
}

kiln_status declare_number(reader *line, word name, int32_t kind) {
    kiln_param param = KILN_PARAM(.kind = kind);
    const char *value = line->at;
    int64_t integer;
    double real;
    text buffer = TEXT_OF(16);
    const word plain = lowered(whole(value), &buffer);
    line->at += strlen(value);
    if (word_is(plain, "required"))
        return add_param(line, name, &param);
    if (kind == KILN_INTS)
        return REFUSE(line, "a list has no default, so expected \"required\", not \"%s\"", value);
    if (kind == KILN_INT     ? !word_to_integer(whole(value), &integer)
        : kind == KILN_FLOAT ? !parse_real(value, &real)
                             : !word_is(plain, "true") && !word_is(plain, "false"))
        return REFUSE(line, "expected %s as the default, or \"required\", not \"%s\"",
                      kind == KILN_INT     ? "an integer"
                      : kind == KILN_FLOAT ? "a number"
                                           : "true or false",
                      value);
    param.flags = KILN_OPTIONAL;
    param.fallback = keep_word(line, kind == KILN_BOOL ? plain : whole(value));
    return param.fallback ? add_param(line, name, &param) : OUT_OF_MEMORY(line);
}

static kiln_status read_dtypes(reader *line, kiln_param *param) {
    text dtypes = TEXT_OF(MAX_DTYPES * 48);
    int32_t count = 0;
    for (word name; accept_name(line, &name); count++) {
        const int32_t like = find_param(line->op, name);
        if (like < 0 && !count && word_is(name, "any") && !(param->flags & KILN_OUT))
            return KILN_OK;
        if (like >= FIRST_SCRATCH)
            return REFUSE(line, "a parameter cannot take its dtype from scratch");
        if (like < 0 ? !kiln_dtype_named(name.start, (size_t)name.length)
                     : line->op->params[like].kind != KILN_TENSOR)
            return REFUSE(line,
                          "\"%.*s\" is neither an earlier tensor nor one of f32 f16 bf16 f64 i8 i16 i32 i64 "
                          "u8 u32 bool f8e4m3 f8e5m2 c64 c128",
                          name.length, name.start);
        if (count == MAX_DTYPES)
            return REFUSE(line, "a tensor may have at most %d dtypes", MAX_DTYPES);
        text_add(&dtypes, "%s%s%.*s", count ? " " : "", like < 0 ? "" : "=", name.length, name.start);
    }
    if (!count)
        return EXPECTED(line, "dtypes and a shape, such as f32 f16 [rows, width],");
    return (param->dtypes = keep_word(line, whole(dtypes.start))) != NULL ? KILN_OK : OUT_OF_MEMORY(line);
}

/* An axis that a schema can state: a number, or a name with one added or taken away. */
typedef struct plain_axis {
    word name;
    int64_t offset;
} plain_axis;

static bool accept_plain_axis(reader *line, plain_axis *axis) {
    *axis = (plain_axis){{"", 0}, 0};
    const bool is_named = accept_name(line, &axis->name);
    const int sign = !is_named || accept(line, "+") ? 1 : accept(line, "-") ? -1 : 0;
    if (sign && (!accept_integer(line, &axis->offset) || axis->offset < 0 || axis->offset > INT32_MAX))
        return false;
    axis->offset *= sign;
    return is_at_end(line) || strchr(",]", *line->at);
}

static kiln_status bind_symbol(const reader *line, plain_axis axis, details *into) {
    source_op *op = line->op;
    const int32_t param = find_param(op, axis.name);
    int32_t symbol = find_name(op->symbols, op->symbol_count, axis.name);
    if (!axis.name.length || (param >= 0 && op->params[param].kind == KILN_INT))
        return KILN_OK;
    if (symbol < 0) {
        if (!tensor_with_constant(op, axis.name))
            KILN_TRY(require_unused(line, axis.name));
        if (op->symbol_count == MAX_SYMBOLS)
            return REFUSE(line, "an op may have at most %d shape symbols", MAX_SYMBOLS);
        if ((op->symbols[symbol = op->symbol_count++] = keep_word(line, axis.name)) == NULL)
            return OUT_OF_MEMORY(line);
    }
    into->symbols[into->axis_count] = (int8_t)symbol;
    into->offsets[into->axis_count] = (int32_t)axis.offset;
    return KILN_OK;
}

/* Adds the axis to the schema's `shape`. Where a schema cannot state it, an output's shape is marked as cut,
 * and an input's gets a symbol of its own, which check_input_axes compares with the formula. */
static kiln_status read_axis(reader *line, uint32_t flags, details *into, text *shape) {
    const char *start = line->at;
    const bool is_output = flags & KILN_OUT;
    plain_axis axis;
    if (into->axis_count == KILN_MAX_DIMS)
        return REFUSE(line, "a shape may have at most %d axes", KILN_MAX_DIMS);
    const bool is_plain = accept_plain_axis(line, &axis);
    into->symbols[into->axis_count] = -1;
    if (is_output || !is_plain)
        line->at = start;
    KILN_TRY(is_output || !is_plain ? parse_formula(line, FOR_SHAPE, &into->axes[into->axis_count])
                                    : bind_symbol(line, axis, into));
    text_add(shape, "%s", shape->length ? " " : "");
    if (!is_plain)
        text_add(shape, "_%d_%d", line->op->param_count, into->axis_count);
    else if (axis.offset || !axis.name.length)
        text_add(shape, axis.name.length ? "%.*s%+" PRId64 : "%.*s%" PRId64, axis.name.length,
                 axis.name.start, axis.offset);
    else
        text_add(shape, "%.*s", axis.name.length, axis.name.start);
    into->axis_count++;
    const int32_t param = find_param(line->op, axis.name);
    shape->cut |= is_output && (!is_plain || (param >= 0 && line->op->params[param].kind != KILN_INT));
    return KILN_OK;
}

static bool has_input_with_leading_axes(const source_op *op) {
    for (int32_t i = 0; i < op->param_count; i++)
        if (op->details[i].has_leading_axes && !(op->params[i].flags & KILN_OUT))
            return true;
    return false;
}

static kiln_status read_shape(reader *line, kiln_param *param, details *into) {
    const bool is_output = param->flags & KILN_OUT;
    text shape = TEXT_OF(4096);
    if (!accept(line, "["))
        return EXPECTED(line, "a shape, such as [rows, width] or [...],");
    const char *written = line->at;
    if (!is_output && accept(line, "*"))
        return accept(line, "]") ? KILN_OK : EXPECTED(line, "]");
    if ((into->has_leading_axes = accept(line, "...")) != false)
        text_add(&shape, "...");
    if (into->has_leading_axes && is_output && !has_input_with_leading_axes(line->op))
        return REFUSE(line, "no input above this line has ... in its shape");
    while (!accept(line, "]")) {
        if (shape.length && !accept(line, ","))
            return EXPECTED(line, "a comma or ]");
        KILN_TRY(read_axis(line, param->flags, into, &shape));
    }
    if ((param->axes = keep_word(line, (word){written, (int)(line->at - 1 - written)})) == NULL)
        return OUT_OF_MEMORY(line);
    if (shape.cut)
        return is_output ? KILN_OK : REFUSE(line, "the shape is too long");
    return (param->shape = keep_word(line, whole(shape.start))) != NULL ? KILN_OK : OUT_OF_MEMORY(line);
}

static kiln_status read_flags(reader *line, kiln_param *param, details *into) {
    for (word flag, name; accept_name(line, &flag);) {
        if (word_is(flag, "optional")) {
            param->flags |= KILN_OPTIONAL;
        } else if (word_is(flag, "strided")) {
            into->is_strided = true;
        } else if (word_is(flag, "zeroed") && param->flags & KILN_OUT) {
            into->is_zeroed = true;
        } else if (word_is(flag, "global") && accept(line, "(") && accept_name(line, &name) &&
                   accept(line, ")")) {
            if ((into->global = keep_word(line, name)) == NULL)
                return OUT_OF_MEMORY(line);
        } else {
            line->at = flag.start;
            return EXPECTED(line, "optional, strided, global(NAME), or for an output zeroed,");
        }
    }
    if (into->is_strided && (into->is_zeroed || into->global))
        return REFUSE(line, "strided and zeroed or global exclude one another");
    return KILN_OK;
}

kiln_status declare_tensor(reader *line, word name, uint32_t flags) {
    kiln_param param = KILN_PARAM(.kind = KILN_TENSOR, .flags = flags);
    details more = {0};
    KILN_TRY(read_dtypes(line, &param));
    KILN_TRY(read_shape(line, &param, &more));
    KILN_TRY(read_flags(line, &param, &more));
    KILN_TRY(add_param(line, name, &param));
    details *kept = &line->op->details[line->op->param_count - 1];
    *kept = more;
    /* Globals belong to a variant, so whether one is passed must not choose the variant. */
    return more.global ? KILN_OK : declare_dtype_constant(line, param.name, kept);
}

kiln_status declare_scratch(reader *line, word name) {
    source_op *op = line->op;
    const int32_t slot = FIRST_SCRATCH + op->scratch_count;
    details more = {0};
    word dtype = whole("");
    KILN_TRY(require_lower_case(line, name));
    KILN_TRY(require_unused(line, name));
    if (op->scratch_count == MAX_SCRATCH)
        return REFUSE(line, "an op may have at most %d scratch tensors", MAX_SCRATCH);
    const int32_t like = accept_name(line, &dtype) ? find_param(op, dtype) : NO_PARAM;
    if (!accept(line, "[") || (like < 0 && !kiln_dtype_named(dtype.start, (size_t)dtype.length)))
        return REFUSE(line, "expected one dtype or earlier tensor and a shape, such as f32 [rows, BLOCKS]");
    text implied = TEXT_OF(64);
    reader rest = *line;
    text_add(&implied, like < 0 ? "%.*s" : "dtype(%.*s)", dtype.length, dtype.start);
    rest.at = implied.start;
    KILN_TRY(parse_formula(&rest, FOR_LAUNCH, &more.dtype));
    while (!accept(line, "]")) {
        if (more.axis_count == KILN_MAX_DIMS || (more.axis_count && !accept(line, ",")))
            return EXPECTED(line, "a comma or ], after at most 16 axes,");
        KILN_TRY(parse_formula(line, FOR_LAUNCH, &more.axes[more.axis_count++]));
    }
    kiln_param param = KILN_PARAM(keep_word(line, name), KILN_TENSOR, KILN_OUT);
    KILN_TRY(read_flags(line, &param, &more));
    if (more.is_strided || param.flags & KILN_OPTIONAL)
        return REFUSE(line, "scratch can be zeroed or global, but neither strided nor optional");
    if (!param.name)
        return OUT_OF_MEMORY(line);
    KILN_TRY(add_step(line, (step){.kind = SCRATCH_SHAPE, .index = slot}));
    op->params[slot] = param;
    op->details[slot] = more;
    op->scratch_count++;
    return declare_dtype_constant(line, param.name, &op->details[slot]);
}

/* ---- Tuning keys ---- */

kiln_status declare_tuning(reader *line, word name) {
    source_op *op = line->op;
    int64_t fallback, candidate;
    word separator;
    KILN_TRY(require_lower_case(line, name));
    KILN_TRY(require_unused(line, name));
    if (op->tuning_count == KILN_MAX_TUNING || word_is(name, "provider"))
        return REFUSE(line, "an op may have at most %d tuning keys, none named provider", KILN_MAX_TUNING);
    if (!accept_integer(line, &fallback) || !accept_name(line, &separator) || !word_is(separator, "of") ||
        is_at_end(line))
        return REFUSE(line, "expected the default and the candidates, such as 256 of 128 256 512");
    const kiln_tuning key =
        KILN_TUNING(keep_word(line, name), (int32_t)fallback, keep_word(line, whole(line->at)));
    bool is_among = false;
    while (!is_at_end(line)) {
        if (!accept_integer(line, &candidate) || candidate != (int32_t)candidate)
            return EXPECTED(line, "an integer of 32 bits");
        is_among |= candidate == fallback;
    }
    if (!is_among)
        return REFUSE(line, "the default, %" PRId64 ", is not among the candidates", fallback);
    op->tuning[op->tuning_count++] = key;
    return key.key && key.candidates ? KILN_OK : OUT_OF_MEMORY(line);
}
