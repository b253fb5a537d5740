/* Fits the threads to the row, and launches. Both directions take the same shape of arguments. */
#include "softmax.h"

#include "common/clusters.h"
#include "common/gpu.h"
#include "kiln/divisor.h"
#include "softmax/arguments.h"

enum { VECTORS, THREADS, CLUSTER };

#define ROW_TUNING(vectors)                                                                                  \
    KILN_TUNING("vectors", vectors, "1 2 4",                                                                 \
                "16-byte vectors of a row that a thread holds, if a block can"),                             \
        KILN_TUNING("threads", 128, "64 128 256", "Threads in a block of short rows"), CLUSTER_TUNING

const kiln_tuning forward_tuning[] = {ROW_TUNING(2), {0}};
const kiln_tuning backward_tuning[] = {ROW_TUNING(2), {0}};

#define ROW_CONSTANTS(K)                                                                                     \
    K(DTYPE)                                                                                                 \
    K(VECTOR)                                                                                                \
    K(PIECES)                                                                                                \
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

/* Whole warps, or a power of two within one. Short rows get enough to move whole sectors together. */
static int32_t threads_for(int64_t vectors, int32_t pieces, int64_t vector_bytes) {
    const int64_t wanted =
        max64(divide_up(vectors, pieces), vector_bytes < 8 ? 8 : min64(vectors, 32 / vector_bytes));
    return (int32_t)min64(round_up(wanted, power_of_two_from(min64(wanted, WARP))), MAX_ROW_THREADS);
}

/* As kernels/softmax/row.cuh takes them. */
typedef struct row_plan {
    int32_t pieces, lanes, threads, blocks;
    bool is_long;
} row_plan;

static row_plan plan_row(const kiln_call *call, const row_job *job, int64_t vectors, int32_t vector,
                         bool strided, int32_t max_blocks) {
    const int64_t vector_bytes = vector * kiln_dtype_bytes(job->input->dtype);
    const bool is_narrow = vector_bytes < 8;
    /* A block of the most threads leaves each 64 registers. */
    const int32_t max_pieces = vector_bytes == 16 ? 4 : vector == 1 && !strided ? 16 : 8;
    /* A causal call reads only half of what it holds. */
    const int64_t wanted_bytes = call->tuning[VECTORS] * (job->is_causal ? 32 : 16);
    row_plan plan = {.pieces = (int32_t)min64(wanted_bytes / vector_bytes, max_pieces), .blocks = 1};
    if (vectors > plan.pieces * MAX_ROW_THREADS / 2)
        plan.pieces = max_pieces;
    /* Several small blocks on a multiprocessor overlap their loads with their sums. Narrow vectors are bound
     * by instructions, and gain nothing. */
    const int64_t threads = divide_up(vectors, plan.pieces);
    if (threads > MAX_ROW_THREADS / 2 && threads <= max_blocks * MAX_ROW_THREADS && !is_narrow)
        plan.blocks = (int32_t)min64(divide_up(threads, 256), max_blocks);
    plan.is_long = threads > plan.blocks * MAX_ROW_THREADS;
    if (plan.is_long)
        plan.pieces /= 2;
    plan.threads = threads_for(divide_up(vectors, plan.blocks), plan.pieces, vector_bytes);
    plan.lanes = is_narrow ? (int32_t)min64(plan.threads, WARP) : 0;
    return plan;
}

static kiln_status launch_rows(const kiln_call *call, const row_job *job, int32_t max_blocks) {
    const kiln_tensor *input = job->input, *tensors[] = {input, job->other, job->output};
    const int64_t rows = score_rows(input), keys = score_size(input, KEYS),
                  bytes = kiln_dtype_bytes(input->dtype);
    if (rows == 0 || keys == 0)
        return KILN_OK;

    int32_t vector = (int32_t)min64(16 / bytes, lowest_bit((uint64_t)keys));
    bool strided = false;
    for (int32_t i = 0; i < 3; i++) {
        if (tensors[i] && score_stride(tensors[i], KEYS) != 1)
            strided = true;
        else if (tensors[i])
            vector = vector_along(tensors[i], tensors[i]->ndim - 1, vector);
    }
    vector = strided ? 1 : vector;

    const row_plan plan = plan_row(call, job, keys / vector, vector, strided, max_blocks);
    const int32_t block_rows = plan.threads > WARP ? 1 : call->tuning[THREADS] / plan.threads;

    const softmax_arguments arguments = {view_of(tensors[0]),
                                         view_of(tensors[1]),
                                         view_of(tensors[2]),
                                         divisor_of(score_size(input, HEADS)),
                                         divisor_of(score_size(input, QUERIES)),
                                         (uint32_t)rows,
                                         (int32_t)keys,
                                         (float)job->scale};
    const row_constants constants = {.K_DTYPE = (int32_t)input->dtype,
                                     .K_VECTOR = vector,
                                     .K_PIECES = plan.pieces,
                                     .K_LANES = plan.lanes,
                                     .K_BLOCKS_PER_ROW = plan.blocks,
                                     .K_LONG = plan.is_long,
                                     .K_STRIDED = strided,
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
