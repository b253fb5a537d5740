#include "plan.h"

enum { VECTORS, THREADS, CLUSTER };

const kiln_tuning forward_tuning[] = {
    KILN_TUNING("vectors", 4, "1 2 4", "How many 16-byte vectors of a row a thread aims to hold"),
    KILN_TUNING("threads", 256, "64 128 256 512", "Threads in a block, where a row needs at most a warp"),
    CLUSTER_TUNING,
    {0}};

#define FORWARD_CONSTANTS(K)                                                                                 \
    SHARED_CONSTANTS(K) K(BIAS)                                                                              \
    K(RESIDUAL)                                                                                              \
    K(ROUND_X)                                                                                               \
    K(OUT)                                                                                                   \
    K(STEPS)
typedef CONSTANTS_OF(FORWARD_CONSTANTS) forward_constants;

static const kiln_kernel forward = KILN_KERNEL("norm_forward", "norm/forward.cu", norm_sources,
                                               NAMES_OF(FORWARD_CONSTANTS), generic_lambdas);

static row_plan plan_forward(const kiln_call *call, const forward_job *job, matrix_plan layout,
                             int32_t max_blocks) {
    /* A thread has 64 registers, and half of them can hold the row. */
    const int64_t bytes = kiln_dtype_bytes(job->in.x->dtype), vectors = job->in.size.width / layout.vector;
    const int64_t held_bytes = max64(4, bytes + bytes_or_zero(job->residual) + bytes_or_zero(job->in.z));
    const int64_t max_steps = min64(128 / (layout.vector * held_bytes), layout.column_axes ? 4 : 16);
    const int64_t wanted_steps =
        min64(call->tuning[VECTORS] * 16 / (layout.vector * bytes), min64(max_steps, 8));
    /* A cluster pays if it spares a second read. RMSNorm needs just one exchange, which with full vectors
     * also costs less than large blocks do. */
    const int64_t threads = divide_up(vectors, max_steps);
    const int64_t max_alone = job->in.rms && layout.vector * bytes == 16 ? 384 : 1024;
    const int64_t blocks = threads > max_alone ? min64(divide_up(threads, 256), max_blocks) : 1;
    row_plan plan =
        plan_row(vectors, blocks, (row_limits){wanted_steps, max_steps, call->tuning[THREADS], 1024, 1});
    /* Rows of several warps would wait for each other at barriers. */
    if (plan.threads_per_row > WARP)
        plan.rows_per_block = 1;
    return plan;
}

static kiln_status launch_forward(const kiln_call *call, const forward_job *job, int32_t max_blocks) {
    const norm_inputs *in = &job->in;
    forward_arguments a = {.eps = scalar_of(in->eps),
                           .inverse_width = scalar_of(1 / (double)max64(in->size.width, 1)),
                           .mean = statistic_of(job->mean),
                           .rstd = statistic_of(job->rstd)};
    const operand operands[] = {{in->x, &a.x},           {job->residual, &a.residual}, {in->z, &a.z},
                                {in->weight, &a.weight}, {in->bias, &a.bias},          {job->out, &a.out},
                                {job->sum, &a.sum}};
    const matrix_plan layout = plan_matrix(in->size, operands, sizeof operands / sizeof *operands, &a.shape);
    const row_plan plan = plan_forward(call, job, layout, max_blocks);
    const forward_constants constants = {
        SHARED_VALUES(*in, layout, plan),           .K_BIAS = dtype_or_zero(in->bias),
        .K_RESIDUAL = dtype_or_zero(job->residual), .K_ROUND_X = job->round_x,
        .K_OUT = dtype_or_zero(job->out),           .K_STEPS = plan.steps};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(a.shape.rows, plan.rows_per_block) * plan.blocks_per_row},
                    {plan.threads_per_row * plan.rows_per_block}, 0, plan.blocks_per_row);
    bool plan_again = false;
    KILN_TRY(launch_if_room(call, &forward, constants.values, &shape, &a, &plan_again));
    return plan_again ? launch_forward(call, job, 1) : KILN_OK;
}

kiln_status cuda_forward(const kiln_call *call) {
    const forward_job job = forward_job_of(call);
    return launch_forward(call, &job, largest_cluster(call, CLUSTER));
}
