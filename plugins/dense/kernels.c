/* Launches our own kernels. */
#include "job.h"

#include "common/partial_sums.h"

/* Each list starts with the one before, so one struct holds the values of any. */
#define COPY_CONSTANTS(K) K(DTYPE)
#define HEAD_CONSTANTS(K) COPY_CONSTANTS(K) K(VECTOR)
#define LAYER_CONSTANTS(K) HEAD_CONSTANTS(K) K(ACTIVATION)
typedef CONSTANTS_OF(LAYER_CONSTANTS) dense_constants;

#define DENSE_KERNEL(name, LIST)                                                                             \
    KILN_KERNEL("dense_" name, "dense/" name ".cu", dense_sources, NAMES_OF(LIST))

static const kiln_kernel copy_kernel = DENSE_KERNEL("copy", COPY_CONSTANTS);
static const kiln_kernel activate_kernel = DENSE_KERNEL("activate", LAYER_CONSTANTS);
static const kiln_kernel gradient_kernel = DENSE_KERNEL("gradient", LAYER_CONSTANTS);
static const kiln_kernel head_forward_kernel = DENSE_KERNEL("head_forward", HEAD_CONSTANTS);
static const kiln_kernel head_backward_kernel = DENSE_KERNEL("head_backward", HEAD_CONSTANTS);

static kiln_status launch(const dense_job *job, const kiln_kernel *kernel, dense_constants constants,
                          const kiln_launch *shape, const void *arguments) {
    return job->is_dry_run ? KILN_OK
                           : kiln_launch_with(job->call, kernel, constants.values, shape, arguments);
}

/* A block is at most a warp wide, and narrower for rows that would leave lanes idle. */
static kiln_launch tiled(int64_t rows, int64_t rows_per_thread, int64_t threads_per_row) {
    const int32_t width = (int32_t)power_of_two_from(min64(threads_per_row, WARP));
    const int64_t groups = divide_up(rows, THREADS / width * rows_per_thread);
    return (kiln_launch)KILN_LAUNCH(KILN_LAUNCH_EARLY,
                                    {divide_up(threads_per_row, width), clamped(groups, 1, MAX_GRID_Y)},
                                    .block = {width, THREADS / width});
}

/* ---- Copies ---- */

kiln_status copy_tensor(dense_job *job, const kiln_tensor *to, const kiln_tensor *from, double scale) {
    const int64_t elements = kiln_elements(to);
    if (job->is_dry_run || !elements)
        return KILN_OK;
    joined_axes joined;
    join_axes((const kiln_tensor *[]){to, from}, 2, row_major_order(to, 0, to->ndim), &joined);
    copy_arguments copy = {kiln_data(from), kiln_data(to), scale, .axis_count = joined.count,
                           .axes = {{.length = 1}}};
    for (int32_t axis = 0; axis < joined.count; axis++)
        copy.axes[axis] =
            (strided_axis){joined.shape[axis], joined.strides[1][axis], joined.strides[0][axis]};
    copy.rows = elements / copy.axes[0].length;
    const dense_constants constants = {.K_DTYPE = (int32_t)to->dtype};
    const kiln_launch shape = tiled(copy.rows, 1, divide_up(copy.axes[0].length, COPY_COLUMNS_PER_THREAD));
    return launch(job, &copy_kernel, constants, &shape, &copy);
}

kiln_status copy_matrix(dense_job *job, const matrix *to, const matrix *from, double scale) {
    const int64_t shape[] = {to->batches, to->rows, to->columns};
    const int64_t to_strides[] = {to->batch_stride, to->row_stride, to->column_stride};
    const int64_t from_strides[] = {from->batch_stride, from->row_stride, from->column_stride};
    const kiln_device device = job->call->frame->device;
    const kiln_tensor target = {(void *)to->address, device, 3, to->dtype, shape, to_strides, 0};
    const kiln_tensor source = {(void *)from->address, device, 3, to->dtype, shape, from_strides, 0};
    return copy_tensor(job, &target, &source, scale);
}

/* ---- Sums of columns: partial ones in a layer's kernel, and then one launch for many layers ---- */

kiln_status finish_sums(dense_job *job) {
    const int32_t count = job->is_dry_run ? 0 : job->sum_count;
    kiln_tensor totals[MAX_SUMS];
    partial_sum sums[MAX_SUMS];
    for (int32_t i = 0; i < count; i++) {
        const column_sum *sum = &job->sums[i];
        totals[i] = (kiln_tensor){
            sum->total, job->call->frame->device, 1, sum->dtype, &sum->columns, &sum->stride, 0};
        sums[i] = (partial_sum){&totals[i], sum->partials, sum->parts, 0};
    }
    job->sum_count = 0;
    if (!count)
        return KILN_OK;
    return add_partial_sums(job->call, totals->dtype == KILN_F64 ? KILN_F64 : KILN_F32, sums, count);
}

/* Gives room for the partial sums of `total`, or NULL if it is absent. */
static void *queue_sum(dense_job *job, const matrix *total, const kiln_launch *shape) {
    if (!total->dtype)
        return NULL;
    const int64_t parts = shape->grid[1], bytes = total->dtype == KILN_F64 ? 8 : 4;
    void *partials = (void *)acquire_scratch(job, parts * total->columns * bytes);
    job->sums[job->sum_count++] = (column_sum){(void *)total->address, partials,    parts, total->columns,
                                               total->column_stride,   total->dtype};
    return partials;
}

/* Launches a kernel that queued sums, and leaves room in the queue for the next, which may add two. */
static kiln_status launch_summing(dense_job *job, const kiln_kernel *kernel, dense_constants constants,
                                  const kiln_launch *shape, const void *arguments) {
    KILN_TRY(launch(job, kernel, constants, shape, arguments));
    return job->sum_count + 2 > MAX_SUMS ? finish_sums(job) : KILN_OK;
}

/* Every block along y leaves a row of partial sums, so launch no more than the GPU holds at once. */
static kiln_status fit_one_wave(const dense_job *job, const kiln_kernel *kernel, dense_constants constants,
                                kiln_launch *shape) {
    const kiln_call *call = job->call;
    int32_t resident;
    KILN_TRY(call->host->resident_blocks(call, kernel, constants.values, shape, &resident));
    const int64_t groups = shape->grid[1];
    const int64_t room = clamped((int64_t)resident * call->gpu->multiprocessors / shape->grid[0], 1, groups);
    shape->grid[1] = divide_up(groups, divide_up(groups, room));
    return KILN_OK;
}

/* ---- Layers ---- */

static pitched pitched_of(const matrix *view) {
    return (pitched){(void *)view->address, pitch_of(view)};
}

/* 16 bytes at a time if all the matrices that are present allow it, or else one element. */
static int32_t vector_for(const matrix *first, const matrix *second, const matrix *third) {
    const int32_t vector = (int32_t)(16 / kiln_dtype_bytes(first->dtype));
    const matrix *all[] = {first, second, third};
    for (int i = 0; i < 3; i++)
        if (all[i] && all[i]->dtype && !has_aligned_rows(all[i]))
            return 1;
    return first->columns % vector ? 1 : vector;
}

kiln_status launch_activate(dense_job *job, int32_t activation, const matrix *z, const matrix *y) {
    const int32_t vector = vector_for(z, y, NULL);
    const dense_constants constants = {
        .K_DTYPE = (int32_t)y->dtype, .K_VECTOR = vector, .K_ACTIVATION = activation};
    const activate_arguments arguments = {pitched_of(z), pitched_of(y), y->rows, y->columns};
    const kiln_launch shape = tiled(y->rows, ROWS_IN_FLIGHT, y->columns / vector);
    return launch(job, &activate_kernel, constants, &shape, &arguments);
}

kiln_status launch_gradient(dense_job *job, const layer *dense, const gradients *wanted) {
    const matrix *dy = &wanted->dy, *saved = dense->activation == GELU ? &dense->z : &dense->y;
    if (!dy->columns || (!dense->activation && !wanted->dbias.dtype))
        return KILN_OK;
    const int32_t vector =
        dense->activation ? vector_for(dy, saved, &wanted->dz) : vector_for(dy, NULL, NULL);
    const dense_constants constants = {
        .K_DTYPE = (int32_t)dy->dtype, .K_VECTOR = vector, .K_ACTIVATION = dense->activation};
    kiln_launch shape = tiled(dy->rows, ROWS_IN_FLIGHT, dy->columns / vector);
    if (wanted->dbias.dtype)
        KILN_TRY(fit_one_wave(job, &gradient_kernel, constants, &shape));
    const gradient_arguments arguments = {
        pitched_of(dy), pitched_of(saved), pitched_of(&wanted->dz), queue_sum(job, &wanted->dbias, &shape),
        dy->rows,       dy->columns};
    return launch_summing(job, &gradient_kernel, constants, &shape, &arguments);
}

static head_arguments head_of(const layer *dense) {
    return (head_arguments){.x = pitched_of(&dense->x),
                            .y = pitched_of(&dense->y),
                            .weight = (const void *)dense->weight.address,
                            .bias = (const void *)dense->bias.address,
                            .rows = dense->x.rows,
                            .columns = dense->x.columns,
                            .activation = dense->activation};
}

kiln_status launch_head_forward(dense_job *job, const layer *dense) {
    const dense_constants constants = {.K_DTYPE = (int32_t)dense->x.dtype,
                                       .K_VECTOR = vector_for(&dense->x, &dense->weight, NULL)};
    const head_arguments arguments = head_of(dense);
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(dense->x.rows, THREADS / WARP)}, .block = {THREADS});
    return launch(job, &head_forward_kernel, constants, &shape, &arguments);
}

kiln_status launch_head_backward(dense_job *job, const layer *dense, const gradients *wanted) {
    const int32_t vector = vector_for(&dense->x, &dense->weight, &wanted->dx);
    const dense_constants constants = {.K_DTYPE = (int32_t)dense->x.dtype, .K_VECTOR = vector};
    kiln_launch shape = tiled(dense->x.rows, ROWS_IN_FLIGHT, dense->x.columns / vector);
    KILN_TRY(fit_one_wave(job, &head_backward_kernel, constants, &shape));
    head_arguments arguments = head_of(dense);
    arguments.dy = pitched_of(&wanted->dy);
    arguments.dx = pitched_of(&wanted->dx);
    if (!dense->activation)
        arguments.y = arguments.dy; /* loaded, but not used */
    arguments.dweight_partials = queue_sum(job, &wanted->dweight, &shape);
    arguments.dbias_partials = queue_sum(job, &wanted->dbias, &shape);
    return launch_summing(job, &head_backward_kernel, constants, &shape, &arguments);
}
