/* Users' text, read once and kept until the plugin stops, with the kernel that is made of it. */
#ifndef KILN_GRID_PROGRAM_H
#define KILN_GRID_PROGRAM_H

#include "grid.h"

#include "os.h"

#define GLOBAL_PREFIX "kiln_global_"
enum { NAME_BYTES = 64, MAX_SOURCES = 24 };
enum { TYPE_REAL, TYPE_FLOAT, TYPE_DOUBLE, TYPE_INT, TYPE_INT64, TYPES };
extern const char *const type_names[TYPES];

typedef struct loop_capture {
    int32_t kind, type;
    char name[NAME_BYTES];
} loop_capture;

static inline bool is_reduction(const loop_capture *capture) {
    return capture->kind <= KIND_ANY;
}

static inline bool is_array(const loop_capture *capture) {
    return capture->kind >= KIND_IN && capture->kind <= KIND_INOUT;
}

static inline bool is_integer(const loop_capture *capture) {
    return capture->type >= TYPE_INT;
}

/* What tells one program from another. No string is NULL. */
typedef struct program_key {
    const char *name, *captures;
    kiln_text text;
    const struct program *shared; /* NULL in the program of a shared text */
} program_key;

/* A loop, or a shared text, whose module holds its globals. */
typedef struct program {
    struct program *next;
    const struct program *next_linked;
    os_shared is_linked;
    program_key key;
    int32_t capture_count, reduction_count, global_count;
    loop_capture captures[MAX_CAPTURES];
    char globals[MAX_GLOBALS][sizeof GLOBAL_PREFIX + NAME_BYTES]; /* each with the prefix */
    char entry[NAME_BYTES + 8], *source;
    kiln_source sources[MAX_SOURCES];
    kiln_kernel kernel;
    char strings[]; /* those of the key */
} program;

static inline const char *global_name(const program *shared, int32_t number) {
    return shared->globals[number] + strlen(GLOBAL_PREFIX);
}

/* The constants of a loop's kernel. The last three have a bit for each capture. */
#define LOOP_CONSTANTS(K)                                                                                    \
    K(REAL)                                                                                                  \
    K(THREADS)                                                                                               \
    K(CELLS)                                                                                                 \
    K(AXIS)                                                                                                  \
    K(BOXES)                                                                                                 \
    K(OVERLAP)                                                                                               \
    K(FIELDS)                                                                                                \
    K(STRIDED)                                                                                               \
    K(PREFETCHED)
typedef CONSTANTS_OF(LOOP_CONSTANTS) loop_constants;

kiln_status start_programs(const kiln_host *host, kiln_runtime *runtime, void **state);
void stop_programs(void *state);
/* `is_linked` says that the text is part of the host program too. */
kiln_status find_shared(const kiln_call *call, kiln_text shared, bool is_linked, const program **found);
kiln_status find_loop(const kiln_call *call, const kiln_loop *loop, const program **found);
/* From three arguments. A text that is omitted is empty. */
kiln_text text_of(const char *source, const char *file, int64_t line);

/* Fills in the captures or the globals, from the key. */
kiln_status parse_program(const kiln_call *call, program *into);
/* Fills in the source and the kernel. */
kiln_status write_program(const kiln_call *call, program *into);

/* Fails with "FILE:LINE: NAME: ...". */
KILN_PRINTF(4)
kiln_status fail_in(const kiln_call *call, const program *code, kiln_status status, const char *format, ...);

#endif
