/* NVRTC has the functions of <math.h>. This adds its constants, the overloads for integers, and the names in
 * std.
 *
 * Serves: cmath math.h */
#ifndef KILN_STAND_IN_MATH
#define KILN_STAND_IN_MATH

#include "kiln/libc/math_constants.cuh"

#include <limits>

#ifndef INFINITY
#define INFINITY (::std::numeric_limits<float>::infinity())
#endif
#ifndef NAN
#define NAN (::std::numeric_limits<float>::quiet_NaN())
#endif
#ifndef HUGE_VAL
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#endif

namespace std {
/* Numbers of mixed types, and integers, are computed in double. */
template <class... _Ts>
using __as_double = enable_if_t<(is_arithmetic_v<_Ts> && ...) && !(is_same_v<_Ts, float> && ...) &&
                                    !(is_same_v<_Ts, double> && ...),
                                double>;
} // namespace std

/* clang-format off */
#define KILN_UNARY(name) \
    template <class _T> __device__ std::__as_double<_T> name(_T __x) { return name((double)__x); } \
    namespace std { using ::name, ::name##f; }
#define KILN_BINARY(name) \
    template <class _T, class _U> __device__ std::__as_double<_T, _U> name(_T __x, _U __y) { return name((double)__x, (double)__y); } \
    namespace std { using ::name, ::name##f; }
KILN_UNARY(acos) KILN_UNARY(acosh) KILN_UNARY(asin) KILN_UNARY(asinh) KILN_UNARY(atan) KILN_UNARY(atanh)
KILN_UNARY(cbrt) KILN_UNARY(ceil) KILN_UNARY(cos) KILN_UNARY(cosh) KILN_UNARY(erf) KILN_UNARY(erfc)
KILN_UNARY(exp) KILN_UNARY(exp2) KILN_UNARY(expm1) KILN_UNARY(fabs) KILN_UNARY(floor) KILN_UNARY(lgamma)
KILN_UNARY(log) KILN_UNARY(log10) KILN_UNARY(log1p) KILN_UNARY(log2) KILN_UNARY(logb) KILN_UNARY(nearbyint)
KILN_UNARY(rint) KILN_UNARY(round) KILN_UNARY(sin) KILN_UNARY(sinh) KILN_UNARY(sqrt) KILN_UNARY(tan)
KILN_UNARY(tanh) KILN_UNARY(tgamma) KILN_UNARY(trunc)
KILN_BINARY(atan2) KILN_BINARY(copysign) KILN_BINARY(fdim) KILN_BINARY(fmax) KILN_BINARY(fmin)
KILN_BINARY(fmod) KILN_BINARY(hypot) KILN_BINARY(nextafter) KILN_BINARY(pow) KILN_BINARY(remainder)
#undef KILN_UNARY
#undef KILN_BINARY
    /* clang-format on */

    namespace std {
    using ::abs, ::fma, ::fmaf, ::frexp, ::ilogb, ::ldexp, ::modf, ::scalbn, ::llrint, ::llround, ::lrint,
        ::lround;
    using ::isfinite, ::isinf, ::isnan, ::signbit;
} // namespace std

#endif
