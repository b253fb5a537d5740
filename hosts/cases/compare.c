/* Checks the memory that a call leaves behind. */
#include "cases.h"

#include <inttypes.h>
#include <kiln/elements.h>
#include <math.h>
#include <stdlib.h>

/* Adds "out[1, 0, 4]". */
static void name_element(text *to, const instance *result, int32_t tensor, int64_t index) {
    const operand *source = result->sample->operands[tensor];
    const kiln_layout *layout = &source->spec.layout;
    int64_t inner = source->extent.elements;
    text_add_operand(to, result->sample, source);
    for (int32_t axis = 0; axis < layout->ndim; axis++) {
        inner /= layout->shape[axis];
        text_add(to, "%s%" PRId64 "%s", axis ? ", " : "[", index / inner % layout->shape[axis],
                 axis + 1 == layout->ndim ? "]" : "");
    }
}

static char *address_of(const kiln_tensor *tensor, int64_t offset) {
    return (char *)kiln_data(tensor) + offset * kiln_dtype_bytes(tensor->dtype);
}

static bool same_element(const kiln_tensor *first, const kiln_tensor *second, int64_t offset) {
    const size_t size = (size_t)kiln_dtype_bytes(first->dtype);
    return memcmp(address_of(first, offset), address_of(second, offset), size) == 0;
}

static kiln_status blame(const instance *result, int32_t tensor, const char *fault, text *why) {
    text_add_operand(why, result->sample, result->sample->operands[tensor]);
    return explain(why, KILN_FAILED, " %s", fault);
}

static kiln_status check_gaps(const instance *result, int32_t index, text *why) {
    const operand *source = result->sample->operands[index];
    const kiln_tensor *after = &result->tensors[index];
    const size_t bytes = (size_t)source->extent.bytes, size = (size_t)kiln_dtype_bytes(after->dtype);
    kiln_tensor expected = *after;
    expected.data = malloc(bytes);
    if (!expected.data)
        return explain(why, KILN_FAILED, "out of memory");
    memcpy(expected.data, source->image, bytes);
    for (walk w = walk_over(&source->spec.layout); w.left; walk_on(&w))
        memcpy(address_of(&expected, w.offset), address_of(after, w.offset), size);
    const bool is_intact = memcmp(expected.data, after->data, bytes) == 0;
    free(expected.data);
    return is_intact ? KILN_OK : blame(result, index, "was written outside its elements", why);
}

static kiln_status check_written(const instance *result, int32_t index, text *why) {
    const operand *source = result->sample->operands[index];
    const kiln_tensor *after = &result->tensors[index];
    kiln_tensor before = *after;
    before.data = source->image;
    for (walk w = walk_over(&source->spec.layout); w.left; walk_on(&w)) {
        if (isnan(kiln_get(after, w.offset)) && same_element(&before, after, w.offset)) {
            name_element(why, result, index, w.index);
            return explain(why, KILN_FAILED, " was never written");
        }
    }
    return KILN_OK;
}

kiln_status check_footprint(const instance *result, text *why) {
    for (int32_t i = 0; i < result->tensor_count; i++) {
        const operand *source = result->sample->operands[i];
        const size_t bytes = (size_t)source->extent.bytes;
        if (!source->is_written && bytes && memcmp(source->image, result->tensors[i].data, bytes) != 0)
            return blame(result, i, "is an input, but was changed", why);
        if (source->is_written && !source->extent.is_dense)
            KILN_TRY(check_gaps(result, i, why));
        if (source->is_written && source->spec.filling == FILL_POISON)
            KILN_TRY(check_written(result, i, why));
    }
    return KILN_OK;
}

kiln_status check_same_bits(const instance *first, const instance *second, text *why) {
    for (int32_t i = 0; i < first->tensor_count; i++) {
        const size_t bytes = (size_t)first->sample->operands[i]->extent.bytes;
        if (bytes && memcmp(first->tensors[i].data, second->tensors[i].data, bytes) != 0)
            return blame(first, i, "differs between two runs", why);
    }
    return KILN_OK;
}

static double unit_in_last_place(kiln_dtype dtype, double value) {
    const float_format format = float_format_of(dtype);
    int exponent;
    frexp(value, &exponent);
    return ldexp(1, (value == 0 || exponent < format.min_exponent ? format.min_exponent : exponent) -
                        format.digits);
}

/* Of the finite elements, scaled so that no square overflows. */
static double root_mean_square(const kiln_tensor *tensor, const kiln_layout *layout) {
    double largest = 0, sum = 0, count = 0;
    for (walk w = walk_over(layout); w.left; walk_on(&w)) {
        const double real = kiln_get(tensor, w.offset);
        const double size =
            is_complex(tensor->dtype) ? hypot(real, imaginary_part(tensor, w.offset)) : fabs(real);
        if (!isfinite(size))
            continue;
        if (size > largest) {
            sum *= largest / size * (largest / size);
            largest = size;
        }
        sum += size > 0 ? size / largest * (size / largest) : 0;
        count++;
    }
    return count > 0 ? largest * sqrt(sum / count) : 0;
}

/* As a share of what is allowed, for elements whose bits differ. */
static double error_of(kiln_dtype dtype, double got, double expected, double tolerance, double typical) {
    if (!is_floating(dtype))
        return INFINITY;
    if (got == expected || (isnan(got) && isnan(expected)))
        return 0;
    if (tolerance == 0 || !isfinite(got) || !isfinite(expected))
        return INFINITY;
    return fabs(got - expected) /
           (unit_in_last_place(dtype, expected) + tolerance * fabs(expected) + tolerance * typical);
}

static void add_value(text *to, const char *before, const kiln_tensor *tensor, int64_t offset) {
    text_add(to, "%s%.9g", before, kiln_get(tensor, offset));
    if (is_complex(tensor->dtype))
        text_add(to, "%+.9gi", imaginary_part(tensor, offset));
}

kiln_status check_close(const instance *result, const instance *reference, double tolerance, double *error,
                        text *why) {
    *error = 0;
    for (int32_t i = 0; i < result->tensor_count; i++) {
        const operand *source = result->sample->operands[i];
        const kiln_tensor *got = &result->tensors[i], *expected = &reference->tensors[i];
        if (!source->is_written)
            continue;
        const double typical = root_mean_square(expected, &source->spec.layout);
        int64_t wrong = 0, worst_index = 0, worst_offset = 0;
        for (walk w = walk_over(&source->spec.layout); w.left; walk_on(&w)) {
            if (same_element(got, expected, w.offset))
                continue;
            const double share = fmax(error_of(got->dtype, kiln_get(got, w.offset),
                                               kiln_get(expected, w.offset), tolerance, typical),
                                      error_of(got->dtype, imaginary_part(got, w.offset),
                                               imaginary_part(expected, w.offset), tolerance, typical));
            wrong += share > 1;
            if (share > *error) {
                *error = share;
                worst_index = w.index;
                worst_offset = w.offset;
            }
        }
        if (wrong) {
            name_element(why, result, i, worst_index);
            add_value(why, " is ", got, worst_offset);
            add_value(why, ", but should be ", expected, worst_offset);
            return explain(why, KILN_FAILED, "; %" PRId64 " of %" PRId64 " elements are wrong", wrong,
                           source->extent.elements);
        }
    }
    return KILN_OK;
}
