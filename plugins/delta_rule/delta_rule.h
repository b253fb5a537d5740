/* The gated delta rule. For each value head, with a state S of key_dim x value_dim:
 *
 *     S' = exp(g) S      e = v - S'^T k      S = S' + beta k e^T      out = scale S^T q */
#ifndef KILN_DELTA_RULE_H
#define KILN_DELTA_RULE_H

#include "common/binding.h"
#include "common/tensors.h"

#include <math.h>

#define KEY_AXES "batch length key_heads key_dim"
#define VALUE_AXES "batch length heads value_dim"
#define GATE_AXES "batch length heads"

/* Every op starts with these. */
#define RULE_PARAMS(P)                                                                                       \
    P(TENSOR, q, 0, FLOATS, KEY_AXES, "The queries. key_dim is 1 to 256")                                    \
    P(TENSOR, k, 0, "=q", "=q", "The keys")                                                                  \
    P(TENSOR, v, 0, "=q", VALUE_AXES, "The values. Head i uses key head i / (heads / key_heads)")            \
    P(TENSOR, g, KILN_OPTIONAL, FLOATS, GATE_AXES, "The log of each step's decay; 0 if omitted")             \
    P(TENSOR, beta, KILN_OPTIONAL, FLOATS, NULL,                                                             \
      "The strength of each write, (batch, length, heads); 1 if omitted")                                    \
    P(DEVICE_FLOAT, scale, KILN_OPTIONAL, .doc = "Multiplies out; 1 / sqrt(key_dim) if omitted")             \
    P(TENSOR, initial_state, KILN_OPTIONAL, FLOATS, NULL,                                                    \
      "(sequences, heads, key_dim, value_dim); zeros if omitted")                                            \
    P(TENSOR, cu_seqlens, KILN_OPTIONAL, "i32 i64", "sequences+1",                                           \
      "With a batch of 1: where each sequence starts, then where the last ends. Clamped to the length")      \
    P(BOOL, l2norm, KILN_OPTIONAL, .doc = "Divide q and k by sqrt(their sum of squares + 1e-6)",             \
      .fallback = "false")                                                                                   \
    P(TENSOR, a_log, KILN_OPTIONAL, FLOATS, "heads", "Replaces g by -exp(a_log) softplus(g + dt_bias)")      \
    P(TENSOR, dt_bias, KILN_OPTIONAL, FLOATS, "heads", "Only with a_log; 0 if omitted")                      \
    P(BOOL, beta_sigmoid, KILN_OPTIONAL, .doc = "Replace beta by its sigmoid", .fallback = "false")          \
    P(FLOAT, beta_scale, KILN_OPTIONAL, .doc = "Then multiplies beta. 2 allows negative eigenvalues",        \
      .fallback = "1")                                                                                       \
    P(BOOL, state_v_first, KILN_OPTIONAL, .doc = "States and their gradients end in (value_dim, key_dim)",   \
      .fallback = "false")
DEFINE_ARGS(rule_args, RULE_PARAMS)

#define FORWARD_PARAMS(P)                                                                                    \
    RULE_PARAMS(P)                                                                                           \
    P(TENSOR, out, KILN_OUT, "=q", VALUE_AXES, "The result; 0 for a token in no sequence")                   \
    P(TENSOR, final_state, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "f32", NULL,                            \
      "The state after each sequence. It may be initial_state itself")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define RECURRENT_PARAMS(P)                                                                                  \
    FORWARD_PARAMS(P)                                                                                        \
    P(TENSOR, gk, KILN_OPTIONAL, FLOATS, GATE_AXES " key_dim",                                               \
      "The log of a further decay of each row of S")                                                         \
    P(TENSOR, gv, KILN_OPTIONAL, FLOATS, VALUE_AXES, "The same for each column")
DEFINE_ARGS(recurrent_args, RECURRENT_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    RULE_PARAMS(P)                                                                                           \
    P(TENSOR, dout, 0, "=q", VALUE_AXES, "The gradient of out")                                              \
    P(TENSOR, dfinal_state, KILN_OPTIONAL, FLOATS, NULL, "The gradient of final_state")                      \
    P(TENSOR, dq, KILN_OUT, "=q", KEY_AXES, "The gradient of q")                                             \
    P(TENSOR, dk, KILN_OUT, "=q", KEY_AXES, "The gradient of k")                                             \
    P(TENSOR, dv, KILN_OUT, "=q", VALUE_AXES, "The gradient of v")                                           \
    P(TENSOR, dg, KILN_OUT | KILN_OPTIONAL, "=g " FLOATS, GATE_AXES, "The gradient of g")                    \
    P(TENSOR, dbeta, KILN_OUT | KILN_OPTIONAL, "=beta " FLOATS, GATE_AXES, "The gradient of beta")           \
    P(TENSOR, dinitial_state, KILN_OUT | KILN_OPTIONAL, "=initial_state " FLOATS, NULL,                      \
      "The gradient of initial_state")                                                                       \
    P(TENSOR, da_log, KILN_OUT | KILN_OPTIONAL, "=a_log f32", "heads", "The gradient of a_log")              \
    P(TENSOR, ddt_bias, KILN_OUT | KILN_OPTIONAL, "=dt_bias f32", "heads", "The gradient of dt_bias")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

enum { BATCH, LENGTH, HEADS, CHANNELS };
enum { MAX_KEY_DIM = 256, MAX_VALUE_DIM = 65536 };

static inline int64_t count_sequences(const rule_args *rule) {
    return rule->cu_seqlens ? rule->cu_seqlens->shape[0] - 1 : rule->q->shape[BATCH];
}

static inline double scale_of(const rule_args *rule) {
    return rule->scale.kind == KILN_NONE ? 1 / sqrt((double)rule->q->shape[CHANNELS]) : rule->scale.as.real;
}

/* The axes of a state that run over the key's channels, and over the value's. */
static inline int32_t state_key_axis(const rule_args *rule) {
    return rule->state_v_first ? 3 : 2;
}

static inline int32_t state_value_axis(const rule_args *rule) {
    return rule->state_v_first ? 2 : 3;
}

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_recurrent(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_recurrent(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);

extern const kiln_tuning forward_tuning[], backward_tuning[];
extern const kiln_source delta_rule_sources[];
extern const kiln_case delta_rule_cases[];

#endif
