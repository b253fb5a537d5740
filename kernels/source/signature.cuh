/* Follows a source plugin's own text, so that the compiler compares the kernel's parameters with what the
 * manifest passes. The driver would take any bytes. A dtype is a kiln_dtype, or 0 for an omitted tensor. */
namespace kiln_signature {

enum { SIGNED = 0, FLOAT = 2, BFLOAT = 4, BOOL = 6, OTHER = -1, ANY = -2 };

template <typename T> struct scalar { static constexpr int code = OTHER, bits = 8 * sizeof(T); };
template <typename T> struct scalar<const T> : scalar<T> {};
template <typename T> struct scalar<volatile T> : scalar<T> {};
template <typename T> struct scalar<const volatile T> : scalar<T> {};
#define KILN_SCALAR(T, CODE, BITS)                                                                           \
    template <> struct scalar<T> { static constexpr int code = CODE, bits = BITS; };
#define KILN_INTEGER(T)                                                                                      \
    KILN_SCALAR(signed T, SIGNED, 8 * sizeof(T)) KILN_SCALAR(unsigned T, SIGNED, 8 * sizeof(T))
/* clang-format off */
KILN_SCALAR(void, ANY, 0) KILN_SCALAR(bool, BOOL, 8) KILN_SCALAR(char, SIGNED, 8)
KILN_SCALAR(float, FLOAT, 32) KILN_SCALAR(double, FLOAT, 64)
KILN_INTEGER(char) KILN_INTEGER(short) KILN_INTEGER(int) KILN_INTEGER(long) KILN_INTEGER(long long)
#ifdef DYNAMIC_SHARED /* the prelude is in use */
KILN_SCALAR(f16, FLOAT, 16) KILN_SCALAR(bf16, BFLOAT, 16)
#endif

/* Signs are not told apart. */
constexpr __device__ bool is_exactly(int code, int bits, int dtype) {
    /* clang-format on */
    return bits == (dtype >> 8 & 0xff) && code == ((dtype & 0xff) == 1 ? SIGNED : dtype & 0xff);
}

/* Any integer can stand for a bool, and any type of the right size for a half. */
constexpr __device__ bool can_hold(int code, int bits, int dtype) {
    const bool is_half = dtype == 0x11002 || dtype == 0x11004;
    return !dtype || code == ANY || is_exactly(code, bits, dtype) || (dtype == 0x10806 && bits == 8) ||
           (is_half && bits == 16 && (code == OTHER || code == SIGNED));
}

template <typename T, int DTYPE>
constexpr bool is_number = is_exactly(scalar<T>::code, scalar<T>::bits, DTYPE);
template <typename T, int DTYPE> constexpr bool is_tensor = false;
template <typename T, int DTYPE>
constexpr bool is_tensor<T *, DTYPE> = can_hold(scalar<T>::code, scalar<T>::bits, DTYPE);

template <int INDEX, typename... Types> struct pick { typedef void type; };
template <typename First, typename... Rest> struct pick<0, First, Rest...> { typedef First type; };
template <int INDEX, typename First, typename... Rest>
struct pick<INDEX, First, Rest...> : pick<INDEX - 1, Rest...> {};

template <typename Kernel> struct of;
template <typename... Types> struct of<void(Types...)> {
    static constexpr int count = sizeof...(Types);
    template <int INDEX> using at = typename pick<INDEX, Types...>::type;
};

} // namespace kiln_signature
