/* What the CPU providers of the bundled plugins share. An omitted tensor reads as zeros and ignores writes.
 */
#ifndef KILN_COMMON_CPU_H
#define KILN_COMMON_CPU_H

#include "tensors.h"

#include <kiln/elements.h>

#include <math.h>
#include <string.h>

/* In these two, `index` counts in row-major order. */
static inline double get_element(const kiln_tensor *from, int64_t index) {
    return from ? kiln_get(from, kiln_offset(from, index)) : 0;
}

static inline void set_element(const kiln_tensor *to, int64_t index, double value) {
    if (to)
        kiln_set(to, kiln_offset(to, index), value);
}

static inline void clear_elements(const kiln_tensor *to) {
    for (int64_t i = 0; to && i < kiln_elements(to); i++)
        set_element(to, i, 0);
}

/* Scratch, which is never NULL. */
static inline kiln_status acquire_zeros(const kiln_call *call, int64_t count, double **values) {
    const uint64_t bytes = (uint64_t)(count + 1) * sizeof(double);
    KILN_TRY(call->host->scratch(call, bytes, (void **)values));
    memset(*values, 0, bytes);
    return KILN_OK;
}

/* Where packed sequence `index` starts, clamped to the length as the kernels clamp it. */
static inline int64_t sequence_bound(const kiln_tensor *cu_seqlens, int64_t index, int64_t length) {
    return (int64_t)fmax(0, fmin(get_element(cu_seqlens, index), (double)length));
}

static inline kiln_status check_cu_seqlens(const kiln_call *call, const kiln_tensor *cu_seqlens,
                                           int64_t length) {
    for (int64_t i = 0; cu_seqlens && i + 1 < cu_seqlens->shape[0]; i++)
        if (sequence_bound(cu_seqlens, i + 1, length) < sequence_bound(cu_seqlens, i, length))
            return kiln_fail(call, KILN_INVALID, "cu_seqlens falls after entry %" PRId64, i);
    return KILN_OK;
}

/* One axis of a tensor, with the others fixed. */
typedef struct line {
    const kiln_tensor *tensor;
    int64_t start, stride;
} line;

static inline double get_along(line from, int64_t at) {
    return from.tensor ? kiln_get(from.tensor, from.start + at * from.stride) : 0;
}

static inline void set_along(line to, int64_t at, double value) {
    if (to.tensor)
        kiln_set(to.tensor, to.start + at * to.stride, value);
}

/* What an element of a floating dtype holds once it is set to `value`. */
static inline double rounded_to(kiln_dtype dtype, double value) {
    return dtype == KILN_F16    ? kiln_from_f16(kiln_to_f16(value))
           : dtype == KILN_BF16 ? kiln_from_bf16(kiln_to_bf16(value))
           : dtype == KILN_F32  ? (float)value
                                : value;
}

static inline double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Past 20 it is x, as in PyTorch. */
static inline double softplus(double x) {
    return x > 20 ? x : log1p(exp(x));
}

#endif
