/* The ops of gradient buckets, loss scaling and clipping. */
#include "ops.h"

#define INPUTS(P) FIRST_LIST(P, x, "The inputs")

#define COPY_PARAMS(P)                                                                                       \
    P(TENSORS, x, 0, NULL, NULL, "The inputs, in any dtypes")                                                \
    P(TENSORS, out, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "The copies")
DEFINE_ARGS(copy_args, COPY_PARAMS)
const kiln_param copy_params[] = PARAM_ARRAY(COPY_PARAMS);

kiln_status run_copy(const kiln_call *call) {
    const copy_args args = copy_args_of(call);
    pass work = pass_of(COPY_BITS, args.x);
    work.lists[RESULT] = args.out.items;
    return run_pass(call, &work);
}

#define SCALE_PARAMS(P)                                                                                      \
    INPUTS(P)                                                                                                \
    P(DEVICE_FLOAT, scale, 0, "f32 f64", NULL, "The factor")                                                 \
    OUTPUT_LIST(P, out, "x", KILN_IN_PLACE, "scale * x")                                                     \
    OVERFLOW_FLAG(P, "an input")
DEFINE_ARGS(scale_args, SCALE_PARAMS)
const kiln_param scale_params[] = PARAM_ARRAY(SCALE_PARAMS);

kiln_status run_scale(const kiln_call *call) {
    const scale_args args = scale_args_of(call);
    pass work = pass_of(AXPBY, args.x);
    work.lists[RESULT] = args.out.items;
    work.options.scale = device_number(args.scale);
    work.options.overflow = data_or_null(args.overflow);
    work.options.checks_grad = true;
    return run_pass(call, &work);
}

#define AXPBY_PARAMS(P)                                                                                      \
    INPUTS(P)                                                                                                \
    PAIRED_LIST(P, y, "x", 0, "The other inputs")                                                            \
    P(DEVICE_FLOAT, a, 0, "f32 f64", NULL, "The factor of x")                                                \
    P(DEVICE_FLOAT, b, 0, "f32 f64", NULL, "The factor of y")                                                \
    OUTPUT_LIST(P, out, "x", KILN_IN_PLACE, "a * x + b * y")                                                 \
    OVERFLOW_FLAG(P, "a checked input")                                                                      \
    SWITCH(P, check_x, "true", "Whether x can set overflow")                                                 \
    SWITCH(P, check_y, "true", "Whether y can set overflow")
DEFINE_ARGS(axpby_args, AXPBY_PARAMS)
const kiln_param axpby_params[] = PARAM_ARRAY(AXPBY_PARAMS);

kiln_status run_axpby(const kiln_call *call) {
    const axpby_args args = axpby_args_of(call);
    pass work = pass_of(AXPBY, args.x);
    work.lists[PARAM] = args.y.items;
    work.lists[RESULT] = args.out.items;
    work.options.scale = device_number(args.a);
    work.options.other_scale = device_number(args.b);
    work.options.overflow = data_or_null(args.overflow);
    work.options.checks_grad = args.check_x;
    work.options.checks_param = args.check_y;
    return run_pass(call, &work);
}

#define L2NORM_PARAMS(P)                                                                                     \
    INPUTS(P)                                                                                                \
    P(TENSOR, norm, KILN_OUT, "f32", "1", "The norm of all the elements")                                    \
    PER_TENSOR(P, norms, KILN_OUT | KILN_OPTIONAL, "The norm of each tensor")                                \
    OVERFLOW_FLAG(P, "a norm")                                                                               \
    SWITCH(P, skip_on_overflow, "false",                                                                     \
           "If overflow is already set, read nothing, leave out alone, and give norms of 0")                 \
    DEVICE_REAL(P, norm_scale, "1", "The norms are those of norm_scale * x")                                 \
    OUTPUT_LIST(P, out, "x", KILN_OPTIONAL | KILN_IN_PLACE, "out_scale * x")                                 \
    DEVICE_REAL(P, out_scale, "1", "The factor for out")
DEFINE_ARGS(l2norm_args, L2NORM_PARAMS)
const kiln_param l2norm_params[] = PARAM_ARRAY(L2NORM_PARAMS);

kiln_status run_l2norm(const kiln_call *call) {
    const l2norm_args args = l2norm_args_of(call);
    pass work = pass_of(SQUARES, args.x);
    work.sums = 1;
    work.lists[RESULT] = args.out.items;
    work.norms.total = data_or_null(args.norm);
    work.norms.norms[0] = column_of(args.norms);
    work.norms.factor = device_number(args.norm_scale);
    set_overflow(&work, args.overflow, args.skip_on_overflow);
    work.options.scale = device_number(args.out_scale);
    return run_pass(call, &work);
}

#define UPDATE_LOSS_SCALE_PARAMS(P)                                                                          \
    SINGLE(P, scale, "f32", KILN_INOUT, "The loss scale. It never grows to infinity")                        \
    SINGLE(P, growth_tracker, "i32", KILN_INOUT, "Steps since the last overflow or growth")                  \
    SINGLE(P, hysteresis_tracker, "i32", KILN_INOUT, "Overflows left until the scale backs off")             \
    SINGLE(P, found_inf, "f32", 0, "Not 0 if this step overflowed")                                          \
    REAL(P, growth_factor, "2", "Multiplies the scale when it grows")                                        \
    REAL(P, backoff_factor, "0.5", "Multiplies the scale when it backs off")                                 \
    OPTION(P, INT, growth_interval, NULL, "2000", "The scale grows after this many steps without overflow")  \
    OPTION(P, INT, hysteresis, NULL, "1", "The scale backs off from this many overflows in a row on")
DEFINE_ARGS(update_loss_scale_args, UPDATE_LOSS_SCALE_PARAMS)
const kiln_param update_loss_scale_params[] = PARAM_ARRAY(UPDATE_LOSS_SCALE_PARAMS);

kiln_status run_update_loss_scale(const kiln_call *call) {
    const update_loss_scale_args args = update_loss_scale_args_of(call);
    if (args.hysteresis < INT32_MIN || args.hysteresis > INT32_MAX)
        return kiln_fail(call, KILN_INVALID, "hysteresis is %" PRId64 ", but must fit in 32 bits",
                         args.hysteresis);
    const loss_scale_arguments update = {.scale = kiln_data(args.scale),
                                         .growth_tracker = kiln_data(args.growth_tracker),
                                         .hysteresis_tracker = kiln_data(args.hysteresis_tracker),
                                         .found_inf = kiln_data(args.found_inf),
                                         .growth_factor = args.growth_factor,
                                         .backoff_factor = args.backoff_factor,
                                         .growth_interval = args.growth_interval,
                                         .hysteresis = (int32_t)args.hysteresis};
    if (call->gpu)
        return cuda_loss_scale(call, &update);
    cpu_loss_scale(&update);
    return KILN_OK;
}
