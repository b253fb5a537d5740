/* What a case should write: by its op's CPU provider, by its own text and files, or by a reference op. */
#include "cases.h"

#include <kiln/elements.h>

static bool is_written(const sample *call, int32_t param) {
    return kiln_param_at(call->schema, param)->flags & (KILN_OUT | KILN_INOUT);
}

/* Copies the values in, rounded to the dtype of `to`. */
static kiln_status copy_tensor(const kiln_tensor *to, const kiln_tensor *from, const char *name, text *why) {
    const int64_t count = kiln_elements(to), size = kiln_dtype_bytes(to->dtype);
    if (to->ndim != from->ndim || memcmp(to->shape, from->shape, (size_t)to->ndim * sizeof *to->shape) != 0) {
        text_add(why, "%s has shape ", name);
        text_add_shape(why, to->shape, to->ndim);
        text_add(why, ", but is expected to have ");
        text_add_shape(why, from->shape, from->ndim);
        return KILN_INVALID;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t source = kiln_offset(from, i), place = kiln_offset(to, i);
        const double value = kiln_get(from, source);
        if (to->dtype == from->dtype)
            memcpy((char *)kiln_data(to) + place * size, (char *)kiln_data(from) + source * size,
                   (size_t)size);
        else if (!set_element(to, place, value, imaginary_part(from, source)))
            return explain(why, KILN_INVALID, "%s is %s, which cannot hold the expected %.17g", name,
                           kiln_dtype_name(to->dtype), value);
    }
    return KILN_OK;
}

static kiln_status copy_argument(answers *into, int32_t param, const kiln_value *from, text *why) {
    const kiln_value *to = &into->tensors.args[param];
    const char *name = kiln_param_at(into->tensors.sample->schema, param)->name;
    if (kiln_tensor_count(to) != kiln_tensor_count(from))
        return explain(why, KILN_INVALID, "the case has %u tensors for %s, but expects %u",
                       (unsigned)kiln_tensor_count(to), name, (unsigned)kiln_tensor_count(from));
    for (uint32_t item = 0; item < kiln_tensor_count(to); item++)
        KILN_TRY(copy_tensor(&to->as.tensor[item], &from->as.tensor[item], name, why));
    into->is_known[param] = true;
    return KILN_OK;
}

static kiln_status make_room(answers *found, sample *call, text *why) {
    return found->tensors.sample ? KILN_OK
                                 : instance_open(&found->tensors, call, CPU_DEVICE, FOR_RESULTS, why);
}

static kiln_status at_origin(const kiln_case *subject, const char *what, kiln_status status,
                             const text *cause, text *why) {
    if (status)
        text_add(why, "%s%s%s: %s", subject->origin ? subject->origin : "", subject->origin ? ": " : "", what,
                 cause->start);
    return status;
}

kiln_status answers_from_cpu(answers *found, sample *call, text *why) {
    for (int32_t param = 0; param < call->param_count; param++)
        found->is_known[param] = true;
    return sample_run(call, CPU_DEVICE, NULL, &found->tensors, why);
}

/* The text is read as arguments of the same op, which is never called with them. */
static kiln_status take_expected(answers *found, sample *call, const kiln_case *subject, sample *given,
                                 instance *values, text *why) {
    KILN_TRY(sample_begin(given, call->kiln, call->schema->name, why));
    given->folder = subject->folder;
    KILN_TRY(sample_set_each(given, subject->expected, why));
    KILN_TRY(instance_open(values, given, CPU_DEVICE, FOR_RESULTS, why));
    KILN_TRY(make_room(found, call, why));
    for (int32_t param = 0; param < call->param_count; param++) {
        if (values->args[param].kind && !is_written(call, param))
            return explain(why, KILN_INVALID, "the op does not write %s",
                           kiln_param_at(call->schema, param)->name);
        if (values->args[param].kind)
            KILN_TRY(copy_argument(found, param, &values->args[param], why));
    }
    return KILN_OK;
}

kiln_status answers_from_expected(answers *found, sample *call, const kiln_case *subject, text *why) {
    text cause = TEXT_OF(2 * PATH_BYTES);
    sample given;
    instance values = {0};
    const kiln_status status = take_expected(found, call, subject, &given, &values, &cause);
    instance_close(&values);
    sample_close(&given);
    return at_origin(subject, "the expected results", status, &cause, why);
}

static kiln_status take_reference(answers *found, sample *call, const kiln_case *subject, kiln_device device,
                                  sample *other, instance *result, text *why) {
    const kiln_case same = {
        .op = subject->reference, .arguments = subject->arguments, .folder = subject->folder};
    KILN_TRY(sample_of_case(other, call->kiln, &same, why));
    if (other->op == call->op)
        return explain(why, KILN_INVALID, "an op cannot be its own reference");
    KILN_TRY(sample_run(other, has_provider(call->kiln, other->schema->name, KILN_CPU) ? CPU_DEVICE : device,
                        NULL, result, why));
    KILN_TRY(make_room(found, call, why));
    for (int32_t param = 0; param < call->param_count; param++) {
        const char *name = kiln_param_at(call->schema, param)->name;
        const int32_t theirs = kiln_param_named(other->schema, name, strlen(name));
        if (is_written(call, param) && !found->is_known[param] && theirs >= 0 && is_written(other, theirs) &&
            found->tensors.args[param].kind && result->args[theirs].kind)
            KILN_TRY(copy_argument(found, param, &result->args[theirs], why));
    }
    return KILN_OK;
}

kiln_status answers_from_reference(answers *found, sample *call, const kiln_case *subject, kiln_device device,
                                   text *why) {
    text cause = TEXT_OF(2 * PATH_BYTES);
    sample other;
    instance result = {0};
    const kiln_status status = take_reference(found, call, subject, device, &other, &result, &cause);
    instance_close(&result);
    sample_close(&other);
    return at_origin(subject, "the reference", status, &cause, why);
}

kiln_status check_answers(const instance *result, answers *known, double tolerance, double *error,
                          const operand **unchecked, text *why) {
    const sample *call = result->sample;
    *unchecked = NULL;
    for (int32_t param = 0; param < call->param_count; param++) {
        if (!is_written(call, param) || known->is_known[param] || !kiln_tensor_count(&result->args[param]))
            continue;
        *unchecked = call->operands[call->arguments[param].first];
        KILN_TRY(copy_argument(known, param, &result->args[param], why));
    }
    return check_close(result, &known->tensors, tolerance, error, why);
}
