/* The values that a tensor starts with. A random one depends on the seed and the element's row-major index
 * alone, so one tensor has the same values in every layout. */
#include "tensor_spec.h"

#include <math.h>
#include <stdlib.h>

/* Above DRAWN_IN_FULL elements a block is repeated. Its length is prime, so no tile of a kernel fits it. */
enum { DRAWN_IN_FULL = 1 << 22, BLOCK = 262139 };

/* In [0, 1). */
static double chance(uint64_t seed, uint64_t counter) {
    uint64_t bits = seed + (counter + 1) * 0x9e3779b97f4a7c15u;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return (double)(bits >> 11) / 9007199254740992.0;
}

/* A double cannot hold every i64. */
typedef struct listed_value {
    double real;
    int64_t integer;
    bool is_integer;
} listed_value;

static void take_listed(const char **cursor, listed_value *value) {
    const char *digits = *cursor;
    take_real(cursor, &value->real);
    value->is_integer = take_integer(&digits, &value->integer) && digits == *cursor;
}

static double value_at(const tensor_spec *tensor, const listed_value *listed, int64_t index,
                       bool whole_numbers) {
    const uint64_t counter = 2 * (uint64_t)index;
    switch (tensor->filling) {
    case FILL_VALUES:
        return listed[index % tensor->value_count].real;
    case FILL_RAMP:
        return tensor->first + tensor->second * (double)index;
    case FILL_UNIFORM:
        return tensor->first +
               (tensor->second - tensor->first + whole_numbers) * chance(tensor->seed, counter);
    default:
        return tensor->first + tensor->second * sqrt(-2 * log(1 - chance(tensor->seed, counter))) *
                                   cos(6.283185307179586 * chance(tensor->seed, counter + 1));
    }
}

static kiln_status draw_elements(const tensor_spec *tensor, const kiln_layout *layout, char *origin,
                                 text *why) {
    const kiln_tensor view = kiln_view(layout, (kiln_device){KILN_CPU, 0}, origin);
    const bool whole_numbers = !is_floating(layout->dtype);
    const bool draws_imaginary =
        is_complex(layout->dtype) && (tensor->filling == FILL_NORMAL || tensor->filling == FILL_UNIFORM);
    listed_value *listed = calloc((size_t)tensor->value_count + 1, sizeof *listed);
    if (!listed)
        return explain(why, KILN_FAILED, "out of memory");
    const char *cursor = tensor->values;
    for (int64_t i = 0; i < tensor->value_count; i++, cursor++)
        take_listed(&cursor, &listed[i]);

    kiln_status status = KILN_OK;
    for (walk w = walk_over(layout); w.left && !status; walk_on(&w)) {
        double value = value_at(tensor, listed, w.index, whole_numbers);
        if (whole_numbers && tensor->filling != FILL_VALUES)
            value = floor(value);
        const double imaginary = draws_imaginary ? value_at(tensor, listed, ~w.index, false) : 0;
        if (layout->dtype == KILN_I64 && tensor->filling == FILL_VALUES &&
            listed[w.index % tensor->value_count].is_integer)
            ((int64_t *)kiln_data(&view))[w.offset] = listed[w.index % tensor->value_count].integer;
        else if (!set_element(&view, w.offset, value, imaginary))
            status = explain(why, KILN_INVALID, "%s cannot hold %g", kiln_dtype_name(layout->dtype), value);
    }
    free(listed);
    return status;
}

/* Random integers are often indices, and repeating those would flatter a cache. */
bool can_tile(const tensor_spec *tensor) {
    if (tensor->filling == FILL_NORMAL || tensor->filling == FILL_UNIFORM)
        return is_floating(tensor->layout.dtype);
    return tensor->filling == FILL_POISON || (tensor->filling == FILL_VALUES && tensor->value_count == 1);
}

kiln_status draw_block(const tensor_spec *tensor, int64_t elements, char *memory, text *why) {
    const kiln_layout row = {tensor->layout.dtype, 1, {elements}, {1}};
    if (tensor->filling != FILL_POISON)
        return draw_elements(tensor, &row, memory, why);
    memset(memory, POISON, (size_t)(elements * kiln_dtype_bytes(row.dtype)));
    return KILN_OK;
}

kiln_status draw(const tensor_spec *tensor, const extent *span, char *memory, text *why) {
    if (span->elements > DRAWN_IN_FULL && span->is_dense && can_tile(tensor)) {
        const int64_t block = BLOCK * kiln_dtype_bytes(tensor->layout.dtype);
        KILN_TRY(draw_block(tensor, BLOCK, memory, why));
        for (int64_t at = block; at < span->bytes; at += block)
            memcpy(memory + at, memory, (size_t)(span->bytes - at < block ? span->bytes - at : block));
        return KILN_OK;
    }
    memset(memory, POISON, (size_t)span->bytes);
    if (tensor->filling == FILL_POISON)
        return KILN_OK;
    return draw_elements(tensor, &tensor->layout, memory + span->origin, why);
}
