/* SGD, Adam, Adagrad and NovoGrad. */
#include "ops.h"

#define SGD_PARAMS(P)                                                                                        \
    GRADS_AND_PARAMS(P, KILN_INOUT)                                                                          \
    PAIRED_LIST(P, momenta, "grads", KILN_INOUT | KILN_OPTIONAL,                                             \
                "The running sums. Unused if momentum is 0")                                                 \
    LEARNING_RATE(P)                                                                                         \
    REAL(P, momentum, "0", "How much of the running sum a step keeps")                                       \
    REAL(P, dampening, "0", "The gradient joins the running sum times 1 - dampening")                        \
    SWITCH(P, nesterov, "false", "Step along the gradient plus momentum times the running sum")              \
    SWITCH(P, first_step, "false", "Start the running sums at the gradients")                                \
    DECAY(P, "false")                                                                                        \
    GRAD_SCALE(P)                                                                                            \
    SKIP(P)                                                                                                  \
    COPIES(P)
DEFINE_ARGS(sgd_args, SGD_PARAMS)
const kiln_param sgd_params[] = PARAM_ARRAY(SGD_PARAMS);

kiln_status run_sgd(const kiln_call *call) {
    const sgd_args args = sgd_args_of(call);
    pass work = pass_of(SGD, args.grads);
    work.lists[PARAM] = args.params.items;
    work.lists[COPY] = args.copies.items;
    work.options.lr = device_number(args.lr);
    work.options.first.keep = number_of(args.momentum);
    work.options.first.gain = number_of(1 - args.dampening);
    work.options.nesterov = args.nesterov;
    work.options.first_step = args.first_step;
    set_decay(&work.options, args.weight_decay, args.decoupled);
    work.options.scale = device_number(args.grad_scale);
    work.options.skip = device_number(args.skip);
    if (args.momentum != 0) {
        if (!args.momenta.items && work.count)
            return kiln_fail(call, KILN_INVALID, "momenta is required, since momentum is not 0");
        work.lists[FIRST] = args.momenta.items;
    }
    return run_pass(call, &work);
}

#define ADAM_PARAMS(P)                                                                                       \
    GRADS_AND_PARAMS(P, KILN_INOUT)                                                                          \
    MOMENTS(P)                                                                                               \
    LEARNING_RATE(P)                                                                                         \
    AVERAGES(P)                                                                                              \
    DECAY(P, "true")                                                                                         \
    GRAD_SCALE(P)                                                                                            \
    SKIP(P)                                                                                                  \
    COPIES(P)                                                                                                \
    OUTPUT_LIST(P, scaled_grads, "grads", KILN_OPTIONAL | KILN_IN_PLACE, "grad_scale * grads")
DEFINE_ARGS(adam_args, ADAM_PARAMS)
const kiln_param adam_params[] = PARAM_ARRAY(ADAM_PARAMS);

kiln_status run_adam(const kiln_call *call) {
    const adam_args args = adam_args_of(call);
    pass work = pass_of(ADAM, args.grads);
    work.lists[PARAM] = args.params.items;
    work.lists[FIRST] = args.exp_avg.items;
    work.lists[SECOND] = args.exp_avg_sq.items;
    work.lists[COPY] = args.copies.items;
    work.lists[RESULT] = args.scaled_grads.items;
    work.options.lr = device_number(args.lr);
    KILN_TRY(SET_AVERAGES(call, &work.options, args));
    set_decay(&work.options, args.weight_decay, args.decoupled);
    work.options.scale = device_number(args.grad_scale);
    work.options.skip = device_number(args.skip);
    KILN_TRY(check_step(call, &work.options));
    return run_pass(call, &work);
}

#define ADAGRAD_PARAMS(P)                                                                                    \
    GRADS_AND_PARAMS(P, KILN_INOUT)                                                                          \
    PAIRED_LIST(P, sums, "grads", KILN_INOUT, "The sums of the squared gradients")                           \
    LEARNING_RATE(P)                                                                                         \
    EPS(P, "1e-10")                                                                                          \
    DECAY(P, "false")
DEFINE_ARGS(adagrad_args, ADAGRAD_PARAMS)
const kiln_param adagrad_params[] = PARAM_ARRAY(ADAGRAD_PARAMS);

kiln_status run_adagrad(const kiln_call *call) {
    const adagrad_args args = adagrad_args_of(call);
    pass work = pass_of(ADAGRAD, args.grads);
    work.lists[PARAM] = args.params.items;
    work.lists[SECOND] = args.sums.items;
    work.options.lr = device_number(args.lr);
    work.options.eps = number_of(args.eps);
    set_decay(&work.options, args.weight_decay, args.decoupled);
    return run_pass(call, &work);
}

#define NOVOGRAD_PARAMS(P)                                                                                   \
    GRADS_AND_PARAMS(P, KILN_INOUT)                                                                          \
    FIRST_MOMENTS(P)                                                                                         \
    PER_TENSOR(P, norms, KILN_INOUT,                                                                         \
               "The average norm of each gradient; for norm_type 2, the root mean square")                   \
    LEARNING_RATE(P)                                                                                         \
    AVERAGES(P)                                                                                              \
    REAL(P, weight_decay, "0", "Times the parameter, added after the division by the norm")                  \
    SWITCH(P, decoupled, "true", "Divide by the norm and add the decay after the average, not before it")    \
    GRAD_AVERAGING(P)                                                                                        \
    OPTION(P, INT, norm_type, NULL, "2", "2 for the Euclidean norm, 0 for the largest magnitude")            \
    SWITCH(P, first_step, "false", "Start the norms at those of the gradients")                              \
    OVERFLOW_FLAG(P, "a norm")
DEFINE_ARGS(novograd_args, NOVOGRAD_PARAMS)
const kiln_param novograd_params[] = PARAM_ARRAY(NOVOGRAD_PARAMS);

kiln_status run_novograd(const kiln_call *call) {
    const novograd_args args = novograd_args_of(call);
    pass work = pass_of(NOVOGRAD, args.grads);
    work.lists[PARAM] = args.params.items;
    work.lists[FIRST] = args.exp_avg.items;
    work.options.norms[0] = column_of(args.norms);
    work.options.lr = device_number(args.lr);
    KILN_TRY(SET_AVERAGES(call, &work.options, args));
    work.options.normalizes_early = !args.decoupled;
    set_decay(&work.options, args.weight_decay, args.decoupled);
    if (!args.grad_averaging)
        work.options.first.gain = number_of(1);
    if (args.norm_type != 0 && args.norm_type != 2)
        return kiln_fail(call, KILN_INVALID,
                         "norm_type is %" PRId64 ", but must be 2, or 0 for the largest magnitude",
                         args.norm_type);

    pass measure = pass_of(args.norm_type ? SQUARES : MAX_ABS, args.grads);
    measure.sums = 1;
    measure.norms.norms[0] = work.options.norms[0];
    measure.norms.keep = args.first_step ? 0 : work.options.second.keep.value;
    measure.norms.gain = work.options.second.gain.value;
    measure.norms.overflow = data_or_null(args.overflow);
    KILN_TRY(check_step(call, &work.options));
    KILN_TRY(run_pass(call, &measure));
    return run_pass(call, &work);
}
