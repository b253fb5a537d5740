/* Launches the channel-last kernels; kernels/conv1d/channel_last.cuh says how they divide the work. */
#include "launch.h"

#define FORWARD_CONSTANTS(K)                                                                                 \
    TAP_CONSTANTS(K) K(VECTOR)                                                                               \
    K(GATHERED)                                                                                              \
    K(DENSE_TAPS)                                                                                            \
    K(DEPTH)
#define BACKWARD_CONSTANTS(K)                                                                                \
    FORWARD_CONSTANTS(K) K(DFINAL)                                                                           \
    K(MIN_BLOCKS)
typedef CONSTANTS_OF(BACKWARD_CONSTANTS) channel_last_constants;

static const kiln_kernel forward_kernel = CONV1D_KERNEL("channel_last_forward", FORWARD_CONSTANTS);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("channel_last_backward", BACKWARD_CONSTANTS);

/* A segment's setup must not outweigh its steps, above all where the GPU is full already. */
enum { MIN_STEPS = 8, MIN_STEPS_FOR_MORE_WAVES = 128 };

/* How a block lies across the channels. */
typedef struct channel_plan {
    int32_t channels; /* of one thread */
    int32_t lanes;    /* threads of one block */
    int64_t blocks, vector_bytes;
    bool is_gathered;
} channel_plan;

/* How a thread goes along the steps. */
typedef struct step_plan {
    int64_t steps;
    int32_t depth, resident_blocks;
} step_plan;

static channel_plan plan_channels(const conv_job *job, const operands *conv) {
    const kiln_tensor *x = job->x;
    int32_t channels = channels_for(job, job->call->tuning[LAST_CHANNELS]);
    channels = vector_along(job->out, 1, channels);
    channels = job->dout ? vector_along(job->dout, 1, channels) : channels;
    /* x alone is gathered, so that the other tensors can still move in vectors. */
    const bool is_gathered = channels > 1 && conv->x.channel == 1 && vector_along(x, 1, channels) == 1;
    channels = is_gathered ? channels : vector_along(x, 1, channels);

    const int64_t threads = conv->dim / channels;
    int32_t lanes = job->call->tuning[LAST_LANES];
    while (lanes / 2 >= threads || (lanes > WARP && threads % lanes))
        lanes /= 2;
    return (channel_plan){channels, lanes, divide_up(threads, lanes), channels * kiln_dtype_bytes(x->dtype),
                          is_gathered};
}

/* In these two, the tuned depth is for vectors of 8 bytes. Others get about as many bytes in flight. */
static step_plan plan_forward_steps(const conv_job *job, const channel_plan *across) {
    const int32_t depth =
        job->call->tuning[LAST_DEPTH] * (across->vector_bytes < 8 || width_of(job) > 4 ? 2 : 1);
    return (step_plan){.steps = depth, .depth = depth};
}

/* Few long segments, in whole waves, since each leaves partial sums and repeats some steps of the next. */
static step_plan plan_backward_steps(const conv_job *job, const operands *conv, const channel_plan *across) {
    const int32_t tuned = job->call->tuning[LAST_DEPTH], past = width_of(job) - 1;
    const int32_t depth = across->vector_bytes > 8    ? tuned / 2
                          : across->vector_bytes == 8 ? tuned
                          : across->vector_bytes == 4 ? tuned + 2
                                                      : tuned * 2;
    const int32_t resident_blocks =
        job->call->tuning[LAST_BLOCKS] + (across->channels * width_of(job) <= 8 ? 1 : 0);
    const int64_t wave = (int64_t)job->call->gpu->multiprocessors * resident_blocks,
                  block_segments = THREADS / across->lanes;
    const int64_t one_wave_steps = across->blocks * conv->batch * conv->length / (wave * block_segments);
    const int64_t waves =
        clamped(one_wave_steps / MIN_STEPS_FOR_MORE_WAVES, 1, job->call->tuning[LAST_WAVES]);
    /* Counted in whole blocks: a single one too many would be another wave. */
    const int64_t segments = max64(waves * wave / across->blocks, 1) * block_segments;
    const int64_t steps = divide_up(conv->length, max64(segments / conv->batch, 1));
    return (step_plan){round_up(max64(steps, MIN_STEPS) + past, depth) - past, depth, resident_blocks};
}

kiln_status launch_channel_last(const conv_job *job, const operands *conv, tap_partials *sums) {
    const channel_plan across = plan_channels(job, conv);
    const step_plan along = sums ? plan_backward_steps(job, conv, &across) : plan_forward_steps(job, &across);
    const int64_t row_segments = divide_up(conv->length, along.steps);
    const int64_t parts = divide_up(conv->batch * row_segments, THREADS / across.lanes);
    if (sums)
        KILN_TRY(acquire_partials(job, parts, sums));
    const channel_last_arguments args = {*conv, sums ? sums->values : NULL, divisor_of(row_segments),
                                         divisor_of(across.blocks), (int32_t)along.steps};
    const channel_last_constants constants = {TAP_VALUES(job),
                                              .K_VECTOR = across.channels,
                                              .K_GATHERED = across.is_gathered,
                                              .K_DENSE_TAPS = has_dense_taps(job, across.channels),
                                              .K_DEPTH = along.depth,
                                              .K_DFINAL = job->dfinal_states != NULL,
                                              .K_MIN_BLOCKS = along.resident_blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * across.blocks}, {across.lanes, THREADS / across.lanes});
    return kiln_launch_with(job->call, sums ? &backward_kernel : &forward_kernel, constants.values, &shape,
                            &args);
}
