/* What the two directions of the scan share on a GPU: the kernels' arguments and constants, the shape of a
 * block, and the split of long sequences. */
#ifndef KILN_SSM_PLAN_H
#define KILN_SSM_PLAN_H

#include "ssm.h"

#include "common/gpu.h"
#include "kiln/divisor.h"
#include "ssm/arguments.h"

/* kernels/ssm/block.cuh explains these. */
#define SCAN_CONSTANTS(K)                                                                                    \
    K(STEPS)                                                                                                 \
    K(LANES)                                                                                                 \
    K(CHANNELS)                                                                                              \
    K(WARPS)                                                                                                 \
    K(MIN_BLOCKS)                                                                                            \
    K(STATES)                                                                                                \
    K(MORE_STATES)                                                                                           \
    K(DTYPE)                                                                                                 \
    K(DELTA_DTYPE)                                                                                           \
    K(B_DTYPE)                                                                                               \
    K(OUT_DTYPE)                                                                                             \
    K(U)                                                                                                     \
    K(DELTA)                                                                                                 \
    K(Z)                                                                                                     \
    K(B)                                                                                                     \
    K(C)                                                                                                     \
    K(OUT)                                                                                                   \
    K(Y)                                                                                                     \
    K(DOUT)                                                                                                  \
    K(DU)                                                                                                    \
    K(DDELTA)                                                                                                \
    K(DZ)                                                                                                    \
    K(SOFTPLUS)                                                                                              \
    K(SHARED_DELTA)                                                                                          \
    K(PACKED)                                                                                                \
    K(BACKWARDS)
typedef CONSTANTS_OF(SCAN_CONSTANTS) scan_constants;

/* kernels/ssm/block.cuh explains the first four. `registers` is the most that a thread may take. */
typedef struct block_shape {
    int32_t steps, lanes, channels, warps, registers;
    bool has_segments; /* if they would be quicker */
} block_shape;

typedef struct scan_plan {
    scan_sizes size;
    scan_arguments arguments;
    scan_constants constants;
    kiln_launch launch;
    bool has_whole_vectors; /* in rows of every dtype of the call, so that lengths make two variants, not
                               three */
} scan_plan;

static inline int64_t mean_length(const scan_plan *plan) {
    return plan->size.length / (plan->constants.K_PACKED ? plan->size.sequences : 1);
}

/* A call that is only prepared must compile whatever any GPU of its architecture would launch. */
static inline int64_t max_multiprocessors(const kiln_call *call) {
    return is_preparing(call) ? 256 : call->gpu->multiprocessors;
}

/* Fills in all that follows from the inputs. */
void start_plan(scan_plan *plan, const scan_inputs *in);

/* Sets a view of a tensor whose last axis is time, and returns how the kernel moves it. */
int32_t bind_rows(const scan_plan *plan, const kiln_tensor *tensor, rows_view *view);

/* For (sequences, dim, states), or checkpoints. */
state_view states_view(const kiln_tensor *tensor);

/* Scratch. With a count of 0, `memory` stays as it is. */
kiln_status acquire_floats(const kiln_call *call, int64_t count, float **memory);

/* For a block of this shape, once the constants are set. */
int32_t shared_bytes_with(const scan_plan *plan, block_shape shape);

/* Once the constants are set: sizes the grid, and if it would leave the GPU idle,
 * splits the sequences into segments and launches their summaries. */
kiln_status finish_plan(const kiln_call *call, const kiln_kernel *kernel, block_shape shape, scan_plan *plan);

/* The forward scan of the call's inputs, into `out` and `checkpoints` alone. */
kiln_status launch_forward_again(const kiln_call *call, const kiln_tensor *out, state_view checkpoints);

#endif
