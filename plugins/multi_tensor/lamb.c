/* LAMB, whole and in its two halves. */
#include "ops.h"

#define UPDATES                                                                                              \
    OUTPUT_LIST("updates", "grads", KILN_IN_PLACE, "Adam's updates. They may replace the gradients")
#define CLIPPING                                                                                             \
    LIVE_REAL("grad_norm", "0", "The norm of all gradients"),                                                \
        LIVE_REAL("max_grad_norm", "1", "Gradients shrink by the factor by which grad_norm exceeds this")
#define ALWAYS_ADAPT SWITCH("always_adapt", "false", "Use the ratio of norms even if weight_decay is 0")

/* Reads GRADS_AND_PARAMS, MOMENTS and UPDATES. */
static pass read_update_lists(reader *args) {
    pass update = pass_of(args->call, LAMB_UPDATE);
    for (int32_t list = GRAD; list <= SECOND; list++)
        update.lists[list] = read_list(args);
    update.lists[RESULT] = read_list(args);
    return update;
}

const kiln_param lamb_params[] = {
    GRADS_AND_PARAMS(KILN_INOUT),
    MOMENTS,
    UPDATES,
    LEARNING_RATE,
    AVERAGES,
    DECAY("true"),
    GRAD_AVERAGING,
    CLIPPING,
    ALWAYS_ADAPT,
    OVERFLOW_FLAG("the norm of a parameter or an update"),
    SKIP_ON_OVERFLOW("Change nothing if overflow is already set, and no parameter if this call sets it"),
    GRAD_SCALE,
    COPIES,
    {0}};

kiln_status run_lamb(const kiln_call *call) {
    reader args = {call, call->args};
    pass update = read_update_lists(&args), apply = pass_of(call, LAMB_APPLY);
    apply.options.lr = read_number(&args);
    KILN_TRY(read_averages(&args, &update.options));
    const double decay = read_decay(&args, &update.options);
    read_grad_averaging(&args, &update.options);
    update.options.grad_norm = read_number(&args);
    update.options.max_grad_norm = read_number(&args);
    apply.options.adapts = read_switch(&args) || decay != 0;
    read_overflow_and_skip(&args, &update);
    update.options.scale = read_number(&args);
    apply.lists[COPY] = read_list(&args);
    KILN_TRY(check_step(call, &update.options));
    if (!update.count)
        return KILN_OK;

    void *norms;
    KILN_TRY(call->host->scratch(call, 2 * sizeof(float) * (uint64_t)update.count, &norms));
    for (update.sums = 0; update.sums < 2; update.sums++)
        update.norms.norms[update.sums] = apply.options.norms[update.sums] =
            (column){norms ? (float *)norms + update.sums : NULL, 2};
    apply.lists[GRAD] = update.lists[RESULT];
    apply.lists[PARAM] = update.lists[PARAM];
    apply.options.skip = update.options.skip;
    KILN_TRY(run_pass(call, &update));
    return run_pass(call, &apply);
}

const kiln_param lamb_update_params[] = {
    GRADS_AND_PARAMS(0),
    MOMENTS,
    UPDATES,
    PER_TENSOR("weight_decays", 0, "Times each parameter, added to its update"),
    AVERAGES,
    CLIPPING,
    {0}};

kiln_status run_lamb_update(const kiln_call *call) {
    reader args = {call, call->args};
    pass update = read_update_lists(&args);
    update.options.decays = read_column(&args);
    KILN_TRY(read_averages(&args, &update.options));
    update.options.grad_norm = read_number(&args);
    update.options.max_grad_norm = read_number(&args);
    KILN_TRY(check_step(call, &update.options));
    return run_pass(call, &update);
}

const kiln_param lamb_apply_params[] = {
    FIRST_LIST("updates", 0, "What multi_tensor.lamb_update gave"),
    LIST("params", "updates", KILN_INOUT, "The parameters"),
    PER_TENSOR("param_norms", 0, "The norm of each parameter"),
    PER_TENSOR("update_norms", 0, "The norm of each update"),
    LEARNING_RATE,
    SWITCH("adapt", "true", "Multiply lr by the ratio of the norms, where neither is 0"),
    {0}};

kiln_status run_lamb_apply(const kiln_call *call) {
    reader args = {call, call->args};
    pass apply = pass_of(call, LAMB_APPLY);
    apply.lists[GRAD] = read_list(&args);
    apply.lists[PARAM] = read_list(&args);
    apply.options.norms[0] = read_column(&args);
    apply.options.norms[1] = read_column(&args);
    apply.options.lr = read_number(&args);
    apply.options.adapts = read_switch(&args);
    return run_pass(call, &apply);
}
