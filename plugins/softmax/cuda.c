/* Fits the threads to the row, and launches. Both directions take the same shape of arguments. */
#include "softmax.h"

#include "common/clusters.h"
#include "common/gpu.h"
#include "kiln/divisor.h"
#include "softmax/arguments.h"

enum { VECTORS, THREADS, CLUSTER };

enum {
    MIN_LANES = 8,
    MIN_RAGGED_KEYS = 96,  /* a shorter row is faster in single elements */
    MANY_ROWS = 1 << 14,   /* fewer short rows take little time in any variant, and get none of their own */
    MAX_STEADY_KEYS = 5120 /* up to here a thread holds the same, though fp32 then takes large blocks */
};

#define ROW_TUNING(vectors)                                                                                  \
    KILN_TUNING("vectors", vectors, "1 2 4",                                                                 \
                "16-byte vectors of a row that a thread holds, if a block can"),                             \
        KILN_TUNING("threads", 128, "64 128 256", "Threads in a block of short rows"), CLUSTER_TUNING

const kiln_tuning forward_tuning[] = {ROW_TUNING(2), {0}};
const kiln_tuning backward_tuning[] = {ROW_TUNING(2), {0}};

#define ROW_CONSTANTS(K)                                                                                     \
    K(DTYPE)                                                                                                 \
    K(VECTOR)                                                                                                \
    K(VECTORS)                                                                                               \
    K(RAGGED)                                                                                                \
    K(LANES)                                                                                                 \
    K(BLOCKS_PER_ROW)                                                                                        \
    K(LONG)                                                                                                  \
    K(STRIDED)                                                                                               \
    K(CAUSAL)                                                                                                \
    K(MASKED)
typedef CONSTANTS_OF(ROW_CONSTANTS) row_constants;

static const kiln_kernel forward_kernel =
    KILN_KERNEL("softmax_forward", "softmax/forward.cu", softmax_sources, NAMES_OF(ROW_CONSTANTS));
static const kiln_kernel backward_kernel =
    KILN_KERNEL("softmax_backward", "softmax/backward.cu", softmax_sources, NAMES_OF(ROW_CONSTANTS));

/* Either direction: x, mask and y; or dy, y and dx. */
typedef struct row_job {
    const kiln_kernel *kernel;
    const kiln_tensor *input, *other, *output;
    double scale;
    bool is_causal, is_masked;
} row_job;

static score_view view_of(const kiln_tensor *tensor) {
    return (score_view){data_or_null(tensor), score_stride(tensor, BATCH), score_stride(tensor, HEADS),
                        score_stride(tensor, QUERIES), score_stride(tensor, KEYS)};
}

/* How the keys move, as kernels/softmax/row.cuh takes it. */
typedef struct row_access {
    int32_t vector;
    bool is_ragged, is_strided;
} row_access;

/* Whether each row of one tensor starts at the same place in a vector as that row of the other. */
static bool is_in_phase(const kiln_tensor *a, const kiln_tensor *b, int32_t vector) {
    uint64_t apart =
        ((uintptr_t)kiln_data(a) - (uintptr_t)kiln_data(b)) / (uint64_t)kiln_dtype_bytes(a->dtype);
    for (int32_t axis = BATCH; axis < KEYS; axis++)
        apart |= (uint64_t)(score_stride(a, axis) - score_stride(b, axis));
    return apart % (uint64_t)vector == 0;
}

/* The number of keys changes from call to call, so it chooses among just four ways: aligned vectors of 16 or
 * 8 bytes, ragged rows, and single elements. */
static row_access access_of(const row_job *job) {
    const kiln_tensor *tensors[] = {job->input, job->other, job->output};
    const int64_t keys = score_size(job->input, KEYS);
    const int32_t whole = (int32_t)(16 / kiln_dtype_bytes(job->input->dtype));
    int32_t aligned = (int32_t)lowest_bit((uint64_t)(keys | whole));
    for (int32_t i = 0; i < 3; i++) {
        if (!tensors[i])
            continue;
        if (keys > 1 && score_stride(tensors[i], KEYS) != 1)
            return (row_access){1, .is_strided = true};
        aligned = vector_along(tensors[i], tensors[i]->ndim - 1, aligned);
    }
    if (aligned >= whole / 2)
        return (row_access){.vector = aligned};
    const bool is_ragged = (keys >= MIN_RAGGED_KEYS || score_rows(job->input) < MANY_ROWS) &&
                           is_in_phase(job->input, job->output, whole) &&
                           (!job->other || job->is_masked || is_in_phase(job->other, job->output, whole));
    return (row_access){is_ragged ? whole : 1, .is_ragged = is_ragged};
}

/* Whole warps, or a power of two within one. Short rows get enough to move whole sectors together, and ragged
 * ones a thread for each key of their edges. */
static int32_t threads_for(int64_t vectors, int32_t held, row_access access, int64_t vector_bytes) {
    const int64_t min_threads = access.is_ragged     ? 2 * access.vector
                                : access.vector == 1 ? MIN_LANES
                                                     : min64(vectors, 32 / vector_bytes);
    const int64_t wanted = max64(divide_up(vectors, held), min_threads);
    return (int32_t)min64(round_up(wanted, power_of_two_from(min64(wanted, WARP))), MAX_ROW_THREADS);
}

/* As kernels/softmax/row.cuh takes them. */
typedef struct row_plan {
    int32_t vectors, lanes, threads, blocks;
    bool is_long;
} row_plan;

static row_plan plan_row(const kiln_call *call, const row_job *job, row_access access, int32_t max_blocks) {
    const int64_t keys = score_size(job->input, KEYS), vectors = keys / access.vector;
    const int64_t max_alone = MAX_ROW_THREADS / (keys > MAX_STEADY_KEYS ? 2 : 1);
    const int64_t vector_bytes = access.vector * kiln_dtype_bytes(job->input->dtype);
    const bool is_scalar = access.vector == 1;
    /* A block of the most threads leaves each 64 registers. */
    const int32_t max_held = vector_bytes == 16 ? 4 : is_scalar && !access.is_strided ? 16 : 8;
    /* A causal call reads only half of what it holds, but a ragged row's mask takes a register a key. */
    const bool holds_more = job->is_causal && !(access.is_ragged && job->is_masked);
    const int64_t wanted = call->tuning[VECTORS] * (holds_more ? 32 : 16) / vector_bytes;
    row_plan plan = {.vectors = max_held, .blocks = 1};
    if (!is_scalar && vectors <= wanted * max_alone)
        plan.vectors = (int32_t)min64(wanted, max_held);
    /* Several small blocks on a multiprocessor overlap their loads with their sums. Single elements are bound
     * by instructions, and gain nothing. */
    const int64_t threads = divide_up(vectors, plan.vectors);
    if (threads > max_alone && threads <= max_blocks * MAX_ROW_THREADS && !is_scalar)
        plan.blocks = (int32_t)min64(divide_up(threads, 256), max_blocks);
    plan.is_long = threads > plan.blocks * MAX_ROW_THREADS;
    if (plan.is_long)
        plan.vectors /= 2;
    plan.threads = threads_for(divide_up(vectors, plan.blocks), plan.vectors, access, vector_bytes);
    plan.lanes = !is_scalar ? 0 : plan.threads < WARP ? MIN_LANES : WARP;
    return plan;
}

static kiln_status launch_rows(const kiln_call *call, const row_job *job, int32_t max_blocks) {
    const kiln_tensor *input = job->input;
    const int64_t rows = score_rows(input), keys = score_size(input, KEYS);
    if (rows == 0 || keys == 0)
        return KILN_OK;
    const row_access access = access_of(job);
    const row_plan plan = plan_row(call, job, access, max_blocks);
    const int32_t block_rows = plan.threads > WARP ? 1 : call->tuning[THREADS] / plan.threads;
    /* Up to a cache line, as far as there are threads for the edges. */
    const int64_t body_alignment =
        clamped(power_of_two_from(plan.threads + 1) / 4, access.vector, 8 * access.vector);

    const softmax_arguments arguments = {view_of(input),
                                         view_of(job->other),
                                         view_of(job->output),
                                         divisor_of(score_size(input, HEADS)),
                                         divisor_of(score_size(input, QUERIES)),
                                         (uint32_t)rows,
                                         (int32_t)keys,
                                         (float)job->scale,
                                         (int32_t)body_alignment};
    const row_constants constants = {.K_DTYPE = (int32_t)input->dtype,
                                     .K_VECTOR = access.vector,
                                     .K_VECTORS = plan.vectors,
                                     .K_RAGGED = access.is_ragged,
                                     .K_LANES = plan.lanes,
                                     .K_BLOCKS_PER_ROW = plan.blocks,
                                     .K_LONG = plan.is_long,
                                     .K_STRIDED = access.is_strided,
                                     .K_CAUSAL = job->is_causal,
                                     .K_MASKED = job->is_masked};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(rows, block_rows) * plan.blocks},
                                          {plan.threads, block_rows}, 0, plan.blocks);
    bool plan_again = false;
    KILN_TRY(launch_if_room(call, job->kernel, constants.values, &shape, &arguments, &plan_again));
    return plan_again ? launch_rows(call, job, 1) : KILN_OK;
}

kiln_status cuda_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const row_job job = {&forward_kernel, args.x,      args.mask,        args.y,
                         args.scale,      args.causal, args.mask != NULL};
    return launch_rows(call, &job, largest_cluster(call, CLUSTER));
}

kiln_status cuda_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    const row_job job = {&backward_kernel, args.dy, args.y, args.dx, args.scale, args.causal, false};
    return launch_rows(call, &job, largest_cluster(call, CLUSTER));
}
