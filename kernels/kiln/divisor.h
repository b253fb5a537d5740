/* Division by a number that the host knows, as a multiplication. For C and for CUDA. */
#ifndef KILN_DIVISOR_H
#define KILN_DIVISOR_H

typedef struct divisor {
    uint32_t value, multiplier, shift;
} divisor;

#ifdef __CUDACC__
/* For n below 2^31. */
DEVICE uint32_t divide(uint32_t n, divisor by) {
    return (__umulhi(n, by.multiplier) + n) >> by.shift;
}
#else
/* For a value below 2^31. The multiplier is the fraction of 2^shift / value, rounded up. */
static inline divisor divisor_of(int64_t value) {
    divisor by = {value < 1 ? 1 : (uint32_t)value, 0, 0};
    while (((uint64_t)1 << by.shift) < by.value)
        by.shift++;
    by.multiplier = (uint32_t)(((((uint64_t)1 << by.shift) - by.value) << 32) / by.value + 1);
    return by;
}
#endif

#endif
