/* Launches the channel-last kernels; kernels/conv1d/walk.cuh says how they divide the work. */
#include "launch.h"

#define WALK_NAMES TAP_NAMES " VECTOR GATHERED DENSE_TAPS DEPTH"
static const kiln_kernel forward_kernel = CONV1D_KERNEL("walk_forward", WALK_NAMES);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("walk_backward", WALK_NAMES " DFINAL BLOCKS");

/* What a walk does once must not outweigh its steps, least of all where the card is full already. */
enum { FEWEST_STEPS = 8, FEWEST_STEPS_FOR_MORE_WAVES = 128 };

/* How a block lies across the channels. */
typedef struct columns {
    int32_t channels; /* of one thread */
    int32_t lanes;    /* threads of one block */
    int64_t blocks, vector_bytes;
    bool is_gathered;
} columns;

/* How a thread goes along the steps. */
typedef struct pace {
    int64_t steps;
    int32_t depth, resident_blocks;
} pace;

static columns columns_for(const kiln_call *call, const operands *of, bool is_backward) {
    const kiln_tensor *x = tensor_at(call, X);
    int32_t channels = channels_for(call, call->tuning[WALK_CHANNELS]);
    channels = vector_along(tensor_at(call, is_backward ? DX : FORWARD_OUT), 1, channels);
    channels = is_backward ? vector_along(tensor_at(call, DOUT), 1, channels) : channels;
    /* Rather than hold the other tensors to single elements too. */
    const bool is_gathered = channels > 1 && of->x.channel == 1 && vector_along(x, 1, channels) == 1;
    channels = is_gathered ? channels : vector_along(x, 1, channels);

    const int64_t threads = of->dim / channels;
    int32_t lanes = call->tuning[WALK_LANES];
    while (lanes / 2 >= threads || (lanes > WARP && threads % lanes))
        lanes /= 2;
    return (columns){channels, lanes, divide_up(threads, lanes), channels * kiln_dtype_bytes(x->dtype),
                     is_gathered};
}

/* In these two, the tuned depth is for vectors of 8 bytes. Others get about as many bytes in flight. */
static pace forward_pace(const kiln_call *call, const columns *across) {
    const int32_t depth = call->tuning[WALK_DEPTH] * (across->vector_bytes < 8 || width_of(call) > 4 ? 2 : 1);
    return (pace){.steps = depth, .depth = depth};
}

/* Few long walks, in whole waves, since each leaves partial sums and repeats some steps of the next. */
static pace backward_pace(const kiln_call *call, const operands *of, const columns *across) {
    const int32_t tuned = call->tuning[WALK_DEPTH], past = width_of(call) - 1;
    const int32_t depth = across->vector_bytes > 8    ? tuned / 2
                          : across->vector_bytes == 8 ? tuned
                          : across->vector_bytes == 4 ? tuned + 2
                                                      : tuned * 2;
    const int32_t resident_blocks =
        call->tuning[WALK_BLOCKS] + (across->channels * width_of(call) <= 8 ? 1 : 0);
    const int64_t threads = (int64_t)call->gpu->multiprocessors * resident_blocks * THREADS,
                  walkers = across->blocks * across->lanes * of->batch;
    const int64_t waves =
        clamped(walkers * of->length / threads / FEWEST_STEPS_FOR_MORE_WAVES, 1, call->tuning[WALK_WAVES]);
    const int64_t steps = divide_up(of->length, max64(waves * threads / walkers, 1));
    return (pace){round_up(max64(steps, FEWEST_STEPS) + past, depth) - past, depth, resident_blocks};
}

kiln_status launch_walk(const kiln_call *call, const operands *of, partial_sums *sums) {
    const columns across = columns_for(call, of, sums);
    const pace along = sums ? backward_pace(call, of, &across) : forward_pace(call, &across);
    const int64_t row_walks = divide_up(of->length, along.steps);
    const int64_t parts = divide_up(of->batch * row_walks, THREADS / across.lanes);
    if (sums)
        KILN_TRY(take_partials(call, of, parts, sums));
    const walk_args args = {*of, sums ? sums->values : NULL, divisor_of(row_walks), divisor_of(across.blocks),
                            (int32_t)along.steps};
    const int32_t constants[] = {TAP_VALUES(call),     across.channels,
                                 across.is_gathered,   has_dense_taps(call, across.channels),
                                 along.depth,          sums && tensor_at(call, DFINAL_STATES),
                                 along.resident_blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * across.blocks}, {across.lanes, THREADS / across.lanes});
    return kiln_launch_with(call, sums ? &backward_kernel : &forward_kernel, constants, &shape, &args);
}
