/* How a kernel's blocks cover tensors of x's shape, whatever their strides. */
#ifndef KILN_BATCH_NORM_WALK_H
#define KILN_BATCH_NORM_WALK_H

#include "batch_norm.h"

#include "kiln/divisor.h"

#include "batch_norm/arguments.h"

/* The keys of every provider that walks. */
enum { TUNED_STEPS, TUNED_WIDTH, TUNED_WAVES };

/* The constants of walk.cuh, which come first in a kernel's list. */
#define WALK_CONSTANTS "DTYPE VECTOR ACROSS LANES STEPS THREADS AXES ALIKE "
enum {
    WALK_DTYPE,
    WALK_VECTOR,
    WALK_ACROSS,
    WALK_LANES,
    WALK_STEPS,
    WALK_THREADS,
    WALK_AXES,
    WALK_ALIKE,
    WALK_CONSTANT_COUNT
};

/* Fills in `over`, the launch and the first constants; the caller has set the others. `tensors` holds
 * ACTIVATIONS of them, with NULL for those that the kernel does not use. `sums` says that
 * each block ends with a reduction. There must be a channel. */
kiln_status plan_walk(const kiln_call *call, const kiln_tensor *const *tensors, bool sums,
                      const kiln_kernel *kernel, int32_t *constants, walk *over, kiln_launch *shape);

#endif
