/* Launches the channel-first kernels; kernels/conv1d/channel_first.cuh says how they divide the work. */
#include "launch.h"

#define FORWARD_CONSTANTS(K)                                                                                 \
    TAP_CONSTANTS(K) K(VECTOR)                                                                               \
    K(VECTORIZED)                                                                                            \
    K(RAGGED)                                                                                                \
    K(DEPTH)
#define BACKWARD_CONSTANTS(K) FORWARD_CONSTANTS(K) K(DFINAL)
typedef CONSTANTS_OF(BACKWARD_CONSTANTS) channel_first_constants;

static const kiln_kernel forward_kernel = CONV1D_KERNEL("channel_first_forward", FORWARD_CONSTANTS);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("channel_first_backward", BACKWARD_CONSTANTS);

static bool runs_along_rows(const operands *conv, const view *tensor) {
    return tensor->step == 1 || conv->length == 1;
}

/* Whether every row of one tensor starts at the same place in a vector as that row of the other. */
static bool is_in_phase(const view *a, const view *b, int64_t bytes, int32_t vector) {
    const uint64_t apart = ((uintptr_t)a->data - (uintptr_t)b->data) / (uint64_t)bytes;
    return ((apart | (uint64_t)(a->row - b->row) | (uint64_t)(a->channel - b->channel)) &
            (uint64_t)(vector - 1)) == 0;
}

/* A vector that reaches out of its row must still lie within the tensor. */
static bool has_whole_vectors(const operands *conv, const view *tensor, int64_t bytes, int32_t vector) {
    const int64_t rows = (conv->batch - 1) * tensor->row, channels = (conv->dim - 1) * tensor->channel;
    const int64_t start = (int64_t)((uintptr_t)tensor->data / (uint64_t)bytes);
    const int64_t low = start + min64(rows, 0) + min64(channels, 0),
                  high = start + max64(rows, 0) + max64(channels, 0) + conv->length;
    return low % vector == 0 && high % vector == 0;
}

static bool loads_vectors(const operands *conv, const view *tensor, const view *anchor, int64_t bytes,
                          int32_t vector) {
    return runs_along_rows(conv, tensor) && is_in_phase(tensor, anchor, bytes, vector) &&
           has_whole_vectors(conv, tensor, bytes, vector);
}

/* A chunk is whole rounds of loads. Short ones keep the GPU's accesses close together in memory, and long
 * ones spread the cost of starting. A small input gets short ones. */
static int64_t chunk_vectors(const conv_job *job, const operands *conv, int64_t vectors, int64_t round,
                             int64_t max_rounds, bool is_backward) {
    const int64_t resident_warps =
        (int64_t)job->call->gpu->multiprocessors * job->call->gpu->threads_per_multiprocessor / WARP;
    const int64_t rounds = divide_up(vectors, round),
                  max_chunks = min64(is_backward ? MAX_PARTS : rounds, max64((1 << 29) / conv->dim, 1));
    const int64_t chunks = divide_up(rounds, clamped(rounds * conv->dim / resident_warps, 1, max_rounds));
    return divide_up(rounds, min64(chunks, max_chunks)) * round;
}

kiln_status launch_channel_first(const conv_job *job, const operands *conv, tap_partials *sums) {
    const int64_t bytes = kiln_dtype_bytes(job->x->dtype);
    const int32_t vector = bytes == 4 && width_of(job) <= 5 ? 4 : 8;
    const view aligned = {0}, *anchor = runs_along_rows(conv, &conv->out) ? &conv->out : &aligned;
    const bool is_shifted = !is_in_phase(anchor, &aligned, bytes, vector),
               is_ragged = is_shifted || conv->length % vector;
    int32_t vectorized = anchor == &conv->out ? OUT_VECTORIZED : 0;
    if (loads_vectors(conv, &conv->x, anchor, bytes, vector))
        vectorized |= X_VECTORIZED;
    if (!sums || loads_vectors(conv, &conv->dout, anchor, bytes, vector))
        vectorized |= DOUT_VECTORIZED;
    const int64_t row_vectors = divide_up(conv->length + (is_shifted ? vector - 1 : 0), vector);
    /* Gathered elements wait in registers of their own, which leaves no room for more tiles. Short ragged
     * rows share memory sectors with the neighbouring warps' rows, and are written fastest a few at a time.
     */
    const bool is_gathered = vectorized != (X_VECTORIZED | DOUT_VECTORIZED | OUT_VECTORIZED);
    const int32_t depth = is_gathered || (is_ragged && row_vectors < WARP && has_many_rows(job->x))
                              ? 1
                              : job->call->tuning[FIRST_DEPTH];
    const int64_t rounds = job->call->tuning[FIRST_ROUNDS] * (is_gathered || job->seq_idx ? 2 : 1);
    const int64_t chunk = chunk_vectors(job, conv, conv->batch * row_vectors, depth * WARP, rounds, sums);
    const int64_t chunks = divide_up(conv->batch * row_vectors, chunk),
                  row_chunks = max64(row_vectors / chunk, 1);
    channel_first_arguments args = {*conv,
                                    NULL,
                                    divisor_of(row_vectors),
                                    divisor_of(row_chunks),
                                    divisor_of(conv->dim),
                                    (int32_t)chunk,
                                    (int32_t)chunks,
                                    (int32_t)(round_up(chunks, row_chunks) * conv->dim)};
    if (sums) {
        KILN_TRY(acquire_partials(job, chunks, sums));
        args.partials = sums->values;
    }
    const channel_first_constants constants = {
        TAP_VALUES(job),       .K_VECTOR = vector, .K_VECTORIZED = vectorized,
        .K_RAGGED = is_ragged, .K_DEPTH = depth,   .K_DFINAL = job->dfinal_states != NULL};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(args.warps, THREADS / WARP)}, {THREADS});
    return kiln_launch_with(job->call, sums ? &backward_kernel : &forward_kernel, constants.values, &shape,
                            &args);
}
