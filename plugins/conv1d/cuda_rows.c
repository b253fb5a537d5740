/* Launches the channel-first kernels; kernels/conv1d/rows.cuh says how they divide the work. */
#include "launch.h"

#define ROWS_NAMES TAP_NAMES " VECTOR VECTORS RAGGED DEPTH"
static const kiln_kernel forward_kernel = CONV1D_KERNEL("rows_forward", ROWS_NAMES);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("rows_backward", ROWS_NAMES " DFINAL");

static bool runs_along_rows(const operands *of, const view *tensor) {
    return tensor->step == 1 || of->length == 1;
}

/* Whether every row of one tensor starts at the same place in a vector as that row of the other. */
static bool is_in_phase(const view *a, const view *b, int64_t bytes, int32_t vector) {
    const uint64_t apart = ((uintptr_t)a->data - (uintptr_t)b->data) / (uint64_t)bytes;
    return ((apart | (uint64_t)(a->row - b->row) | (uint64_t)(a->channel - b->channel)) &
            (uint64_t)(vector - 1)) == 0;
}

/* A vector that reaches out of its row must still lie within the tensor. */
static bool has_whole_vectors(const operands *of, const view *tensor, int64_t bytes, int32_t vector) {
    const int64_t rows = (of->batch - 1) * tensor->row, channels = (of->dim - 1) * tensor->channel;
    const int64_t start = (int64_t)((uintptr_t)tensor->data / (uint64_t)bytes);
    const int64_t low = start + min64(rows, 0) + min64(channels, 0),
                  high = start + max64(rows, 0) + max64(channels, 0) + of->length;
    return low % vector == 0 && high % vector == 0;
}

static bool loads_vectors(const operands *of, const view *tensor, const view *anchor, int64_t bytes,
                          int32_t vector) {
    return runs_along_rows(of, tensor) && is_in_phase(tensor, anchor, bytes, vector) &&
           has_whole_vectors(of, tensor, bytes, vector);
}

/* A chunk is whole rounds of loads. Short ones keep the card's accesses close together in memory, and long
 * ones spread the cost of starting. A small input gets short ones. */
static int64_t chunk_vectors(const kiln_call *call, const operands *of, int64_t vectors, int64_t round,
                             int64_t max_rounds, bool is_backward) {
    const int64_t resident_warps =
        (int64_t)call->gpu->multiprocessors * call->gpu->threads_per_multiprocessor / WARP;
    const int64_t rounds = divide_up(vectors, round),
                  max_chunks = min64(is_backward ? MAX_PARTS : rounds, max64((1 << 29) / of->dim, 1));
    const int64_t chunks = divide_up(rounds, clamped(rounds * of->dim / resident_warps, 1, max_rounds));
    return divide_up(rounds, min64(chunks, max_chunks)) * round;
}

kiln_status launch_rows(const kiln_call *call, const operands *of, partial_sums *sums) {
    const int64_t bytes = kiln_dtype_bytes(tensor_at(call, X)->dtype);
    const int32_t vector = bytes == 4 && width_of(call) <= 5 ? 4 : 8;
    const view aligned = {0}, *anchor = runs_along_rows(of, &of->out) ? &of->out : &aligned;
    const bool is_shifted = !is_in_phase(anchor, &aligned, bytes, vector),
               is_ragged = is_shifted || of->length % vector;
    int32_t vectors = anchor == &of->out ? OUT_VECTORS : 0;
    if (loads_vectors(of, &of->x, anchor, bytes, vector))
        vectors |= X_VECTORS;
    if (!sums || loads_vectors(of, &of->dout, anchor, bytes, vector))
        vectors |= DOUT_VECTORS;
    const int64_t row_vectors = divide_up(of->length + (is_shifted ? vector - 1 : 0), vector);
    /* Gathered elements wait in registers of their own, which leaves no room for more tiles. Short ragged
     * rows share memory sectors with the neighbouring warps' rows, and are written fastest a few at a time.
     */
    const bool is_gathered = vectors != (X_VECTORS | DOUT_VECTORS | OUT_VECTORS);
    const int32_t depth = is_gathered || (is_ragged && row_vectors < WARP) ? 1 : call->tuning[ROW_DEPTH];
    const int64_t rounds = call->tuning[ROW_ROUNDS] * (is_gathered || tensor_at(call, SEQ_IDX) ? 2 : 1);
    const int64_t chunk = chunk_vectors(call, of, of->batch * row_vectors, depth * WARP, rounds, sums);
    const int64_t chunks = divide_up(of->batch * row_vectors, chunk),
                  row_chunks = max64(row_vectors / chunk, 1);
    rows_args args = {*of,
                      NULL,
                      divisor_of(row_vectors),
                      divisor_of(row_chunks),
                      divisor_of(of->dim),
                      (int32_t)chunk,
                      (int32_t)chunks,
                      (int32_t)(round_up(chunks, row_chunks) * of->dim)};
    if (sums) {
        KILN_TRY(take_partials(call, of, chunks, sums));
        args.partials = sums->values;
    }
    const int32_t constants[] = {TAP_VALUES(call), vector, vectors,
                                 is_ragged,        depth,  sums && tensor_at(call, DFINAL_STATES)};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(args.warps, THREADS / WARP)}, {THREADS});
    return kiln_launch_with(call, sums ? &backward_kernel : &forward_kernel, constants, &shape, &args);
}
