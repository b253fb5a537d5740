/* CUDA's mathematical functions, from the C library. */
#define EMULATOR_UNARY(name)                                                                                 \
    extern "C" double name(double) noexcept;                                                                 \
    extern "C" float name##f(float) noexcept;                                                                \
    inline float name(float a) {                                                                             \
        return name##f(a);                                                                                   \
    }
#define EMULATOR_BINARY(name)                                                                                \
    extern "C" double name(double, double) noexcept;                                                         \
    extern "C" float name##f(float, float) noexcept;                                                         \
    inline float name(float a, float b) {                                                                    \
        return name##f(a, b);                                                                                \
    }

/* clang-format off */
EMULATOR_UNARY(fabs) EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(exp)
EMULATOR_UNARY(exp2) EMULATOR_UNARY(expm1) EMULATOR_UNARY(log) EMULATOR_UNARY(log2)
EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p) EMULATOR_UNARY(sin) EMULATOR_UNARY(cos)
EMULATOR_UNARY(tan) EMULATOR_UNARY(asin) EMULATOR_UNARY(acos) EMULATOR_UNARY(atan)
EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh) EMULATOR_UNARY(erf)
EMULATOR_UNARY(erfc) EMULATOR_UNARY(rint) EMULATOR_UNARY(round) EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc) EMULATOR_UNARY(acosh) EMULATOR_UNARY(asinh)
EMULATOR_UNARY(atanh) EMULATOR_UNARY(lgamma) EMULATOR_UNARY(tgamma) EMULATOR_UNARY(logb)
EMULATOR_UNARY(nearbyint) EMULATOR_BINARY(fdim) EMULATOR_BINARY(remainder)
EMULATOR_BINARY(fmax) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmod) EMULATOR_BINARY(copysign)
EMULATOR_BINARY(pow) EMULATOR_BINARY(atan2) EMULATOR_BINARY(hypot) EMULATOR_BINARY(nextafter)

extern "C" {
double frexp(double, int *) noexcept, ldexp(double, int) noexcept, modf(double, double *) noexcept, scalbn(double, int) noexcept;
int ilogb(double) noexcept;
long lrint(double) noexcept, lround(double) noexcept;
long long llrint(double) noexcept, llround(double) noexcept;
}
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float rsqrtf(float a) { return rsqrt((double)a); }
inline float rsqrt(float a) { return rsqrtf(a); }
inline void sincospif(float a, float *sine, float *cosine) {
    *sine = sin(a * 3.141592653589793);
    *cosine = cos(a * 3.141592653589793);
}

template <typename T> bool isfinite(T a) { return __builtin_isfinite(a); }
template <typename T> bool isinf(T a) { return __builtin_isinf(a); }
template <typename T> bool isnan(T a) { return __builtin_isnan(a); }
template <typename T> bool signbit(T a) { return __builtin_signbit(a); }
template <typename T> T abs(T a) { return a <= 0 ? 0 - a : a; }
/* For floats these drop a NaN, as fmin and fmax do. */
template <typename A, typename B> auto min(A a, B b) { return a < b || b != b ? a + B() : b + A(); }
template <typename A, typename B> auto max(A a, B b) { return a > b || b != b ? a + B() : b + A(); }

inline float __expf(float a) { return expf(a); }
inline float __logf(float a) { return logf(a); }
inline float __log2f(float a) { return log2f(a); }
inline void __sincosf(float a, float *sine, float *cosine) { *sine = sinf(a), *cosine = cosf(a); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float a) { return 1 / a; }

inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(((unsigned long long)high << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return result;
}
/* clang-format on */
