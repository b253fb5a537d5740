/* Finishes sums across blocks, such as a parameter's gradient, without atomics: results repeat bit for bit.
 *
 * A kernel leaves one row of partial sums for each part of the work in scratch. Then
 *
 *     const partial_sum sums[] = {{dweight, dweight_partials, parts}, {dbias, dbias_partials, parts}};
 *     return add_partial_sums(call, KILN_F32, sums, 2);
 *
 * adds up the rows of them all, in one launch. */
#ifndef KILN_COMMON_PARTIAL_SUMS_H
#define KILN_COMMON_PARTIAL_SUMS_H

#include "axes.h"
#include "gpu.h"

#include "kiln/partial_sums.h"

typedef struct partial_sum {
    const kiln_tensor *total; /* of any floating dtype, shape and strides; NULL asks for nothing */
    const void *partials;     /* `parts` rows, each with the total's elements in row-major order */
    int64_t parts;            /* under 2^30. With none, the total is zeros */
    int64_t pitch;            /* elements from one row to the next; 0 if they lie end to end */
} partial_sum;

/* False if the arguments have no room for the job. */
static inline bool append_sum_job(sum_arguments *a, const partial_sum *sum) {
    const int64_t columns = sum->total ? kiln_elements(sum->total) : 0;
    if (!columns)
        return true;
    joined_axes joined;
    join_axes(&sum->total, 1, row_major_order(sum->total, 0, sum->total->ndim), &joined);
    const int32_t first = a->job_count ? a->jobs[a->job_count - 1].last_axis + 1 : 0;
    const int32_t last = first + (int32_t)max64(joined.count, 1) - 1;
    if (a->job_count == SUM_MAX_JOBS || last >= SUM_MAX_AXES)
        return false;
    for (int32_t axis = 0; axis < joined.count; axis++)
        a->axes[first + axis] = (sum_axis){joined.shape[axis], joined.strides[0][axis]};
    a->jobs[a->job_count++] = (sum_job){.partials = sum->partials,
                                        .total = kiln_data(sum->total),
                                        .columns = columns,
                                        .pitch = sum->pitch ? sum->pitch : columns,
                                        .parts = (int32_t)sum->parts,
                                        .total_dtype = (int32_t)sum->total->dtype,
                                        .first_axis = (uint16_t)first,
                                        .last_axis = (uint16_t)last};
    return true;
}

/* Threads for each column: enough to load all of its parts at once, if the grid then fits in one wave. */
static inline int64_t splits_for(const kiln_gpu *gpu, const sum_arguments *a) {
    int64_t parts = 0, columns = 0;
    for (int32_t i = 0; i < a->job_count; i++) {
        parts = max64(parts, a->jobs[i].parts);
        columns += a->jobs[i].columns;
    }
    const int64_t warps = gpu->threads_per_multiprocessor / WARP;
    const int64_t blocks = divide_up(columns, (int64_t)WARP * gpu->multiprocessors); /* on each */
    return clamped(divide_up(parts, SUM_LOADS_IN_FLIGHT), 1, clamped(warps / blocks, 4, SUM_MAX_SPLITS));
}

/* `dtype` is that of the partial sums: KILN_F32 or KILN_F64. */
static inline kiln_status add_partial_sums(const kiln_call *call, kiln_dtype dtype, const partial_sum *sums,
                                           int32_t count) {
    static const kiln_kernel kernel = KILN_KERNEL("add_partial_sums", "kiln/partial_sums.cu", NULL, "DTYPE");
    sum_arguments a = {0};
    int32_t taken = 0;
    while (taken < count && append_sum_job(&a, &sums[taken]))
        taken++;
    if (!a.job_count)
        return KILN_OK;

    const int64_t splits = splits_for(call->gpu, &a);
    const int64_t block_columns = divide_up(4, splits) * WARP; /* so that a block has at least four warps */
    kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {0}, {(int32_t)block_columns, (int32_t)splits},
                                    (int32_t)(block_columns * splits * kiln_dtype_bytes(dtype)));
    for (int32_t i = 0; i < a.job_count; i++) {
        a.jobs[i].first_block = (uint32_t)shape.grid[0];
        shape.grid[0] += divide_up(a.jobs[i].columns, block_columns);
    }
    const int32_t partials_dtype = (int32_t)dtype;
    KILN_TRY(kiln_launch_with(call, &kernel, &partials_dtype, &shape, &a));
    return taken < count ? add_partial_sums(call, dtype, sums + taken, count - taken) : KILN_OK;
}

#endif
