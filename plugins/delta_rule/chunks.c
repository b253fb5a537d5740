#include "chunks.h"

#include "common/copy.h"

#define SWEEP_CONSTANTS(K)                                                                                   \
    CHUNK_CONSTANTS(K)                                                                                       \
    K(STAGES)                                                                                                \
    K(BACKWARD)
typedef CONSTANTS_OF(CHUNK_CONSTANTS) chunk_constants;
typedef CONSTANTS_OF(SWEEP_CONSTANTS) sweep_constants;

static const kiln_kernel prepare_kernel = RULE_KERNEL("prepare", NAMES_OF(CHUNK_CONSTANTS));
static const kiln_kernel sweep_kernel = RULE_KERNEL("sweep", NAMES_OF(SWEEP_CONSTANTS));

enum { GEFORCE_SHARED_BYTES = 99 * 1024, TOKEN_FACTOR_BYTES = 16, MAX_STAGES = 3 };

kiln_status acquire_scratch(const kiln_call *call, int64_t bytes, void **memory) {
    *memory = NULL;
    return bytes ? call->host->scratch(call, (uint64_t)bytes, memory) : KILN_OK;
}

kiln_status acquire_rows(const kiln_call *call, const kiln_tensor *like, token_view *rows) {
    const int64_t *shape = like->shape, bytes = kiln_dtype_bytes(like->dtype);
    const int64_t head = shape[CHANNELS], token = head * shape[HEADS], batch = token * shape[LENGTH];
    *rows = (token_view){NULL, batch, token, head, 1, (int32_t)like->dtype, head * bytes % 16 == 0};
    return acquire_scratch(call, shape[BATCH] * batch * bytes, &rows->data);
}

kiln_status read_as_rows(const kiln_call *call, const kiln_tensor *input, token_view *rows) {
    *rows = token_view_of(input);
    if (rows->channel == 1 || input->shape[CHANNELS] == 1)
        return KILN_OK;
    KILN_TRY(acquire_rows(call, input, rows));
    const view copy = {rows->data, {rows->batch, rows->token, rows->head, 1}, rows->dtype};
    return copy_floats(call, view_of(input), copy, input->shape, input->shape[CHANNELS]);
}

kiln_status plan_chunks(const kiln_call *call, const rule_args *rule, bool are_others_aligned,
                        chunk_plan *plan) {
    *plan = (chunk_plan){.in = inputs_of(rule),
                         .keys = (int32_t)round_up(rule->q->shape[CHANNELS], 32),
                         .terms = rule->q->dtype == KILN_BF16 ? 2 : 1,
                         .bytes = (int32_t)kiln_dtype_bytes(rule->q->dtype),
                         .shared_limit = (int32_t)min64(call->gpu->shared_per_block, GEFORCE_SHARED_BYTES)};
    rule_inputs *in = &plan->in;
    const int64_t shared_bytes = max64(STAGE_BYTES(32, plan->bytes, plan->terms, plan->keys),
                                       GRADIENT_SHARED_BYTES(32, plan->bytes, plan->keys));
    plan->chunk = shared_bytes <= plan->shared_limit ? 32 : 16;
    const int64_t length = in->length, sequences = in->sequences, chunks = divide_up(length, plan->chunk);
    in->chunks = divisor_of(chunks);
    plan->slots = rule->cu_seqlens && sequences ? length / plan->chunk + sequences : sequences * chunks;
    plan->entries = plan->slots * in->heads.value;
    KILN_TRY(read_as_rows(call, rule->q, &in->q));
    KILN_TRY(read_as_rows(call, rule->k, &in->k));
    KILN_TRY(read_as_rows(call, rule->v, &in->v));
    plan->is_aligned = are_others_aligned && in->q.is_aligned && in->k.is_aligned && in->v.is_aligned;
    return KILN_OK;
}

static int32_t stage_bytes(const chunk_plan *plan) {
    return STAGE_BYTES(plan->chunk, plan->bytes, plan->terms, plan->keys);
}

static sweep_constants sweep_constants_of(const chunk_plan *plan, bool is_backward) {
    const int32_t stages = (int32_t)min64(MAX_STAGES, plan->shared_limit / stage_bytes(plan));
    return (sweep_constants){CHUNK_VALUES(plan), .K_STAGES = stages, .K_BACKWARD = is_backward};
}

void compile_kernels(const kiln_call *call, const chunk_plan *plan, const kiln_variant *backward) {
    const chunk_constants prepare = {CHUNK_VALUES(plan)};
    const sweep_constants sweep = sweep_constants_of(plan, backward != NULL);
    kiln_variant variants[4] = {{&prepare_kernel, prepare.values}, {&sweep_kernel, sweep.values}};
    for (int32_t i = 0; backward && i < 2; i++)
        variants[2 + i] = backward[i];
    if (plan->slots)
        kiln_compile_variants(call, variants, backward ? 4 : 2);
}

kiln_status launch_prepare(const kiln_call *call, const chunk_plan *plan, bool is_backward,
                           prepare_arguments *arguments) {
    const int64_t record_bytes = plan->entries * RECORD_BYTES(plan->chunk, plan->bytes, plan->terms);
    *arguments = (prepare_arguments){.in = plan->in};
    KILN_TRY(acquire_scratch(call, record_bytes, &arguments->forward_records));
    if (is_backward) {
        KILN_TRY(acquire_scratch(call, record_bytes, &arguments->reverse_records));
        KILN_TRY(acquire_scratch(call, plan->entries * WARP * TOKEN_FACTOR_BYTES, &arguments->token_factors));
        KILN_TRY(
            acquire_scratch(call, plan->entries * (int64_t)sizeof(chunk_marks), (void **)&arguments->marks));
    }
    const chunk_constants constants = {CHUNK_VALUES(plan)};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {plan->entries}, {WARP},
                                          PREPARE_SHARED_BYTES(plan->chunk, plan->bytes, plan->keys));
    return kiln_launch_with(call, &prepare_kernel, constants.values, &shape, arguments);
}

/* A multiprocessor holds one block. That takes about as long with one strip as with two, which give each of
 * its four schedulers a warp, and a little less than twice as long with four. */
static int64_t relative_time(const kiln_call *call, const chunk_plan *plan, int64_t heads, int64_t strips) {
    const int64_t blocks = heads * divide_up(plan->in.value_dim, strips * STRIP);
    return divide_up(blocks, call->gpu->multiprocessors) * (1 + 3 * max64(strips, 2));
}

static int64_t choose_strips(const kiln_call *call, const chunk_plan *plan, int64_t heads) {
    if (call->tuning[TUNED_COLUMNS])
        return call->tuning[TUNED_COLUMNS] / STRIP;
    int64_t best = 1;
    for (int64_t strips = 2; strips <= MAX_STRIPS; strips++)
        if (relative_time(call, plan, heads, strips) < relative_time(call, plan, heads, best))
            best = strips;
    return best;
}

kiln_status launch_sweep(const kiln_call *call, const chunk_plan *plan, const sweep_job *forward,
                         const sweep_job *reverse) {
    const int32_t passes = reverse ? 2 : 1;
    const int64_t heads = (int64_t)plan->in.sequences * plan->in.heads.value;
    const int64_t strips = choose_strips(call, plan, passes * heads);
    const int64_t column_blocks = divide_up(plan->in.value_dim, strips * STRIP);
    const sweep_arguments arguments = {plan->in, *forward, reverse ? *reverse : *forward, (int32_t)strips,
                                       divisor_of(column_blocks)};
    const sweep_constants constants = sweep_constants_of(plan, reverse != NULL);
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {column_blocks * heads, passes}, {SWEEP_THREADS},
                                          constants.K_STAGES * stage_bytes(plan));
    return kiln_launch_with(call, &sweep_kernel, constants.values, &shape, &arguments);
}
