/* Depthwise causal convolution:
 *
 *   out[b, d, t] = act(bias[d] + sum over k of weight[d, k] x[b, d, t - W + 1 + k]) */
#ifndef KILN_CONV1D_H
#define KILN_CONV1D_H

#include "common/binding.h"
#include "common/tensors.h"

enum { MIN_WIDTH = 2, MAX_WIDTH = 8 };

#define TAPS(P)                                                                                              \
    P(TENSOR, x, 0, FLOATS, "batch dim length", "The input, with any strides")                               \
    P(TENSOR, weight, 0, FLOATS, "dim width", "2 to 8 taps a channel, oldest first")                         \
    P(TENSOR, bias, KILN_OPTIONAL, "=weight", "dim", "Added before the activation")

#define ACTIVATION(P) P(BOOL, silu, KILN_OPTIONAL, .doc = "Apply SiLU", .fallback = "false")

#define SEQUENCE_INPUTS(P)                                                                                   \
    TAPS(P)                                                                                                  \
    P(TENSOR, seq_idx, KILN_OPTIONAL, "i32", "batch length",                                                 \
      "A tap counts only if its id is the output's. A negative id is padding, and gives 0")                  \
    P(TENSOR, initial_states, KILN_OPTIONAL, "=x", "batch dim width-1",                                      \
      "What precedes x, in place of zeros. It takes the id of the first step")                               \
    ACTIVATION(P)
/* Reads the call of either op that starts with them. */
DEFINE_ARGS(sequence_args, SEQUENCE_INPUTS)

#define FORWARD_PARAMS(P)                                                                                    \
    SEQUENCE_INPUTS(P)                                                                                       \
    P(TENSOR, out, KILN_OUT, "=x", "=x", "The result")                                                       \
    P(TENSOR, final_states, KILN_OUT | KILN_OPTIONAL, "=x", "batch dim width-1",                             \
      "The last steps of the initial states followed by x. Excludes seq_idx", "0 2 1")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    SEQUENCE_INPUTS(P)                                                                                       \
    P(TENSOR, dout, 0, "=x", "=x", "The gradient of out")                                                    \
    P(TENSOR, dfinal_states, KILN_OPTIONAL, "=x", "batch dim width-1",                                       \
      "The gradient of final_states. Excludes seq_idx")                                                      \
    P(TENSOR, dx, KILN_OUT, "=x", "=x", "The gradient of x")                                                 \
    P(TENSOR, dweight, KILN_OUT, "=weight f32", "dim width", "The gradient of weight")                       \
    P(TENSOR, dbias, KILN_OUT | KILN_OPTIONAL, "=dweight", "dim", "The gradient of bias")                    \
    P(TENSOR, dinitial_states, KILN_OUT | KILN_OPTIONAL, "=x", "batch dim width-1",                          \
      "The gradient of initial_states", "0 2 1")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

#define UPDATE_PARAMS(P)                                                                                     \
    TAPS(P)                                                                                                  \
    P(TENSOR, state, KILN_INOUT, "=x", "pool dim state_len",                                                 \
      "At least width-1 past steps. It shifts left, and x is appended")                                      \
    P(TENSOR, cache_seqlens, KILN_OPTIONAL, "i32", "batch",                                                  \
      "Makes the state a ring, written from this position modulo state_len")                                 \
    P(TENSOR, state_indices, KILN_OPTIONAL, "i32", "batch",                                                  \
      "Each row's own entry in the pool. An index outside it is padding: out is 0, and no state changes")    \
    ACTIVATION(P)                                                                                            \
    P(TENSOR, out, KILN_OUT | KILN_IN_PLACE, "=x", "=x", "The result")
DEFINE_ARGS(update_args, UPDATE_PARAMS)

#define VARLEN_PARAMS(P)                                                                                     \
    P(TENSOR, x, 0, FLOATS " f64", "tokens dim", "Sequences, one after another")                             \
    P(TENSOR, cu_seqlens, 0, "i32 i64", "batch+1",                                                           \
      "Where each sequence starts, then where the last ends. Clamped to the tokens")                         \
    P(INT, state_len, 0, .doc = "How many steps to keep")                                                    \
    P(TENSOR, states, KILN_OUT, "=x", "batch dim state_len",                                                 \
      "Each sequence's last steps, with zeros before a short one", "0 2 1")
DEFINE_ARGS(varlen_args, VARLEN_PARAMS)

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cpu_update(const kiln_call *call);
kiln_status cpu_varlen_states(const kiln_call *call);

kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);
kiln_status cuda_update(const kiln_call *call);
kiln_status cuda_varlen_states(const kiln_call *call);

extern const kiln_tuning forward_tuning[], backward_tuning[], update_tuning[];
extern const kiln_case conv1d_cases[];
extern const kiln_source conv1d_sources[];

#endif
