/* std::tuple of two to six items, as kernels use it to return several values. Its items are plain members, so
 * structured bindings need no std::tuple_size, which CCCL declares in a way of its own.
 *
 * Serves: tuple */
#ifndef KILN_STAND_IN_TUPLE
#define KILN_STAND_IN_TUPLE

#include <utility>

namespace std {

template <class... _Ts> struct tuple;

/* clang-format off */
#define KILN_2(F) F(0), F(1)
#define KILN_3(F) KILN_2(F), F(2)
#define KILN_4(F) KILN_3(F), F(3)
#define KILN_5(F) KILN_4(F), F(4)
#define KILN_6(F) KILN_5(F), F(5)
#define KILN_CLASS(i) class _T##i
#define KILN_TYPE(i) _T##i
#define KILN_PARAMETER(i) const _T##i &__given##i
#define KILN_ZERO(i) __item##i()
#define KILN_TAKE(i) __item##i(__given##i)
#define KILN_COPY(i) __item##i(__other.__item##i)
#define KILN_ASSIGN(i) void(__item##i = __other.__item##i)
#define KILN_TUPLE(EACH, members) template <EACH(KILN_CLASS)> struct tuple<EACH(KILN_TYPE)> { \
    members; \
    __device__ constexpr tuple() : EACH(KILN_ZERO) {} \
    __device__ constexpr tuple(EACH(KILN_PARAMETER)) : EACH(KILN_TAKE) {} \
    template <class... _Us> __device__ constexpr tuple(const tuple<_Us...> &__other) : EACH(KILN_COPY) {} \
    template <class... _Us> __device__ constexpr tuple &operator=(const tuple<_Us...> &__other) { return EACH(KILN_ASSIGN), *this; } }
KILN_TUPLE(KILN_2, _T0 __item0; _T1 __item1);
KILN_TUPLE(KILN_3, _T0 __item0; _T1 __item1; _T2 __item2);
KILN_TUPLE(KILN_4, _T0 __item0; _T1 __item1; _T2 __item2; _T3 __item3);
KILN_TUPLE(KILN_5, _T0 __item0; _T1 __item1; _T2 __item2; _T3 __item3; _T4 __item4);
KILN_TUPLE(KILN_6, _T0 __item0; _T1 __item1; _T2 __item2; _T3 __item3; _T4 __item4; _T5 __item5);

#define KILN_GET(i) template <size_t _I, class _Tuple, enable_if_t<_I == i, int> = 0> \
    __device__ constexpr auto get(_Tuple &&__all) -> decltype((__all.__item##i)) { return __all.__item##i; }
KILN_GET(0) KILN_GET(1) KILN_GET(2) KILN_GET(3) KILN_GET(4) KILN_GET(5)

template <class... _Ts> __device__ constexpr tuple<_Ts...> make_tuple(_Ts... __items) { return {__items...}; }
template <class... _Ts> __device__ constexpr tuple<_Ts &...> tie(_Ts &...__items) { return {__items...}; }
/* clang-format on */

} // namespace std

#endif
