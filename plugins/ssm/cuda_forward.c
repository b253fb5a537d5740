#include "plan.h"

static const kiln_kernel kernel =
    KILN_KERNEL("ssm_forward", "ssm/forward.cu", ssm_sources, NAMES_OF(SCAN_CONSTANTS));

static kiln_status launch_forward(const kiln_call *call, scan_plan *plan) {
    scan_constants *k = &plan->constants;

    KILN_TRY(finish_plan(call, &kernel, (block_shape){16, 8, 1, 4, 168, 1, 1}, plan));
    return kiln_launch_with(call, &kernel, k->values, &plan->launch, &plan->arguments);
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
