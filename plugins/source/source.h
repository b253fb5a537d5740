/* Source plugins: ops that an INI manifest describes (docs/source-plugins.md). A manifest is read once, into
 * the descriptors that a compiled plugin would have, and into trees that a call evaluates. */
#ifndef KILN_SOURCE_SOURCE_H
#define KILN_SOURCE_SOURCE_H

#include "slice.h"

#include <kiln/plugin.h>

#define MANIFEST_SUFFIX ".plugin.ini"

enum { MAX_SYMBOLS = 32, MAX_STEPS = 96, MAX_PARTS = 64, MAX_OPTIONS = 32, MAX_LAUNCHES = 16 };
enum { MAX_ARGUMENTS = 64, MAX_VALUES = 512, MAX_PARAMETER_BYTES = 32764 };
/* Scratch tensors are numbered like parameters, after the place that ends the schema's list. */
enum { MAX_SCRATCH = 16, FIRST_SCRATCH = KILN_MAX_PARAMS + 1, MAX_SLOTS = FIRST_SCRATCH + MAX_SCRATCH };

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
    formula axes[KILN_MAX_DIMS]; /* of an output or scratch; of an input, those that a schema cannot state */
    int8_t symbols[KILN_MAX_DIMS];  /* of an input: that each axis gives, or -1 */
    int32_t offsets[KILN_MAX_DIMS]; /* by which the axis exceeds its symbol */
    const char *constant;           /* that holds a tensor's dtype */
    formula dtype;                  /* of scratch */
} details;

/* What a call works out first, in the order of the manifest's lines. */
typedef struct step {
    enum { REQUIREMENT, CONSTANT_VALUE, SCRATCH_SHAPE } kind;
    int32_t index; /* of the constant or the tensor */
    formula value;
} step;

enum { NO_PARAM = -1 };
enum { U64_CAST = KILN_I64 | 1 }; /* DLPack's uint64, which no tensor has */

/* What the `kernel` line passes for one parameter, or for one member of a struct. */
typedef struct argument {
    struct argument *next, *members;
    enum {
        TENSOR_ARGUMENT,
        FLOAT_ARGUMENT,
        REAL_LITERAL,
        INTEGER_ARGUMENT,
        NULL_POINTER,
        STRUCT_ARGUMENT
    } kind;
    int32_t param;      /* of the op: the tensor or the float */
    int32_t position;   /* of the kernel's parameter that it is, or is in */
    const char *member; /* its name, if it is given by name */
    const char *title;  /* "parameter 2 of blur", for messages */
    formula value;
    double real;
    kiln_dtype cast; /* 0 for none */
} argument;

/* Where one value goes in its parameter, and what the kernel expects there. source/signature.cuh has the
 * numbers. */
typedef struct receiver {
    int32_t offset;
    enum { OTHER_TYPE, NUMBER_TYPE, POINTER_TYPE, ACCESSOR_TYPE } kind;
    kiln_dtype
        dtype;      /* of the number, the scalars pointed to, or the lanes of a vector; 0 for none of these */
    int32_t bytes;  /* of what is pointed to, or of an accessor's index */
    int32_t detail; /* the alignment of what is pointed to, or an accessor's axes */
} receiver;

/* The parameters of one variant. */
typedef struct signature {
    struct signature *next;
    const char *lowered; /* whose address stands for the variant */
    bool is_extern_c;
    int32_t starts[MAX_ARGUMENTS + 1]; /* in a buffer for them all */
    receiver receivers[];              /* one for each value */
} signature;

/* One `kernel` line, and the lines that shape its launch. */
typedef struct launch {
    const char *origin, *name; /* NULL until that line is read */
    const kiln_source *source; /* NULL for a prebuilt kernel */
    argument *arguments;
    int32_t argument_count, value_count;
    const argument **values; /* all but the structs, in order */
    formula grid[3], block[3], shared, condition;
    bool uses_pdl;
    kiln_kernel kernel;
    uint64_t has_global; /* a bit for each tensor that stands for a global of this kernel */
    const device_variable *variables;
    os_shared signatures; /* added to under the op's lock */
} launch;

typedef struct source_op {
    struct source_op *next;
    const char *name, *doc, *origin;
    int32_t param_count, scratch_count, symbol_count, tuning_count, constant_count, step_count, launch_count;
    int32_t part_count, option_count, link_option_count;
    kiln_param params[MAX_SLOTS + 1];
    details details[MAX_SLOTS];
    kiln_tuning tuning[KILN_MAX_TUNING + 1];
    const char *symbols[MAX_SYMBOLS], *constants[KILN_MAX_CONSTANTS];
    step steps[MAX_STEPS];

    source_set files;
    const kiln_source *source;        /* of the last such line */
    const char *unused_source_origin; /* that line, until a kernel is taken from it */
    kiln_part parts[MAX_PARTS + 1];
    const char *options[MAX_OPTIONS + 2], *link_options[MAX_OPTIONS + 1];
    bool has_unread_headers; /* through an absolute -I, or -include */
    launch *launches[MAX_LAUNCHES];
    os_mutex lock;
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

/* ---- formula.c ---- */

/* A shape is worked out with no GPU and no outputs, so it may use less than other formulas. */
typedef enum purpose { FOR_LAUNCH, FOR_SHAPE } purpose;

kiln_status parse_formula(reader *line, purpose use, formula *parsed);
/* Whether it is a bool parameter's name, and nothing more. */
bool is_lone_bool(const source_op *op, const formula *written);
/* Whether formulas give the name a meaning already. */
bool is_known_name(const source_op *op, word name);

typedef struct scope {
    const kiln_call *call;
    const source_op *op;
    int32_t constants[KILN_MAX_CONSTANTS];
    struct scratch_tensor {
        kiln_tensor view;
        int64_t shape[KILN_MAX_DIMS];
    } * scratch; /* NULL where only shapes are worked out */
} scope;

/* A parameter's tensor, or scratch; NULL if it is omitted. */
static inline const kiln_tensor *tensor_in(const scope *context, int32_t slot) {
    return slot >= FIRST_SCRATCH ? &context->scratch[slot - FIRST_SCRATCH].view
                                 : context->call->args[slot].as.tensor;
}

/* Walks the parameters, then the scratch tensors: for (slot = next_slot(op, -1); slot >= 0; ...). */
static inline int32_t next_slot(const source_op *op, int32_t slot) {
    slot = slot + 1 == op->param_count ? FIRST_SCRATCH : slot + 1;
    return slot < FIRST_SCRATCH + op->scratch_count ? slot : -1;
}

/* Fails unless the value lies from `min` to `max`. */
kiln_status evaluate(const scope *context, const formula *written, int64_t min, int64_t max, int64_t *value);
int64_t symbol_value(const scope *context, int32_t symbol);

/* ---- declarations.c. Each takes the name in the line's key. ---- */

kiln_status declare_tensor(reader *line, word name, uint32_t flags);
kiln_status declare_scratch(reader *line, word name);
kiln_status declare_number(reader *line, word name, int32_t kind);
kiln_status declare_tuning(reader *line, word name);
kiln_status declare_constant(reader *line, word name);
kiln_status declare_requirement(reader *line);

/* ---- files.c ---- */

kiln_status read_source(reader *line);
kiln_status read_part(reader *line);
kiln_status read_include_folder(reader *line);
/* Takes an option for NVRTC if it is -I with a relative folder, and otherwise leaves the line as it is. */
kiln_status read_search_option(reader *line);

/* ---- kernel.c ---- */

/* The launch that the op's lines now describe. NULL for want of memory. */
launch *current_launch(const reader *line);
kiln_status read_kernel(reader *line);
/* Completes the launches, once all of the op's lines are read. */
kiln_status finish_kernels(reader *line);

/* ---- signature.c ---- */

/* Slices the op's files for a launch, and adds the file that names its kernel and describes its parameters.
 */
kiln_status write_sources(const reader *line, launch *into);
/* Compiles the variant if need be. */
kiln_status find_signature(const scope *context, launch *wanted, const signature **found);

/* ---- arguments.c ---- */

typedef struct packed_arguments {
    void *pointers[MAX_ARGUMENTS];
    _Alignas(16) char bytes[MAX_PARAMETER_BYTES + 16 * MAX_ARGUMENTS];
} packed_arguments;

struct staging;
/* Checks each value against the kernel's own type for it, and converts it. */
kiln_status pack_arguments(const scope *context, launch *wanted, const struct staging *staged,
                           packed_arguments *packed);

/* ---- manifest.c ---- */

/* A manifest on disk, or with `content` one in memory. */
typedef struct manifest_input {
    const char *file, *content;
    const char *folder;       /* where file names start; empty for nowhere */
    const kiln_source *files; /* in memory; may be NULL */
} manifest_input;

kiln_status read_manifest_from(const manifest_input *input, arena *memory, const kiln_plugin **plugin,
                               text *why);
kiln_status read_manifest(const char *file, arena *memory, const kiln_plugin **plugin, text *why);

/* ---- cuda.c ---- */

kiln_status run_kernels(const kiln_call *call);
kiln_status check_input_axes(const kiln_call *call);
kiln_status describe_output(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout);
/* Puts the manifest's line before an error of the core, which may hold a compiler's log. */
kiln_status blame(const kiln_call *call, const char *origin, kiln_status status);

/* ---- staging.c ---- */

/* Where the kernel finds each tensor: in place, or as a row-major copy in scratch memory. */
typedef struct staging {
    void *addresses[MAX_SLOTS];
    bool is_copy[MAX_SLOTS];
} staging;

/* The first gets the memory and writes nothing. */
kiln_status place_tensors(const scope *context, staging *staged);
kiln_status stage_tensors(const scope *context, const staging *staged);
kiln_status return_tensors(const scope *context, const staging *staged);

static inline uint64_t bytes_of(const kiln_tensor *tensor) {
    return (uint64_t)(kiln_elements(tensor) * kiln_dtype_bytes(tensor->dtype));
}

#endif
