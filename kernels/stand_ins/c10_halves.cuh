/* c10::Half and c10::BFloat16, which exist where NVIDIA's headers do. As in PyTorch, an operator computes in
 * float and rounds its result, an integer operand is rounded first, and a float or double operand gives its
 * own type.
 *
 * Serves: c10/util/BFloat16.h c10/util/Half.h torch/headeronly/util/BFloat16.h torch/headeronly/util/Half.h
 */
#include <c10/macros/Macros.h>

#if !defined(KILN_STAND_IN_C10_HALVES) && __has_include(<cuda_bf16.h>)
#define KILN_STAND_IN_C10_HALVES

#include <cuda_bf16.h>
#include <cuda_fp16.h>

/* clang-format off */
#define KILN_WITH_INTEGER(T, op, Integer) \
    __device__ inline T operator op(T a, Integer b) { return a op T(float(b)); } \
    __device__ inline T operator op(Integer a, T b) { return T(float(a)) op b; }
#define KILN_OPERATOR(T, op) \
    __device__ inline T operator op(const T &a, const T &b) { return float(a) op float(b); } \
    __device__ inline T &operator op##=(T &a, const T &b) { return a = a op b; } \
    __device__ inline float &operator op##=(float &a, const T &b) { return a op##= float(b); } \
    __device__ inline float operator op(T a, float b) { return float(a) op b; } \
    __device__ inline float operator op(float a, T b) { return a op float(b); } \
    __device__ inline double operator op(T a, double b) { return double(a) op b; } \
    __device__ inline double operator op(double a, T b) { return a op double(b); } \
    KILN_WITH_INTEGER(T, op, int) KILN_WITH_INTEGER(T, op, long) KILN_WITH_INTEGER(T, op, long long)
/* NVIDIA's own operators would make these ambiguous, unless the macros of PyTorch's builder turn them off. */
#define KILN_COMPARISON(T, op) template <class _U> \
    __device__ std::enable_if_t<std::is_same_v<_U, T>, bool> operator op(const _U &a, const _U &b) { return float(a) op float(b); }
#define KILN_HALF(T, Native, Raw, narrow, widen, conversion) \
    struct alignas(2) T { \
        unsigned short x; \
        struct from_bits_t {}; \
        static __device__ constexpr from_bits_t from_bits() { return {}; } \
        T() = default; \
        __device__ constexpr T(unsigned short bits, from_bits_t) : x(bits) {} \
        __device__ T(const Native &value) : x(Raw(value).x) {} \
        __device__ T(float value) : T(narrow(value)) {} \
        __device__ conversion operator Native() const { Raw raw; raw.x = x; return raw; } \
        __device__ operator float() const { return widen(this->operator Native()); } \
    }; \
    __device__ inline T operator-(const T &a) { return -float(a); } \
    KILN_OPERATOR(T, +) KILN_OPERATOR(T, -) KILN_OPERATOR(T, *) KILN_OPERATOR(T, /) \
    KILN_COMPARISON(T, ==) KILN_COMPARISON(T, !=) KILN_COMPARISON(T, <) KILN_COMPARISON(T, <=) \
    KILN_COMPARISON(T, >) KILN_COMPARISON(T, >=)
namespace c10 {
KILN_HALF(Half, __half, __half_raw, __float2half_rn, __half2float, )
KILN_HALF(BFloat16, __nv_bfloat16, __nv_bfloat16_raw, __float2bfloat16_rn, __bfloat162float, explicit)
__device__ inline Half __ldg(const Half *address) { return ::__ldg((const __half *)address); }
__device__ inline BFloat16 __ldg(const BFloat16 *address) { return {::__ldg(&address->x), BFloat16::from_bits()}; }
}
#undef KILN_WITH_INTEGER
#undef KILN_OPERATOR
#undef KILN_COMPARISON
#undef KILN_HALF

namespace std {
#define KILN_BITS(bits) {bits, {}}
KILN_FLOAT_LIMITS(c10::Half, 11, KILN_BITS(0x0400), KILN_BITS(0x7bff), KILN_BITS(0xfbff), KILN_BITS(0x1400),
                  KILN_BITS(1), KILN_BITS(0x7c00), KILN_BITS(0x7e00));
KILN_FLOAT_LIMITS(c10::BFloat16, 8, KILN_BITS(0x0080), KILN_BITS(0x7f7f), KILN_BITS(0xff7f), KILN_BITS(0x3c00),
                  KILN_BITS(1), KILN_BITS(0x7f80), KILN_BITS(0x7fc0));
#undef KILN_BITS
}
/* clang-format on */

#endif
