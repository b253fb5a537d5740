/* The CUDA provider of delta_rule.backward. */
#include "chunks.h"

#include "common/partial_sums.h"

const kiln_tuning backward_tuning[] = {COLUMNS_TUNING, {0}};

#define GRADIENT_CONSTANTS(K) CHUNK_CONSTANTS(K) K(GROUPED)
typedef CONSTANTS_OF(GRADIENT_CONSTANTS) gradient_constants;

static const kiln_kernel refine_kernel = RULE_KERNEL("refine", "CHUNK");
static const kiln_kernel gradient_kernel = RULE_KERNEL("gradients", NAMES_OF(GRADIENT_CONSTANTS));

static gradient_constants gradient_constants_of(const chunk_plan *plan) {
    return (gradient_constants){CHUNK_VALUES(plan), .K_GROUPED = plan->in.group.value > 1};
}

/* Fills in the rest of `arguments`. Blocks that only exit cost time too, so a head gets one for each strip
 * only while multiprocessors would idle. */
static kiln_status launch_refine(const kiln_call *call, const chunk_plan *plan, refine_arguments *arguments) {
    const int64_t heads = (int64_t)plan->in.sequences * plan->in.heads.value,
                  strips = divide_up(plan->in.value_dim, STRIP);
    if (!plan->slots)
        return KILN_OK;
    arguments->lanes = (int32_t)power_of_two_from(divide_up(plan->in.key_dim, LANE_KEYS));
    KILN_TRY(acquire_scratch(call, plan->entries * strips * plan->chunk * (int64_t)sizeof(float),
                             (void **)&arguments->dg_shares));
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {heads, min64(strips, divide_up(call->gpu->multiprocessors, heads))},
                    {STRIP * arguments->lanes});
    return kiln_launch_with(call, &refine_kernel, &plan->chunk, &shape, arguments);
}

static kiln_status launch_gradients(const kiln_call *call, const chunk_plan *plan, const backward_args *args,
                                    gradient_arguments *arguments) {
    const int64_t heads = plan->in.heads.value, blocks = plan->slots * args->q->shape[HEADS];
    const int64_t partial_bytes =
        args->da_log || args->ddt_bias ? 2 * plan->entries * (int64_t)sizeof(float) : 0;
    if (plan->in.group.value > 1)
        KILN_TRY(acquire_scratch(call, blocks * 2 * plan->chunk * plan->keys * (int64_t)sizeof(float),
                                 (void **)&arguments->group_sums));
    KILN_TRY(acquire_scratch(call, partial_bytes, (void **)&arguments->gate_partials));
    if (partial_bytes && args->cu_seqlens) /* for the empty slots */
        KILN_TRY(call->host->zero(call, arguments->gate_partials, (uint64_t)partial_bytes));

    const gradient_constants constants = gradient_constants_of(plan);
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {blocks}, {plan->keys / WARP_KEYS * WARP},
                                          GRADIENT_SHARED_BYTES(plan->chunk, plan->bytes, plan->keys));
    KILN_TRY(kiln_launch_with(call, &gradient_kernel, constants.values, &shape, arguments));

    const float *partials = arguments->gate_partials;
    const partial_sum sums[] = {{args->da_log, partials, plan->slots, 2 * heads},
                                {args->ddt_bias, partials ? partials + heads : NULL, plan->slots, 2 * heads}};
    return add_partial_sums(call, KILN_F32, sums, 2);
}

kiln_status cuda_backward(const kiln_call *call) {
    const rule_args rule = rule_args_of(call);
    const backward_args args = backward_args_of(call);
    const token_view dq = token_view_of(args.dq), dk = token_view_of(args.dk), dv = token_view_of(args.dv);
    const kiln_tensor *for_tokens[MAX_CLEARED] = {args.dq, args.dk, args.dv, args.dg, args.dbeta};
    token_view dout;
    chunk_plan plan;
    prepare_arguments prepared;
    KILN_TRY(read_as_rows(call, args.dout, &dout));
    KILN_TRY(
        plan_chunks(call, &rule, dout.is_aligned && dq.is_aligned && dk.is_aligned && dv.is_aligned, &plan));
    const gradient_constants constants = gradient_constants_of(&plan);
    compile_kernels(call, &plan,
                    (kiln_variant[]){{&refine_kernel, &plan.chunk}, {&gradient_kernel, constants.values}});
    KILN_TRY(clear_unused_tokens(call, &rule, for_tokens, MAX_CLEARED));
    KILN_TRY(launch_prepare(call, &plan, true, &prepared));

    const int64_t state_bytes = plan.entries * round_up(plan.in.value_dim, 16) * plan.keys * plan.bytes;
    sweep_job forward = {.input = plan.in.v,
                         .first = state_view_of(&rule, args.initial_state),
                         .records = prepared.forward_records};
    sweep_job reverse = {.input = dout,
                         .output = dv,
                         .first = state_view_of(&rule, args.dfinal_state),
                         .last = state_view_of(&rule, args.dinitial_state),
                         .records = prepared.reverse_records};
    KILN_TRY(acquire_rows(call, args.v, &forward.output));
    KILN_TRY(acquire_scratch(call, state_bytes, &forward.states));
    KILN_TRY(acquire_scratch(call, state_bytes, &reverse.states));
    if (plan.slots || args.dinitial_state)
        KILN_TRY(launch_sweep(call, &plan, &forward, &reverse));
    refine_arguments refined = {.in = plan.in,
                                .dout = dout,
                                .dv = dv,
                                .initial = forward.first,
                                .dfinal = reverse.first,
                                .marks = prepared.marks};
    KILN_TRY(launch_refine(call, &plan, &refined));

    gradient_arguments arguments = {.in = plan.in,
                                    .dout = dout,
                                    .errors = forward.output,
                                    .dq = dq,
                                    .dk = dk,
                                    .dv = dv,
                                    .dg = token_view_of(args.dg),
                                    .dbeta = token_view_of(args.dbeta),
                                    .token_factors = prepared.token_factors,
                                    .states = forward.states,
                                    .dstates = reverse.states,
                                    .marks = prepared.marks,
                                    .dg_shares = refined.dg_shares,
                                    .key_heads = divisor_of(args.q->shape[HEADS])};
    return launch_gradients(call, &plan, &args, &arguments);
}
