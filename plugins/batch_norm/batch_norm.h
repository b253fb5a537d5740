/* The steps of batch normalization, apart, so that ranks can exchange statistics between them. */
#ifndef KILN_BATCH_NORM_H
#define KILN_BATCH_NORM_H

#include "common/binding.h"
#include "common/tensors.h"

#define INPUT(P)                                                                                             \
    P(TENSOR, x, 0, FLOATS, NULL, "The input, with up to 8 axes and any strides")                            \
    P(BOOL, channel_last, KILN_OPTIONAL, .doc = "The channels are the last axis, not the second",            \
      .fallback = "false")
#define NORMALIZED_INPUT(P)                                                                                  \
    INPUT(P)                                                                                                 \
    P(TENSOR, mean, 0, "f32", "channels", "Over all ranks")                                                  \
    P(TENSOR, inv_std, 0, "f32", "channels", "1 / sqrt(biased variance + eps), over all ranks")              \
    P(TENSOR, weight, KILN_OPTIONAL, FLOATS, "channels", "Multiplies the normalized input")
#define FORWARD_INPUTS(P)                                                                                    \
    NORMALIZED_INPUT(P)                                                                                      \
    P(TENSOR, bias, KILN_OPTIONAL, FLOATS, "channels", "Added next. It has weight's dtype")                  \
    P(TENSOR, z, KILN_OPTIONAL, "=x", "=x", "Added before the ReLU")
/* Each of these reads the call of any op that starts with its list. */
DEFINE_ARGS(input_args, INPUT)
DEFINE_ARGS(normalized_args, NORMALIZED_INPUT)
DEFINE_ARGS(affine_args, FORWARD_INPUTS)

#define GRADIENT(P) P(TENSOR, dy, 0, "=x", "=x", "The gradient of y")
#define RANK_COUNTS(P)                                                                                       \
    P(TENSOR, counts, 0, "i32", "ranks", "Each rank's elements in a channel. A rank with none is passed over")

#define STATISTICS_PARAMS(P)                                                                                 \
    INPUT(P)                                                                                                 \
    P(TENSOR, mean, KILN_OUT, "f32", NULL, "Each channel's mean, or 0 if it has no elements")                \
    P(TENSOR, var, KILN_OUT, "f32", NULL, "Each channel's biased variance, or 0 likewise")
DEFINE_ARGS(statistics_args, STATISTICS_PARAMS)

#define MERGE_PARAMS(P)                                                                                      \
    P(TENSOR, means, 0, "f32", "ranks channels", "Each rank's means")                                        \
    P(TENSOR, vars, 0, "f32", "=means", "Each rank's biased variances")                                      \
    RANK_COUNTS(P)                                                                                           \
    P(FLOAT, eps, KILN_OPTIONAL, .doc = "Added to the variance", .fallback = "1e-5")                         \
    P(TENSOR, mean, KILN_OUT, "f32", "channels", "The mean")                                                 \
    P(TENSOR, var, KILN_OUT, "f32", "channels", "The unbiased variance; NaN for fewer than two elements")    \
    P(TENSOR, inv_std, KILN_OUT, "f32", "channels", "1 / sqrt(biased variance + eps)")
DEFINE_ARGS(merge_args, MERGE_PARAMS)

#define FORWARD_PARAMS(P)                                                                                    \
    FORWARD_INPUTS(P)                                                                                        \
    P(BOOL, relu, KILN_OPTIONAL, .doc = "Apply ReLU", .fallback = "false")                                   \
    P(TENSOR, y, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "The result")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define RELU_BACKWARD_PARAMS(P)                                                                              \
    FORWARD_INPUTS(P)                                                                                        \
    GRADIENT(P)                                                                                              \
    P(TENSOR, dz, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "dy, with 0 where the ReLU gave 0")
DEFINE_ARGS(relu_backward_args, RELU_BACKWARD_PARAMS)

#define REDUCE_PARAMS(P)                                                                                     \
    NORMALIZED_INPUT(P)                                                                                      \
    GRADIENT(P)                                                                                              \
    P(TENSOR, sum_dy, KILN_OUT, "f32", "channels", "The sum of dy")                                          \
    P(TENSOR, sum_dy_xmu, KILN_OUT, "f32", "channels", "The sum of dy (x - mean)")                           \
    P(TENSOR, dweight, KILN_OUT | KILN_OPTIONAL, "=weight f32", "channels",                                  \
      "This rank's gradient of weight")                                                                      \
    P(TENSOR, dbias, KILN_OUT | KILN_OPTIONAL, "=dweight =weight f32", "channels",                           \
      "This rank's gradient of bias")
DEFINE_ARGS(reduce_args, REDUCE_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    NORMALIZED_INPUT(P)                                                                                      \
    GRADIENT(P)                                                                                              \
    P(TENSOR, sum_dy, 0, "f32", "channels", "From batch_norm.reduce, added over all ranks")                  \
    P(TENSOR, sum_dy_xmu, 0, "f32", "channels", "Likewise")                                                  \
    RANK_COUNTS(P)                                                                                           \
    P(TENSOR, dx, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "The gradient of x")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

/* Kernels count in 32 bits. Offsets have 64. */
enum { MAX_COUNTED = 2000000000 };

static inline int32_t channel_axis(const kiln_call *call) {
    const input_args args = input_args_of(call);
    return args.channel_last ? args.x->ndim - 1 : 1;
}

static inline int64_t channel_count(const kiln_call *call) {
    return input_args_of(call).x->shape[channel_axis(call)];
}

/* How many elements each channel has. */
static inline int64_t position_count(const kiln_call *call) {
    return kiln_elements(input_args_of(call).x) / max64(channel_count(call), 1);
}

kiln_status cpu_statistics(const kiln_call *call);
kiln_status cpu_merge(const kiln_call *call);
kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_relu_backward(const kiln_call *call);
kiln_status cpu_reduce(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);

kiln_status cuda_statistics(const kiln_call *call);
kiln_status cuda_merge(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_relu_backward(const kiln_call *call);
kiln_status cuda_reduce(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);

extern const kiln_tuning statistics_tuning[], reduce_tuning[], forward_tuning[], backward_tuning[];
extern const kiln_case batch_norm_cases[];
extern const kiln_source batch_norm_sources[];

#endif
