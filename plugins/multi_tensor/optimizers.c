/* SGD, Adam, Adagrad and NovoGrad. */
#include "ops.h"

const kiln_param sgd_params[] = {
    GRADS_AND_PARAMS(KILN_INOUT),
    LIST("momenta", "grads", KILN_INOUT | KILN_OPTIONAL, "The running sums. Unused if momentum is 0"),
    LEARNING_RATE,
    REAL("momentum", "0", "How much of the running sum a step keeps"),
    REAL("dampening", "0", "The gradient joins the running sum times 1 - dampening"),
    SWITCH("nesterov", "false", "Step along the gradient plus momentum times the running sum"),
    SWITCH("first_step", "false", "Start the running sums at the gradients"),
    DECAY("false"),
    GRAD_SCALE,
    SKIP,
    COPIES,
    {0}};

kiln_status run_sgd(const kiln_call *call) {
    reader args = {call, call->args};
    pass work = pass_of(call, SGD);
    work.lists[GRAD] = read_list(&args);
    work.lists[PARAM] = read_list(&args);
    const kiln_tensor *momenta = read_list(&args);
    work.options.lr = read_number(&args);
    work.options.first.keep = read_number(&args);
    work.options.first.gain = number_of(1 - read_real(&args));
    work.options.nesterov = read_switch(&args);
    work.options.first_step = read_switch(&args);
    read_decay(&args, &work.options);
    work.options.scale = read_number(&args);
    work.options.skip = read_number(&args);
    work.lists[COPY] = read_list(&args);
    if (work.options.first.keep.value != 0) {
        if (!momenta && work.count)
            return kiln_fail(call, KILN_INVALID, "momenta is required, since momentum is not 0");
        work.lists[FIRST] = momenta;
    }
    return run_pass(call, &work);
}

const kiln_param adam_params[] = {
    GRADS_AND_PARAMS(KILN_INOUT),
    MOMENTS,
    LEARNING_RATE,
    AVERAGES,
    DECAY("true"),
    GRAD_SCALE,
    SKIP,
    COPIES,
    OUTPUT_LIST("scaled_grads", "grads", KILN_OPTIONAL | KILN_IN_PLACE, "grad_scale * grads"),
    {0}};

kiln_status run_adam(const kiln_call *call) {
    reader args = {call, call->args};
    pass work = pass_of(call, ADAM);
    for (int32_t list = GRAD; list <= SECOND; list++)
        work.lists[list] = read_list(&args);
    work.options.lr = read_number(&args);
    KILN_TRY(read_averages(&args, &work.options));
    read_decay(&args, &work.options);
    work.options.scale = read_number(&args);
    work.options.skip = read_number(&args);
    work.lists[COPY] = read_list(&args);
    work.lists[RESULT] = read_list(&args);
    KILN_TRY(check_step(call, &work.options));
    return run_pass(call, &work);
}

const kiln_param adagrad_params[] = {GRADS_AND_PARAMS(KILN_INOUT),
                                     LIST("sums", "grads", KILN_INOUT, "The sums of the squared gradients"),
                                     LEARNING_RATE,
                                     EPS("1e-10"),
                                     DECAY("false"),
                                     {0}};

kiln_status run_adagrad(const kiln_call *call) {
    reader args = {call, call->args};
    pass work = pass_of(call, ADAGRAD);
    work.lists[GRAD] = read_list(&args);
    work.lists[PARAM] = read_list(&args);
    work.lists[SECOND] = read_list(&args);
    work.options.lr = read_number(&args);
    work.options.eps = read_number(&args);
    read_decay(&args, &work.options);
    return run_pass(call, &work);
}

const kiln_param novograd_params[] = {
    GRADS_AND_PARAMS(KILN_INOUT),
    FIRST_MOMENTS,
    PER_TENSOR("norms", KILN_INOUT,
               "The average norm of each gradient; for norm_type 2, the root mean square"),
    LEARNING_RATE,
    AVERAGES,
    REAL("weight_decay", "0", "Times the parameter, added after the division by the norm"),
    SWITCH("decoupled", "true", "Divide by the norm and add the decay after the average, not before it"),
    GRAD_AVERAGING,
    OPTION("norm_type", KILN_INT, NULL, "2", "2 for the Euclidean norm, 0 for the largest magnitude"),
    SWITCH("first_step", "false", "Start the norms at those of the gradients"),
    OVERFLOW_FLAG("a norm"),
    {0}};

kiln_status run_novograd(const kiln_call *call) {
    reader args = {call, call->args};
    pass work = pass_of(call, NOVOGRAD), measure = pass_of(call, SQUARES);
    for (int32_t list = GRAD; list <= FIRST; list++)
        work.lists[list] = read_list(&args);
    work.options.norms[0] = read_column(&args);
    work.options.lr = read_number(&args);
    KILN_TRY(read_averages(&args, &work.options));
    const number decay = read_number(&args);
    work.options.normalizes_early = !read_switch(&args);
    *(work.options.normalizes_early ? &work.options.early_decay : &work.options.late_decay) = decay;
    read_grad_averaging(&args, &work.options);
    const int64_t norm_type = read_integer(&args);
    if (norm_type != 0 && norm_type != 2)
        return kiln_fail(call, KILN_INVALID,
                         "norm_type is %" PRId64 ", but must be 2, or 0 for the largest magnitude",
                         norm_type);

    measure.rule = norm_type ? SQUARES : LARGEST;
    measure.sums = 1;
    measure.lists[GRAD] = work.lists[GRAD];
    measure.norms.norms[0] = work.options.norms[0];
    measure.norms.keep = read_switch(&args) ? 0 : work.options.second.keep.value;
    measure.norms.gain = work.options.second.gain.value;
    measure.norms.overflow = read_address(&args);
    KILN_TRY(check_step(call, &work.options));
    KILN_TRY(run_pass(call, &measure));
    return run_pass(call, &work);
}
