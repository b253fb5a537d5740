/* Blanks out what one kernel does not need: all host code, and each declaration that it does not reach by
 * name. Every line and column stays where it was. */
#ifndef KILN_SOURCE_SLICE_H
#define KILN_SOURCE_SLICE_H

#include "includes.h"

typedef struct slice_request {
    const source_set *files;
    const kiln_source *main; /* the kernel's, among them; NULL if it is prebuilt */
    const char *definitions; /* a #define for each macro that the files get from elsewhere */
    const char *roots;       /* text that uses all that is wanted */
    bool is_linked;          /* other parts may use any device function or variable */
    bool has_unread_headers; /* whose macros may hide anything */
    bool has_device_default; /* unmarked functions are device functions */
} slice_request;

typedef struct device_variable {
    struct device_variable *next;
    word name;
    bool is_writable; /* by a kernel */
} device_variable;

typedef struct slice {
    kiln_source *sources;       /* a copy of each file, then a spare place and the end */
    bool needs_implicit_header; /* it uses a name that nvcc would have given it, such as uint32_t */
    bool has_aligned_member;    /* some struct may have a member at an unusual offset */
    device_variable *variables; /* that it uses */
} slice;

/* False for want of memory. */
bool make_slice(const slice_request *request, arena *memory, slice *made);

#endif
