#include "plan.h"

#include "common/partial_sums.h"

#include <float.h>
#include <math.h>

enum { VECTORS, THREADS, PREFETCH, CLUSTER };

const kiln_tuning backward_tuning[] = {
    KILN_TUNING("vectors", 2, "1 2 4", "How many 16-byte vectors of a row a thread aims to hold"),
    KILN_TUNING("threads", 512, "128 256 512", "Threads in a block, unless one row needs more"),
    KILN_TUNING("prefetch", 1, "0 1", "Bring the next row into L2 while working on this one"),
    CLUSTER_TUNING,
    {0}};

enum {
    MAX_THREADS = 512,       /* which leaves each 128 registers */
    HELD_BYTES = 96 * 4,     /* those of them that can hold a row and the sums of its columns */
    ROWS_AT_A_TIME = 1 << 14 /* bounds the scratch for rows that are cut into slabs */
};

/* norm_row_sums takes the first thirteen. */
#define ROW_CONSTANTS                                                                                        \
    "NUMBER X DOUT WEIGHT BIAS RMS FROM_OUTPUT ROW_AXES COLUMN_AXES VECTOR LANES TEAMS BLOCKS"

static const kiln_kernel row_sums =
    KILN_KERNEL("norm_row_sums", "norm/row_sums.cu", norm_sources, ROW_CONSTANTS);
static const kiln_kernel backward =
    KILN_KERNEL("norm_backward", "norm/backward.cu", norm_sources,
                ROW_CONSTANTS " STEPS SLABS DSUM DX DRESIDUAL WANTS_DWEIGHT WANTS_DBIAS");

static int64_t bytes_or_zero(const kiln_call *call, int32_t param) {
    return kiln_dtype_bytes((kiln_dtype)dtype_or_zero(tensor_at(call, param)));
}

static team_plan plan_backward(const kiln_call *call, table_plan layout, int64_t width, int32_t max_blocks) {
    const int32_t read[] = {X, DOUT, DSUM};
    const int64_t sums = !!tensor_at(call, DWEIGHT) + !!tensor_at(call, DBIAS);
    int64_t held_bytes = sums * layout.vector * bytes_or_zero(call, RSTD), narrowest = 16;
    for (int32_t i = 0; i < 3; i++) {
        const int64_t bytes = layout.vector * bytes_or_zero(call, read[i]);
        held_bytes += round_up(bytes, 4);
        narrowest = bytes ? min64(narrowest, bytes) : narrowest;
    }
    const int64_t max_steps = clamped(HELD_BYTES / held_bytes, 1, layout.column_axes ? 4 : 16);
    team_limits limits = {min64(call->tuning[VECTORS] * 16 / narrowest, max_steps), max_steps,
                          call->tuning[THREADS], MAX_THREADS};
    /* Past 48 bytes to a thread, a cluster is faster than a fuller block, and needs fewer partial sums. */
    const int64_t vectors = width / layout.vector, roomy_steps = min64(48 / narrowest, max_steps);
    const int64_t blocks = clamped(divide_up(vectors, MAX_THREADS * roomy_steps), 1, max_blocks);
    /* Narrow vectors are bound by instructions, so a team that has the block to itself should fill it. */
    if (narrowest < 16 && vectors > blocks * limits.wanted_steps * MAX_THREADS / 2)
        limits.max_steps = min64(divide_up(vectors, blocks * MAX_THREADS), max_steps);
    return plan_teams(vectors, blocks, limits);
}

static kiln_status add_partials(const kiln_call *call, void *const *partials, int64_t count) {
    const partial_sum sums[] = {{tensor_at(call, DWEIGHT), partials[0], count, 0},
                                {tensor_at(call, DBIAS), partials[1], count, 0}};
    return add_partial_sums(call, tensor_at(call, RSTD)->dtype, sums, 2);
}

/* One allocation holds the partial sums that are wanted, and then the sums of rows. */
static kiln_status take_scratch(const kiln_call *call, backward_arguments *a, int64_t partials,
                                int64_t rows) {
    const int64_t bytes = bytes_or_zero(call, RSTD), each = partials * a->shape.width * bytes;
    const int64_t dbias_at = tensor_at(call, DWEIGHT) ? each : 0;
    const int64_t rows_at = dbias_at + (tensor_at(call, DBIAS) ? each : 0);
    if (rows_at + rows == 0)
        return KILN_OK;
    KILN_TRY(call->host->scratch(call, (uint64_t)(rows_at + rows * ROW_SUMS * bytes), &a->partials[0]));
    a->partials[1] = (void *)((uintptr_t)a->partials[0] + (uintptr_t)dbias_at);
    a->row_sums = (void *)((uintptr_t)a->partials[0] + (uintptr_t)rows_at);
    return KILN_OK;
}

static kiln_status launch_backward(const kiln_call *call, int32_t max_blocks) {
    const kiln_tensor *x = tensor_at(call, X), *dout = tensor_at(call, DOUT), *dsum = tensor_at(call, DSUM);
    const kiln_tensor *weight = tensor_at(call, WEIGHT), *rstd = tensor_at(call, RSTD);
    const kiln_tensor *bias = flag_at(call, FROM_OUTPUT) ? tensor_at(call, BIAS) : NULL;
    const kiln_tensor *dx = tensor_at(call, DX), *dresidual = tensor_at(call, DRESIDUAL);
    backward_arguments a = {.smallest_weight = scalar_of(fmax(call->args[EPS].as.real, FLT_MIN)),
                            .mean = statistic_of(tensor_at(call, MEAN)),
                            .rstd = statistic_of(rstd),
                            .prefetches = (uint32_t)call->tuning[PREFETCH]};
    const operand operands[] = {
        {x, &a.x},       {dout, &a.dout}, {dsum, &a.dsum},          {weight, &a.weight},
        {bias, &a.bias}, {dx, &a.dx},     {dresidual, &a.dresidual}};
    const table_plan layout = plan_table(call, operands, sizeof operands / sizeof *operands, &a.shape);
    const int64_t rows = a.shape.rows, width = a.shape.width;
    if (!rows || !width)
        return add_partials(call, a.partials, 0);
    a.per_width = scalar_of(1 / (double)width);

    team_plan team = plan_backward(call, layout, width, max_blocks);
    const bool has_slabs = !team.steps;
    team.steps += has_slabs;
    const int32_t constants[] = {(int32_t)rstd->dtype,
                                 (int32_t)x->dtype,
                                 (int32_t)dout->dtype,
                                 dtype_or_zero(weight),
                                 dtype_or_zero(bias),
                                 flag_at(call, RMS),
                                 flag_at(call, FROM_OUTPUT),
                                 layout.row_axes,
                                 layout.column_axes,
                                 layout.vector,
                                 team.lanes,
                                 team.teams,
                                 team.blocks,
                                 team.steps,
                                 has_slabs,

                                 dtype_or_zero(dsum),
                                 (int32_t)dx->dtype,
                                 dtype_or_zero(dresidual),
                                 !!tensor_at(call, DWEIGHT),
                                 !!tensor_at(call, DBIAS)};
    const int64_t slabs = has_slabs ? divide_up(width, team.lanes * layout.vector) : 1;
    const int64_t batch = has_slabs ? min64(rows, ROWS_AT_A_TIME) : rows;
    const int32_t threads = team.lanes * team.teams;
    kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {slabs * team.blocks}, {threads},
                    threads * layout.vector * (int32_t)bytes_or_zero(call, RSTD), team.blocks);
    int32_t resident = 0;
    KILN_TRY(call->host->resident_clusters(call, &backward, constants, &shape, &resident));
    if (needs_single_blocks(call, &shape, resident)) {
        KILN_TRY(launch_backward(call, 1));
        if (!resident)
            return KILN_OK;
    }
    /* No more blocks than run at once, and no more than it takes to finish in as many rounds. */
    const int64_t tiles = divide_up(batch, team.teams);
    const int64_t rounds = divide_up(tiles, max64(resident / slabs, 1));
    shape.grid[1] = divide_up(tiles, rounds);
    KILN_TRY(take_scratch(call, &a, shape.grid[1], has_slabs ? batch : 0));

    for (; a.first_row < rows; a.first_row = a.end_row) {
        a.end_row = (uint32_t)min64(rows, a.first_row + batch);
        if (has_slabs) {
            const kiln_launch by_row =
                KILN_LAUNCH(KILN_LAUNCH_EARLY, {a.end_row - a.first_row}, {team.lanes});
            KILN_TRY(kiln_launch_with(call, &row_sums, constants, &by_row, &a));
        }
        KILN_TRY(kiln_launch_with(call, &backward, constants, &shape, &a));
    }
    return add_partials(call, a.partials, shape.grid[1]);
}

kiln_status cuda_backward(const kiln_call *call) {
    return launch_backward(call, largest_cluster(call, CLUSTER));
}
