/* Follows a source plugin's own text, so that the compiler compares the kernel's parameters with what the
 * manifest passes. The driver would take any bytes. Every name has a prefix, to keep clear of that text's
 * macros. A dtype is a kiln_dtype, or 0 for an omitted tensor. */

enum { KILN_INTEGRAL = 0, KILN_IEEE = 2, KILN_BFLOAT = 4, KILN_TRUTH = 6, KILN_OTHER = -1, KILN_VOID = -2 };

template <typename kiln_T> struct kiln_scalar {
    static constexpr int kiln_code = KILN_OTHER, kiln_bits = 8 * sizeof(kiln_T);
};
template <typename kiln_T> struct kiln_scalar<const kiln_T> : kiln_scalar<kiln_T> {};
template <typename kiln_T> struct kiln_scalar<volatile kiln_T> : kiln_scalar<kiln_T> {};
template <typename kiln_T> struct kiln_scalar<const volatile kiln_T> : kiln_scalar<kiln_T> {};
#define KILN_SCALAR(T, CODE, BITS)                                                                           \
    template <> struct kiln_scalar<T> { static constexpr int kiln_code = CODE, kiln_bits = BITS; }
#define KILN_INTEGER(T)                                                                                      \
    KILN_SCALAR(signed T, KILN_INTEGRAL, 8 * sizeof(T));                                                     \
    KILN_SCALAR(unsigned T, KILN_INTEGRAL, 8 * sizeof(T))
KILN_SCALAR(void, KILN_VOID, 0);
KILN_SCALAR(bool, KILN_TRUTH, 8);
KILN_SCALAR(char, KILN_INTEGRAL, 8);
KILN_SCALAR(float, KILN_IEEE, 32);
KILN_SCALAR(double, KILN_IEEE, 64);
KILN_INTEGER(char);
KILN_INTEGER(short);
KILN_INTEGER(int);
KILN_INTEGER(long);
KILN_INTEGER(long long);
#if defined(DYNAMIC_SHARED) && defined(ROLLED) /* the prelude is in use */
KILN_SCALAR(f16, KILN_IEEE, 16);
KILN_SCALAR(bf16, KILN_BFLOAT, 16);
#endif

/* Signs are not told apart. */
template <typename kiln_T, int kiln_D>
constexpr bool kiln_is_number = kiln_scalar<kiln_T>::kiln_bits == (kiln_D >> 8 & 0xff) &&
                                kiln_scalar<kiln_T>::kiln_code ==
                                    ((kiln_D & 0xff) == 1 ? KILN_INTEGRAL : kiln_D & 0xff);

/* Any byte can stand for a bool, and any other type of the right size for a half. */
constexpr __device__ bool kiln_stands_in(int kiln_code, int kiln_bits, int kiln_D) {
    return !kiln_D || kiln_code == KILN_VOID || (kiln_D == 0x10806 && kiln_bits == 8) ||
           ((kiln_D == 0x11002 || kiln_D == 0x11004) && kiln_bits == 16 &&
            (kiln_code == KILN_OTHER || kiln_code == KILN_INTEGRAL));
}

template <typename kiln_T, int kiln_D> constexpr bool kiln_is_tensor = false;
template <typename kiln_T, int kiln_D>
constexpr bool kiln_is_tensor<kiln_T *, kiln_D> = kiln_is_number<kiln_T, kiln_D> ||
                                                  kiln_stands_in(kiln_scalar<kiln_T>::kiln_code,
                                                                 kiln_scalar<kiln_T>::kiln_bits, kiln_D);

template <int kiln_I, typename... kiln_Ts> struct kiln_pick { typedef void kiln_type; };
template <typename kiln_T, typename... kiln_Ts> struct kiln_pick<0, kiln_T, kiln_Ts...> {
    typedef kiln_T kiln_type;
};
template <int kiln_I, typename kiln_T, typename... kiln_Ts>
struct kiln_pick<kiln_I, kiln_T, kiln_Ts...> : kiln_pick<kiln_I - 1, kiln_Ts...> {};

template <typename kiln_T> struct kiln_signature;
template <typename... kiln_Ts> struct kiln_signature<void(kiln_Ts...)> {
    static constexpr int kiln_count = sizeof...(kiln_Ts);
    template <int kiln_I> using kiln_at = typename kiln_pick<kiln_I, kiln_Ts...>::kiln_type;
};
