/* What the CPU providers of the bundled plugins share. An omitted tensor reads as zeros and ignores writes.
 */
#ifndef KILN_COMMON_CPU_H
#define KILN_COMMON_CPU_H

#include "tensors.h"

#include <kiln/elements.h>

#include <math.h>

/* In these two, `index` counts in row-major order. */
static inline double get_element(const kiln_tensor *from, int64_t index) {
    return from ? kiln_get(from, kiln_offset(from, index)) : 0;
}

static inline void set_element(const kiln_tensor *to, int64_t index, double value) {
    if (to)
        kiln_set(to, kiln_offset(to, index), value);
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
