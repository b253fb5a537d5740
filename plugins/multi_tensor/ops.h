/* What the ops share: pieces of schemas, and the making of passes from arguments. */
#ifndef KILN_MULTI_TENSOR_OPS_H
#define KILN_MULTI_TENSOR_OPS_H

#include "multi_tensor.h"

#include <math.h>

#define REALS FLOATS " f64"

/* The first list of an op, and those that pair with it. */
#define FIRST_LIST(P, name, doc) P(TENSORS, name, 0, REALS, NULL, doc)
#define PAIRED_LIST(P, name, like, flags, doc) P(TENSORS, name, flags, REALS, "=" like, doc)
#define OUTPUT_LIST(P, name, like, flags, doc)                                                               \
    P(TENSORS, name, KILN_OUT | (flags), "=" like " " REALS, "=" like, doc)
/* A tensor with no shape in its schema must have one element. */
#define SINGLE(P, name, dtype, flags, doc) P(TENSOR, name, flags, dtype, NULL, doc)
#define PER_TENSOR(P, name, flags, doc) P(TENSOR, name, flags, "f32", "tensors", doc)

#define OPTION(P, kind, name, dtypes, value, text)                                                           \
    P(kind, name, KILN_OPTIONAL, dtypes, .doc = (text), .fallback = (value))
#define REAL(P, name, value, text) OPTION(P, FLOAT, name, NULL, value, text)
#define SWITCH(P, name, value, text) OPTION(P, BOOL, name, NULL, value, text)
/* These may stay on the device. */
#define DEVICE_REAL(P, name, value, text) OPTION(P, DEVICE_FLOAT, name, "f32 f64", value, text)
#define STEP(P) OPTION(P, DEVICE_INT, step, "i32 i64 f32", "1", "The number of this step, from 1")
#define SKIP(P) OPTION(P, DEVICE_BOOL, skip, "i32 f32", "false", "Change nothing")

#define OVERFLOW_FLAG(P, when)                                                                               \
    SINGLE(P, overflow, "i32", KILN_INOUT | KILN_OPTIONAL,                                                   \
           "Set to 1 if " when " is not finite; never cleared")

#define GRADS_AND_PARAMS(P, flags)                                                                           \
    FIRST_LIST(P, grads, "The gradients")                                                                    \
    PAIRED_LIST(P, params, "grads", flags, "The parameters")
#define FIRST_MOMENTS(P) PAIRED_LIST(P, exp_avg, "grads", KILN_INOUT, "The average of the gradients")
#define MOMENTS(P)                                                                                           \
    FIRST_MOMENTS(P)                                                                                         \
    PAIRED_LIST(P, exp_avg_sq, "grads", KILN_INOUT, "The average of their squares")
#define COPIES(P)                                                                                            \
    OUTPUT_LIST(P, copies, "grads", KILN_OPTIONAL, "The new parameters again, as a rule in fewer bits")
#define LEARNING_RATE(P) P(DEVICE_FLOAT, lr, 0, "f32 f64", NULL, "The learning rate")
#define AVERAGES(P)                                                                                          \
    REAL(P, beta1, "0.9", "How much of exp_avg a step keeps")                                                \
    REAL(P, beta2, "0.999", "The same for the second average")                                               \
    EPS(P, "1e-8")                                                                                           \
    STEP(P)                                                                                                  \
    SWITCH(P, bias_correction, "true", "Divide each average by 1 - beta^step")
#define EPS(P, value) REAL(P, eps, value, "Added to the divisor")
#define DECAY(P, is_decoupled)                                                                               \
    REAL(P, weight_decay, "0", "Times the parameter, added to the gradient or the update")                   \
    SWITCH(P, decoupled, is_decoupled, "Add the decay to the update")
#define GRAD_AVERAGING(P)                                                                                    \
    SWITCH(P, grad_averaging, "true", "Weigh the gradient by 1 - beta1 in exp_avg, not by 1")
#define GRAD_SCALE(P) DEVICE_REAL(P, grad_scale, "1", "Multiplies the gradients")

static inline number number_of(double value) {
    return (number){.value = value, .rounded = (float)value};
}

/* Of an argument that may have stayed on the device. */
static inline number device_number(kiln_value value) {
    if (value.kind == KILN_TENSOR)
        return (number){kiln_data(value.as.tensor), .dtype = value.as.tensor->dtype};
    return number_of(value.kind == KILN_FLOAT ? value.as.real : (double)value.as.integer);
}

static inline column column_of(const kiln_tensor *tensor) {
    return (column){data_or_null(tensor), stride_or_zero(tensor, 0)};
}

static inline pass pass_of(rule which, tensor_list grads) {
    return (pass){which, grads.count, .lists[GRAD] = grads.items, .options.scale = number_of(1),
                  .norms.factor = number_of(1)};
}

static inline void set_overflow(pass *work, const kiln_tensor *overflow, bool skip_on_overflow) {
    work->norms.overflow = data_or_null(overflow);
    if (skip_on_overflow)
        work->options.skip = (number){work->norms.overflow, .dtype = KILN_I32};
}

static inline void set_decay(settings *options, double weight_decay, bool decoupled) {
    *(decoupled ? &options->late_decay : &options->early_decay) = number_of(weight_decay);
}

static inline kiln_status set_beta(const kiln_call *call, const char *name, double beta, averaging *into) {
    if (!(beta >= 0 && beta <= 1))
        return kiln_fail(call, KILN_INVALID, "%s is %g, but must be from 0 to 1", name, beta);
    *into = (averaging){number_of(beta), number_of(1 - beta), number_of(log(beta))};
    return KILN_OK;
}

static inline kiln_status set_averages(const kiln_call *call, settings *options, double beta1, double beta2,
                                       double eps, kiln_value step, bool bias_correction) {
    options->eps = number_of(eps);
    options->step = device_number(step);
    options->corrects_bias = bias_correction;
    KILN_TRY(set_beta(call, "beta1", beta1, &options->first));
    return set_beta(call, "beta2", beta2, &options->second);
}

/* From the arguments of any op that has AVERAGES. */
#define SET_AVERAGES(call, options, args)                                                                    \
    set_averages(call, options, (args).beta1, (args).beta2, (args).eps, (args).step, (args).bias_correction)

/* A caller that counts only the steps that it takes may skip step 0. */
static inline kiln_status check_step(const kiln_call *call, const settings *options) {
    const bool may_skip = options->skip.dtype || options->skip.value != 0;
    if (options->corrects_bias && !options->step.dtype && options->step.value < 1 && !may_skip)
        return kiln_fail(call, KILN_INVALID, "step is %.0f, but bias correction needs 1 or more",
                         options->step.value);
    return KILN_OK;
}

#define DECLARE_OP(name)                                                                                     \
    extern const kiln_param name##_params[];                                                                 \
    kiln_status run_##name(const kiln_call *call)

DECLARE_OP(copy);
DECLARE_OP(scale);
DECLARE_OP(axpby);
DECLARE_OP(l2norm);
DECLARE_OP(update_loss_scale);
DECLARE_OP(sgd);
DECLARE_OP(adam);
DECLARE_OP(adagrad);
DECLARE_OP(novograd);
DECLARE_OP(lamb);
DECLARE_OP(lamb_update);
DECLARE_OP(lamb_apply);

#endif
