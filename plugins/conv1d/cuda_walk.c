/* Launches the channel-last kernels; kernels/conv1d/walk.cuh says how they divide the work. */
#include "launch.h"

#define WALK_NAMES TAP_NAMES " VECTOR DENSE_TAPS DEPTH"
static const kiln_kernel forward_kernel = CONV1D_KERNEL("walk_forward", WALK_NAMES);
static const kiln_kernel backward_kernel = CONV1D_KERNEL("walk_backward", WALK_NAMES " DFINAL BLOCKS");

/* Below these, what a walk does once would outweigh its steps. */
enum { FEWEST_STEPS = 8, FEWEST_STEPS_TO_A_PART = 256 };

/* How long walks can be if `threads` threads are to have one each. */
static int64_t steps_to_fill(const operands *of, int64_t columns, int64_t threads) {
    return divide_up(of->length, most(threads / (columns * of->batch), 1));
}

/* Many short walks, so that the card's last wave is brief. */
static int64_t forward_steps(const kiln_call *call, const operands *of, int64_t columns, int32_t depth) {
    const int64_t filling = steps_to_fill(of, columns, call->gpu->multiprocessors * 4 * THREADS);
    return round_up(clamped(filling, FEWEST_STEPS, call->tuning[WALK_STEPS]), depth);
}

/* Few long walks, in whole waves, since each leaves partial sums and repeats some steps of the next. */
static int64_t backward_steps(const kiln_call *call, const operands *of, int64_t columns, int32_t depth,
                              int32_t blocks) {
    const int64_t wave = (int64_t)call->gpu->multiprocessors * blocks * THREADS, past = width_of(call) - 1;
    int64_t steps = steps_to_fill(of, columns, wave);
    if (steps > 2 * FEWEST_STEPS_TO_A_PART / 4)
        steps = most(steps_to_fill(of, columns, wave * call->tuning[WALK_WAVES]), FEWEST_STEPS_TO_A_PART / 4);
    return round_up(most(steps, FEWEST_STEPS) + past, depth) - past;
}

kiln_status launch_walk(const kiln_call *call, const operands *of, partial_sums *sums) {
    const int64_t bytes = kiln_dtype_bytes(tensor_at(call, X)->dtype);
    int32_t channels = channels_for(call, call->tuning[WALK_CHANNELS]);
    channels = vector_along(tensor_at(call, X), 1, channels);
    channels = vector_along(tensor_at(call, sums ? DX : FORWARD_OUT), 1, channels);
    channels = sums ? vector_along(tensor_at(call, DOUT), 1, channels) : channels;
    /* The tuned depth is for vectors of 8 bytes or less. */
    const int32_t depth = call->tuning[WALK_DEPTH] / (channels * bytes > 8 ? 2 : 1);
    const int32_t blocks = sums ? call->tuning[WALK_BLOCKS] : 0;

    const int64_t columns = of->dim / channels;
    const int64_t steps =
        sums ? backward_steps(call, of, round_up(columns, least(columns, WARP)), depth, blocks)
             : forward_steps(call, of, columns, depth);
    /* A block gives up width for more stretches where lanes would idle, or where it has too little to sum. */
    int32_t lanes = call->tuning[WALK_LANES];
    while (lanes > 1 &&
           (lanes / 2 >= columns ||
            (lanes > WARP && (columns % lanes || (sums && least(steps, of->length) * (THREADS / lanes) <
                                                              FEWEST_STEPS_TO_A_PART)))))
        lanes /= 2;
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
