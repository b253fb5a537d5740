/* How a kernel's blocks cover tensors of x's shape, whatever their strides. */
#ifndef KILN_BATCH_NORM_TILING_H
#define KILN_BATCH_NORM_TILING_H

#include "batch_norm.h"

#include "kiln/divisor.h"

#include "batch_norm/arguments.h"

/* The keys of every provider but that of batch_norm.merge. */
enum { TUNED_STEPS, TUNED_WIDTH, TUNED_WAVES };

#define TILING_CONSTANTS(K)                                                                                  \
    K(DTYPE)                                                                                                 \
    K(VECTOR)                                                                                                \
    K(COLUMNS_INNERMOST)                                                                                     \
    K(LANES)                                                                                                 \
    K(STEPS)                                                                                                 \
    K(THREADS)                                                                                               \
    K(AXES)                                                                                                  \
    K(SAME_STRIDES)

/* Those of sum.cu and apply.cu. Each is compiled with all of them, and has 0 for those that it does not use.
 */
#define TILED_CONSTANTS(K)                                                                                   \
    TILING_CONSTANTS(K) K(WEIGHT)                                                                            \
    K(GRADIENTS)                                                                                             \
    K(MODE)                                                                                                  \
    K(RESIDUAL)
typedef CONSTANTS_OF(TILED_CONSTANTS) tiled_constants;

/* Fills in `tiles`, the launch and the constants of tiling.cuh; the caller has set the others. `tensors`
 * holds ACTIVATIONS of them, with NULL for those that the kernel does not use. `sums` says that each block
 * ends with a reduction. There must be a channel. */
kiln_status plan_tiling(const kiln_call *call, const kiln_tensor *const *tensors, bool sums,
                        const kiln_kernel *kernel, tiled_constants *constants, tiling *tiles,
                        kiln_launch *shape);

#endif
