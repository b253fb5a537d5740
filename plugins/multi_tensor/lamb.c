/* LAMB, whole and in its two halves. */
#include "ops.h"

#define UPDATES(P)                                                                                           \
    OUTPUT_LIST(P, updates, "grads", KILN_IN_PLACE, "Adam's updates. They may replace the gradients")
#define CLIPPING(P)                                                                                          \
    DEVICE_REAL(P, grad_norm, "0", "The norm of all gradients")                                              \
    DEVICE_REAL(P, max_grad_norm, "1", "Gradients shrink by the factor by which grad_norm exceeds this")

#define LAMB_PARAMS(P)                                                                                       \
    GRADS_AND_PARAMS(P, KILN_INOUT)                                                                          \
    MOMENTS(P)                                                                                               \
    UPDATES(P)                                                                                               \
    LEARNING_RATE(P)                                                                                         \
    AVERAGES(P)                                                                                              \
    DECAY(P, "true")                                                                                         \
    GRAD_AVERAGING(P)                                                                                        \
    CLIPPING(P)                                                                                              \
    SWITCH(P, always_adapt, "false", "Use the ratio of norms even if weight_decay is 0")                     \
    OVERFLOW_FLAG(P, "the norm of a parameter or an update")                                                 \
    SWITCH(P, skip_on_overflow, "false",                                                                     \
           "Change nothing if overflow is already set, and no parameter if this call sets it")               \
    GRAD_SCALE(P)                                                                                            \
    COPIES(P)
DEFINE_ARGS(lamb_args, LAMB_PARAMS)
const kiln_param lamb_params[] = PARAM_ARRAY(LAMB_PARAMS);

kiln_status run_lamb(const kiln_call *call) {
    const lamb_args args = lamb_args_of(call);
    pass update = pass_of(LAMB_UPDATE, args.grads);
    update.lists[PARAM] = args.params.items;
    update.lists[FIRST] = args.exp_avg.items;
    update.lists[SECOND] = args.exp_avg_sq.items;
    update.lists[RESULT] = args.updates.items;
    KILN_TRY(SET_AVERAGES(call, &update.options, args));
    set_decay(&update.options, args.weight_decay, args.decoupled);
    if (!args.grad_averaging)
        update.options.first.gain = number_of(1);
    update.options.grad_norm = device_number(args.grad_norm);
    update.options.max_grad_norm = device_number(args.max_grad_norm);
    update.options.scale = device_number(args.grad_scale);
    set_overflow(&update, args.overflow, args.skip_on_overflow);
    KILN_TRY(check_step(call, &update.options));
    if (!update.count)
        return KILN_OK;

    pass apply = pass_of(LAMB_APPLY, args.updates);
    apply.lists[PARAM] = args.params.items;
    apply.lists[COPY] = args.copies.items;
    apply.options.lr = device_number(args.lr);
    apply.options.adapts = args.always_adapt || args.weight_decay != 0;
    apply.options.skip = update.options.skip;

    void *norms;
    KILN_TRY(call->host->scratch(call, 2 * sizeof(float) * (uint64_t)update.count, &norms));
    for (update.sums = 0; update.sums < 2; update.sums++)
        update.norms.norms[update.sums] = apply.options.norms[update.sums] =
            (column){norms ? (float *)norms + update.sums : NULL, 2};
    KILN_TRY(run_pass(call, &update));
    return run_pass(call, &apply);
}

#define LAMB_UPDATE_PARAMS(P)                                                                                \
    GRADS_AND_PARAMS(P, 0)                                                                                   \
    MOMENTS(P)                                                                                               \
    UPDATES(P)                                                                                               \
    PER_TENSOR(P, weight_decays, 0, "Times each parameter, added to its update")                             \
    AVERAGES(P)                                                                                              \
    CLIPPING(P)
DEFINE_ARGS(lamb_update_args, LAMB_UPDATE_PARAMS)
const kiln_param lamb_update_params[] = PARAM_ARRAY(LAMB_UPDATE_PARAMS);

kiln_status run_lamb_update(const kiln_call *call) {
    const lamb_update_args args = lamb_update_args_of(call);
    pass update = pass_of(LAMB_UPDATE, args.grads);
    update.lists[PARAM] = args.params.items;
    update.lists[FIRST] = args.exp_avg.items;
    update.lists[SECOND] = args.exp_avg_sq.items;
    update.lists[RESULT] = args.updates.items;
    update.options.decays = column_of(args.weight_decays);
    KILN_TRY(SET_AVERAGES(call, &update.options, args));
    update.options.grad_norm = device_number(args.grad_norm);
    update.options.max_grad_norm = device_number(args.max_grad_norm);
    KILN_TRY(check_step(call, &update.options));
    return run_pass(call, &update);
}

#define LAMB_APPLY_PARAMS(P)                                                                                 \
    FIRST_LIST(P, updates, "What multi_tensor.lamb_update gave")                                             \
    PAIRED_LIST(P, params, "updates", KILN_INOUT, "The parameters")                                          \
    PER_TENSOR(P, param_norms, 0, "The norm of each parameter")                                              \
    PER_TENSOR(P, update_norms, 0, "The norm of each update")                                                \
    LEARNING_RATE(P)                                                                                         \
    SWITCH(P, adapt, "true", "Multiply lr by the ratio of the norms, where neither is 0")
DEFINE_ARGS(lamb_apply_args, LAMB_APPLY_PARAMS)
const kiln_param lamb_apply_params[] = PARAM_ARRAY(LAMB_APPLY_PARAMS);

kiln_status run_lamb_apply(const kiln_call *call) {
    const lamb_apply_args args = lamb_apply_args_of(call);
    pass apply = pass_of(LAMB_APPLY, args.updates);
    apply.lists[PARAM] = args.params.items;
    apply.options.norms[0] = column_of(args.param_norms);
    apply.options.norms[1] = column_of(args.update_norms);
    apply.options.lr = device_number(args.lr);
    apply.options.adapts = args.adapt;
    return run_pass(call, &apply);
}
