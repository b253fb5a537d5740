/* An op: its schema, parsed once so that checking a call does no string work. */
#ifndef KILN_CORE_SCHEMA_H
#define KILN_CORE_SCHEMA_H

#include "arena.h"

#include <kiln/plugin.h>

enum { MAX_SYMBOLS = 32, MAX_DTYPES = 12, NO_PARAM = -1, NO_SYMBOL = -1 };

typedef struct dtype_rule {
    kiln_dtype dtype;
    int32_t like; /* the parameter to take it from, or NO_PARAM */
} dtype_rule;

typedef struct axis_rule {
    int32_t symbol, offset; /* the size is their sum; NO_SYMBOL counts as 0 */
} axis_rule;

typedef struct rule {
    kiln_param param;
    kiln_value fallback;
    int32_t symbol; /* that an integer sets */
    int32_t shape_like, order_like;
    bool has_axes, has_leading_axes;
    int32_t dtype_count, axis_count, order_count;
    dtype_rule dtypes[MAX_DTYPES];
    axis_rule axes[KILN_MAX_DIMS];
    int32_t order[KILN_MAX_DIMS];
} rule;

struct kiln_op {
    kiln_op *next, *next_in_bucket;
    kiln_runtime *runtime;
    const struct plugin *owner;
    kiln_schema schema;
    os_shared routes;
    int32_t param_count, symbol_count;
    word symbols[MAX_SYMBOLS];
    rule rules[];
};

kiln_status schema_parse(arena *memory, const kiln_schema *schema, kiln_op **op);
/* is_lower_name, for a descriptor's name, which may be NULL. */
bool is_name(const char *name, const char *also);

static inline bool is_written(const rule *spec) {
    return (spec->param.flags & (KILN_OUT | KILN_INOUT)) != 0;
}

static inline bool takes_tensors(const rule *spec) {
    return spec->param.kind == KILN_TENSOR || spec->param.kind == KILN_TENSORS;
}

#endif
