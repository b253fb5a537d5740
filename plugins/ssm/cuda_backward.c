#include "plan.h"

#include "common/partial_sums.h"

static const kiln_kernel kernel =
    KILN_KERNEL("ssm_backward", "ssm/backward.cu", ssm_sources, NAMES_OF(SCAN_CONSTANTS));

/* A sequence of one chunk starts from its initial state, and needs none. The forward scan's result goes to
 * du, which is written later, so that it can use the kernel that is compiled already. */
static kiln_status recompute_checkpoints(const kiln_call *call, const kiln_tensor *du, scan_plan *plan) {
    const scan_sizes size = plan->size;
    if (size.length <= CHECKPOINT_STEPS || !size.states)
        return KILN_OK;
    const int64_t chunk = size.dim * size.states;
    float *memory = NULL;
    KILN_TRY(acquire_floats(call, size.batch * size.chunks * chunk, &memory));
    plan->arguments.checkpoints = (state_view){memory, size.chunks * chunk, size.states, chunk, 1, KILN_F32};
    return launch_forward_again(call, du, plan->arguments.checkpoints);
}

/* Channels that share delta each write their own gradient, to (sharers, batch, delta_dim, length). */
static kiln_status bind_shared_ddelta(const kiln_call *call, scan_plan *plan) {
    const scan_sizes size = plan->size;
    float *memory = NULL;
    KILN_TRY(acquire_floats(call, size.batch * size.dim * size.length, &memory));
    const int64_t rows = size.delta_dim * size.length;
    plan->arguments.ddelta = (rows_view){
        .data = memory, .batch = rows, .row = size.length, .step = 1, .sharer = size.batch * rows};
    plan->constants.K_DDELTA = plan->has_whole_vectors ? VECTORS : ALONG_TIME;
    return KILN_OK;
}

static kiln_status launch_backward(const kiln_call *call, const backward_args *args, scan_plan *plan) {
    scan_arguments *a = &plan->arguments;
    scan_constants *k = &plan->constants;
    k->K_BACKWARDS = true;
    k->K_OUT_DTYPE = dtype_or_zero(args->dout);
    k->K_DOUT = bind_rows(plan, args->dout, &a->dout);
    k->K_DU = bind_rows(plan, args->du, &a->du);
    k->K_DDELTA = bind_rows(plan, args->ddelta, &a->ddelta);
    k->K_DZ = bind_rows(plan, args->dz, &a->dz);
    k->K_OUT = bind_rows(plan, args->out, &a->out);
    a->dlast_state = states_view(args->dlast_state);
    a->dinitial_state = states_view(args->dinitial_state);
    a->checkpoints = states_view(args->checkpoints);
    if (k->K_SHARED_DELTA)
        KILN_TRY(bind_shared_ddelta(call, plan));
    if (!args->checkpoints)
        KILN_TRY(recompute_checkpoints(call, args->du, plan));

    KILN_TRY(finish_plan(call, &kernel, (block_shape){8, 8, 2, 4, 255, true}, plan));

    const int64_t rows = plan->size.sequences * a->segments.value * a->dim,
                  weights = a->group_blocks.value * kiln_elements(args->b);
    KILN_TRY(acquire_floats(call, rows * a->states, &a->dA_partials));
    KILN_TRY(acquire_floats(call, rows, &a->dD_partials));
    KILN_TRY(acquire_floats(call, rows, &a->dbias_partials));
    KILN_TRY(acquire_floats(call, 2 * weights, &a->dB_partials));
    a->dC_partials = a->dB_partials ? a->dB_partials + weights : NULL;
    return kiln_launch_with(call, &kernel, k->values, &plan->launch, a);
}

kiln_status cuda_backward(const kiln_call *call) {
    const scan_inputs in = scan_inputs_of(call);
    const backward_args args = backward_args_of(call);
    scan_plan plan;
    start_plan(&plan, &in);
    /* Without the kernel there are no segments or blocks, and so every sum is zero. */
    if (kiln_elements(args.u) || (args.dinitial_state && kiln_elements(args.dinitial_state)))
        KILN_TRY(launch_backward(call, &args, &plan));
    const scan_arguments *a = &plan.arguments;
    const int64_t segments = plan.size.sequences * a->segments.value, sharers = a->delta_sharers.value;
    const partial_sum sums[] = {{args.db, a->dB_partials, a->group_blocks.value, 0},
                                {args.dc, a->dC_partials, a->group_blocks.value, 0},
                                {args.da, a->dA_partials, segments, 0},
                                {args.dd, a->dD_partials, segments, 0},
                                {args.ddelta_bias, a->dbias_partials, segments * sharers, 0},
                                {sharers > 1 ? args.ddelta : NULL, a->ddelta.data, sharers, 0}};
    return add_partial_sums(call, KILN_F32, sums, sizeof sums / sizeof *sums);
}
