/* The steps of batch normalization, apart, so that ranks can exchange statistics between them. */
#ifndef KILN_BATCH_NORM_H
#define KILN_BATCH_NORM_H

#include "common/tensors.h"

/* Positions in the schemas. All but batch_norm.merge start alike. */
enum { X, CHANNEL_LAST, MEAN, INV_STD, WEIGHT };
enum { VAR = MEAN + 1 };
enum { BIAS = WEIGHT + 1, Z, RELU, Y };
enum { RELU_DY = Z + 1, RELU_DX };
enum { DY = WEIGHT + 1, SUM_DY, SUM_DY_XMU, DWEIGHT, DBIAS };
enum { COUNTS = SUM_DY_XMU + 1, DX };
enum { RANK_MEANS, RANK_VARS, RANK_COUNTS, EPS, MERGED_MEAN, MERGED_VAR, MERGED_INV_STD };

/* Kernels count in 32 bits. Offsets have 64. */
enum { MAX_COUNTED = 2000000000 };

static inline int32_t channel_axis(const kiln_call *call) {
    return flag_at(call, CHANNEL_LAST) ? tensor_at(call, X)->ndim - 1 : 1;
}

static inline int64_t channel_count(const kiln_call *call) {
    return tensor_at(call, X)->shape[channel_axis(call)];
}

/* How many elements each channel has. */
static inline int64_t position_count(const kiln_call *call) {
    return kiln_elements(tensor_at(call, X)) / max64(channel_count(call), 1);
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
