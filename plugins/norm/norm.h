/* LayerNorm and RMSNorm of each row: out = (x - mean) rstd weight + bias, where
 * rstd = 1 / sqrt(mean of (x - mean)^2 + eps). RMSNorm takes 0 for the mean.
 *
 * The gated ops multiply x or out by a function of z, and may normalize each group of columns apart. They
 * share everything with the plain ops but their schemas. */
#ifndef KILN_NORM_H
#define KILN_NORM_H

#include "common/binding.h"
#include "common/tensors.h"

#define REALS FLOATS " f64"

#define NORM_OPTIONS(P)                                                                                      \
    P(FLOAT, eps, KILN_OPTIONAL, .doc = "Added to the variance", .fallback = "1e-5")                         \
    P(BOOL, rms, KILN_OPTIONAL, .doc = "RMSNorm: take 0 for the mean", .fallback = "false")

#define PLAIN_INPUTS(P, about_x)                                                                             \
    P(TENSOR, x, 0, REALS, .doc = (about_x))                                                                 \
    P(TENSOR, weight, KILN_OPTIONAL, REALS, .doc = "The scale, of normalized_shape")                         \
    P(TENSOR, bias, KILN_OPTIONAL, REALS, .doc = "The shift, of normalized_shape")                           \
    P(INTS, normalized_shape, KILN_OPTIONAL,                                                                 \
      .doc = "The last axes of x, which make up a row. By default the last axis alone")                      \
    NORM_OPTIONS(P)

#define FORWARD_PARAMS(P)                                                                                    \
    PLAIN_INPUTS(P, "The input, with any strides")                                                           \
    P(TENSOR, residual, KILN_OPTIONAL, "=x f32", "=x",                                                       \
      "Added to x. The sum is rounded to this dtype, and then normalized")                                   \
    P(TENSOR, out, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The result")                                \
    P(TENSOR, mean, KILN_OUT | KILN_OPTIONAL, "f32 f64", "rows",                                             \
      "Each row's mean; f64 if x is, and otherwise f32")                                                     \
    P(TENSOR, rstd, KILN_OUT | KILN_OPTIONAL, "f32 f64", "rows",                                             \
      "Each row's 1 / sqrt(variance + eps); f64 if x is, and otherwise f32")                                 \
    P(TENSOR, sum, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=residual", "=x", "x + residual")              \
    P(BOOL, round_x, KILN_OPTIONAL,                                                                          \
      .doc = "Round x to out's dtype first, as autocast would. Not with a residual", .fallback = "false")    \
    P(TENSOR, rounded_x, KILN_OUT | KILN_OPTIONAL, "=out", "=x", "With round_x, what was normalized")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    PLAIN_INPUTS(P, "What was normalized: x, or sum if there was a residual. With from_output, out")         \
    P(TENSOR, dout, 0, REALS, "=x", "The gradient of out")                                                   \
    P(TENSOR, mean, KILN_OPTIONAL, "f32 f64", "rows", "From norm.forward. Not read with rms or from_output") \
    P(TENSOR, rstd, 0, "f32 f64", "rows", "From norm.forward")                                               \
    P(BOOL, from_output, KILN_OPTIONAL,                                                                      \
      .doc = "Work back from out, dividing by a weight of magnitude at least eps", .fallback = "false")      \
    P(TENSOR, dsum, KILN_OPTIONAL, REALS, "=x", "The gradient of sum, which is added to dx")                 \
    P(TENSOR, dx, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The gradient of x")                          \
    P(TENSOR, dweight, KILN_OUT | KILN_OPTIONAL, "=weight =x " REALS, .doc = "The gradient of weight")       \
    P(TENSOR, dbias, KILN_OUT | KILN_OPTIONAL, "=bias =weight =x " REALS, .doc = "The gradient of bias")     \
    P(TENSOR, dresidual, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=x " REALS, "=x",                        \
      "dx once more, for a residual of another dtype")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

#define GATED_INPUTS(P)                                                                                      \
    P(TENSOR, x, 0, REALS, "... width", "The input, with any strides")                                       \
    P(TENSOR, z, KILN_OPTIONAL, REALS, "=x", "The gate's input. Without it, nothing is gated")               \
    P(TENSOR, weight, KILN_OPTIONAL, REALS, "width", "The scale")                                            \
    P(TENSOR, bias, KILN_OPTIONAL, REALS, "width", "The shift")                                              \
    P(INT, group_size, KILN_OPTIONAL, .doc = "Columns that are normalized together; 0 for the whole row",    \
      .fallback = "0")                                                                                       \
    NORM_OPTIONS(P)                                                                                          \
    P(BOOL, norm_before_gate, KILN_OPTIONAL,                                                                 \
      .doc = "The gate multiplies the result. If false, it multiplies x", .fallback = "true")                \
    P(BOOL, sigmoid_gate, KILN_OPTIONAL, .doc = "The gate is sigmoid(z), and not SiLU", .fallback = "false")

#define GATED_FORWARD_PARAMS(P)                                                                              \
    GATED_INPUTS(P)                                                                                          \
    P(TENSOR, out, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The result")                                \
    P(TENSOR, mean, KILN_OUT | KILN_OPTIONAL, "f32 f64", "groups",                                           \
      "Each group's mean, row by row; f64 if x is, and otherwise f32")                                       \
    P(TENSOR, rstd, KILN_OUT | KILN_OPTIONAL, "f32 f64", "groups",                                           \
      "Each group's 1 / sqrt(variance + eps), likewise")
DEFINE_ARGS(gated_forward_args, GATED_FORWARD_PARAMS)

#define GATED_BACKWARD_PARAMS(P)                                                                             \
    GATED_INPUTS(P)                                                                                          \
    P(TENSOR, dout, 0, REALS, "=x", "The gradient of out")                                                   \
    P(TENSOR, mean, KILN_OPTIONAL, "f32 f64", "groups", "From norm.gated_forward. Not read with rms")        \
    P(TENSOR, rstd, 0, "f32 f64", "groups", "From norm.gated_forward")                                       \
    P(TENSOR, dx, KILN_OUT | KILN_IN_PLACE, "=x " REALS, "=x", "The gradient of x")                          \
    P(TENSOR, dz, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=z " REALS, "=x", "The gradient of z")          \
    P(TENSOR, dweight, KILN_OUT | KILN_OPTIONAL, "=weight =x " REALS, "width", "The gradient of weight")     \
    P(TENSOR, dbias, KILN_OUT | KILN_OPTIONAL, "=bias =weight =x " REALS, "width", "The gradient of bias")   \
    P(TENSOR, out, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=x " REALS, "=x",                              \
      "The forward result again, for a caller that did not keep it")
DEFINE_ARGS(gated_backward_args, GATED_BACKWARD_PARAMS)

/* ---- job.c: any op's call, in the terms that the plain and the gated ops share ---- */

/* x as a matrix. Its last `axes` axes hold `groups` of the matrix's rows. */
typedef struct matrix {
    int32_t axes;
    int64_t rows, width, groups;
} matrix;

typedef struct norm_inputs {
    const kiln_tensor *x, *z, *weight, *bias;
    matrix size;
    double eps;
    bool rms, gates_output, sigmoid_gate;
} norm_inputs;

typedef struct forward_job {
    norm_inputs in;
    const kiln_tensor *residual, *out, *mean, *rstd;
    const kiln_tensor *sum; /* what is normalized, if that is not x itself */
    bool round_x;
} forward_job;

typedef struct backward_job {
    norm_inputs in;
    const kiln_tensor *dout, *mean, *rstd, *dsum, *dx, *dz, *dweight, *dbias, *dresidual, *out;
    bool from_output;
} backward_job;

/* The schema and the providers of a gated op have a `user`. */
forward_job forward_job_of(const kiln_call *call);
backward_job backward_job_of(const kiln_call *call);

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);

extern const kiln_tuning forward_tuning[], backward_tuning[];
extern const kiln_case norm_cases[];
extern const kiln_source norm_sources[];

#endif
