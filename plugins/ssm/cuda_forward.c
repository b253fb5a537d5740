#include "plan.h"

static const kiln_kernel kernel =
    KILN_KERNEL("ssm_forward", "ssm/forward.cu", ssm_sources, NAMES_OF(SCAN_CONSTANTS));

/* Eight lanes to a channel share the most reads of B and C. A whole warp needs fewer channels to fill the
 * GPU. */
static const block_shape eight_lanes = {16, 8, 1, 4, 128, true}, whole_warp = {16, WARP, 1, 4, 168, false};

/* Channels for each multiprocessor. With fewer, segments are quicker than whole warps; with more, eight lanes
 * fill the GPU. */
enum { MIN_WARP_CHANNELS = 3, MAX_WARP_CHANNELS = 40 };

static bool suits_whole_warps(const kiln_call *call, const scan_plan *plan) {
    const int64_t channels = plan->size.sequences * plan->size.dim;
    const scan_constants *k = &plan->constants;
    /* A block of whole warps has too few channels to read a channel-last tensor in whole sectors. */
    if (k->K_U == ALONG_ROWS || k->K_DELTA == ALONG_ROWS || k->K_Z == ALONG_ROWS)
        return false;
    return (is_preparing(call) || channels >= MIN_WARP_CHANNELS * call->gpu->multiprocessors) &&
           channels <= MAX_WARP_CHANNELS * max_multiprocessors(call) &&
           2 * mean_length(plan) > whole_warp.steps * whole_warp.lanes &&
           2 * shared_bytes_with(plan, whole_warp) <= call->gpu->shared_per_block;
}

static kiln_status launch_shape(const kiln_call *call, block_shape shape, scan_plan *plan) {
    KILN_TRY(finish_plan(call, &kernel, shape, plan));
    return kiln_launch_with(call, &kernel, plan->constants.values, &plan->launch, &plan->arguments);
}

static kiln_status launch_forward(const kiln_call *call, scan_plan *plan) {
    /* With one state, memory is the limit, and it is quickest when a warp reads one row. */
    if (plan->constants.K_STATES == 1)
        return launch_shape(call, (block_shape){8, mean_length(plan) > 128 ? WARP : 8, 1, 4, 96, true}, plan);
    if (!suits_whole_warps(call, plan))
        return launch_shape(call, eight_lanes, plan);
    if (is_preparing(call))
        KILN_TRY(launch_shape(call, eight_lanes, plan));
    return launch_shape(call, whole_warp, plan);
}

kiln_status launch_forward_again(const kiln_call *call, const kiln_tensor *out, state_view checkpoints) {
    const scan_inputs in = scan_inputs_of(call);
    scan_plan plan;
    start_plan(&plan, &in);
    plan.constants.K_OUT = bind_rows(&plan, out, &plan.arguments.out);
    plan.arguments.checkpoints = checkpoints;
    return launch_forward(call, &plan);
}

kiln_status cuda_forward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const forward_args args = forward_args_of(call);
    if (!kiln_elements(args.out) && !(args.last_state && kiln_elements(args.last_state)) &&
        !(args.checkpoints && kiln_elements(args.checkpoints)))
        return KILN_OK;
    scan_plan plan;
    start_plan(&plan, &in);
    plan.constants.K_OUT_DTYPE = dtype_or_zero(args.out);
    plan.constants.K_OUT = bind_rows(&plan, args.out, &plan.arguments.out);
    plan.constants.K_Y = bind_rows(&plan, args.y, &plan.arguments.y);
    plan.arguments.last_state = states_view(args.last_state);
    plan.arguments.checkpoints = states_view(args.checkpoints);
    return launch_forward(call, &plan);
}
