/* What the CUDA providers share. */
#ifndef KILN_CONV1D_LAUNCH_H
#define KILN_CONV1D_LAUNCH_H

#include "conv1d.h"

#include "common/gpu.h"
#include "conv1d/arguments.h"

/* The constants of taps.cuh, which come first in each kernel that includes it. */
#define TAP_NAMES "DTYPE WEIGHT WIDTH SILU IDS INITIAL"
#define FILTER_VALUES(call, silu)                                                                            \
    (int32_t) tensor_at(call, X)->dtype, (int32_t)tensor_at(call, WEIGHT)->dtype, width_of(call),            \
        flag_at(call, silu)
#define TAP_VALUES(call)                                                                                     \
    FILTER_VALUES(call, SILU), tensor_at(call, SEQ_IDX) != NULL, tensor_at(call, INITIAL_STATES) != NULL

#define CONV1D_KERNEL(name, constants)                                                                       \
    KILN_KERNEL("conv1d_" name, "conv1d/" name ".cu", conv1d_sources, constants)

static inline int32_t width_of(const kiln_call *call) {
    return (int32_t)tensor_at(call, WEIGHT)->shape[1];
}

/* The arguments say which of the tensor's axes is which; -1 for one that it lacks. */
static inline view view_by(const kiln_tensor *tensor, int32_t row, int32_t channel, int32_t step) {
    return (view){data_or_null(tensor), row < 0 ? 0 : stride_or_zero(tensor, row),
                  channel < 0 ? 0 : stride_or_zero(tensor, channel),
                  step < 0 ? 0 : stride_or_zero(tensor, step)};
}

static inline view view_of(const kiln_tensor *tensor) {
    return view_by(tensor, 0, 1, 2);
}

/* Whether a thread can load the `run` elements of its channels, which lie together, in the widest pieces. */
static inline bool is_aligned_for(const kiln_tensor *tensor, int64_t run, int64_t row_stride) {
    const int64_t bytes = kiln_dtype_bytes(tensor->dtype),
                  piece = min64(lowest_bit((uint64_t)run) * bytes, 16);
    return (((uintptr_t)kiln_data(tensor) | (uintptr_t)(row_stride * bytes)) & (uintptr_t)(piece - 1)) == 0;
}

static inline bool has_dense_taps(const kiln_call *call, int32_t channels) {
    const kiln_tensor *weight = tensor_at(call, WEIGHT), *bias = tensor_at(call, BIAS);
    return kiln_stride(weight, 1) == 1 && kiln_stride(weight, 0) == width_of(call) &&
           is_aligned_for(weight, channels * width_of(call), 0) &&
           (!bias || (kiln_stride(bias, 0) == 1 && is_aligned_for(bias, channels, 0)));
}

/* The most channels, up to `wanted`, that divide `dim`, fit in 16 bytes, and keep the taps in registers. */
static inline int32_t channels_for(const kiln_call *call, int32_t wanted) {
    const kiln_tensor *x = tensor_at(call, X);
    const int32_t fitting =
        (int32_t)min64(width_of(call) > 4 ? max64(wanted / 2, 1) : wanted, 16 / kiln_dtype_bytes(x->dtype));
    return (int32_t)lowest_bit((uint64_t)(x->shape[1] | fitting));
}

/* The tuning keys of the forward op, then those that only the backward op has. */
enum { ROW_DEPTH, ROW_ROUNDS, WALK_CHANNELS, WALK_DEPTH, WALK_LANES };
enum { WALK_WAVES = WALK_LANES + 1, WALK_BLOCKS, STAGED_VECTORS };

/* What a backward kernel leaves in scratch: `parts` sums for each tap. */
typedef struct partial_sums {
    float *values;
    int32_t parts;
} partial_sums;

/* More parts than this would make their sum the slow step. */
enum { MAX_PARTS = 1024 };

/* Each launches its backward kernel if it is given `sums` to fill in, and otherwise its forward kernel. Rows
 * and walks can take any tensors. Slabs and tiles take only those that suit them, and tiles only backward. */
kiln_status launch_rows(const kiln_call *call, const operands *of, partial_sums *sums);
kiln_status launch_walk(const kiln_call *call, const operands *of, partial_sums *sums);
kiln_status launch_slabs(const kiln_call *call, const operands *of, partial_sums *sums);
kiln_status launch_tiles(const kiln_call *call, const operands *of, partial_sums *sums);

bool suits_slabs(const kiln_call *call, const operands *of, bool is_backward);
bool suits_tiles(const kiln_call *call, const operands *of);

static inline kiln_status take_partials(const kiln_call *call, const operands *of, int64_t parts,
                                        partial_sums *sums) {
    sums->parts = (int32_t)parts;
    return call->host->scratch(call, (uint64_t)(parts * of->dim * (width_of(call) + 1)) * sizeof(float),
                               (void **)&sums->values);
}

#endif
