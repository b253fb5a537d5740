/* Checks a call's arguments against its op's schema. */
#ifndef KILN_CORE_ARGUMENTS_H
#define KILN_CORE_ARGUMENTS_H

#include "ops/schema.h"

typedef struct arguments {
    const kiln_op *op;
    kiln_value values[KILN_MAX_PARAMS];
    uint32_t bound; /* a bit for each symbol that has a size */
    int64_t sizes[MAX_SYMBOLS];
    int32_t bound_by[MAX_SYMBOLS];
    const kiln_tensor *leading; /* the first tensor to give "..." its axes */
    int32_t leading_count, leading_by;
} arguments;

/* Checks kinds, dtypes and shapes, and fills in fallbacks. */
kiln_status arguments_match(arguments *into, const kiln_op *op, const kiln_value *given, int32_t count,
                            bool needs_outputs);

/* Fails with "OP: NAME ...", or "OP: NAME[ITEM] ..." in a list. */
PRINTF_FORMAT(4)
void arguments_complain(const arguments *matched, int32_t param, uint32_t item, const char *format, ...);
#define REFUSE(...) (arguments_complain(__VA_ARGS__), KILN_INVALID)

/* The tensor that "=NAME" means for this item of a list, or NULL. */
static inline const kiln_tensor *tensor_like(const arguments *matched, int32_t param, uint32_t item) {
    const kiln_value *value = &matched->values[param];
    if (value->kind == KILN_TENSORS)
        return item < value->count ? &value->as.tensor[item] : NULL;
    return value->as.tensor;
}

/* The rule that decides a parameter's shape. Where "=NAME" is omitted, that is the rule of NAME. */
static inline const rule *shape_rule(const arguments *matched, int32_t param) {
    const rule *spec = &matched->op->rules[param];
    while (spec->shape_like != NO_PARAM && matched->values[spec->shape_like].kind == KILN_NONE)
        spec = &matched->op->rules[spec->shape_like];
    return spec;
}

static inline bool has_sizes(const int64_t *shape, const int64_t *sizes, int32_t count) {
    for (int32_t axis = 0; axis < count; axis++)
        if (shape[axis] != sizes[axis])
            return false;
    return true;
}

#endif
