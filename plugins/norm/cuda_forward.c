#include "plan.h"

enum { VECTORS, THREADS, CLUSTER };

const kiln_tuning forward_tuning[] = {
    KILN_TUNING("vectors", 4, "1 2 4", "How many 16-byte vectors of a row a thread aims to hold"),
    KILN_TUNING("threads", 256, "64 128 256 512", "Threads in a block, where a row needs at most a warp"),
    CLUSTER_TUNING,
    {0}};

/* Without this, NVRTC takes a generic lambda for host code. */
static const char *const options[] = {"-default-device", NULL};
static const kiln_kernel forward = KILN_KERNEL(
    "norm_forward", "norm/forward.cu", norm_sources,
    "X RESIDUAL WEIGHT BIAS OUT RMS ROW_AXES COLUMN_AXES VECTOR LANES TEAMS BLOCKS STEPS", options);

static team_plan plan_forward(const kiln_call *call, table_plan layout, int64_t width, int32_t max_blocks) {
    /* A thread has 64 registers, and half of them can hold the row. */
    const kiln_tensor *residual = tensor_at(call, RESIDUAL);
    const int64_t bytes = kiln_dtype_bytes(tensor_at(call, X)->dtype), vectors = width / layout.vector;
    const int64_t held_bytes = max64(4, bytes + (residual ? kiln_dtype_bytes(residual->dtype) : 0));
    const int64_t max_steps = min64(128 / (layout.vector * held_bytes), layout.column_axes ? 4 : 16);
    const int64_t wanted_steps =
        min64(call->tuning[VECTORS] * 16 / (layout.vector * bytes), min64(max_steps, 8));
    /* A cluster pays if it spares a second read. RMSNorm needs just one exchange, which with full vectors
     * also costs less than large blocks do. */
    const int64_t threads = divide_up(vectors, max_steps);
    const int64_t max_alone = flag_at(call, RMS) && layout.vector * bytes == 16 ? 384 : 1024;
    const int64_t blocks = threads > max_alone ? min64(divide_up(threads, 256), max_blocks) : 1;
    team_plan team =
        plan_teams(vectors, blocks, (team_limits){wanted_steps, max_steps, call->tuning[THREADS], 1024});
    /* Teams of several warps would wait for each other at barriers. */
    if (team.lanes > WARP)
        team.teams = 1;
    return team;
}

static kiln_status launch_forward(const kiln_call *call, int32_t max_blocks) {
    const kiln_tensor *x = tensor_at(call, X), *residual = tensor_at(call, RESIDUAL);
    const kiln_tensor *weight = tensor_at(call, WEIGHT), *bias = tensor_at(call, BIAS);
    const kiln_tensor *out = tensor_at(call, FORWARD_OUT);
    forward_arguments a = {.eps = scalar_of(call->args[EPS].as.real),
                           .mean = statistic_of(tensor_at(call, FORWARD_MEAN)),
                           .rstd = statistic_of(tensor_at(call, FORWARD_RSTD))};
    const operand operands[] = {{x, &a.x},       {residual, &a.residual}, {weight, &a.weight},
                                {bias, &a.bias}, {out, &a.out},           {tensor_at(call, SUM), &a.sum}};
    const table_plan layout = plan_table(call, operands, sizeof operands / sizeof *operands, &a.shape);
    a.per_width = scalar_of(1 / (double)max64(a.shape.width, 1));

    const team_plan team = plan_forward(call, layout, a.shape.width, max_blocks);
    const int32_t constants[] = {(int32_t)x->dtype,
                                 dtype_or_zero(residual),
                                 dtype_or_zero(weight),
                                 dtype_or_zero(bias),
                                 (int32_t)out->dtype,
                                 flag_at(call, RMS),
                                 layout.row_axes,
                                 layout.column_axes,
                                 layout.vector,
                                 team.lanes,
                                 team.teams,
                                 team.blocks,
                                 team.steps};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(a.shape.rows, team.teams) * team.blocks},
                    {team.lanes * team.teams}, 0, team.blocks);
    bool plan_again = false;
    KILN_TRY(launch_if_room(call, &forward, constants, &shape, &a, &plan_again));
    return plan_again ? launch_forward(call, 1) : KILN_OK;
}

kiln_status cuda_forward(const kiln_call *call) {
    return launch_forward(call, largest_cluster(call, CLUSTER));
}
