/* Compares a call's results under different settings, with no tensor leaving the GPU. */
#ifndef KILN_CLI_COMPARISON_H
#define KILN_CLI_COMPARISON_H

#include "cli.h"

/* The copies of a call's tensors that a comparison allocates. */
enum { COMPARISON_COPIES = 2 };

/* Empty when zeroed, and to be closed whatever fails. */
typedef struct comparison {
    const instance *watched;  /* opened FOR_TIMING, on a GPU */
    void *before, *reference; /* copies of its arena */
    struct chunk *chunks;
    int32_t chunk_count;
    void *chunks_on_gpu;
} comparison;

/* Adds the op that comparisons need, once for a runtime. */
void add_comparison_op(engine kiln);

/* Remembers what the tensors hold before any call. */
kiln_status comparison_open(comparison *check, const instance *watched, text *why);
/* These two follow a call, and put the tensors back as they were before it. The second gives KILN_FAILED if
 * an input has changed, or an output is further from the reference than check_close allows. */
kiln_status comparison_keep_reference(comparison *check, double tolerance, text *why);
kiln_status comparison_check(comparison *check, text *why);
/* Puts the tensors back after a call that failed. */
kiln_status comparison_restore(const comparison *check, text *why);
void comparison_close(comparison *check);

#endif
