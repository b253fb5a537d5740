/* Source plugins: ops that an INI manifest describes (docs/source-plugins.md). A manifest is read once, into
 * the descriptors that a compiled plugin would have, and into trees that a call evaluates. */
#ifndef KILN_SOURCE_SOURCE_H
#define KILN_SOURCE_SOURCE_H

#include "includes.h"

#include <kiln/plugin.h>

#define MANIFEST_SUFFIX ".plugin.ini"

enum { MAX_SYMBOLS = 32, MAX_STEPS = 96, MAX_ARGUMENTS = 64, MAX_PARTS = 64, MAX_OPTIONS = 32 };

extern const kiln_source source_sources[];

/* An integer expression, and where it was written. */
typedef struct formula {
    const struct node *root; /* NULL if the manifest has none */
    const char *text, *origin;
} formula;

/* What a parameter has beyond its kiln_param. */
typedef struct details {
    bool is_strided, is_zeroed, has_leading_axes;
    const char *global;
    int32_t axis_count;
    formula axes[KILN_MAX_DIMS];    /* of an output */
    int8_t symbols[KILN_MAX_DIMS];  /* of an input: that each axis gives, or -1 */
    int32_t offsets[KILN_MAX_DIMS]; /* by which the axis exceeds its symbol */
    const char *constant;           /* that holds a tensor's dtype */
} details;

/* A requirement, or else the constant at `constant`. */
typedef struct step {
    formula value;
    int32_t constant;
} step;

enum { REQUIREMENT = -1, NO_PARAM = -1 };

/* One argument of the kernel: a tensor's address, a float parameter, or else the formula's value. */
typedef struct argument {
    int32_t param;
    formula value;
    kiln_dtype type; /* 0 for a tensor */
} argument;

typedef struct source_op {
    struct source_op *next;
    const char *name, *doc, *origin;
    int32_t param_count, symbol_count, tuning_count, constant_count, step_count, argument_count;
    int32_t part_count, option_count, link_option_count;
    kiln_param params[KILN_MAX_PARAMS + 1];
    details details[KILN_MAX_PARAMS];
    kiln_tuning tuning[KILN_MAX_TUNING + 1];
    const char *symbols[MAX_SYMBOLS], *constants[KILN_MAX_CONSTANTS];
    step steps[MAX_STEPS];

    source_set files;
    const kiln_source *source;
    kiln_part parts[MAX_PARTS + 1];
    const char *options[MAX_OPTIONS + 2], *link_options[MAX_OPTIONS + 1];
    kiln_kernel kernel;
    const char *kernel_origin;
    argument arguments[MAX_ARGUMENTS];
    formula grid[3], block[3], shared;
    bool uses_pdl;
} source_op;

/* ---- reader.c: what the parsers share ---- */

typedef struct reader {
    arena *memory;
    const char *folder;
    const char *origin; /* "FILE:LINE" */
    const char *at;     /* what is left of the line's value */
    source_op *op;
    text *why;
} reader;

/* Says what is wrong with the line, and gives KILN_INVALID. */
#define REFUSE(line, ...) (complain(line, __VA_ARGS__), KILN_INVALID)
#define OUT_OF_MEMORY(line) REFUSE(line, "out of memory")
KILN_PRINTF(2) void complain(const reader *line, const char *format, ...);
/* Says that `what` was expected where the line now stands. */
#define EXPECTED(line, what) (complain_expected(line, what), KILN_INVALID)
void complain_expected(reader *line, const char *what);

/* Each of these skips blanks, and moves past what it finds. */
bool accept(reader *line, const char *symbol);
bool accept_name(reader *line, word *name);
bool accept_integer(reader *line, int64_t *integer);
bool is_at_end(reader *line);

/* NULL for want of memory. */
char *keep_word(const reader *line, word found);
/* In lower case, and cut to fit the buffer. */
word lowered(word found, text *buffer);
/* The position in a list, or -1. */
int32_t find_name(const char *const *names, int32_t count, word name);
int32_t find_param(const source_op *op, word name);
int32_t find_tuning(const source_op *op, word name);
/* A lower-case letter, then those, digits and the characters of `also`; at most 40. */
bool is_lower_name(word name, const char *also);

/* ---- formula.c ---- */

/* A shape is worked out with no GPU and no outputs, so it may use less than other formulas. */
typedef enum purpose { FOR_LAUNCH, FOR_SHAPE } purpose;

kiln_status parse_formula(reader *line, purpose use, formula *parsed);
/* Whether formulas give the name a meaning already. */
bool is_known_name(const source_op *op, word name);

typedef struct scope {
    const kiln_call *call;
    const source_op *op;
    int32_t constants[KILN_MAX_CONSTANTS];
} scope;

/* Fails unless the value lies from `min` to `max`. */
kiln_status evaluate(const scope *context, const formula *written, int64_t min, int64_t max, int64_t *value);
int64_t symbol_value(const scope *context, int32_t symbol);

/* ---- declarations.c. Each takes the name in the line's key. ---- */

kiln_status declare_tensor(reader *line, word name, uint32_t flags);
kiln_status declare_number(reader *line, word name, int32_t kind);
kiln_status declare_tuning(reader *line, word name);
kiln_status declare_constant(reader *line, word name);
kiln_status declare_requirement(reader *line);

/* ---- kernel.c ---- */

kiln_status read_source(reader *line);
kiln_status read_part(reader *line);
/* Takes an option for NVRTC if it is -I with a relative folder, and otherwise leaves the line as it is. */
kiln_status read_search_folder(reader *line);
kiln_status read_kernel(reader *line);
/* Completes op->kernel, once all of the op's lines are read. */
kiln_status finish_kernel(reader *line);

/* ---- manifest.c ---- */

kiln_status read_manifest(const char *file, arena *memory, const kiln_plugin **plugin, text *why);

/* ---- cuda.c ---- */

kiln_status run_kernel(const kiln_call *call);
kiln_status describe_output(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout);

/* ---- staging.c ---- */

/* Where the kernel finds each tensor: in place, or as a row-major copy in scratch memory. */
typedef struct staging {
    void *addresses[KILN_MAX_PARAMS];
    bool is_copy[KILN_MAX_PARAMS];
} staging;

kiln_status stage_tensors(const kiln_call *call, const source_op *op, staging *staged);
kiln_status return_tensors(const kiln_call *call, const source_op *op, const staging *staged);

static inline uint64_t bytes_of(const kiln_tensor *tensor) {
    return (uint64_t)(kiln_elements(tensor) * kiln_dtype_bytes(tensor->dtype));
}

#endif
