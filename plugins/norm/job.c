#include "norm.h"

/* `group_size` divides the row, or is 0. */
static matrix matrix_of(const kiln_tensor *x, int32_t axes, int64_t group_size) {
    matrix size = {axes, 1, 1, 1};
    for (int32_t axis = 0; axis < x->ndim; axis++)
        *(axis < x->ndim - axes ? &size.rows : &size.width) *= x->shape[axis];
    if (group_size && size.width) {
        size.groups = size.width / group_size;
        size.rows *= size.groups;
        size.width = group_size;
    }
    return size;
}

static int32_t row_axes(kiln_value normalized_shape) {
    return normalized_shape.kind == KILN_NONE ? 1 : (int32_t)normalized_shape.count;
}

/* The forward and the backward op name their inputs alike. */
#define PLAIN_INPUTS_OF(args)                                                                                \
    {                                                                                                        \
        .x = (args).x, .weight = (args).weight, .bias = (args).bias,                                         \
        .size = matrix_of((args).x, row_axes((args).normalized_shape), 0), .eps = (args).eps,                \
        .rms = (args).rms                                                                                    \
    }
#define GATED_INPUTS_OF(args)                                                                                \
    {                                                                                                        \
        .x = (args).x, .z = (args).z, .weight = (args).weight, .bias = (args).bias,                          \
        .size = matrix_of((args).x, 1, (args).group_size), .eps = (args).eps, .rms = (args).rms,             \
        .gates_output = (args).z && (args).norm_before_gate, .sigmoid_gate = (args).z && (args).sigmoid_gate \
    }

forward_job forward_job_of(const kiln_call *call) {
    if (call->user) {
        const gated_forward_args args = gated_forward_args_of(call);
        return (forward_job){GATED_INPUTS_OF(args), .out = args.out, .mean = args.mean, .rstd = args.rstd};
    }
    const forward_args args = forward_args_of(call);
    return (forward_job){PLAIN_INPUTS_OF(args),  .residual = args.residual,
                         .out = args.out,        .mean = args.mean,
                         .rstd = args.rstd,      .sum = args.round_x ? args.rounded_x : args.sum,
                         .round_x = args.round_x};
}

backward_job backward_job_of(const kiln_call *call) {
    if (call->user) {
        const gated_backward_args args = gated_backward_args_of(call);
        return (backward_job){GATED_INPUTS_OF(args),   .dout = args.dout,   .mean = args.mean,
                              .rstd = args.rstd,       .dx = args.dx,       .dz = args.dz,
                              .dweight = args.dweight, .dbias = args.dbias, .out = args.out};
    }
    const backward_args args = backward_args_of(call);
    return (backward_job){PLAIN_INPUTS_OF(args),       .dout = args.dout,
                          .mean = args.mean,           .rstd = args.rstd,
                          .dsum = args.dsum,           .dx = args.dx,
                          .dweight = args.dweight,     .dbias = args.dbias,
                          .dresidual = args.dresidual, .from_output = args.from_output};
}
