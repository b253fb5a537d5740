/* std::numeric_limits. A type that it does not know is an error here, where the standard would give zeros.
 *
 * Serves: limits */
#ifndef KILN_STAND_IN_LIMITS
#define KILN_STAND_IN_LIMITS

#include <type_traits>

namespace std {

template <class _T, bool = is_integral_v<_T>> struct __integer_limits {
    static constexpr bool is_specialized = false, is_integer = false, is_signed = false, is_iec559 = false,
                          has_infinity = false, has_quiet_NaN = false;
};
template <class _T> struct __integer_limits<_T, true> : __integer_limits<_T, false> {
    static constexpr bool is_specialized = true, is_integer = true, is_signed = is_signed_v<_T>;
    static constexpr int digits = is_same_v<_T, bool> ? 1 : 8 * sizeof(_T) - is_signed;
    static __device__ constexpr _T max() {
        return _T(~0ull >> (64 - digits));
    }
    static __device__ constexpr _T min() {
        return is_signed ? _T(~0ull << digits % 64) : _T();
    }
    static __device__ constexpr _T lowest() {
        return min();
    }
    static __device__ constexpr _T epsilon() {
        return _T();
    }
    static __device__ constexpr _T infinity() {
        return _T();
    }
    static __device__ constexpr _T quiet_NaN() {
        return _T();
    }
};

template <class _T> struct numeric_limits : __integer_limits<_T> {};
template <class _T> struct numeric_limits<const _T> : numeric_limits<_T> {};

#define KILN_FLOAT_LIMITS(T, DIGITS, MIN, MAX, LOWEST, EPSILON, DENORMAL, INFINITE, NOT_A_NUMBER)            \
    template <> struct numeric_limits<T> {                                                                   \
        static constexpr bool is_specialized = true, is_integer = false, is_signed = true, is_iec559 = true, \
                              has_infinity = true, has_quiet_NaN = true;                                     \
        static constexpr int digits = DIGITS;                                                                \
        static __device__ constexpr T min() {                                                                \
            return MIN;                                                                                      \
        }                                                                                                    \
        static __device__ constexpr T max() {                                                                \
            return MAX;                                                                                      \
        }                                                                                                    \
        static __device__ constexpr T lowest() {                                                             \
            return LOWEST;                                                                                   \
        }                                                                                                    \
        static __device__ constexpr T epsilon() {                                                            \
            return EPSILON;                                                                                  \
        }                                                                                                    \
        static __device__ constexpr T denorm_min() {                                                         \
            return DENORMAL;                                                                                 \
        }                                                                                                    \
        static __device__ constexpr T infinity() {                                                           \
            return INFINITE;                                                                                 \
        }                                                                                                    \
        static __device__ constexpr T quiet_NaN() {                                                          \
            return NOT_A_NUMBER;                                                                             \
        }                                                                                                    \
    }
KILN_FLOAT_LIMITS(float, 24, FLT_MIN, FLT_MAX, -FLT_MAX, FLT_EPSILON, 0x1p-149f, __INFINITY__, __NAN__);
KILN_FLOAT_LIMITS(double, 53, DBL_MIN, DBL_MAX, -DBL_MAX, DBL_EPSILON, 0x1p-1074, __INFINITY__, __NAN__);

} // namespace std

#endif
