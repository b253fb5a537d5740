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
    MAX_TILED_ROWS = 1 << 14 /* in one launch, which bounds the scratch for rows that are cut into tiles */
};

/* norm_row_sums takes the first of norm_backward's constants. */
#define ROW_SUMS_CONSTANTS(K)                                                                                \
    SHARED_CONSTANTS(K) K(NUMBER)                                                                            \
    K(DOUT)                                                                                                  \
    K(BIAS)                                                                                                  \
    K(FROM_OUTPUT)
#define BACKWARD_CONSTANTS(K)                                                                                \
    ROW_SUMS_CONSTANTS(K) K(STEPS)                                                                           \
    K(TILED)                                                                                                 \
    K(DSUM)                                                                                                  \
    K(DX)                                                                                                    \
    K(DRESIDUAL)                                                                                             \
    K(DZ)                                                                                                    \
    K(OUT)                                                                                                   \
    K(WANTS_DWEIGHT)                                                                                         \
    K(WANTS_DBIAS)
typedef CONSTANTS_OF(BACKWARD_CONSTANTS) backward_constants;

static const kiln_kernel row_sums =
    KILN_KERNEL("norm_row_sums", "norm/row_sums.cu", norm_sources, NAMES_OF(ROW_SUMS_CONSTANTS));
static const kiln_kernel backward =
    KILN_KERNEL("norm_backward", "norm/backward.cu", norm_sources, NAMES_OF(BACKWARD_CONSTANTS));

static row_plan plan_backward(const kiln_call *call, const backward_job *job, matrix_plan layout,
                              int32_t max_blocks) {
    const kiln_tensor *read[] = {job->in.x, job->dout, job->dsum, job->in.z};
    const int64_t sums = !!job->dweight + !!job->dbias;
    int64_t held_bytes = sums * layout.vector * bytes_or_zero(job->rstd), narrowest = 16;
    for (int32_t i = 0; i < 4; i++) {
        const int64_t bytes = layout.vector * bytes_or_zero(read[i]);
        held_bytes += round_up(bytes, 4);
        narrowest = bytes ? min64(narrowest, bytes) : narrowest;
    }
    const int64_t max_steps = clamped(HELD_BYTES / held_bytes, 1, layout.column_axes ? 4 : 16);
    /* A gate takes exponentials in both passes, and more threads hide them. */
    const int64_t wanted_bytes = call->tuning[VECTORS] * (job->in.z ? 8 : 16);
    row_limits limits = {clamped(wanted_bytes / narrowest, 1, max_steps), max_steps, call->tuning[THREADS],
                         MAX_THREADS};
    /* Past 48 bytes to a thread, a cluster is faster than a fuller block, and needs fewer partial sums. */
    const int64_t vectors = job->in.size.width / layout.vector,
                  roomy_steps = min64(48 / narrowest, max_steps);
    const int64_t blocks = clamped(divide_up(vectors, MAX_THREADS * roomy_steps), 1, max_blocks);
    /* Narrow vectors are bound by instructions, so a row that has the block to itself should fill it. */
    if (narrowest < 16 && vectors > blocks * limits.wanted_steps * MAX_THREADS / 2)
        limits.max_steps = min64(divide_up(vectors, blocks * MAX_THREADS), max_steps);
    return plan_row(vectors, blocks, limits);
}

static kiln_status finish_parameter_gradients(const kiln_call *call, const backward_job *job,
                                              void *const *partials, int64_t parts) {
    const partial_sum sums[] = {{job->dweight, partials[0], parts, 0}, {job->dbias, partials[1], parts, 0}};
    return add_partial_sums(call, job->rstd->dtype, sums, 2);
}

/* One allocation holds the partial sums that are wanted, and then the sums of rows. */
static kiln_status acquire_scratch(const kiln_call *call, const backward_job *job, backward_arguments *a,
                                   int64_t parts, int64_t rows) {
    const int64_t bytes = bytes_or_zero(job->rstd),
                  each = parts * job->in.size.groups * job->in.size.width * bytes;
    const int64_t dbias_at = job->dweight ? each : 0, rows_at = dbias_at + (job->dbias ? each : 0);
    if (rows_at + rows == 0)
        return KILN_OK;
    KILN_TRY(call->host->scratch(call, (uint64_t)(rows_at + rows * ROW_SUMS * bytes), &a->partials[0]));
    a->partials[1] = (void *)((uintptr_t)a->partials[0] + (uintptr_t)dbias_at);
    a->row_sums = (void *)((uintptr_t)a->partials[0] + (uintptr_t)rows_at);
    return KILN_OK;
}

/* A part works on `part_rows` rows at once, and leaves one row of partial sums. There are no more parts than
 * run at once, and no more than it takes to finish in as many rounds. */
static int64_t count_parts(int64_t rows, int64_t part_rows, int64_t resident_rows) {
    const int64_t max_parts = divide_up(rows, part_rows);
    return divide_up(max_parts, divide_up(max_parts, max64(resident_rows / part_rows, 1)));
}

static kiln_status launch_backward(const kiln_call *call, const backward_job *job, int32_t max_blocks) {
    const norm_inputs *in = &job->in;
    const int64_t rows = in->size.rows, width = in->size.width, groups = in->size.groups;
    const bool needs_bias = job->from_output || job->out || (job->dz && in->gates_output);
    const kiln_tensor *bias = needs_bias ? in->bias : NULL;
    backward_arguments a = {.min_weight = scalar_of(fmax(in->eps, FLT_MIN)),
                            .inverse_width = scalar_of(1 / (double)max64(width, 1)),
                            .mean = statistic_of(job->mean),
                            .rstd = statistic_of(job->rstd),
                            .prefetches = (uint32_t)call->tuning[PREFETCH]};
    if (!rows || !width)
        return finish_parameter_gradients(call, job, a.partials, 0);
    const operand operands[] = {{in->x, &a.x},        {in->z, &a.z},           {job->dout, &a.dout},
                                {job->dsum, &a.dsum}, {in->weight, &a.weight}, {bias, &a.bias},
                                {job->dx, &a.dx},     {job->dz, &a.dz},        {job->dresidual, &a.dresidual},
                                {job->out, &a.out}};
    const matrix_plan layout = plan_matrix(in->size, operands, sizeof operands / sizeof *operands, &a.shape);
    const row_plan plan = plan_backward(call, job, layout, max_blocks);
    const bool is_tiled = !plan.steps;
    const backward_constants constants = {SHARED_VALUES(*in, layout, plan),
                                          .K_NUMBER = dtype_or_zero(job->rstd),
                                          .K_DOUT = dtype_or_zero(job->dout),
                                          .K_BIAS = dtype_or_zero(bias),
                                          .K_FROM_OUTPUT = job->from_output,
                                          .K_STEPS = is_tiled ? 1 : plan.steps,
                                          .K_TILED = is_tiled,
                                          .K_DSUM = dtype_or_zero(job->dsum),
                                          .K_DX = dtype_or_zero(job->dx),
                                          .K_DRESIDUAL = dtype_or_zero(job->dresidual),
                                          .K_DZ = dtype_or_zero(job->dz),
                                          .K_OUT = dtype_or_zero(job->out),
                                          .K_WANTS_DWEIGHT = job->dweight != NULL,
                                          .K_WANTS_DBIAS = job->dbias != NULL};

    const int64_t tiles = is_tiled ? divide_up(width, plan.threads_per_row * layout.vector) : 1;
    const int32_t threads = plan.threads_per_row * plan.rows_per_block;
    kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY, {tiles * plan.blocks_per_row}, {threads},
        groups > 1 ? 0 : threads * layout.vector * (int32_t)bytes_or_zero(job->rstd), plan.blocks_per_row);
    int32_t resident = 0;
    KILN_TRY(call->host->resident_clusters(call, &backward, constants.values, &shape, &resident));
    if (needs_single_blocks(call, &shape, resident)) {
        KILN_TRY(launch_backward(call, job, 1));
        if (!resident)
            return KILN_OK;
    }
    const int64_t launch_rows = is_tiled ? min64(rows, round_up(MAX_TILED_ROWS, groups)) : rows;
    const int64_t part_rows = groups > 1 ? groups : plan.rows_per_block;
    const int64_t parts = count_parts(launch_rows, part_rows, resident / tiles * plan.rows_per_block);
    a.rows_at_once = (uint32_t)(parts * part_rows);
    shape.grid[1] = divide_up(a.rows_at_once, plan.rows_per_block);
    KILN_TRY(acquire_scratch(call, job, &a, parts, is_tiled ? launch_rows : 0));

    for (; a.first_row < rows; a.first_row = a.end_row) {
        a.end_row = (uint32_t)min64(rows, a.first_row + launch_rows);
        if (is_tiled) {
            const kiln_launch by_row = KILN_LAUNCH(KILN_LAUNCH_EARLY, {a.end_row - a.first_row}, {threads});
            KILN_TRY(kiln_launch_with(call, &row_sums, constants.values, &by_row, &a));
        }
        KILN_TRY(kiln_launch_with(call, &backward, constants.values, &shape, &a));
    }
    return finish_parameter_gradients(call, job, a.partials, parts);
}

kiln_status cuda_backward(const kiln_call *call) {
    const backward_job job = backward_job_of(call);
    return launch_backward(call, &job, largest_cluster(call, CLUSTER));
}
