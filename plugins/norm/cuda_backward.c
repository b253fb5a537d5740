#include "backward_plan.h"

#include "common/partial_sums.h"

#include <float.h>
#include <math.h>

/* In one launch, which bounds the scratch for rows that are cut into tiles. */
enum { MAX_TILED_ROWS = 1 << 14 };

/* norm_row_sums takes the first of norm_backward's constants. */
#define ROW_SUMS_CONSTANTS(K)                                                                                \
    SHARED_CONSTANTS(K) K(NUMBER)                                                                            \
    K(DOUT)                                                                                                  \
    K(BIAS)                                                                                                  \
    K(FROM_OUTPUT)
#define BACKWARD_CONSTANTS(K)                                                                                \
    ROW_SUMS_CONSTANTS(K) K(STEPS)                                                                           \
    K(TILED)                                                                                                 \
    K(READS_AHEAD)                                                                                           \
    K(RAGGED)                                                                                                \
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
static const kiln_kernel backward = KILN_KERNEL("norm_backward", "norm/backward.cu", norm_sources,
                                                NAMES_OF(BACKWARD_CONSTANTS), generic_lambdas);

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
    const kiln_tensor *bias = bias_read(job);
    backward_arguments a = {.min_weight = scalar_of(fmax(in->eps, FLT_MIN)),
                            .inverse_width = scalar_of(1 / (double)max64(width, 1)),
                            .mean = statistic_of(job->mean),
                            .rstd = statistic_of(job->rstd)};
    if (!rows || !width)
        return finish_parameter_gradients(call, job, a.partials, 0);
    const operand operands[] = {{in->x, &a.x},        {in->z, &a.z},           {job->dout, &a.dout},
                                {job->dsum, &a.dsum}, {in->weight, &a.weight}, {bias, &a.bias},
                                {job->dx, &a.dx},     {job->dz, &a.dz},        {job->dresidual, &a.dresidual},
                                {job->out, &a.out}};
    const backward_plan chosen = plan_backward(
        call, job, plan_matrix(in->size, operands, sizeof operands / sizeof *operands, &a.shape), max_blocks);
    const matrix_plan layout = chosen.layout;
    const row_plan plan = chosen.row;
    a.prefetches = chosen.prefetches;
    const bool is_tiled = !plan.steps;
    const backward_constants constants = {SHARED_VALUES(*in, layout, plan),
                                          .K_NUMBER = dtype_or_zero(job->rstd),
                                          .K_DOUT = dtype_or_zero(job->dout),
                                          .K_BIAS = dtype_or_zero(bias),
                                          .K_FROM_OUTPUT = job->from_output,
                                          .K_STEPS = is_tiled ? 1 : plan.steps,
                                          .K_TILED = is_tiled,
                                          .K_READS_AHEAD = chosen.reads_ahead,
                                          .K_RAGGED = chosen.is_ragged,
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
    const int64_t phases = chosen.is_ragged ? layout.vector : 1; /* each needs as many parts as the others */
    const int64_t parts =
        phases * count_parts(launch_rows, phases * part_rows, resident / tiles * plan.rows_per_block);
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
    return launch_backward(call, &job, largest_backward_cluster(call));
}
