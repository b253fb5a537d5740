/* The CUDA providers that work in chunks. kernels/delta_rule/chunks.cuh has the formulas. */
#include "launch.h"

#include "common/partial_sums.h"

enum {
    TUNED_WARPS,
    TUNED_STAGES,
    TUNED_RECURRENT_LENGTH,
    TUNED_WARP_KEYS = TUNED_RECURRENT_LENGTH,
    TUNED_MIN_BLOCKS
};

#define SWEEP_TUNING                                                                                         \
    KILN_TUNING("warps", 0, "0 1 2 4 8", "Warps in a block of the sweep; 0 chooses by the number of heads"), \
        KILN_TUNING("stages", 3, "2 3 4", "The most chunks that the sweep holds in shared memory")

const kiln_tuning forward_tuning[] = {SWEEP_TUNING,
                                      KILN_TUNING("recurrent_length", 8, "0 4 8 16 32",
                                                  "Up to this length, the recurrent kernel does the work"),
                                      {0}};
const kiln_tuning backward_tuning[] = {
    SWEEP_TUNING,
    KILN_TUNING("warp_keys", 16, "16 32", "The fewest key channels that a warp differentiates"),
    KILN_TUNING("min_blocks", 1, "1 2", "Blocks of the gradients' kernel that share a multiprocessor"),
    {0}};

#define CHUNK_CONSTANTS(K)                                                                                   \
    K(DTYPE)                                                                                                 \
    K(CHUNK)                                                                                                 \
    K(KEYS)                                                                                                  \
    K(ALIGNED)                                                                                               \
    K(TERMS)
#define SWEEP_CONSTANTS(K)                                                                                   \
    CHUNK_CONSTANTS(K) K(WARPS)                                                                              \
    K(STAGES)                                                                                                \
    K(BACKWARD)
#define GRADIENT_CONSTANTS(K)                                                                                \
    CHUNK_CONSTANTS(K) K(WARP_KEYS)                                                                          \
    K(MIN_BLOCKS)                                                                                            \
    K(GROUPED)
typedef CONSTANTS_OF(CHUNK_CONSTANTS) chunk_constants;
typedef CONSTANTS_OF(SWEEP_CONSTANTS) sweep_constants;
typedef CONSTANTS_OF(GRADIENT_CONSTANTS) gradient_constants;

#define CHUNK_VALUES(plan)                                                                                   \
    .K_DTYPE = (plan)->in.q.dtype, .K_CHUNK = (plan)->chunk, .K_KEYS = (plan)->keys,                         \
    .K_TERMS = (plan)->terms, .K_ALIGNED = (plan)->is_aligned

static const kiln_kernel prepare_kernel = RULE_KERNEL("prepare", NAMES_OF(CHUNK_CONSTANTS));
static const kiln_kernel sweep_kernel = RULE_KERNEL("sweep", NAMES_OF(SWEEP_CONSTANTS));
static const kiln_kernel gradient_kernel = RULE_KERNEL("gradients", NAMES_OF(GRADIENT_CONSTANTS));

enum { MAX_WARPS = 8, GEFORCE_SHARED_BYTES = 99 * 1024, TOKEN_FACTOR_BYTES = 16 };

typedef struct chunk_plan {
    rule_inputs in;
    int32_t chunk, keys, terms, bytes; /* the last is an element's size */
    int32_t shared_limit;
    bool is_aligned;
    int64_t slots, entries; /* an entry is a slot of one head */
} chunk_plan;

/* `tiled` are the tensors besides q, k and v that move in tiles. */
static chunk_plan plan_chunks(const kiln_call *call, const rule_args *rule, const kiln_tensor *const *tiled,
                              int32_t count) {
    chunk_plan plan = {.in = inputs_of(rule),
                       .keys = (int32_t)round_up(rule->q->shape[CHANNELS], 32),
                       .terms = rule->q->dtype == KILN_BF16 ? 2 : 1,
                       .bytes = (int32_t)kiln_dtype_bytes(rule->q->dtype),
                       .shared_limit = (int32_t)min64(call->gpu->shared_per_block, GEFORCE_SHARED_BYTES)};
    plan.chunk = GRADIENT_SHARED_BYTES(32, plan.bytes, plan.terms, plan.keys) <= plan.shared_limit ? 32 : 16;
    const int64_t length = plan.in.length, sequences = plan.in.sequences,
                  chunks = divide_up(length, plan.chunk);
    plan.in.chunks = divisor_of(chunks);
    plan.slots = rule->cu_seqlens && sequences ? length / plan.chunk + sequences : sequences * chunks;
    plan.entries = plan.slots * plan.in.heads.value;
    plan.is_aligned = plan.in.q.is_aligned && plan.in.k.is_aligned && plan.in.v.is_aligned;
    for (int32_t i = 0; i < count; i++)
        plan.is_aligned = plan.is_aligned && token_view_of(tiled[i]).is_aligned;
    return plan;
}

static kiln_status take_scratch(const kiln_call *call, int64_t bytes, void **memory) {
    *memory = NULL;
    return bytes ? call->host->scratch(call, (uint64_t)bytes, memory) : KILN_OK;
}

static kiln_status launch_prepare(const kiln_call *call, const chunk_plan *plan, bool is_backward,
                                  prepare_arguments *arguments) {
    const int64_t record_bytes = plan->entries * RECORD_BYTES(plan->chunk, plan->bytes, plan->terms);
    *arguments = (prepare_arguments){.in = plan->in};
    KILN_TRY(take_scratch(call, record_bytes, &arguments->forward_records));
    if (is_backward) {
        KILN_TRY(take_scratch(call, record_bytes, &arguments->reverse_records));
        KILN_TRY(take_scratch(call, plan->entries * WARP * TOKEN_FACTOR_BYTES, &arguments->token_factors));
    }
    const chunk_constants constants = {CHUNK_VALUES(plan)};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {plan->entries}, {WARP},
                                          PREPARE_SHARED_BYTES(plan->chunk, plan->bytes, plan->keys));
    return kiln_launch_with(call, &prepare_kernel, constants.values, &shape, arguments);
}

/* Larger blocks read q and k fewer times, but a few long sequences must still reach every multiprocessor. A
 * cached kernel may not depend on their number, so the shared memory tells a data-center GPU from a GeForce.
 */
static int32_t choose_warps(const kiln_call *call, const chunk_plan *plan, int32_t walks) {
    const int64_t wanted_blocks = call->gpu->shared_per_block > GEFORCE_SHARED_BYTES ? 96 : 32;
    const int64_t tiles = divide_up(plan->in.value_dim, 16),
                  heads = (int64_t)walks * plan->in.sequences * plan->in.heads.value;
    int32_t warps = MAX_WARPS;
    while (warps > 2 &&
           (round_up(tiles, warps) - tiles >= warps / 2 || heads * divide_up(tiles, warps) < wanted_blocks))
        warps /= 2;
    return warps;
}

static int32_t sweep_shared_bytes(const chunk_plan *plan, int32_t warps, int32_t stages) {
    return SWEEP_SHARED_BYTES(plan->chunk, plan->bytes, plan->terms, plan->keys, warps, stages);
}

/* `reverse` is NULL in the forward pass. */
static kiln_status launch_sweep(const kiln_call *call, const chunk_plan *plan, const sweep_job *forward,
                                const sweep_job *reverse) {
    const int32_t walks = reverse ? 2 : 1;
    int32_t warps = call->tuning[TUNED_WARPS] ? call->tuning[TUNED_WARPS] : choose_warps(call, plan, walks);
    int32_t stages = call->tuning[TUNED_STAGES];
    while (warps > 1 && sweep_shared_bytes(plan, warps, 1) > plan->shared_limit)
        warps /= 2;
    while (stages > 1 && sweep_shared_bytes(plan, warps, stages) > plan->shared_limit)
        stages--;
    const int64_t column_blocks = divide_up(plan->in.value_dim, 16 * warps);
    const sweep_arguments arguments = {plan->in, *forward, reverse ? *reverse : *forward,
                                       divisor_of(column_blocks)};
    const sweep_constants constants = {CHUNK_VALUES(plan), .K_WARPS = warps, .K_STAGES = stages,
                                       .K_BACKWARD = reverse != NULL};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {column_blocks * plan->in.heads.value * plan->in.sequences, walks},
                    {warps * WARP}, sweep_shared_bytes(plan, warps, stages));
    return kiln_launch_with(call, &sweep_kernel, constants.values, &shape, &arguments);
}

kiln_status cuda_forward(const kiln_call *call) {
    const rule_args rule = rule_args_of(call);
    const forward_args args = forward_args_of(call);
    if (args.q->shape[LENGTH] <= call->tuning[TUNED_RECURRENT_LENGTH])
        return launch_recurrent(call, NULL, NULL, USUAL_RECURRENT_COLUMNS);
    const chunk_plan plan = plan_chunks(call, &rule, &args.out, 1);
    prepare_arguments prepared;
    KILN_TRY(clear_unused_tokens(call, &rule, &args.out, 1));
    KILN_TRY(launch_prepare(call, &plan, false, &prepared));
    const sweep_job job = {plan.in.v,
                           token_view_of(args.out),
                           state_view_of(&rule, args.initial_state),
                           state_view_of(&rule, args.final_state),
                           prepared.forward_records,
                           NULL};
    return launch_sweep(call, &plan, &job, NULL);
}

/* Scratch in the shape of v. */
static kiln_status take_errors(const kiln_call *call, const chunk_plan *plan, int64_t batch,
                               token_view *errors) {
    const int64_t head = plan->in.value_dim, token = head * plan->in.heads.value,
                  row = token * plan->in.length;
    *errors = (token_view){NULL, row, token, head, 1, plan->in.v.dtype, head * plan->bytes % 16 == 0};
    return take_scratch(call, batch * row * plan->bytes, &errors->data);
}

static kiln_status launch_gradients(const kiln_call *call, const chunk_plan *plan, const backward_args *args,
                                    gradient_arguments *arguments) {
    const int64_t heads = plan->in.heads.value, blocks = plan->slots * args->q->shape[HEADS];
    const int64_t partial_bytes =
        args->da_log || args->ddt_bias ? 2 * plan->entries * (int64_t)sizeof(float) : 0;
    if (plan->in.group.value > 1)
        KILN_TRY(take_scratch(call, blocks * 2 * plan->chunk * plan->keys * (int64_t)sizeof(float),
                              (void **)&arguments->group_sums));
    KILN_TRY(take_scratch(call, partial_bytes, (void **)&arguments->gate_partials));
    if (partial_bytes && args->cu_seqlens) /* for the empty slots */
        KILN_TRY(call->host->zero(call, arguments->gate_partials, (uint64_t)partial_bytes));

    const int32_t warp_keys = plan->keys > 16 * MAX_WARPS ? 32 : call->tuning[TUNED_WARP_KEYS];
    const gradient_constants constants = {
        CHUNK_VALUES(plan), .K_WARP_KEYS = warp_keys, .K_GROUPED = plan->in.group.value > 1,
        .K_MIN_BLOCKS = plan->keys > 128 || plan->bytes > 2 || call->gpu->architecture < 80
                            ? 1
                            : call->tuning[TUNED_MIN_BLOCKS]};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {blocks}, {plan->keys / warp_keys * WARP},
                    GRADIENT_SHARED_BYTES(plan->chunk, plan->bytes, plan->terms, plan->keys));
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
    KILN_TRY(take_errors(call, &plan, args.v->shape[BATCH], &forward.output));
    KILN_TRY(take_scratch(call, state_bytes, &forward.states));
    KILN_TRY(take_scratch(call, state_bytes, &reverse.states));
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
