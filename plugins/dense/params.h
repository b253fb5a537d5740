/* The parameters of the dense ops. */
#ifndef KILN_DENSE_PARAMS_H
#define KILN_DENSE_PARAMS_H

#include "common/binding.h"
#include "common/tensors.h"

#define GEMM_PARAMS(P)                                                                                       \
    P(TENSOR, a, 0, FLOATS " f64", "... m k", "The left factors. Transpose through strides")                 \
    P(TENSOR, b, 0, "=a", "... k n", "The right factors. A stride of 0 shares one matrix")                   \
    P(TENSOR, c, KILN_OPTIONAL, "=a f32", "... m n", "Added to the product, with out's dtype")               \
    P(FLOAT, alpha, KILN_OPTIONAL, .doc = "Scales the product. At 0, a and b are not read", .fallback = "1") \
    P(FLOAT, beta, KILN_OPTIONAL, .doc = "Scales c. At 0, c is not read", .fallback = "1")                   \
    P(TENSOR, out, KILN_OUT | KILN_IN_PLACE, "=c =a f32", "... m n",                                         \
      "The result, which may be c itself. It may be f32 for 16-bit factors")
DEFINE_ARGS(gemm_args, GEMM_PARAMS)

#define ON_REQUEST (KILN_OUT | KILN_OPTIONAL)
#define X_PARAM(P) P(TENSOR, x, 0, FLOATS " f64", "... inputs", "The input, with any strides")
#define DOUT_AND_DX(P)                                                                                       \
    P(TENSOR, dout, 0, "=x", "... outputs", "The gradient of out")                                           \
    P(TENSOR, dx, ON_REQUEST, "=x", "... inputs", "The gradient of x")

/* Each struct of inputs reads the calls of both the forward and the backward op. */

#define LINEAR_INPUTS(P)                                                                                     \
    X_PARAM(P)                                                                                               \
    P(TENSOR, weight, 0, "=x", "outputs inputs", "One row for each output")
DEFINE_ARGS(linear_inputs, LINEAR_INPUTS)

#define LINEAR_FORWARD_PARAMS(P)                                                                             \
    LINEAR_INPUTS(P)                                                                                         \
    P(TENSOR, bias, KILN_OPTIONAL, "=x", "outputs", "Added to each row")                                     \
    P(TENSOR, out, KILN_OUT, "=x", "... outputs", "The result")
DEFINE_ARGS(linear_forward_args, LINEAR_FORWARD_PARAMS)

#define LINEAR_BACKWARD_PARAMS(P)                                                                            \
    LINEAR_INPUTS(P)                                                                                         \
    DOUT_AND_DX(P)                                                                                           \
    P(TENSOR, dweight, ON_REQUEST, "=x", "=weight", "The gradient of weight")                                \
    P(TENSOR, dbias, ON_REQUEST, "=x", "outputs", "The gradient of bias")
DEFINE_ARGS(linear_backward_args, LINEAR_BACKWARD_PARAMS)

#define GELU_INPUTS(P)                                                                                       \
    X_PARAM(P)                                                                                               \
    P(TENSOR, weight1, 0, "=x", "width inputs", "The first layer's weight")                                  \
    P(TENSOR, weight2, 0, "=x", "outputs width", "The second layer's weight")
DEFINE_ARGS(gelu_inputs, GELU_INPUTS)

#define GELU_FORWARD_PARAMS(P)                                                                               \
    GELU_INPUTS(P)                                                                                           \
    P(TENSOR, bias1, KILN_OPTIONAL, "=x", "width", "The first layer's bias")                                 \
    P(TENSOR, bias2, KILN_OPTIONAL, "=x", "outputs", "The second layer's bias")                              \
    P(TENSOR, out, KILN_OUT, "=x", "... outputs", "The result")                                              \
    P(TENSOR, hidden, ON_REQUEST, "=x", "... width", "GELU's output, for the backward op")                   \
    P(TENSOR, gelu_input, ON_REQUEST, "=x", "... width", "GELU's input, for the backward op")
DEFINE_ARGS(gelu_forward_args, GELU_FORWARD_PARAMS)

#define GELU_BACKWARD_PARAMS(P)                                                                              \
    GELU_INPUTS(P)                                                                                           \
    P(TENSOR, hidden, 0, "=x", "... width", "From the forward op")                                           \
    P(TENSOR, gelu_input, 0, "=x", "... width", "From the forward op")                                       \
    DOUT_AND_DX(P)                                                                                           \
    P(TENSOR, dweight1, ON_REQUEST, "=x", "=weight1", "The gradient of weight1")                             \
    P(TENSOR, dweight2, ON_REQUEST, "=x", "=weight2", "The gradient of weight2")                             \
    P(TENSOR, dbias1, ON_REQUEST, "=x", "width", "The gradient of bias1")                                    \
    P(TENSOR, dbias2, ON_REQUEST, "=x", "outputs", "The gradient of bias2")
DEFINE_ARGS(gelu_backward_args, GELU_BACKWARD_PARAMS)

#define MLP_INPUTS(P)                                                                                        \
    X_PARAM(P)                                                                                               \
    P(TENSORS, weights, 0, "=x", NULL, "Each layer's (outputs, inputs) matrix")                              \
    P(INT, activation, 0, .doc = "After every layer, the last too: 0 for none, 1 for ReLU, 2 for sigmoid")
DEFINE_ARGS(mlp_inputs, MLP_INPUTS)

#define MLP_FORWARD_PARAMS(P)                                                                                \
    MLP_INPUTS(P)                                                                                            \
    P(TENSORS, biases, KILN_OPTIONAL, "=weights", NULL, "Each layer's bias")                                 \
    P(TENSOR, out, KILN_OUT, "=x", NULL, "The result: x's leading axes, then the last layer's outputs")      \
    P(TENSOR, hidden, ON_REQUEST, "=x", NULL,                                                                \
      "For the backward op: the other layers' row-major results, on one axis")
DEFINE_ARGS(mlp_forward_args, MLP_FORWARD_PARAMS)

#define MLP_BACKWARD_PARAMS(P)                                                                               \
    MLP_INPUTS(P)                                                                                            \
    P(TENSOR, out, 0, "=x", "... outputs", "From the forward op")                                            \
    P(TENSOR, hidden, 0, "=x", "saved", "From the forward op")                                               \
    DOUT_AND_DX(P)                                                                                           \
    P(TENSORS, dweights, ON_REQUEST, "=weights", "=weights", "The gradients of weights")                     \
    P(TENSORS, dbiases, ON_REQUEST, "=weights", NULL, "The gradients of biases")
DEFINE_ARGS(mlp_backward_args, MLP_BACKWARD_PARAMS)

#define ACCUMULATE_DWEIGHT_PARAMS(P)                                                                         \
    X_PARAM(P)                                                                                               \
    P(TENSOR, dout, 0, "=x", "... outputs", "The gradient of the layer's result")                            \
    P(TENSOR, dweight, KILN_INOUT, "=x f32", "outputs inputs", "The running sum. It may be f32 for 16-bit x")
DEFINE_ARGS(accumulate_dweight_args, ACCUMULATE_DWEIGHT_PARAMS)

#endif
