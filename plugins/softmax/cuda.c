/* Fits the threads to the row, and launches. Both directions take the same shape of arguments. */
#include "softmax.h"

#include "kiln/divisor.h"
#include "softmax/arguments.h"

enum { VECTORS, THREADS };

#define ROW_TUNING(vectors)                                                                                  \
    KILN_TUNING("vectors", vectors, "1 2 4",                                                                 \
                "16-byte vectors of a row that a thread holds, if a block can"),                             \
        KILN_TUNING("threads", 128, "64 128 256", "Threads in a block of short rows")

const kiln_tuning forward_tuning[] = {ROW_TUNING(2), {0}};
const kiln_tuning backward_tuning[] = {ROW_TUNING(2), {0}};

#define CONSTANTS "DTYPE VECTOR PIECES LANES LONG STRIDED CAUSAL MASKED"
static const kiln_kernel forward_kernel =
    KILN_KERNEL("softmax_forward", "softmax/forward.cu", softmax_sources, CONSTANTS);
static const kiln_kernel backward_kernel =
    KILN_KERNEL("softmax_backward", "softmax/backward.cu", softmax_sources, CONSTANTS);

static score_view view_of(const kiln_tensor *tensor) {
    return (score_view){data_or_null(tensor), score_stride(tensor, BATCH), score_stride(tensor, HEADS),
                        score_stride(tensor, QUERIES), score_stride(tensor, KEYS)};
}

/* Whole warps, or a power of two within one. Short rows get enough to move whole sectors together. */
static int32_t threads_for(int64_t vectors, int32_t pieces, int64_t vector_bytes) {
    const int64_t wanted =
        most(divide_up(vectors, pieces), vector_bytes < 8 ? 8 : least(vectors, 32 / vector_bytes));
    int32_t threads = 1;
    while (threads < least(wanted, 32))
        threads *= 2;
    return (int32_t)least(round_up(wanted, threads), MOST_ROW_THREADS);
}

static kiln_status launch_rows(const kiln_call *call, const kiln_kernel *kernel, bool masked) {
    const kiln_tensor *input = tensor_at(call, X);
    const kiln_tensor *tensors[] = {input, tensor_at(call, MASK), tensor_at(call, FORWARD_Y)};
    const int64_t rows = score_rows(input), keys = score_size(input, KEYS),
                  bytes = kiln_dtype_bytes(input->dtype);
    if (rows == 0 || keys == 0)
        return KILN_OK;

    int32_t vector = (int32_t)least(16 / bytes, keys & -keys);
    bool strided = false;
    for (int32_t i = 0; i < 3; i++) {
        if (tensors[i] && score_stride(tensors[i], KEYS) != 1)
            strided = true;
        else if (tensors[i])
            vector = vector_along(tensors[i], tensors[i]->ndim - 1, vector);
    }
    vector = strided ? 1 : vector;

    /* A block of the most threads leaves each 64 registers. */
    const int32_t most_pieces = vector * bytes == 16 ? 4 : vector == 1 && !strided ? 16 : 8;
    const int64_t vectors = keys / vector;
    /* A causal call reads only half of what it holds. */
    const int32_t causal = (int32_t)call->args[CAUSAL].as.integer;
    int32_t pieces =
        (int32_t)least(call->tuning[VECTORS] * (causal ? 32 : 16) / (vector * bytes), most_pieces);
    if (vectors > pieces * MOST_ROW_THREADS / 2)
        pieces = most_pieces;
    const bool is_long = vectors > pieces * MOST_ROW_THREADS;
    if (is_long)
        pieces /= 2;
    const int32_t threads = threads_for(vectors, pieces, vector * bytes);
    const int32_t lanes = vector * bytes < 8 ? (int32_t)least(threads, 32) : 0;
    const int32_t block_rows = threads > 32 ? 1 : call->tuning[THREADS] / threads;

    const softmax_arguments arguments = {view_of(tensors[0]),
                                         view_of(tensors[1]),
                                         view_of(tensors[2]),
                                         divisor_of(score_size(input, HEADS)),
                                         divisor_of(score_size(input, QUERIES)),
                                         (uint32_t)rows,
                                         (int32_t)keys,
                                         (float)call->args[SCALE].as.real};
    const int32_t constants[] = {
        (int32_t)input->dtype, vector, pieces, lanes, is_long, strided, causal, masked};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(rows, block_rows)}, {threads, block_rows});
    return kiln_launch_with(call, kernel, constants, &shape, &arguments);
}

kiln_status cuda_forward(const kiln_call *call) {
    return launch_rows(call, &forward_kernel, tensor_at(call, MASK) != NULL);
}

kiln_status cuda_backward(const kiln_call *call) {
    return launch_rows(call, &backward_kernel, false);
}
