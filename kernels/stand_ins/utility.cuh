/* The small constexpr parts of the library, which nvcc lets kernels call under --expt-relaxed-constexpr.
 * NVRTC itself has std::move, std::forward and std::initializer_list.
 *
 * Serves: algorithm array functional initializer_list new numeric utility */
#ifndef KILN_STAND_IN_UTILITY
#define KILN_STAND_IN_UTILITY

#include <cmath>

namespace std {

template <class _T> __device__ constexpr const _T &min(const _T &__a, const _T &__b) {
    return __b < __a ? __b : __a;
}
template <class _T> __device__ constexpr const _T &max(const _T &__a, const _T &__b) {
    return __a < __b ? __b : __a;
}
/* Source from Linux mixes int64_t and long, which are one type there. */
template <class _T, class _U>
using __as_64_bits = enable_if_t<is_integral_v<_T> && is_integral_v<_U> && !is_same_v<_T, _U> &&
                                     sizeof(_T) == 8 && sizeof(_U) == 8 && is_signed_v<_T> == is_signed_v<_U>,
                                 decltype(_T() + _U())>;
template <class _T, class _U> __device__ constexpr __as_64_bits<_T, _U> min(_T __a, _U __b) {
    return __b < __a ? __b : __a;
}
template <class _T, class _U> __device__ constexpr __as_64_bits<_T, _U> max(_T __a, _U __b) {
    return __a < __b ? __b : __a;
}
template <class _T> __device__ constexpr _T min(initializer_list<_T> __all) {
    _T __best = *__all.begin();
    for (const _T &__each : __all)
        __best = std::min(__best, __each);
    return __best;
}
template <class _T> __device__ constexpr _T max(initializer_list<_T> __all) {
    _T __best = *__all.begin();
    for (const _T &__each : __all)
        __best = std::max(__best, __each);
    return __best;
}
template <class _T> __device__ constexpr const _T &clamp(const _T &__x, const _T &__min, const _T &__max) {
    return __x < __min ? __min : __max < __x ? __max : __x;
}
template <class _T> __device__ constexpr void swap(_T &__a, _T &__b) {
    const _T __kept = __a;
    __a = __b;
    __b = __kept;
}

template <class _T, class _U> struct pair {
    _T first;
    _U second;
    constexpr pair() = default;
    __device__ constexpr pair(const _T &__a, const _U &__b) : first(__a), second(__b) {}
};
template <class _T, class _U> __device__ constexpr pair<_T, _U> make_pair(_T __a, _U __b) {
    return {__a, __b};
}

template <class _T, size_t _N> struct array {
    typedef _T value_type;
    _T __items[_N];
    __device__ constexpr size_t size() const {
        return _N;
    }
    __device__ constexpr _T &operator[](size_t __i) {
        return __items[__i];
    }
    __device__ constexpr const _T &operator[](size_t __i) const {
        return __items[__i];
    }
    __device__ constexpr _T *data() {
        return __items;
    }
    __device__ constexpr const _T *data() const {
        return __items;
    }
    __device__ constexpr _T *begin() {
        return __items;
    }
    __device__ constexpr const _T *begin() const {
        return __items;
    }
    __device__ constexpr _T *end() {
        return __items + _N;
    }
    __device__ constexpr const _T *end() const {
        return __items + _N;
    }
};

template <class _T, _T... _Is> struct integer_sequence {
    static __device__ constexpr size_t size() {
        return sizeof...(_Is);
    }
};
template <class _T, size_t _N, _T... _Is> struct __count_up : __count_up<_T, _N - 1, _T(_N - 1), _Is...> {};
template <class _T, _T... _Is> struct __count_up<_T, 0, _Is...> {
    typedef integer_sequence<_T, _Is...> type;
};
template <class _T, _T _N> using make_integer_sequence = typename __count_up<_T, _N>::type;
template <size_t... _Is> using index_sequence = integer_sequence<size_t, _Is...>;
template <size_t _N> using make_index_sequence = make_integer_sequence<size_t, _N>;

/* clang-format off */
#define KILN_FUNCTOR(name, Result, op) template <class _T> struct name { \
    __device__ constexpr Result operator()(const _T &__a, const _T &__b) const { return __a op __b; } }
/* clang-format on */
KILN_FUNCTOR(plus, _T, +);
KILN_FUNCTOR(minus, _T, -);
KILN_FUNCTOR(multiplies, _T, *);
KILN_FUNCTOR(divides, _T, /);
KILN_FUNCTOR(modulus, _T, %);
KILN_FUNCTOR(equal_to, bool, ==);
KILN_FUNCTOR(less, bool, <);
KILN_FUNCTOR(greater, bool, >);
#undef KILN_FUNCTOR

/* For source to specialise. */
template <class _T> struct hash;

} // namespace std

#endif
