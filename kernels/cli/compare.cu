/* Counts the elements that break the rule of hosts/cases/compare.c:
 *
 *   |got - expected| <= ulp(expected) + tolerance * (|expected| + typical)
 *
 * A block owns a chunk. Given the same memory twice, it sums the squares from which `typical` comes. */
#include "kiln/prelude.cuh"

#include "cli/compare.h"

DEVICE double element_at(const char *start, int32_t dtype, int i) {
    switch (dtype) {
    case 0x11002:
        return widen(((const f16 *)start)[i]);
    case 0x11004:
        return widen(((const bf16 *)start)[i]);
    case 0x12002:
        return ((const float *)start)[i];
    case 0x14002:
        return ((const double *)start)[i];
    case 0x1080c: /* e5m2 is the top half of an fp16 */
        return f16_bits_to_float((uint8_t)start[i] << 8);
    default: /* e4m3, whose one NaN has every bit set */
        const uint32_t sign = start[i] & 0x80, magnitude = start[i] & 0x7f;
        return 256 * f16_bits_to_float(magnitude == 0x7f ? 0x7fff : sign << 8 | magnitude << 7);
    }
}

DEVICE bool is_close(const chunk &own, double got, double expected) {
    if (got == expected || (got != got && expected != expected))
        return true;
    if (own.tolerance == 0 || !is_finite(got) || !is_finite(expected))
        return false;
    int exponent;
    frexp(expected, &exponent);
    const double ulp =
        ldexp(1.0, (expected == 0 || exponent < own.min_exponent ? own.min_exponent : exponent) - own.digits);
    return fabs(got - expected) <= ulp + own.tolerance * (fabs(expected) + own.typical);
}

KERNEL(COMPARE_THREADS) compare(const char *got, const char *expected, chunk *chunks) {
    const chunk own = chunks[blockIdx.x];
    got += own.offset;
    expected += own.offset;
    double squares = 0;
    int finite = 0, wrong = 0;
    for (int i = threadIdx.x; i < own.count; i += COMPARE_THREADS) {
        if (!own.dtype) {
            const uint4 a = ((const uint4 *)got)[i], b = ((const uint4 *)expected)[i];
            wrong += a.x != b.x || a.y != b.y || a.z != b.z || a.w != b.w;
            continue;
        }
        const double value = element_at(expected, own.dtype, i);
        if (got != expected) {
            wrong += !is_close(own, element_at(got, own.dtype, i), value);
        } else if (is_finite(value)) {
            squares += value * value;
            finite++;
        }
    }
    squares = block_reduce<COMPARE_THREADS>(squares);
    finite = block_reduce<COMPARE_THREADS>(finite);
    wrong = block_reduce<COMPARE_THREADS>(wrong);
    if (threadIdx.x == 0) {
        chunks[blockIdx.x].squares = squares;
        chunks[blockIdx.x].finite = finite;
        chunks[blockIdx.x].wrong = wrong;
    }
}
