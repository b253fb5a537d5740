/* Launches the channel-last kernels; kernels/conv1d/walk.cuh says how they divide the work. */
#include "launch.h"

#define WALK_NAMES TAP_NAMES " VECTOR DENSE_TAPS DEPTH"
static const kiln_kernel forward_kernel = CONV1D_KERNEL("walk_forward", WALK_NAMES);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("walk_backward", WALK_NAMES " DFINAL BLOCKS");

/* What a walk does once must not outweigh its steps, least of all where the card is full already. */
enum { FEWEST_STEPS = 8, FEWEST_STEPS_FOR_MORE_WAVES = 128 };

/* Few long walks, in whole waves, since each leaves partial sums and repeats some steps of the next. */
static int64_t backward_steps(const kiln_call *call, const operands *of, int64_t columns, int32_t depth,
                              int32_t blocks) {
    const int64_t threads = (int64_t)call->gpu->multiprocessors * blocks * THREADS,
                  walkers = columns * of->batch;
    const int64_t waves =
        clamped(walkers * of->length / threads / FEWEST_STEPS_FOR_MORE_WAVES, 1, call->tuning[WALK_WAVES]);
    const int64_t steps = divide_up(of->length, most(waves * threads / walkers, 1)),
                  past = width_of(call) - 1;
    return round_up(most(steps, FEWEST_STEPS) + past, depth) - past;
}

kiln_status launch_walk(const kiln_call *call, const operands *of, partial_sums *sums) {
    int32_t channels = channels_for(call, call->tuning[WALK_CHANNELS]);
    channels = vector_along(tensor_at(call, X), 1, channels);
    channels = vector_along(tensor_at(call, sums ? DX : FORWARD_OUT), 1, channels);
    channels = sums ? vector_along(tensor_at(call, DOUT), 1, channels) : channels;
    const int64_t columns = of->dim / channels;
    int32_t lanes = call->tuning[WALK_LANES];
    while (lanes / 2 >= columns || (lanes > WARP && columns % lanes))
        lanes /= 2;

    /* The tuning is for 4 channels of 16 bits. Other vectors get about as many bytes in flight. */
    const int64_t vector_bytes = channels * kiln_dtype_bytes(tensor_at(call, X)->dtype);
    int32_t depth = call->tuning[WALK_DEPTH], blocks = 0;
    int64_t steps;
    if (sums) {
        depth = vector_bytes > 8    ? depth / 2
                : vector_bytes == 8 ? depth
                : vector_bytes == 4 ? depth + 2
                                    : depth * 2;
        blocks = call->tuning[WALK_BLOCKS] + (channels * width_of(call) <= 8 ? 1 : 0);
        steps = backward_steps(call, of, round_up(columns, lanes), depth, blocks);
    } else {
        steps = depth *= vector_bytes < 8 || width_of(call) > 4 ? 2 : 1;
    }

    const int64_t row_walks = divide_up(of->length, steps), column_blocks = divide_up(columns, lanes);
    const int64_t parts = divide_up(of->batch * row_walks, THREADS / lanes);
    walk_args args = {*of, NULL, divisor_of(row_walks), divisor_of(column_blocks), (int32_t)steps};
    if (sums) {
        KILN_TRY(take_partials(call, of, parts, sums));
        args.partials = sums->values;
    }
    const int32_t constants[] = {TAP_VALUES(call),
                                 channels,
                                 has_dense_taps(call, channels),
                                 depth,
                                 sums && tensor_at(call, DFINAL_STATES),
                                 blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * column_blocks}, {lanes, THREADS / lanes});
    return kiln_launch_with(call, sums ? &backward_kernel : &forward_kernel, constants, &shape, &args);
}
