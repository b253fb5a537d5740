/* What the two directions share on a GPU: the plan, its tables, and the sweep. */
#ifndef KILN_SSD_LAUNCH_H
#define KILN_SSD_LAUNCH_H

#include "workspace.h"

#include "common/gpu.h"

enum { CONSUMERS, SEGMENTS, WAVES };

#define SWEEP_TUNING                                                                                         \
    KILN_TUNING("consumers", 0, "0 1 2 3",                                                                   \
                "Tiles of 64 channels that share a block; 0 fits them to the GPU"),                          \
        KILN_TUNING("segments", 0, "0 1 4",                                                                  \
                    "Parts of a row that are swept side by side; 0 fits them to the GPU")

/* Every kernel keeps within what a GeForce gives a block. */
static inline int64_t shared_limit(const kiln_call *call) {
    return min64(call->gpu->shared_per_block, (int64_t)99 * 1024);
}

enum { ACCUMULATOR_BYTES = 16 * 16 * 4 };

#define SWEEP_CONSTANTS(K)                                                                                   \
    K(DTYPE)                                                                                                 \
    K(STATES)                                                                                                \
    K(SLICED)                                                                                                \
    K(OUTPUT)                                                                                                \
    K(PACKED)                                                                                                \
    K(STAGES)                                                                                                \
    K(CONSUMERS)                                                                                             \
    K(PRODUCERS)
typedef CONSTANTS_OF(SWEEP_CONSTANTS) sweep_constants;

extern const kiln_kernel prepare_kernel, sweep_kernel;

typedef struct scan_job {
    const kiln_call *call;
    scan_inputs in;
    const kiln_tensor *cu_seqlens;
    scan_sizes n;
    int32_t dtype; /* of x, as a kernel's constant */
    int64_t element_bytes;
    int32_t sequences; /* of cu_seqlens */
    bool is_packed;
    scan_plan plan;
    view x, b, c, z, initial;
    workspace space;
    /* A sweep takes the states in slices, one after another, and the steps in segments, side by side. */
    int64_t slices, slice_states, segments, segment_spans;
    float *carry, *summaries;
} scan_job;

/* The grid of a kernel in which a warp takes one span of one head. */
static inline int64_t step_blocks(const scan_job *job) {
    return job->n.batch * job->n.spans * divide_up(job->n.heads, STEP_WARPS);
}

/* Plans the job, and reserves what both directions need. */
void start_job(scan_job *job, const kiln_call *call, const kiln_tensor *cu_seqlens);
/* Opens the workspace, and fills the plan's tables. */
kiln_status prepare_job(scan_job *job);

step_inputs step_inputs_of(const scan_inputs *in);

/* Chooses the slices and segments, and reserves their memory. */
void plan_sweeps(scan_job *job);
/* A forward sweep's arguments, without its outputs. */
sweep_arguments sweep_of(const scan_job *job);
/* `output` is PLAIN_OUTPUT or one of its kin. */
sweep_constants sweep_constants_of(const scan_job *job, int32_t output);
kiln_status launch_sweep(const scan_job *job, sweep_arguments arguments, sweep_constants k);

#endif
