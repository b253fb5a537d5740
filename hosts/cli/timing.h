/* How long a call takes when its data comes from memory, and how fast memory can be. */
#ifndef KILN_CLI_TIMING_H
#define KILN_CLI_TIMING_H

#include "cli.h"

/* A call with enough copies of its tensors that none is still in the L2 cache when its turn returns. */
typedef struct rotation {
    sample call;
    instance *copies;
    int32_t copy_count, calls; /* calls to a graph */
    double bytes;              /* of traffic for one call */
    double spare_bytes;        /* of the GPU's free memory, which scratch may take */
    bool lacks_memory;         /* why a function here has failed */
} rotation;

typedef struct timing {
    double microseconds; /* for one call */
    int64_t scratch_bytes;
} timing;

/* The rotation must stay where it is, and be closed even if this fails. It leaves free memory for `reserved`
 * more copies of the tensors. */
kiln_status rotation_open(rotation *turns, engine kiln, const kiln_case *subject, kiln_device device,
                          int32_t reserved, text *why);
/* Calls the first copy once, and waits. */
kiln_status rotation_call(rotation *turns, text *why);
kiln_status rotation_time(rotation *turns, timing *measured, text *why);
void rotation_close(rotation *turns);

/* The bytes a second, read and written together, of the best plain copy. Adds an op to the runtime. */
kiln_status measure_copy_limit(engine kiln, kiln_device device, double *bytes_per_second, text *why);

#endif
