/* The softmax of attention scores along the keys: scaled, masked or causal. */
#ifndef KILN_SOFTMAX_H
#define KILN_SOFTMAX_H

#include "common/binding.h"
#include "common/tensors.h"

#define SOFTMAX_OPTIONS(P)                                                                                   \
    P(FLOAT, scale, KILN_OPTIONAL, .doc = "Multiplies the scores", .fallback = "1")                          \
    P(BOOL, causal, KILN_OPTIONAL, .doc = "Hide later keys. The last query sees every key",                  \
      .fallback = "false")

#define FORWARD_PARAMS(P)                                                                                    \
    P(TENSOR, x, 0, FLOATS, "... queries keys", "The scores, with 2 to 4 axes")                              \
    P(TENSOR, mask, KILN_OPTIONAL, "bool u8", NULL,                                                          \
      "Hides the keys where it is not 0. It is broadcast to x")                                              \
    SOFTMAX_OPTIONS(P)                                                                                       \
    P(TENSOR, y, KILN_OUT | KILN_IN_PLACE, "=x", "... queries keys",                                         \
      "The result. A row with every key hidden, or at -infinity, is zeros")
DEFINE_ARGS(forward_args, FORWARD_PARAMS)

#define BACKWARD_PARAMS(P)                                                                                   \
    P(TENSOR, dy, 0, FLOATS, "... queries keys", "The gradient of y")                                        \
    P(TENSOR, y, 0, "=dy", "=dy", "The result of softmax.forward")                                           \
    SOFTMAX_OPTIONS(P)                                                                                       \
    P(TENSOR, dx, KILN_OUT | KILN_IN_PLACE, "=dy", "... queries keys", "The gradient of x")
DEFINE_ARGS(backward_args, BACKWARD_PARAMS)

/* Scores have up to four axes, and tensors line up at the last. */
enum { BATCH, HEADS, QUERIES, KEYS, SCORE_AXES };

static inline int64_t score_size(const kiln_tensor *tensor, int32_t axis) {
    const int32_t own = axis + tensor->ndim - SCORE_AXES;
    return own < 0 ? 1 : tensor->shape[own];
}

static inline int64_t score_stride(const kiln_tensor *tensor, int32_t axis) {
    return tensor && score_size(tensor, axis) > 1 ? kiln_stride(tensor, axis + tensor->ndim - SCORE_AXES) : 0;
}

static inline int64_t score_rows(const kiln_tensor *tensor) {
    return score_size(tensor, BATCH) * score_size(tensor, HEADS) * score_size(tensor, QUERIES);
}

kiln_status cpu_forward(const kiln_call *call);
kiln_status cpu_backward(const kiln_call *call);
kiln_status cuda_forward(const kiln_call *call);
kiln_status cuda_backward(const kiln_call *call);

extern const kiln_tuning forward_tuning[], backward_tuning[];
extern const kiln_case softmax_cases[];
extern const kiln_source softmax_sources[];

#endif
