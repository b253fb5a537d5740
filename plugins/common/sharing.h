/* Whether two strided tensors share a byte.
 *
 * The bytes of a are its lowest plus multiples of its strides, and those of b its highest less multiples of
 * its own. So they meet if multiples of all those strides add up to the distance between the two ends, to
 * within the size of the elements. That is a knapsack problem, but views of one array leave one or two
 * choices for each stride. */
#ifndef KILN_COMMON_SHARING_H
#define KILN_COMMON_SHARING_H

#include "axes.h"

/* By rising length. `inner_reach` is the most that the shorter ones add up to, and `gcd` divides this one
 * and those. */
typedef struct stride_set {
    int32_t count;
    int64_t slack;
    struct stride_term {
        int64_t bytes, max_steps, inner_reach, gcd;
    } terms[2 * KILN_MAX_DIMS];
} stride_set;

static inline void collect_strides(stride_set *set, const kiln_tensor *tensor) {
    set->slack += kiln_dtype_bytes(tensor->dtype) - 1;
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        if (!stride_or_zero(tensor, axis))
            continue;
        const int64_t bytes = (int64_t)distance_along(tensor, axis) * kiln_dtype_bytes(tensor->dtype);
        struct stride_term *term = set->terms, *end = term + set->count;
        while (term < end && term->bytes < bytes)
            term++;
        if (term == end || term->bytes != bytes) {
            memmove(term + 1, term, (size_t)(end - term) * sizeof *term);
            *term = (struct stride_term){.bytes = bytes};
            set->count++;
        }
        term->max_steps += tensor->shape[axis] - 1;
    }
}

static inline int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

/* Whether the first `count` strides can cover `distance`. */
static inline bool can_cover(const stride_set *set, int32_t count, int64_t distance, int64_t *budget) {
    if (!count)
        return distance <= set->slack;
    const struct stride_term *longest = &set->terms[count - 1];
    if (distance % longest->gcd > set->slack)
        return false;
    for (int64_t steps = min64(longest->max_steps, distance / longest->bytes); steps >= 0; steps--) {
        const int64_t rest = distance - steps * longest->bytes;
        if (rest > longest->inner_reach + set->slack || --*budget < 0)
            return false;
        if (can_cover(set, count - 1, rest, budget))
            return true;
    }
    return false;
}

/* Neither is empty, and b's highest byte lies `distance` past a's lowest. Each choice takes one from
 * `budget`, and the answer is false once that has run out. */
static inline bool share_a_byte(const kiln_tensor *a, const kiln_tensor *b, int64_t distance,
                                int64_t *budget) {
    stride_set set;
    set.count = 0;
    set.slack = 0;
    collect_strides(&set, a);
    collect_strides(&set, b);
    int64_t reach = 0, gcd = 0;
    for (struct stride_term *term = set.terms; term < set.terms + set.count; term++) {
        term->inner_reach = reach;
        term->gcd = gcd = greatest_common_divisor(term->bytes, gcd);
        reach += term->bytes * term->max_steps;
    }
    return can_cover(&set, set.count, distance, budget);
}

#endif
