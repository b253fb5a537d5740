/* Mamba's selective scan, and the one-step update of Mamba-1 and Mamba-2. For each channel:
 *
 *   dt[t]  = delta[t] + delta_bias, then softplus if asked
 *   s[t]   = exp(dt[t] A) s[t-1] + dt[t] u[t] B[t]
 *   y[t]   = C[t] . s[t] + D u[t]
 *   out[t] = y[t] silu(z[t]) */
#ifndef KILN_SSM_H
#define KILN_SSM_H

#include "common/binding.h"
#include "common/tensors.h"
#include "ssm/checkpoints.h"

#define SCAN_INPUTS(P)                                                                                       \
    P(TENSOR, u, 0, FLOATS, "batch dim length", "The input")                                                 \
    P(TENSOR, delta, 0, FLOATS, "batch delta_dim length",                                                    \
      "The time steps. Each row serves dim / delta_dim neighbouring channels")                               \
    P(TENSOR, a, 0, FLOATS, "dim states", "The rates of decay, usually negative")                            \
    P(TENSOR, b, 0, FLOATS, "... states length",                                                             \
      "Weighs u into the states. It starts with (batch), or (batch, groups) for groups of neighbouring "     \
      "channels")                                                                                            \
    P(TENSOR, c, 0, "=b", "=b", "Weighs the states into y")                                                  \
    P(TENSOR, d, KILN_OPTIONAL, FLOATS, "dim", "Weighs u into y")                                            \
    P(TENSOR, z, KILN_OPTIONAL, "=u", "=u", "The gate: out is y times silu(z)")                              \
    P(TENSOR, delta_bias, KILN_OPTIONAL, FLOATS, "delta_dim", "Added to delta")                              \
    P(BOOL, delta_softplus, KILN_OPTIONAL, .doc = "Apply softplus after the bias", .fallback = "false")      \
    P(TENSOR, initial_state, KILN_OPTIONAL, FLOATS, "sequences dim states",                                  \
      "What each sequence starts from, in place of zeros")                                                   \
    P(TENSOR, cu_seqlens, KILN_OPTIONAL, "i32 i64", "sequences+1",                                           \
      "Packs sequences into a batch of 1: where each starts, then where the last ends. It must not fall. "   \
      "Steps in no sequence give zeros")

#define FORWARD_PARAMS(P)                                                                                    \
    SCAN_INPUTS(P)                                                                                           \
    P(TENSOR, out, KILN_OUT, "=u f32", "=u", "The result", "=delta")                                         \
    P(TENSOR, y, KILN_OUT | KILN_OPTIONAL, "=out", "=u", "The result before the gate", "=delta")             \
    P(TENSOR, last_state, KILN_OUT | KILN_OPTIONAL, "f32 f16 bf16", NULL,                                    \
      "(sequences, dim, states): the state after each sequence")                                             \
    P(TENSOR, checkpoints, KILN_OUT | KILN_OPTIONAL, "f32", NULL,                                            \
      "(batch, dim, chunks, states), for ssm.backward: the state after each chunk of 64 steps. chunks is "   \
      "length / 64 rounded up, plus sequences if they are packed")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    SCAN_INPUTS(P)                                                                                           \
    P(TENSOR, dout, 0, "=u f32", "=u", "The gradient of out")                                                \
    P(TENSOR, dlast_state, KILN_OPTIONAL, FLOATS, "sequences dim states", "The gradient of last_state")      \
    P(TENSOR, checkpoints, KILN_OPTIONAL, "f32", "batch dim chunks states",                                  \
      "From ssm.forward. Without them, the states are computed again")                                       \
    P(TENSOR, du, KILN_OUT, "=u", "=u", "The gradient of u")                                                 \
    P(TENSOR, ddelta, KILN_OUT, "=delta", "=delta", "The gradient of delta")                                 \
    P(TENSOR, da, KILN_OUT, "=a f32", "=a", "The gradient of a")                                             \
    P(TENSOR, db, KILN_OUT, "=b f32", "=b", "The gradient of b")                                             \
    P(TENSOR, dc, KILN_OUT, "=db", "=c", "The gradient of c")                                                \
    P(TENSOR, dd, KILN_OUT | KILN_OPTIONAL, "=d f32", "dim", "The gradient of d")                            \
    P(TENSOR, dz, KILN_OUT | KILN_OPTIONAL, "=u", "=u", "The gradient of z. Needs z", "=z")                  \
    P(TENSOR, ddelta_bias, KILN_OUT | KILN_OPTIONAL, "=delta_bias f32", "delta_dim",                         \
      "The gradient of delta_bias")                                                                          \
    P(TENSOR, dinitial_state, KILN_OUT | KILN_OPTIONAL, "=initial_state f32", NULL,                          \
      "(sequences, dim, states): the gradient of initial_state")                                             \
    P(TENSOR, out, KILN_OUT | KILN_OPTIONAL, "=dout", "=u", "The result of ssm.forward, computed again",     \
      "=delta")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

#define UPDATE_PARAMS(P)                                                                                     \
    P(TENSOR, state, KILN_INOUT, FLOATS, NULL,                                                               \
      "(pool, CHANNELS, states), where CHANNELS is dim for Mamba-1, or heads, width for Mamba-2")            \
    P(TENSOR, x, 0, FLOATS, NULL, "(batch, CHANNELS): the input")                                            \
    P(TENSOR, dt, 0, FLOATS, "=x", "The time steps")                                                         \
    P(TENSOR, a, 0, FLOATS, NULL, "(CHANNELS, states): the rates of decay")                                  \
    P(TENSOR, b, 0, FLOATS, NULL,                                                                            \
      "(batch, states) or (batch, groups, states): weighs x into the state. Groups divide dim or heads")     \
    P(TENSOR, c, 0, FLOATS, "=b", "Weighs the state, before it is rounded, into the result")                 \
    P(TENSOR, d, KILN_OPTIONAL, FLOATS, NULL, "(CHANNELS): weighs x into the result")                        \
    P(TENSOR, z, KILN_OPTIONAL, FLOATS, "=x", "The gate: the result is multiplied by silu(z)")               \
    P(TENSOR, dt_bias, KILN_OPTIONAL, FLOATS, NULL, "(CHANNELS): added to dt")                               \
    P(BOOL, dt_softplus, KILN_OPTIONAL, .doc = "Apply softplus after the bias", .fallback = "false")         \
    P(TENSOR, state_indices, KILN_OPTIONAL, "i32 i64", NULL,                                                 \
      "(batch): each row's own entry in the pool. An index outside it is padding: out is 0, and no state "   \
      "changes")                                                                                             \
    P(TENSOR, out, KILN_OUT, "=x", "=x", "The result")
DEFINE_ARGS(update_args, UPDATE_PARAMS)

/* What both directions of the scan start with. */
DEFINE_ARGS(scan_inputs, SCAN_INPUTS)

typedef struct scan_sizes {
    int64_t batch, dim, length, states, groups, delta_dim, sequences, chunks;
} scan_sizes;

static inline scan_sizes sizes_of(const scan_inputs *in) {
    const int64_t *u = in->u->shape, packed = in->cu_seqlens ? in->cu_seqlens->shape[0] - 1 : 0;
    return (scan_sizes){.batch = u[0],
                        .dim = u[1],
                        .length = u[2],
                        .states = in->a->shape[1],
                        .groups = in->b->ndim > 3 ? in->b->shape[1] : 1,
                        .delta_dim = in->delta->shape[1],
                        .sequences = in->cu_seqlens ? packed : u[0],
                        .chunks = divide_up(u[2], CHECKPOINT_STEPS) + packed};
}

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cpu_update(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);
kiln_status cuda_update(const kiln_call *call);

extern const kiln_tuning update_tuning[];
extern const kiln_case ssm_cases[];
extern const kiln_source ssm_sources[];

#endif
