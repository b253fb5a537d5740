/* The softmax of attention scores along the keys: scaled, masked or causal. */
#ifndef KILN_SOFTMAX_H
#define KILN_SOFTMAX_H

#include "common/tensors.h"

/* Positions in the schemas. */
enum { X, MASK, SCALE, CAUSAL, FORWARD_Y };
enum { DY, BACKWARD_Y, DX = FORWARD_Y };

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
