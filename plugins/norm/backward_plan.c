#include "backward_plan.h"

enum { VECTORS, THREADS, PREFETCH, CLUSTER };

const kiln_tuning backward_tuning[] = {
    KILN_TUNING("vectors", 2, "1 2 4", "How many 16-byte vectors of a row a thread aims to hold"),
    KILN_TUNING("threads", 512, "128 256 512", "Threads in a block, unless one row needs more"),
    KILN_TUNING("prefetch", 1, "0 1", "Bring the next row into L2, unless it waits in registers"),
    CLUSTER_TUNING,
    {0}};

enum {
    MAX_THREADS = 512,
    BLOCK_REGISTERS = 65536,
    WORKING_REGISTERS = 32, /* those of a thread that hold neither rows nor the sums of their columns */
    MAX_PACKED_CLUSTER = 4  /* larger clusters leave many multiprocessors idle */
};

int32_t largest_backward_cluster(const kiln_call *call) {
    return largest_cluster(call, CLUSTER);
}

/* In registers, for that many neighbouring columns. */
static int64_t bytes_of(const kiln_tensor *tensor, int64_t columns) {
    return round_up(columns * bytes_or_zero(tensor), 4);
}

static int64_t row_bytes(const backward_job *job, int64_t columns) {
    return bytes_of(job->in.x, columns) + bytes_of(job->dout, columns) + bytes_of(job->dsum, columns) +
           bytes_of(job->in.z, columns);
}

static int64_t held_bytes(const backward_job *job, const backward_plan *plan, int64_t columns) {
    const int64_t sums = (!!job->dweight + !!job->dbias) * bytes_of(job->rstd, columns);
    const int64_t parameters = bytes_of(job->in.weight, columns) + bytes_of(bias_read(job), columns);
    return sums + (1 + plan->reads_ahead) * row_bytes(job, columns) +
           (plan->is_ragged || plan->reads_ahead ? parameters : 0);
}

/* The bytes of the smallest load. */
static int64_t narrowest_load(const backward_job *job, matrix_plan layout) {
    const kiln_tensor *read[] = {job->in.x, job->dout, job->dsum, job->in.z};
    int64_t narrowest = 16;
    for (int32_t i = 0; i < 4; i++)
        narrowest = read[i] ? min64(narrowest, layout.vector * bytes_or_zero(read[i])) : narrowest;
    return narrowest;
}

/* A gate takes exponentials in both passes, and more threads hide them. */
static int64_t wanted_steps(const kiln_call *call, const backward_job *job, matrix_plan layout) {
    return max64(call->tuning[VECTORS] * (job->in.z ? 8 : 16) / narrowest_load(job, layout), 1);
}

/* What a thread can hold in its registers, when a multiprocessor runs that many. */
static int64_t room_with(int64_t threads) {
    return (BLOCK_REGISTERS / threads - WORKING_REGISTERS) * 4;
}

/* With a lower `max_threads`, each thread has more registers, and takes more of the row. */
static row_plan share_row(const kiln_call *call, const backward_job *job, const backward_plan *plan,
                          int64_t max_threads, int64_t max_blocks) {
    const matrix_plan layout = plan->layout;
    const int64_t vectors = job->in.size.width / layout.vector, narrowest = narrowest_load(job, layout);
    const int64_t room = room_with(max_threads) - (plan->is_ragged ? held_bytes(job, plan, 1) : 0);
    const int64_t step_bytes = max64(held_bytes(job, plan, layout.vector), 1);
    const int64_t max_steps = clamped(room / step_bytes, 1, layout.column_axes ? 4 : 16);
    const int64_t steps = divide_up(wanted_steps(call, job, layout) * MAX_THREADS, max_threads);
    /* A ragged row needs a thread for each column of its edges. */
    row_limits limits = {min64(steps, max_steps), max_steps, min64(call->tuning[THREADS], max_threads),
                         max_threads, plan->is_ragged ? 2 * layout.vector : 1};
    /* Past 48 bytes to a thread, a cluster is faster than a fuller block, and needs fewer partial sums. */
    const int64_t roomy_steps = min64(48 / narrowest, max_steps);
    const int64_t blocks = clamped(divide_up(vectors, max_threads * roomy_steps), 1, max_blocks);
    /* Narrow vectors are bound by instructions, so a row that has the block to itself should fill it. */
    if (narrowest < 16 && vectors > blocks * limits.wanted_steps * max_threads / 2)
        limits.max_steps = min64(divide_up(vectors, blocks * max_threads), max_steps);
    return plan_row(vectors, blocks, limits);
}

/* Reading ahead gains nothing where two blocks fit on a multiprocessor, each working while the other loads,
 * nor on rows so short that a warp's load takes only pieces of them. A gate needs more working registers. */
static bool is_prefetch_enough(const backward_job *job, const backward_plan *plan) {
    const row_plan row = plan->row;
    const bool fits_twice =
        row.steps * held_bytes(job, plan, plan->layout.vector) <= room_with(2 * MAX_THREADS);
    return (fits_twice && row.blocks_per_row == 1 && !job->in.z) ||
           (row.steps > 1 && row.threads_per_row < WARP);
}

/* Holding the next row too leaves a multiprocessor just one block, so it pays only if that block is full.
 * Where a ragged row does not fill the largest block, it may fill one of fewer threads. */
static bool plan_reading_ahead(const kiln_call *call, const backward_job *job, backward_plan *plan,
                               int64_t max_blocks) {
    const matrix_plan layout = plan->layout;
    const int64_t full = call->tuning[THREADS] * wanted_steps(call, job, layout) * layout.vector * 15 / 16;
    if (narrowest_load(job, layout) < 16)
        return false;
    backward_plan ahead = *plan;
    ahead.reads_ahead = true;
    for (int64_t threads = MAX_THREADS; threads >= (plan->is_ragged ? 256 : MAX_THREADS); threads -= 128) {
        const row_plan row = share_row(call, job, &ahead, threads, threads == MAX_THREADS ? max_blocks : 1);
        const int64_t columns = job->in.size.width * row.rows_per_block / row.blocks_per_row;
        if (row.steps && columns >= full) {
            ahead.row = row;
            *plan = ahead;
            return true;
        }
    }
    return false;
}

backward_plan plan_backward(const kiln_call *call, const backward_job *job, matrix_plan layout,
                            int32_t max_blocks) {
    const int64_t packed_blocks = min64(max_blocks, MAX_PACKED_CLUSTER), whole = layout.ragged_vector;
    backward_plan plan = {layout, .prefetches = call->tuning[PREFETCH]};
    if (whole > layout.vector && job->in.size.width / whole > whole) {
        backward_plan ragged = plan;
        ragged.layout.vector = layout.ragged_vector;
        ragged.is_ragged = true;
        ragged.row = share_row(call, job, &ragged, MAX_THREADS, packed_blocks);
        /* Unless they read ahead, ragged rows beat only single elements. */
        if (plan_reading_ahead(call, job, &ragged, packed_blocks) || (ragged.row.steps && layout.vector == 1))
            return ragged;
    }
    plan.row = share_row(call, job, &plan, MAX_THREADS, max_blocks);
    if (!is_prefetch_enough(job, &plan))
        plan_reading_ahead(call, job, &plan, packed_blocks);
    return plan;
}
