/* What the CUDA providers share. */
#ifndef KILN_CONV1D_LAUNCH_H
#define KILN_CONV1D_LAUNCH_H

#include "conv1d.h"

#include "common/gpu.h"
#include "conv1d/arguments.h"

/* A call of the forward, the backward or the update op. */
typedef struct conv_job {
    const kiln_call *call;
    const kiln_tensor *x, *weight, *bias, *seq_idx, *initial_states, *dout, *dfinal_states;
    const kiln_tensor *out; /* backward, dx */
    bool silu;
} conv_job;

/* The constants of taps.cuh, and their initializers. A backward kernel's list starts with its forward
 * kernel's, so one set of values serves both. */
#define TAP_CONSTANTS(K)                                                                                     \
    K(DTYPE)                                                                                                 \
    K(WEIGHT)                                                                                                \
    K(WIDTH)                                                                                                 \
    K(SILU)                                                                                                  \
    K(IDS)                                                                                                   \
    K(INITIAL)
#define TAP_VALUES(job)                                                                                      \
    .K_DTYPE = (int32_t)(job)->x->dtype, .K_WEIGHT = (int32_t)(job)->weight->dtype,                          \
    .K_WIDTH = width_of(job), .K_SILU = (job)->silu, .K_IDS = (job)->seq_idx != NULL,                        \
    .K_INITIAL = (job)->initial_states != NULL

#define CONV1D_KERNEL(name, LIST)                                                                            \
    KILN_KERNEL("conv1d_" name, "conv1d/" name ".cu", conv1d_sources, NAMES_OF(LIST))

static inline int32_t width_of(const conv_job *job) {
    return (int32_t)job->weight->shape[1];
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

static inline bool has_dense_taps(const conv_job *job, int32_t channels) {
    const kiln_tensor *weight = job->weight, *bias = job->bias;
    return kiln_stride(weight, 1) == 1 && kiln_stride(weight, 0) == width_of(job) &&
           is_aligned_for(weight, channels * width_of(job), 0) &&
           (!bias || (kiln_stride(bias, 0) == 1 && is_aligned_for(bias, channels, 0)));
}

/* The most channels, up to `wanted`, that divide `dim`, fit in 16 bytes, and keep the taps in registers. */
static inline int32_t channels_for(const conv_job *job, int32_t wanted) {
    const int32_t fitting = (int32_t)min64(width_of(job) > 4 ? max64(wanted / 2, 1) : wanted,
                                           16 / kiln_dtype_bytes(job->x->dtype));
    return (int32_t)lowest_bit((uint64_t)(job->x->shape[1] | fitting));
}

/* Only then do very short rows get a variant of their own. With few rows they take little time in any, and a
 * run whose lengths vary would stall to compile it whenever it first met them. */
static inline bool has_many_rows(const kiln_tensor *x) {
    return x->shape[0] * x->shape[1] >= 1 << 17;
}

/* The tuning keys of the forward op, then those that only the backward op has. FIRST and LAST stand for
 * channel-first and channel-last. */
enum { FIRST_DEPTH, FIRST_ROUNDS, LAST_CHANNELS, LAST_DEPTH, LAST_LANES };
enum { LAST_WAVES = LAST_LANES + 1, LAST_BLOCKS, STAGED_VECTORS };

/* What a backward kernel leaves in scratch: `parts` sums for each tap. */
typedef struct tap_partials {
    float *values;
    int32_t parts;
} tap_partials;

/* More parts than this would make their sum the slow step. */
enum { MAX_PARTS = 1024 };

/* Each launches its backward kernel if it is given `sums` to fill in, and otherwise its forward kernel. The
 * first two can take any tensors. The others take only those that suit them, and the last only backward. */
kiln_status launch_channel_first(const conv_job *job, const operands *conv, tap_partials *sums);
kiln_status launch_channel_last(const conv_job *job, const operands *conv, tap_partials *sums);
kiln_status launch_short_rows(const conv_job *job, const operands *conv, tap_partials *sums);
kiln_status launch_mixed_layout(const conv_job *job, const operands *conv, tap_partials *sums);

bool suits_short_rows(const conv_job *job, const operands *conv);
bool suits_mixed_layout(const conv_job *job, const operands *conv);

static inline kiln_status acquire_partials(const conv_job *job, int64_t parts, tap_partials *sums) {
    sums->parts = (int32_t)parts;
    return job->call->host->scratch(
        job->call, (uint64_t)(parts * job->x->shape[1] * (width_of(job) + 1)) * sizeof(float),
        (void **)&sums->values);
}

#endif
