/* The CUDA providers of forward and backward: the kernel for the layout, then those that finish up. */
#include "launch.h"

#include "common/partial_sums.h"

#include <stdlib.h>

#define FIRST_DEPTH_DOC "Channel-first: vectors that a thread loads before it uses one"
#define FIRST_ROUNDS_DOC "Channel-first: the most rounds of such loads that one warp makes"
#define LAST_CHANNELS_DOC "Channel-last: the most channels that a thread owns"
#define LAST_DEPTH_DOC "Channel-last: steps that a thread loads at a time"
#define LAST_LANES_DOC "Channel-last: the most threads of a block that lie along the channels"

const kiln_tuning forward_tuning[] = {
    [FIRST_DEPTH] = KILN_TUNING("row_depth", 2, "1 2 4", FIRST_DEPTH_DOC),
    [FIRST_ROUNDS] = KILN_TUNING("row_rounds", 1, "1 2 4 8", FIRST_ROUNDS_DOC),
    [LAST_CHANNELS] = KILN_TUNING("walk_channels", 4, "2 4 8", LAST_CHANNELS_DOC),
    [LAST_DEPTH] = KILN_TUNING("walk_depth", 8, "4 8 12 16", LAST_DEPTH_DOC),
    [LAST_LANES] = KILN_TUNING("walk_lanes", 128, "32 64 128", LAST_LANES_DOC),
    {0}};

const kiln_tuning backward_tuning[] = {
    [FIRST_DEPTH] = KILN_TUNING("row_depth", 2, "1 2 4", FIRST_DEPTH_DOC),
    [FIRST_ROUNDS] = KILN_TUNING("row_rounds", 2, "1 2 4 8", FIRST_ROUNDS_DOC),
    [LAST_CHANNELS] = KILN_TUNING("walk_channels", 4, "2 4", LAST_CHANNELS_DOC),
    [LAST_DEPTH] = KILN_TUNING("walk_depth", 6, "4 6 8", LAST_DEPTH_DOC),
    [LAST_LANES] = KILN_TUNING("walk_lanes", 32, "32 64 128", LAST_LANES_DOC),
    [LAST_WAVES] =
        KILN_TUNING("walk_waves", 2, "1 2 4 8", "Channel-last: the largest grid, in waves of blocks"),
    [LAST_BLOCKS] = KILN_TUNING("walk_blocks", 3, "2 3 4",
                                "Channel-last: blocks to a multiprocessor, which bounds the registers"),
    [STAGED_VECTORS] =
        KILN_TUNING("staged_vectors", 12, "8 12 16 24",
                    "Short ragged rows, and mixed layouts: vectors of x that a thread moves in all"),
    {0}};

#define STATES_CONSTANTS(K) TAP_CONSTANTS(K) K(BACKWARD)
typedef CONSTANTS_OF(STATES_CONSTANTS) states_constants;

static const kiln_kernel states_kernel = CONV1D_KERNEL("states", STATES_CONSTANTS);

static conv_job job_of(const kiln_call *call, const kiln_tensor *out) {
    const sequence_args args = sequence_args_of(call);
    return (conv_job){call,       args.x,           args.weight, args.bias, args.seq_idx, args.initial_states,
                      .out = out, .silu = args.silu};
}

/* A single step's stride addresses nothing, but it shows the layout of the longer calls around this one,
 * whose kernel is compiled already. The stride is read from `layout`. */
static view sequence_view(const kiln_tensor *tensor, const kiln_tensor *layout) {
    view result = view_of(tensor);
    if (tensor && tensor->shape[2] == 1 && kiln_stride(layout, 2) == 1 && !has_many_rows(tensor))
        result.step = 1;
    return result;
}

static operands operands_of(const conv_job *job) {
    return (operands){.x = sequence_view(job->x, job->x),
                      .weight = view_by(job->weight, -1, 0, 1),
                      .bias = view_by(job->bias, -1, 0, -1),
                      .ids = view_by(job->seq_idx, 0, -1, 1),
                      .initial = view_of(job->initial_states),
                      .dout = sequence_view(job->dout, job->dout),
                      .dfinal = view_of(job->dfinal_states),
                      .out = sequence_view(job->out, job->x),
                      .batch = (int32_t)job->x->shape[0],
                      .dim = (int32_t)job->x->shape[1],
                      .length = (int32_t)job->x->shape[2]};
}

static kiln_status launch_layout(const conv_job *job, const operands *conv, tap_partials *sums) {
    if (!conv->batch || !conv->dim || !conv->length)
        return KILN_OK;
    if (suits_short_rows(job, conv))
        return launch_short_rows(job, conv, sums);
    if (sums && suits_mixed_layout(job, conv))
        return launch_mixed_layout(job, conv, sums);
    const bool is_channel_last = conv->dim > 1 && conv->x.step != 1 &&
                                 (conv->length == 1 || llabs(conv->x.channel) < llabs(conv->x.step));
    return is_channel_last ? launch_channel_last(job, conv, sums) : launch_channel_first(job, conv, sums);
}

static kiln_status launch_states(const conv_job *job, const operands *conv, const kiln_tensor *states) {
    if (!states || !kiln_elements(states))
        return KILN_OK;
    operands arguments = *conv;
    arguments.out = view_of(states);
    const states_constants constants = {TAP_VALUES(job), .K_BACKWARD = job->dout != NULL};
    const kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY, {divide_up(conv->dim, THREADS), min64(conv->batch, MAX_GRID_Y)}, {THREADS});
    return kiln_launch_with(job->call, &states_kernel, constants.values, &shape, &arguments);
}

static kiln_status finish_tap_gradients(const kiln_call *call, const backward_args *args, tap_partials sums) {
    const int64_t weights = kiln_elements(args->weight), pitch = weights + args->weight->shape[0];
    const partial_sum both[] = {{args->dweight, sums.values, sums.parts, pitch},
                                {args->dbias, sums.values ? sums.values + weights : NULL, sums.parts, pitch}};
    return add_partial_sums(call, KILN_F32, both, 2);
}

kiln_status cuda_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const conv_job job = job_of(call, args.out);
    const operands conv = operands_of(&job);
    KILN_TRY(launch_layout(&job, &conv, NULL));
    return launch_states(&job, &conv, args.final_states);
}

kiln_status cuda_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    conv_job job = job_of(call, args.dx);
    job.dout = args.dout;
    job.dfinal_states = args.dfinal_states;
    const operands conv = operands_of(&job);
    tap_partials sums = {0};
    KILN_TRY(launch_layout(&job, &conv, &sums));
    KILN_TRY(finish_tap_gradients(call, &args, sums));
    return launch_states(&job, &conv, args.dinitial_states);
}
