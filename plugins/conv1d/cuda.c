/* The CUDA providers of forward and backward: the kernel for the layout, then those that finish up. */
#include "launch.h"

#include "common/partial_sums.h"

#include <stdlib.h>

#define ROW_DEPTH_DOC "Channel-first: vectors that a thread loads before it uses one"
#define ROW_ROUNDS_DOC "Channel-first: the most rounds of such loads that one warp makes"
#define WALK_CHANNELS_DOC "Channel-last: the most channels that a thread owns"
#define WALK_DEPTH_DOC "Channel-last: steps that a thread loads at a time"
#define WALK_LANES_DOC "Channel-last: the most threads of a block that lie along the channels"

const kiln_tuning forward_tuning[] = {
    [ROW_DEPTH] = KILN_TUNING("row_depth", 2, "1 2 4", ROW_DEPTH_DOC),
    [ROW_ROUNDS] = KILN_TUNING("row_rounds", 1, "1 2 4 8", ROW_ROUNDS_DOC),
    [WALK_CHANNELS] = KILN_TUNING("walk_channels", 4, "2 4 8", WALK_CHANNELS_DOC),
    [WALK_DEPTH] = KILN_TUNING("walk_depth", 8, "4 8 12 16", WALK_DEPTH_DOC),
    [WALK_LANES] = KILN_TUNING("walk_lanes", 128, "32 64 128", WALK_LANES_DOC),
    {0}};

const kiln_tuning backward_tuning[] = {
    [ROW_DEPTH] = KILN_TUNING("row_depth", 2, "1 2 4", ROW_DEPTH_DOC),
    [ROW_ROUNDS] = KILN_TUNING("row_rounds", 2, "1 2 4 8", ROW_ROUNDS_DOC),
    [WALK_CHANNELS] = KILN_TUNING("walk_channels", 4, "2 4", WALK_CHANNELS_DOC),
    [WALK_DEPTH] = KILN_TUNING("walk_depth", 6, "4 6 8", WALK_DEPTH_DOC),
    [WALK_LANES] = KILN_TUNING("walk_lanes", 32, "32 64 128", WALK_LANES_DOC),
    [WALK_WAVES] =
        KILN_TUNING("walk_waves", 2, "1 2 4 8", "Channel-last: the most times that the walks fill the card"),
    [WALK_BLOCKS] = KILN_TUNING("walk_blocks", 3, "2 3 4",
                                "Channel-last: blocks to a multiprocessor, which bounds the registers"),
    [STAGED_VECTORS] =
        KILN_TUNING("staged_vectors", 12, "8 12 16 24",
                    "Short ragged rows, and mixed layouts: vectors of x that a thread moves in all"),
    {0}};

static const kiln_kernel states_kernel = CONV1D_KERNEL("states", TAP_NAMES " BACKWARD");

static operands operands_of(const kiln_call *call, int32_t written) {
    const kiln_tensor *x = tensor_at(call, X);
    return (operands){.x = view_of(x),
                      .weight = view_by(tensor_at(call, WEIGHT), -1, 0, 1),
                      .bias = view_by(tensor_at(call, BIAS), -1, 0, -1),
                      .ids = view_by(tensor_at(call, SEQ_IDX), 0, -1, 1),
                      .initial = view_of(tensor_at(call, INITIAL_STATES)),
                      .out = view_of(tensor_at(call, written)),
                      .batch = (int32_t)x->shape[0],
                      .dim = (int32_t)x->shape[1],
                      .length = (int32_t)x->shape[2]};
}

static kiln_status launch_layout(const kiln_call *call, const operands *of, partial_sums *sums) {
    if (!of->batch || !of->dim || !of->length)
        return KILN_OK;
    if (suits_slabs(call, of, sums))
        return launch_slabs(call, of, sums);
    if (sums && suits_tiles(call, of))
        return launch_tiles(call, of, sums);
    const bool is_channel_last =
        of->dim > 1 && (of->length == 1 || (of->x.step != 1 && llabs(of->x.channel) < llabs(of->x.step)));
    return is_channel_last ? launch_walk(call, of, sums) : launch_rows(call, of, sums);
}

static kiln_status launch_states(const kiln_call *call, const operands *of, const kiln_tensor *states,
                                 bool is_backward) {
    if (!states || !kiln_elements(states))
        return KILN_OK;
    operands args = *of;
    args.out = view_of(states);
    const int32_t constants[] = {TAP_VALUES(call), is_backward};
    const kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY, {divide_up(of->dim, THREADS), min64(of->batch, MAX_GRID_Y)}, {THREADS});
    return kiln_launch_with(call, &states_kernel, constants, &shape, &args);
}

static kiln_status finish_tap_gradients(const kiln_call *call, int64_t dim, partial_sums sums) {
    const int64_t weights = dim * width_of(call), pitch = weights + dim;
    const partial_sum both[] = {
        {tensor_at(call, DWEIGHT), sums.values, sums.parts, pitch},
        {tensor_at(call, DBIAS), sums.values ? sums.values + weights : NULL, sums.parts, pitch}};
    return add_partial_sums(call, KILN_F32, both, 2);
}

kiln_status cuda_forward(const kiln_call *call) {
    const operands of = operands_of(call, FORWARD_OUT);
    KILN_TRY(launch_layout(call, &of, NULL));
    return launch_states(call, &of, tensor_at(call, FINAL_STATES), false);
}

kiln_status cuda_backward(const kiln_call *call) {
    operands of = operands_of(call, DX);
    partial_sums sums = {0};
    of.dout = view_of(tensor_at(call, DOUT));
    of.dfinal = view_of(tensor_at(call, DFINAL_STATES));
    KILN_TRY(launch_layout(call, &of, &sums));
    KILN_TRY(finish_tap_gradients(call, of.dim, sums));
    return launch_states(call, &of, tensor_at(call, DINITIAL_STATES), true);
}
