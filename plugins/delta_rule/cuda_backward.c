/* The CUDA provider of delta_rule.backward. */
#include "chunks.h"

#include "common/partial_sums.h"

const kiln_tuning backward_tuning[] = {COLUMNS_TUNING, {0}};

#define GRADIENT_CONSTANTS(K) CHUNK_CONSTANTS(K) K(GROUPED)
typedef CONSTANTS_OF(GRADIENT_CONSTANTS) gradient_constants;

static const kiln_kernel gradient_kernel = RULE_KERNEL("gradients", NAMES_OF(GRADIENT_CONSTANTS));

/* Scratch in the shape of v. */
static kiln_status acquire_errors(const kiln_call *call, const chunk_plan *plan, int64_t batch,
                                  token_view *errors) {
    const int64_t head = plan->in.value_dim, token = head * plan->in.heads.value,
                  row = token * plan->in.length;
    *errors = (token_view){NULL, row, token, head, 1, plan->in.v.dtype, head * plan->bytes % 16 == 0};
    return acquire_scratch(call, batch * row * plan->bytes, &errors->data);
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

    const gradient_constants constants = {CHUNK_VALUES(plan), .K_GROUPED = plan->in.group.value > 1};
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
    const kiln_tensor *tiled[] = {args.dout, args.dq, args.dk, args.dv};
    const chunk_plan plan = plan_chunks(call, &rule, tiled, 4);
    const kiln_tensor *for_tokens[MAX_CLEARED] = {args.dq, args.dk, args.dv, args.dg, args.dbeta};
    prepare_arguments prepared;
    KILN_TRY(clear_unused_tokens(call, &rule, for_tokens, MAX_CLEARED));
    KILN_TRY(launch_prepare(call, &plan, true, &prepared));

    const int64_t state_bytes = plan.entries * round_up(plan.in.value_dim, 16) * plan.keys * plan.bytes;
    sweep_job forward = {.input = plan.in.v,
                         .first = state_view_of(&rule, args.initial_state),
                         .records = prepared.forward_records};
    sweep_job reverse = {.input = token_view_of(args.dout),
                         .output = token_view_of(args.dv),
                         .first = state_view_of(&rule, args.dfinal_state),
                         .last = state_view_of(&rule, args.dinitial_state),
                         .records = prepared.reverse_records};
    KILN_TRY(acquire_errors(call, &plan, args.v->shape[BATCH], &forward.output));
    KILN_TRY(acquire_scratch(call, state_bytes, &forward.states));
    KILN_TRY(acquire_scratch(call, state_bytes, &reverse.states));
    if (plan.slots || args.dinitial_state)
        KILN_TRY(launch_sweep(call, &plan, &forward, &reverse));

    gradient_arguments arguments = {.in = plan.in,
                                    .dout = reverse.input,
                                    .errors = forward.output,
                                    .dq = token_view_of(args.dq),
                                    .dk = token_view_of(args.dk),
                                    .dv = reverse.output,
                                    .dg = token_view_of(args.dg),
                                    .dbeta = token_view_of(args.dbeta),
                                    .token_factors = prepared.token_factors,
                                    .states = forward.states,
                                    .dstates = reverse.states,
                                    .key_heads = divisor_of(args.q->shape[HEADS])};
    return launch_gradients(call, &plan, &args, &arguments);
}
