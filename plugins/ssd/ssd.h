/* Mamba-2's scan, the state-space dual (SSD). For each head, with a state S of width x states:
 *
 *     delta[t] = clamp(softplus(dt[t] + dt_bias), dt_min, dt_max)
 *     S[t] = exp(delta[t] a) S[t - 1] + delta[t] x[t] b[t]^T
 *     out[t] = (S[t] c[t] + d x[t]) silu(z[t]) */
#ifndef KILN_SSD_H
#define KILN_SSD_H

#include "common/binding.h"
#include "common/tensors.h"

#include "ssd/arguments.h"

#define STATE_SHAPE "sequences heads width states"

#define SCAN_INPUTS(P)                                                                                       \
    P(TENSOR, x, 0, FLOATS, "batch length heads width", "The input")                                         \
    P(TENSOR, dt, 0, FLOATS, "batch length heads", "The time steps")                                         \
    P(TENSOR, a, 0, FLOATS, "heads", "The rates of decay, usually negative")                                 \
    P(TENSOR, b, 0, "=x", "batch length groups states",                                                      \
      "Weighs x into the state. Neighbouring heads share a group")                                           \
    P(TENSOR, c, 0, "=x", "=b", "Weighs the state into the result")                                          \
    P(TENSOR, d, KILN_OPTIONAL, FLOATS, NULL, "(heads) or (heads, width): weighs x into the result")         \
    P(TENSOR, z, KILN_OPTIONAL, "=x", "=x", "The gate: the result is multiplied by silu(z)")                 \
    P(TENSOR, dt_bias, KILN_OPTIONAL, FLOATS, "heads", "Added to dt")                                        \
    P(BOOL, dt_softplus, KILN_OPTIONAL, .doc = "Apply softplus after the bias", .fallback = "false")         \
    P(FLOAT, dt_min, KILN_OPTIONAL, .doc = "Then raise smaller steps to this", .fallback = "0")              \
    P(FLOAT, dt_max, KILN_OPTIONAL, .doc = "Then lower larger steps to this", .fallback = "inf")             \
    P(TENSOR, initial_states, KILN_OPTIONAL, FLOATS, STATE_SHAPE,                                            \
      "What each row of the batch, or each sequence of cu_seqlens, starts from in place of zeros")           \
    P(TENSOR, seq_idx, KILN_OPTIONAL, "i32 i64", "batch length",                                             \
      "The state is zeroed where this changes. A row's initial states have the id 0")
DEFINE_ARGS(scan_inputs, SCAN_INPUTS)

#define FORWARD_PARAMS(P)                                                                                    \
    SCAN_INPUTS(P)                                                                                           \
    P(TENSOR, cu_seqlens, KILN_OPTIONAL, "i32 i64", "sequences+1",                                           \
      "Packs sequences, with initial and final states of their own, into a batch of 1: where each starts, "  \
      "then where the last ends. It must not fall. Steps before and after them start from zeros")            \
    P(TENSOR, out, KILN_OUT, "=x", "batch length heads width", "The result")                                 \
    P(TENSOR, final_states, KILN_OUT | KILN_OPTIONAL, "f32 f16 bf16", NULL,                                  \
      "(sequences, heads, width, states): the state after each row, or each sequence of cu_seqlens")         \
    P(TENSOR, checkpoints, KILN_OUT | KILN_OPTIONAL, "=x", NULL,                                             \
      "For ssd.backward: the state that every 256th step meets. (batch, length / 256 rounded up, heads, "    \
      "width, states rounded up to a multiple of 16), row-major")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    SCAN_INPUTS(P)                                                                                           \
    P(TENSOR, dout, 0, "=x", "=x", "The gradient of out")                                                    \
    P(TENSOR, dfinal_states, KILN_OPTIONAL, FLOATS, STATE_SHAPE, "The gradient of final_states")             \
    P(TENSOR, checkpoints, KILN_OPTIONAL, "=x", "batch spans heads width padded_states",                     \
      "From ssd.forward. Without them, or with z, the states are computed again")                            \
    P(TENSOR, dx, KILN_OUT, "=x", "batch length heads width", "The gradient of x")                           \
    P(TENSOR, ddt, KILN_OUT, "=dt f32", "batch length heads", "The gradient of dt")                          \
    P(TENSOR, da, KILN_OUT, "=a f32", "heads", "The gradient of a")                                          \
    P(TENSOR, db, KILN_OUT, "=x", "batch length groups states", "The gradient of b")                         \
    P(TENSOR, dc, KILN_OUT, "=x", "batch length groups states", "The gradient of c")                         \
    P(TENSOR, dd, KILN_OUT | KILN_OPTIONAL, "=d f32", NULL, "The gradient of d, in its shape. Needs d")      \
    P(TENSOR, dz, KILN_OUT | KILN_OPTIONAL, "=x", "batch length heads width", "The gradient of z. Needs z")  \
    P(TENSOR, ddt_bias, KILN_OUT | KILN_OPTIONAL, "=dt_bias f32", "heads", "The gradient of dt_bias")        \
    P(TENSOR, dinitial_states, KILN_OUT | KILN_OPTIONAL, "=initial_states f32 f16 bf16",                     \
      "batch heads width states", "The gradient of initial_states")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

typedef struct scan_sizes {
    int64_t batch, length, heads, width, groups, states;
    int64_t spans, padded_states; /* of the checkpoints */
} scan_sizes;

static inline scan_sizes sizes_of(const scan_inputs *in) {
    const int64_t *x = in->x->shape, *b = in->b->shape;
    return (scan_sizes){x[0], x[1], x[2], x[3], b[2], b[3], divide_up(x[1], SPAN), round_up(b[3], 16)};
}

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);

extern const kiln_tuning forward_tuning[], backward_tuning[];
extern const kiln_case ssd_cases[];
extern const kiln_source ssd_sources[];

#endif
