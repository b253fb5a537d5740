/* Depthwise causal convolution:
 *
 *   out[b, d, t] = act(bias[d] + sum over k of weight[d, k] x[b, d, t - W + 1 + k]) */
#ifndef KILN_CONV1D_H
#define KILN_CONV1D_H

#include <kiln/plugin.h>

enum { MIN_WIDTH = 2, MAX_WIDTH = 8 };

/* Positions in the schemas. The backward op starts with the same inputs as the forward op. */
enum { X, WEIGHT, BIAS, SEQ_IDX, INITIAL_STATES, SILU, SHARED_INPUTS };
enum { FORWARD_OUT = SHARED_INPUTS, FINAL_STATES };
enum { DOUT = SHARED_INPUTS, DFINAL_STATES, DX, DWEIGHT, DBIAS, DINITIAL_STATES };
enum { STATE = BIAS + 1, CACHE_SEQLENS, STATE_INDICES, UPDATE_SILU, UPDATE_OUT };
enum { CU_SEQLENS = X + 1, STATE_LEN, VARLEN_STATES };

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
