/* c10::Half, BFloat16 and the 8-bit floats, for the host and for kernels that clang compiles. An operator
 * computes in float and rounds its result, an integer operand is rounded first, and a float or double operand
 * gives its own type. */
#pragma once

#include "macros.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define KILN_STAND_IN_C10_HALVES
#endif

namespace kiln {

/* A binary format narrower than float. One without infinity has a single NaN, with every bit set. */
template <int EXPONENT_BITS, int FRACTION_BITS, bool HAS_INFINITY> struct float_format {
    static constexpr int BIAS = (1 << (EXPONENT_BITS - 1)) - 1, DROPPED = 23 - FRACTION_BITS;
    static constexpr uint32_t SIGN = 1u << (EXPONENT_BITS + FRACTION_BITS), ONE = BIAS << FRACTION_BITS;
    static constexpr uint32_t OVERFLOWED = HAS_INFINITY ? SIGN - (1u << FRACTION_BITS) : SIGN - 1;
    static constexpr uint32_t QUIET_NAN = OVERFLOWED | 1u << (FRACTION_BITS - 1);
    static constexpr uint32_t REBIAS = (127u - BIAS) << 23;
    /* A float whose last place is worth the format's least subnormal. */
    static constexpr uint32_t SUBNORMAL_BASE = REBIAS + ((DROPPED + 1u) << 23);

    static C10_HOST_DEVICE float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
    static C10_HOST_DEVICE uint32_t as_bits(float value) { return __builtin_bit_cast(uint32_t, value); }

    static C10_HOST_DEVICE uint32_t narrow(float value) {
        const uint32_t sign = as_bits(value) >> 31 ? SIGN : 0, size = as_bits(value) & 0x7fffffff;
        if (size > 0x7f800000)
            return sign | QUIET_NAN;
        if (REBIAS && size < REBIAS + (1u << 23))
            return sign | (as_bits(as_float(size) + as_float(SUBNORMAL_BASE)) - SUBNORMAL_BASE);
        const uint32_t rounded =
            (size - REBIAS + (1u << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED;
        return sign | (rounded < OVERFLOWED ? rounded : OVERFLOWED);
    }

    static C10_HOST_DEVICE float widen(uint32_t bits) {
        const uint32_t sign = bits & SIGN ? 1u << 31 : 0, size = bits & (SIGN - 1);
        if (!REBIAS)
            return as_float(bits << DROPPED);
        if (size >= OVERFLOWED)
            return as_float(sign | 0x7f800000 | size << DROPPED);
        if (size >> FRACTION_BITS)
            return as_float(sign | ((size << DROPPED) + REBIAS));
        return as_float(sign | as_bits(as_float(SUBNORMAL_BASE + size) - as_float(SUBNORMAL_BASE)));
    }
};

template <class T, class Format = typename T::format> struct float_limits {
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false,
                          has_quiet_NaN = true, has_infinity = Format::OVERFLOWED != Format::QUIET_NAN;
    static constexpr int digits = 24 - Format::DROPPED;
    static constexpr T min() { return with_bits(1 << (digits - 1)); }
    static constexpr T max() { return with_bits(Format::OVERFLOWED - 1); }
    static constexpr T lowest() { return with_bits(Format::SIGN | (Format::OVERFLOWED - 1)); }
    static constexpr T epsilon() { return with_bits(Format::ONE - ((digits - 1) << (digits - 1))); }
    static constexpr T denorm_min() { return with_bits(1); }
    static constexpr T infinity() { return with_bits(Format::OVERFLOWED); }
    static constexpr T quiet_NaN() { return with_bits(Format::QUIET_NAN); }

  private:
    static constexpr T with_bits(uint32_t bits) { return T(bits, T::from_bits()); }
};

}

/* clang-format off */
#define KILN_OPERATOR(T, op) \
    inline C10_HOST_DEVICE T operator op(const T &a, const T &b) { return float(a) op float(b); } \
    inline C10_HOST_DEVICE T &operator op##=(T &a, const T &b) { return a = a op b; } \
    inline C10_HOST_DEVICE float &operator op##=(float &a, const T &b) { return a op##= float(b); } \
    KILN_MIXED(T, op, float, float) KILN_MIXED(T, op, double, double) KILN_MIXED(T, op, int, T) KILN_MIXED(T, op, int64_t, T)
#define KILN_MIXED(T, op, Other, Result) \
    inline C10_HOST_DEVICE Result operator op(T a, Other b) { return Result(a) op Result(b); } \
    inline C10_HOST_DEVICE Result operator op(Other a, T b) { return Result(a) op Result(b); }
#define KILN_COMPARISON(T, op) template <class U, std::enable_if_t<std::is_same_v<U, T>, int> = 0> \
    C10_HOST_DEVICE bool operator op(const U &a, const U &b) { return float(a) op float(b); }
#ifdef __CUDACC__
#define KILN_NATIVE(T, Native, conversion) \
    C10_HOST_DEVICE T(const Native &value) : x(reinterpret_cast<const unsigned short &>(value)) {} \
    C10_HOST_DEVICE conversion operator Native() const { return reinterpret_cast<const Native &>(x); }
#else
#define KILN_NATIVE(T, Native, conversion)
#endif
#define KILN_FLOAT(T, Bits, members, ...) \
    namespace c10 { \
    struct alignas(Bits) T { \
        Bits x; \
        using format = kiln::float_format<__VA_ARGS__>; \
        struct from_bits_t {}; \
        static constexpr from_bits_t from_bits() { return {}; } \
        T() = default; \
        constexpr T(Bits bits, from_bits_t) : x(bits) {} \
        C10_HOST_DEVICE T(float value) : x(format::narrow(value)) {} \
        C10_HOST_DEVICE operator float() const { return format::widen(x); } \
        members \
    }; \
    inline C10_HOST_DEVICE T operator-(const T &a) { return -float(a); } \
    inline std::ostream &operator<<(std::ostream &to, const T &a) { return to << float(a); } \
    KILN_OPERATOR(T, +) KILN_OPERATOR(T, -) KILN_OPERATOR(T, *) KILN_OPERATOR(T, /) \
    KILN_COMPARISON(T, ==) KILN_COMPARISON(T, !=) KILN_COMPARISON(T, <) KILN_COMPARISON(T, <=) \
    KILN_COMPARISON(T, >) KILN_COMPARISON(T, >=) \
    } \
    template <> class std::numeric_limits<c10::T> : public kiln::float_limits<c10::T> {};
KILN_FLOAT(Half, unsigned short, KILN_NATIVE(Half, __half, ), 5, 10, true)
KILN_FLOAT(BFloat16, unsigned short, KILN_NATIVE(BFloat16, __nv_bfloat16, explicit), 8, 7, true)
KILN_FLOAT(Float8_e5m2, unsigned char, , 5, 2, true)
KILN_FLOAT(Float8_e4m3fn, unsigned char, , 4, 3, false)
/* clang-format on */
#undef KILN_OPERATOR
#undef KILN_MIXED
#undef KILN_COMPARISON
#undef KILN_NATIVE
#undef KILN_FLOAT

#ifdef __CUDACC__
namespace c10 {
inline __device__ Half __ldg(const Half *address) { return {::__ldg(&address->x), Half::from_bits()}; }
inline __device__ BFloat16 __ldg(const BFloat16 *address) {
    return {::__ldg(&address->x), BFloat16::from_bits()};
}
}
#endif
