/* The traits that kernels use. NVIDIA's <cuda/std/type_traits> has them all, but takes ten times as long to
 * read.
 *
 * Serves: type_traits */
#ifndef KILN_STAND_IN_TYPE_TRAITS
#define KILN_STAND_IN_TYPE_TRAITS

#include <cstddef>

namespace std {

template <class _T, _T _V> struct integral_constant {
    typedef _T value_type;
    typedef integral_constant type;
    static constexpr _T value = _V;
    __device__ constexpr operator _T() const {
        return _V;
    }
    __device__ constexpr _T operator()() const {
        return _V;
    }
};
template <bool _V> using bool_constant = integral_constant<bool, _V>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;

template <bool, class _T = void> struct enable_if {};
template <class _T> struct enable_if<true, _T> { typedef _T type; };
template <bool _V, class _T = void> using enable_if_t = typename enable_if<_V, _T>::type;
template <bool, class _T, class> struct conditional { typedef _T type; };
template <class _T, class _U> struct conditional<false, _T, _U> { typedef _U type; };
template <bool _V, class _T, class _U> using conditional_t = typename conditional<_V, _T, _U>::type;
template <class _T> __device__ _T &&declval() noexcept;

/* ---- From a type to a type ---- */

/* clang-format off */
#define KILN_MAP(name, ...) template <class _T> struct name { typedef __VA_ARGS__ type; }; \
                            template <class _T> using name##_t = typename name<_T>::type
#define KILN_STRIP(name, pattern) template <class _T> struct name<pattern> { typedef _T type; }
/* clang-format on */
KILN_MAP(remove_const, _T);
KILN_STRIP(remove_const, const _T);
KILN_MAP(remove_volatile, _T);
KILN_STRIP(remove_volatile, volatile _T);
KILN_MAP(remove_cv, remove_const_t<remove_volatile_t<_T>>);
KILN_MAP(remove_reference, _T);
KILN_STRIP(remove_reference, _T &);
KILN_STRIP(remove_reference, _T &&);
KILN_MAP(remove_pointer, _T);
KILN_STRIP(remove_pointer, _T *);
KILN_STRIP(remove_pointer, _T *const);
KILN_MAP(add_const, const _T);
KILN_MAP(add_pointer, remove_reference_t<_T> *);
KILN_MAP(underlying_type, __underlying_type(_T));
template <class _T> struct __decayed { typedef remove_cv_t<_T> type; };
template <class _T, size_t _N> struct __decayed<_T[_N]> { typedef _T *type; };
template <class _T, class... _Us> struct __decayed<_T(_Us...)> { typedef _T (*type)(_Us...); };
KILN_MAP(decay, typename __decayed<remove_reference_t<_T>>::type);

template <class _T> struct __signs;
#define KILN_SIGNS(T)                                                                                        \
    template <> struct __signs<signed T> {                                                                   \
        typedef signed T __with;                                                                             \
        typedef unsigned T __without;                                                                        \
    };                                                                                                       \
    template <> struct __signs<unsigned T> : __signs<signed T> {}
KILN_SIGNS(char);
KILN_SIGNS(short);
KILN_SIGNS(int);
KILN_SIGNS(long);
KILN_SIGNS(long long);
template <> struct __signs<char> : __signs<signed char> {};
template <class _T> struct __signs<const _T> {
    typedef const typename __signs<_T>::__with __with;
    typedef const typename __signs<_T>::__without __without;
};
KILN_MAP(make_signed, typename __signs<_T>::__with);
KILN_MAP(make_unsigned, typename __signs<_T>::__without);

template <class _T, class... _Us> struct common_type { typedef decay_t<_T> type; };
template <class _T, class _U, class... _Us>
struct common_type<_T, _U, _Us...> : common_type<decltype(true ? declval<_T>() : declval<_U>()), _Us...> {};
template <class... _Ts> using common_type_t = typename common_type<_Ts...>::type;

template <size_t _N, size_t _A = 16> struct aligned_storage {
    struct alignas(_A) type {
        unsigned char __bytes[_N];
    };
};
template <size_t _N, size_t _A = 16> using aligned_storage_t = typename aligned_storage<_N, _A>::type;
template <class _T> struct alignment_of : integral_constant<size_t, alignof(_T)> {};
template <class _T> constexpr size_t alignment_of_v = alignof(_T);

/* ---- From types to a truth ---- */

template <class, class> constexpr bool is_same_v = false;
template <class _T> constexpr bool is_same_v<_T, _T> = true;
template <class _T, class _U> struct is_same : bool_constant<is_same_v<_T, _U>> {};
template <class _T, class _U> constexpr bool is_base_of_v = __is_base_of(_T, _U);
template <class _T, class _U> struct is_base_of : bool_constant<is_base_of_v<_T, _U>> {};
template <class _T> __device__ void __accept(_T);
template <class, class, class = void> constexpr bool is_convertible_v = false;
template <class _T, class _U>
constexpr bool is_convertible_v<_T, _U, decltype(__accept<_U>(declval<_T>()))> = true;
template <class _T, class _U> struct is_convertible : bool_constant<is_convertible_v<_T, _U>> {};
template <class _T, class... _Us> constexpr bool __is_among = (is_same_v<remove_cv_t<_T>, _Us> || ...);
template <class... _Ts> constexpr bool conjunction_v = (bool(_Ts::value) && ...);
template <class... _Ts> constexpr bool disjunction_v = (bool(_Ts::value) || ...);

/* clang-format off */
#define KILN_TEST(name, ...) template <class _T> struct name : bool_constant<(__VA_ARGS__)> {}; \
                             template <class _T> constexpr bool name##_v = name<_T>::value
/* clang-format on */
KILN_TEST(is_void, __is_among<_T, void>);
KILN_TEST(is_floating_point, __is_among<_T, float, double, long double>);
KILN_TEST(is_unsigned,
          __is_among<_T, bool, unsigned char, unsigned short, unsigned, unsigned long, unsigned long long>);
KILN_TEST(is_integral, is_unsigned_v<_T> || __is_among<_T, char, signed char, short, int, long, long long>);
KILN_TEST(is_arithmetic, is_integral_v<_T> || is_floating_point_v<_T>);
KILN_TEST(is_signed, is_arithmetic_v<_T> && !is_unsigned_v<_T>);
KILN_TEST(is_const, !is_same_v<_T, remove_const_t<_T>>);
KILN_TEST(is_reference, !is_same_v<_T, remove_reference_t<_T>>);
KILN_TEST(is_pointer, !is_same_v<remove_cv_t<_T>, remove_pointer_t<remove_cv_t<_T>>>);
KILN_TEST(is_enum, __is_enum(_T));
KILN_TEST(is_class, __is_class(_T));
KILN_TEST(is_empty, __is_empty(_T));
KILN_TEST(is_trivial, __is_trivial(_T));
KILN_TEST(is_standard_layout, __is_standard_layout(_T));
KILN_TEST(is_trivially_copyable, __is_trivially_copyable(_T));
KILN_TEST(is_trivially_default_constructible, __is_trivially_constructible(_T));
KILN_TEST(is_trivially_copy_assignable, __is_trivially_assignable(_T &, const _T &));
KILN_TEST(is_default_constructible, __is_constructible(_T));
KILN_TEST(is_copy_constructible, __is_constructible(_T, const _T &));

#undef KILN_MAP
#undef KILN_STRIP
#undef KILN_SIGNS
#undef KILN_TEST

} // namespace std

#endif
