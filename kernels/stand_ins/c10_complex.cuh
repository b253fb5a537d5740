/* c10::complex<float> and <double>: the parts, arithmetic, and the commonest functions.
 *
 * Serves: c10/util/complex.h torch/headeronly/util/complex.h */
#ifndef KILN_STAND_IN_C10_COMPLEX
#define KILN_STAND_IN_C10_COMPLEX

#include <c10/util/Half.h>

namespace c10 {

template <class _T> struct alignas(2 * sizeof(_T)) complex {
    typedef _T value_type;
    _T real_ = 0, imag_ = 0;

    constexpr complex() = default;
    __device__ constexpr complex(const _T &__re, const _T &__im = _T()) : real_(__re), imag_(__im) {}
    template <class _U>
    __device__ explicit constexpr complex(const complex<_U> &__z) : real_(__z.real_), imag_(__z.imag_) {}
    __device__ constexpr _T real() const {
        return real_;
    }
    __device__ constexpr _T imag() const {
        return imag_;
    }
    __device__ constexpr void real(_T __re) {
        real_ = __re;
    }
    __device__ constexpr void imag(_T __im) {
        imag_ = __im;
    }

    /* clang-format off */
    typedef const complex &__in;
    friend __device__ constexpr complex operator-(__in __z) { return {-__z.real_, -__z.imag_}; }
    friend __device__ constexpr complex operator+(__in __z, __in __w) { return {__z.real_ + __w.real_, __z.imag_ + __w.imag_}; }
    friend __device__ constexpr complex operator-(__in __z, __in __w) { return {__z.real_ - __w.real_, __z.imag_ - __w.imag_}; }
    friend __device__ constexpr complex operator*(__in __z, __in __w) {
        return {__z.real_ * __w.real_ - __z.imag_ * __w.imag_, __z.real_ * __w.imag_ + __z.imag_ * __w.real_};
    }
    friend __device__ constexpr complex operator*(__in __z, const _T &__x) { return {__z.real_ * __x, __z.imag_ * __x}; }
    friend __device__ constexpr complex operator*(const _T &__x, __in __z) { return __z * __x; }
    friend __device__ constexpr complex operator/(__in __z, const _T &__x) { return {__z.real_ / __x, __z.imag_ / __x}; }
    /* Smith's way, as in PyTorch: a factor near 1 makes the divisor real, since its square could overflow. */
    friend __device__ constexpr complex operator/(__in __z, __in __w) {
        const _T __re = __w.real_ < 0 ? -__w.real_ : __w.real_, __im = __w.imag_ < 0 ? -__w.imag_ : __w.imag_;
        if (__re == 0 && __im == 0)
            return __z / _T(0);
        const complex __turn = __re < __im ? complex(__w.real_ / __w.imag_, -1) : complex(1, -__w.imag_ / __w.real_);
        return __z * __turn * (_T(1) / (__w * __turn).real_);
    }
    friend __device__ constexpr bool operator==(__in __z, __in __w) { return __z.real_ == __w.real_ && __z.imag_ == __w.imag_; }
    friend __device__ constexpr bool operator!=(__in __z, __in __w) { return !(__z == __w); }
    template <class _U> __device__ constexpr complex &operator+=(const _U &__w) { return *this = *this + __w; }
    template <class _U> __device__ constexpr complex &operator-=(const _U &__w) { return *this = *this - __w; }
    template <class _U> __device__ constexpr complex &operator*=(const _U &__w) { return *this = *this * __w; }
    template <class _U> __device__ constexpr complex &operator/=(const _U &__w) { return *this = *this / __w; }
    /* clang-format on */
};

template <class _T> struct scalar_value_type { typedef _T type; };
template <class _T> struct scalar_value_type<complex<_T>> { typedef _T type; };
template <class _T> struct is_complex : std::false_type {};
template <class _T> struct is_complex<complex<_T>> : std::true_type {};

} // namespace c10

namespace std {
template <class _T> __device__ constexpr _T real(const c10::complex<_T> &__z) {
    return __z.real_;
}
template <class _T> __device__ constexpr _T imag(const c10::complex<_T> &__z) {
    return __z.imag_;
}
template <class _T> __device__ constexpr _T norm(const c10::complex<_T> &__z) {
    return __z.real_ * __z.real_ + __z.imag_ * __z.imag_;
}
template <class _T> __device__ constexpr c10::complex<_T> conj(const c10::complex<_T> &__z) {
    return {__z.real_, -__z.imag_};
}
template <class _T> __device__ _T abs(const c10::complex<_T> &__z) {
    return hypot(__z.real_, __z.imag_);
}
template <class _T> __device__ _T arg(const c10::complex<_T> &__z) {
    return ::atan2(__z.imag_, __z.real_);
}
template <class _T> __device__ c10::complex<_T> exp(const c10::complex<_T> &__z) {
    const _T __size = ::exp(__z.real_); /* which may be infinite, and must not meet a sine of 0 */
    return {__size * ::cos(__z.imag_), __z.imag_ == 0 ? __z.imag_ : __size * ::sin(__z.imag_)};
}
template <class _T> __device__ c10::complex<_T> log(const c10::complex<_T> &__z) {
    return {::log(std::abs(__z)), std::arg(__z)};
}
} // namespace std

#endif
