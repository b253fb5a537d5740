/* Matches a case's text with an op's schema. */
#include "cases.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TENSORS = 100000, QUOTED_BYTES = 60 };

static char *keep_word(sample *call, word value) {
    char *copy = arena_take(&call->memory, (size_t)value.length + 1);
    return copy ? memcpy(copy, value.start, (size_t)value.length) : NULL;
}

void sample_close(sample *call) {
    for (int32_t i = 0; i < call->operand_count; i++)
        free(call->operands[i]->image);
    free((void *)call->operands);
    arena_free(&call->memory);
    *call = (sample){0};
}

kiln_status relay(engine kiln, kiln_status status, text *why) {
    return status ? explain(why, status, "%s", kiln.api->error()) : KILN_OK;
}

kiln_status sample_begin(sample *call, engine kiln, const char *op, text *why) {
    *call = (sample){.kiln = kiln};
    KILN_TRY(relay(kiln, kiln.api->find_op(kiln.runtime, op, &call->op), why));
    call->schema = kiln.api->schema(call->op);
    while (kiln_param_at(call->schema, call->param_count))
        call->param_count++;
    return KILN_OK;
}

kiln_status sample_find(const sample *call, word name, int32_t *param, text *why) {
    *param = kiln_param_named(call->schema, name.start, (size_t)name.length);
    if (*param >= 0)
        return KILN_OK;
    text misspelt = TEXT_OF(128);
    text_add(&misspelt, "%.*s", name.length, name.start);
    guess search = {.misspelt = misspelt.start};
    for (int32_t i = 0; i < call->param_count; i++)
        guess_offer(&search, kiln_param_at(call->schema, i)->name);
    text_add(why, "%s has no parameter \"%s\".", call->schema->name, misspelt.start);
    text_add_guess(why, &search);
    return KILN_INVALID;
}

/* ---- Tensors ---- */

/* By name, so that two ops given the same text see the same values. */
static uint64_t seed_of(const char *name, uint32_t item) {
    uint64_t seed = item;
    for (; *name; name++)
        seed = (seed ^ seed >> 29) * 0xd6e8feb86659fd93u + (unsigned char)*name * 0x100000001b3u;
    return seed;
}

static void choose_usual_filling(tensor_spec *tensor, uint32_t flags) {
    tensor->filling = flags & KILN_OUT                    ? FILL_POISON
                      : is_floating(tensor->layout.dtype) ? FILL_NORMAL
                                                          : FILL_UNIFORM;
    tensor->first = 0;
    tensor->second = 1;
}

static kiln_status add_operand(sample *call, int32_t index, const tensor_spec *tensor, text *why) {
    const kiln_param *param = kiln_param_at(call->schema, index);
    struct argument *argument = &call->arguments[index];
    const int32_t count = call->operand_count;
    if (count == MAX_TENSORS)
        return explain(why, KILN_INVALID, "a call may have at most %d tensors", MAX_TENSORS);
    if ((count & (count - 1)) == 0) {
        operand **larger = (operand **)realloc((void *)call->operands, (2 * count + 1) * sizeof(void *));
        if (!larger)
            return explain(why, KILN_FAILED, "out of memory");
        call->operands = larger;
    }
    operand *added = arena_take(&call->memory, sizeof *added);
    if (!added)
        return explain(why, KILN_FAILED, "out of memory");
    *added = (operand){.spec = *tensor, .param = index, .item = argument->value.count};
    added->is_written = param->flags & (KILN_OUT | KILN_INOUT);
    added->is_on_host = param->flags & KILN_ON_HOST;
    added->spec.seed = seed_of(param->name, added->item);
    if (tensor->filling == FILL_USUAL)
        choose_usual_filling(&added->spec, param->flags);
    KILN_TRY(extent_of(tensor, &added->extent, why));

    if (added->item == 0)
        argument->first = count;
    argument->value =
        param->kind == KILN_TENSORS ? kiln_list(NULL, added->item + 1) : kiln_tagged(KILN_TENSOR, 0, 0);
    call->operands[call->operand_count++] = added;
    return KILN_OK;
}

static kiln_status refuse_repeat(const sample *call, int32_t param, text *why) {
    return explain(why, KILN_INVALID, "%s is given twice", kiln_param_at(call->schema, param)->name);
}

kiln_status sample_adopt(sample *call, int32_t param, const kiln_layout *layout, char *image, text *why) {
    const struct argument *argument = &call->arguments[param];
    const bool continues_list = argument->value.kind == KILN_TENSORS &&
                                argument->first + (int32_t)argument->value.count == call->operand_count;
    const kiln_status status =
        (argument->value.kind || argument->is_wanted) && !continues_list
            ? refuse_repeat(call, param, why)
            : add_operand(call, param, &(tensor_spec){.layout = *layout, .filling = FILL_VALUES}, why);
    if (status)
        free(image);
    else
        call->operands[call->operand_count - 1]->image = image;
    return status;
}

static kiln_status take_list(sample *call, int32_t param, const char **cursor, text *why) {
    call->arguments[param] = (struct argument){kiln_list(NULL, 0), call->operand_count, false};
    if (!take(cursor, "{"))
        return explain(why, KILN_INVALID, "expected a list of tensors, such as {f32[3],f16[4,2]*10}");
    for (bool is_first = true; !take(cursor, "}"); is_first = false) {
        tensor_spec item;
        int64_t copies = 1;
        if (!is_first && !take(cursor, ","))
            return explain(why, KILN_INVALID, "expected a comma or } after a tensor");
        KILN_TRY(take_tensor_spec(cursor, &item, why));
        if (take(cursor, "*") && (!take_integer(cursor, &copies) || copies < 0))
            return explain(why, KILN_INVALID, "expected a count after *");
        for (; copies > 0; copies--)
            KILN_TRY(add_operand(call, param, &item, why));
    }
    return KILN_OK;
}

static kiln_status share(sample *call, int32_t param, const char *name, text *why) {
    int32_t earlier;
    KILN_TRY(sample_find(call, whole(name), &earlier, why));
    const struct argument *shared = &call->arguments[earlier];
    if (shared->value.kind != KILN_TENSOR && shared->value.kind != KILN_TENSORS)
        return explain(why, KILN_INVALID, "%s is not an earlier tensor or list", name);
    call->arguments[param] = *shared;
    if (kiln_param_at(call->schema, param)->flags & (KILN_OUT | KILN_INOUT))
        for (uint32_t i = 0; i < kiln_tensor_count(&shared->value); i++)
            call->operands[shared->first + i]->is_written = true;
    return KILN_OK;
}

/* ---- Arguments ---- */

static kiln_status take_ints(sample *call, const char **cursor, kiln_value *value, text *why) {
    const int32_t room = (int32_t)(strlen(*cursor) / 2);
    int64_t *ints = arena_take(&call->memory, (size_t)room * sizeof *ints);
    int32_t count;
    if (!ints)
        return explain(why, KILN_FAILED, "out of memory");
    if (!take_integers(cursor, "()", ints, room, &count))
        return explain(why, KILN_INVALID, "expected a list of integers, such as (2,3)");
    *value = kiln_ints(ints, (uint32_t)count);
    return KILN_OK;
}

static kiln_status take_value(sample *call, int32_t param, const char **cursor, text *why) {
    const int32_t kind = kiln_param_at(call->schema, param)->kind;
    kiln_value *value = &call->arguments[param].value;
    if (kind == KILN_TENSORS)
        return take_list(call, param, cursor, why);
    if (kind == KILN_TENSOR || looks_like_tensor(*cursor)) {
        tensor_spec tensor;
        KILN_TRY(take_tensor_spec(cursor, &tensor, why));
        return add_operand(call, param, &tensor, why);
    }
    value->kind = kind;
    switch (kind) {
    case KILN_INTS:
        return take_ints(call, cursor, value, why);
    case KILN_INT:
        return take_integer(cursor, &value->as.integer) ? KILN_OK
                                                        : explain(why, KILN_INVALID, "expected an integer");
    case KILN_FLOAT:
        return take_real(cursor, &value->as.real) ? KILN_OK : explain(why, KILN_INVALID, "expected a number");
    case KILN_BOOL:
        return take_truth(cursor, &value->as.integer) ? KILN_OK
                                                      : explain(why, KILN_INVALID, "expected true or false");
    default:
        return explain(why, KILN_UNSUPPORTED, "this parameter cannot be given as text");
    }
}

static kiln_status set_from(sample *call, int32_t index, const char *value, text *why) {
    const kiln_param *param = kiln_param_at(call->schema, index);
    struct argument *argument = &call->arguments[index];
    if (param->kind == KILN_STRING || param->kind == KILN_BYTES) {
        argument->value =
            kiln_tagged(param->kind, param->kind == KILN_BYTES ? (uint32_t)strlen(value) : 0, 0);
        argument->value.as.string = value;
        return KILN_OK;
    }
    if (strcmp(value, "auto") == 0) {
        argument->is_wanted = param->flags & KILN_OUT;
        return argument->is_wanted ? KILN_OK : explain(why, KILN_INVALID, "only an output can be auto");
    }
    if (take(&value, "@"))
        return share(call, index, value, why);
    KILN_TRY(take_value(call, index, &value, why));
    return *value ? explain(why, KILN_INVALID, "unexpected \"%.*s\"", QUOTED_BYTES, value) : KILN_OK;
}

kiln_status sample_set(sample *call, int32_t param, word value, text *why) {
    if (call->arguments[param].value.kind || call->arguments[param].is_wanted)
        return refuse_repeat(call, param, why);
    const char *copy = keep_word(call, value);
    if (!copy)
        return explain(why, KILN_FAILED, "out of memory");
    text cause = TEXT_OF(512);
    const kiln_status status = set_from(call, param, copy, &cause);
    if (status)
        text_add(why, "%s=%.*s%s: %s", kiln_param_at(call->schema, param)->name, QUOTED_BYTES, copy,
                 value.length > QUOTED_BYTES ? "..." : "", cause.start);
    return status;
}

/* ---- Outputs ---- */

static kiln_status describe_output(sample *call, const instance *inputs, int32_t param, text *why) {
    const bool is_list = kiln_param_at(call->schema, param)->kind == KILN_TENSORS;
    if (is_list)
        call->arguments[param].value = kiln_list(NULL, 0);
    for (uint32_t item = 0; item == 0 || is_list; item++) {
        tensor_spec output = {0};
        const kiln_status status =
            call->kiln.api->describe(call->op, inputs->args, call->param_count, param, item, &output.layout);
        if (is_list && status == KILN_MISSING)
            break;
        KILN_TRY(relay(call->kiln, status, why));
        KILN_TRY(add_operand(call, param, &output, why));
    }
    return KILN_OK;
}

kiln_status sample_finish(sample *call, text *why) {
    instance inputs;
    kiln_status status = instance_open(&inputs, call, (kiln_device){KILN_CUDA, 0}, FOR_PREPARING, why);
    for (int32_t i = 0; i < call->param_count && !status; i++) {
        const bool is_required =
            (kiln_param_at(call->schema, i)->flags & (KILN_OUT | KILN_OPTIONAL)) == KILN_OUT;
        if (!call->arguments[i].value.kind && (is_required || call->arguments[i].is_wanted))
            status = describe_output(call, &inputs, i, why);
    }
    instance_close(&inputs);
    return status;
}

/* ---- Whole cases ---- */

static kiln_status set_or_load(sample *call, int32_t param, word value, text *why) {
    const char *copy = keep_word(call, value);
    if (!copy)
        return explain(why, KILN_FAILED, "out of memory");
    return names_file(kiln_param_at(call->schema, param), copy, false) ? sample_load(call, param, copy, why)
                                                                       : sample_set(call, param, value, why);
}

kiln_status sample_set_each(sample *call, const char *arguments, text *why) {
    const char *cursor = arguments;
    for (word pair; next_word(&cursor, &pair);) {
        const char *equals = memchr(pair.start, '=', (size_t)pair.length);
        int32_t param;
        if (!equals)
            return explain(why, KILN_INVALID, "expected name=value, not \"%.*s\"", pair.length, pair.start);
        KILN_TRY(sample_find(call, (word){pair.start, (int)(equals - pair.start)}, &param, why));
        word value = {equals + 1, (int)(cursor - equals - 1)};
        if (equals[1] == '"') {
            const char *end = strchr(equals + 2, '"');
            if (!end)
                return explain(why, KILN_INVALID, "%.*s: the quote is not closed", pair.length, pair.start);
            value = (word){equals + 2, (int)(end - equals - 2)};
            cursor = end + 1;
        }
        KILN_TRY(set_or_load(call, param, value, why));
    }
    return KILN_OK;
}

kiln_status sample_of_case(sample *call, engine kiln, const kiln_case *subject, text *why) {
    text name = TEXT_OF(256), cause = TEXT_OF(2 * PATH_BYTES);
    const char *rest = subject->op;
    word first = whole("");
    next_word(&rest, &first);
    text_add(&name, "%.*s", first.length, first.start);
    kiln_status status = sample_begin(call, kiln, name.start, &cause);
    call->folder = subject->folder;
    if (!status)
        status = sample_set_each(call, rest, &cause);
    if (!status)
        status = sample_set_each(call, subject->arguments, &cause);
    if (!status)
        status = sample_finish(call, &cause);
    if (status && subject->origin)
        text_add(why, "%s: ", subject->origin);
    return explain(why, status, "%s", cause.start);
}

kiln_status sample_parse(sample *call, engine kiln, const char *op, const char *arguments, text *why) {
    return sample_of_case(call, kiln, &(kiln_case){.op = op, .arguments = arguments}, why);
}

void text_add_operand(text *to, const sample *call, const operand *tensor) {
    const kiln_param *param = kiln_param_at(call->schema, tensor->param);
    text_add(to, "%s", param->name);
    if (param->kind == KILN_TENSORS)
        text_add(to, "[%u]", (unsigned)tensor->item);
}

double sample_traffic(const sample *call) {
    double total = 0;
    for (int32_t param = 0; param < call->param_count; param++) {
        const struct argument *argument = &call->arguments[param];
        const double passes = kiln_param_at(call->schema, param)->flags & KILN_INOUT ? 2 : 1;
        for (uint32_t i = 0; i < kiln_tensor_count(&argument->value); i++) {
            const operand *tensor = call->operands[argument->first + i];
            const int64_t bytes = tensor->extent.elements * kiln_dtype_bytes(tensor->spec.layout.dtype);
            total += passes * fmin((double)bytes, (double)tensor->extent.bytes);
        }
    }
    return total;
}
