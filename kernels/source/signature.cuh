/* Follows a source plugin's own text, and describes the kernel's parameters as the template arguments of
 * kiln_layout. The host reads them from that variable's mangled name, so it needs neither a GPU nor a second
 * compile. Every name has a prefix, to keep clear of that text's macros. plugins/source/signature.c writes
 * what uses these. */

template <int... kiln_I> __device__ char kiln_layout = 0;

/* ---- Scalars. A dtype is a kiln_dtype, or 0 for any other type. ---- */

template <typename kiln_T> struct kiln_plain { typedef kiln_T kiln_type; };
template <typename kiln_T> struct kiln_plain<const kiln_T> : kiln_plain<kiln_T> {};
template <typename kiln_T> struct kiln_plain<volatile kiln_T> : kiln_plain<kiln_T> {};
template <typename kiln_T> struct kiln_plain<const volatile kiln_T> : kiln_plain<kiln_T> {};
template <typename kiln_T> struct kiln_plain<kiln_T *__restrict__> : kiln_plain<kiln_T *> {};
template <typename kiln_T> using kiln_plain_t = typename kiln_plain<kiln_T>::kiln_type;

template <typename kiln_T, bool = __is_enum(kiln_T)> struct kiln_scalar {
    static constexpr int kiln_dtype = 0;
};
template <typename kiln_T> struct kiln_scalar<kiln_T, true> : kiln_scalar<__underlying_type(kiln_T)> {};
#define KILN_SCALAR(kiln_T, kiln_CODE)                                                                       \
    template <> struct kiln_scalar<kiln_T> {                                                                 \
        static constexpr int kiln_dtype = 0x10000 | 8 * sizeof(kiln_T) << 8 | kiln_CODE;                     \
    }
#define KILN_INTEGER(kiln_T)                                                                                 \
    KILN_SCALAR(signed kiln_T, 0);                                                                           \
    KILN_SCALAR(unsigned kiln_T, 1)
KILN_SCALAR(char, 0);
KILN_INTEGER(char);
KILN_INTEGER(short);
KILN_INTEGER(int);
KILN_INTEGER(long);
KILN_INTEGER(long long);
KILN_SCALAR(float, 2);
KILN_SCALAR(double, 2);
KILN_SCALAR(bool, 6);
#if defined(DYNAMIC_SHARED) && defined(ROLLED)
#define KILN_HAS_PRELUDE
KILN_SCALAR(f16, 2);
KILN_SCALAR(bf16, 4);
#endif
#ifdef __CUDA_FP16_TYPES_EXIST__
KILN_SCALAR(__half, 2);
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
KILN_SCALAR(__nv_bfloat16, 4);
#endif
#ifdef __CUDA_FP8_TYPES_EXIST__
KILN_SCALAR(__nv_fp8_e4m3, 10);
KILN_SCALAR(__nv_fp8_e5m2, 12);
#endif
#ifdef KILN_STAND_IN_C10_HALVES
KILN_SCALAR(c10::Half, 2);
KILN_SCALAR(c10::BFloat16, 4);
#endif
#ifdef KILN_STAND_IN_C10_COMPLEX
KILN_SCALAR(c10::complex<float>, 5);
KILN_SCALAR(c10::complex<double>, 5);
#endif
template <typename kiln_T> constexpr int kiln_dtype_of = kiln_scalar<kiln_plain_t<kiln_T>>::kiln_dtype;

/* ---- What a pointer points to: a scalar, a vector such as float4 with its lanes' dtype, or something else
 * ---- */

template <typename kiln_T, typename = void> constexpr int kiln_lane_of = 0;
template <typename kiln_T>
constexpr int kiln_lane_of<kiln_T, decltype(void(kiln_T::x))> = kiln_dtype_of<decltype(kiln_T::x)>;

/* void, and a type that is only declared. */
template <typename kiln_T, typename = void> struct kiln_element_target {
    static constexpr int kiln_dtype = 0, kiln_bytes = 1, kiln_alignment = 1;
};
template <typename kiln_T> struct kiln_element_target<kiln_T, decltype(void(sizeof(kiln_T[1])))> {
    static constexpr int kiln_dtype = kiln_dtype_of<kiln_T> ? kiln_dtype_of<kiln_T> : kiln_lane_of<kiln_T>;
    static constexpr int kiln_bytes = sizeof(kiln_T), kiln_alignment = alignof(kiln_T);
};
template <typename kiln_T> struct kiln_target : kiln_element_target<kiln_T> {};
template <typename kiln_T, decltype(sizeof 0) kiln_N>
struct kiln_target<kiln_T[kiln_N]> : kiln_target<kiln_plain_t<kiln_T>> {};

/* ---- What receives one value: the members of `receiver` in plugins/source/source.h ---- */

template <int kiln_KIND, int kiln_DTYPE, int kiln_BYTES, int kiln_DETAIL> struct kiln_traits {
    static constexpr int kiln_kind = kiln_KIND, kiln_dtype = kiln_DTYPE, kiln_bytes = kiln_BYTES,
                         kiln_detail = kiln_DETAIL;
};
template <typename kiln_T, typename = void>
struct kiln_receiver : kiln_traits<kiln_dtype_of<kiln_T> != 0, kiln_dtype_of<kiln_T>, 0, 0> {};
template <typename kiln_T, typename kiln_To = kiln_target<kiln_plain_t<kiln_T>>>
using kiln_pointer = kiln_traits<2, kiln_To::kiln_dtype, kiln_To::kiln_bytes, kiln_To::kiln_alignment>;
template <typename kiln_T> struct kiln_receiver<kiln_T *> : kiln_pointer<kiln_T> {};
template <typename kiln_T>
struct kiln_receiver<kiln_T, decltype(void(kiln_T::kiln_axes))>
    : kiln_traits<3, kiln_dtype_of<typename kiln_T::kiln_element>, sizeof(typename kiln_T::kiln_index),
                  kiln_T::kiln_axes> {};

/* ---- Places: a parameter, or a member at some offset in one ---- */

template <typename kiln_T, int kiln_OFFSET = 0> struct kiln_place {
    typedef kiln_plain_t<kiln_T> kiln_type;
    static constexpr int kiln_offset = kiln_OFFSET;
};
#define KILN_DESCRIBE(kiln_P)                                                                                \
    kiln_P::kiln_offset, kiln_receiver<kiln_P::kiln_type>::kiln_kind,                                        \
        kiln_receiver<kiln_P::kiln_type>::kiln_dtype, kiln_receiver<kiln_P::kiln_type>::kiln_bytes,          \
        kiln_receiver<kiln_P::kiln_type>::kiln_detail

#ifdef __CUDACC_VER_MAJOR__
#define KILN_OFFSET(kiln_T, kiln_member) ((int)__INTADDR__(&((kiln_T *)0)->kiln_member))
#else /* the emulator */
#define KILN_OFFSET(kiln_T, kiln_member) ((int)__builtin_offsetof(kiln_T, kiln_member))
#endif
/* The body of a place. NVRTC 12.1 cannot read __INTADDR__ in a template argument. */
#define KILN_MEMBER(kiln_P, kiln_member)                                                                     \
    typedef kiln_plain_t<decltype(((kiln_P::kiln_type *)0)->kiln_member)> kiln_type;                         \
    static constexpr int kiln_offset = kiln_P::kiln_offset + KILN_OFFSET(kiln_P::kiln_type, kiln_member)

/* The parameters of a kernel, or the members of a struct that is given without their names. The language
 * cannot tell such members' offsets, so they are laid out by its usual rule, and the total is compared with
 * the struct's size. Padding can hide a member's own alignment, so where the source has one it is refused
 * too. */
template <typename kiln_T> struct kiln_pointee;
template <typename kiln_T> struct kiln_pointee<kiln_T *> { typedef kiln_T kiln_type; };
template <typename kiln_T> using kiln_pointee_t = typename kiln_pointee<kiln_T>::kiln_type;
template <int kiln_I, int kiln_START, typename... kiln_Ts> struct kiln_nth {
    typedef char kiln_type;
    static constexpr int kiln_offset = kiln_START;
};
template <int kiln_I, int kiln_START, typename kiln_T, typename... kiln_Ts>
struct kiln_nth<kiln_I, kiln_START, kiln_T, kiln_Ts...>
    : kiln_nth<kiln_I - 1, kiln_nth<0, kiln_START, kiln_T>::kiln_offset + sizeof(kiln_T), kiln_Ts...> {};
template <int kiln_START, typename kiln_T, typename... kiln_Ts>
struct kiln_nth<0, kiln_START, kiln_T, kiln_Ts...> {
    typedef kiln_T kiln_type;
    static constexpr int kiln_offset = (kiln_START + alignof(kiln_T) - 1) / alignof(kiln_T) * alignof(kiln_T);
};

template <typename... kiln_Ts> struct kiln_list {
    static constexpr int kiln_count = sizeof...(kiln_Ts);
    template <int kiln_I> using kiln_at = kiln_nth<kiln_I, 0, kiln_Ts...>;
    template <int kiln_I> using kiln_parameter = kiln_place<typename kiln_at<kiln_I>::kiln_type>;
    template <typename kiln_P, int kiln_I>
    using kiln_member =
        kiln_place<typename kiln_at<kiln_I>::kiln_type, kiln_P::kiln_offset + kiln_at<kiln_I>::kiln_offset>;
    template <typename kiln_T, int kiln_MAY_ALIGN>
    static constexpr bool kiln_fills = kiln_nth<kiln_count, 0, kiln_Ts..., kiln_T>::kiln_offset ==
                                           sizeof(kiln_T) &&
                                       (!kiln_MAY_ALIGN || (0 + ... + sizeof(kiln_Ts)) == sizeof(kiln_T));
};
template <typename... kiln_Ts> __device__ kiln_list<kiln_Ts...> kiln_parameters_of(void (*)(kiln_Ts...));

/* The second choice, for a kernel with another count of parameters than its line passes. */
template <typename kiln_T> __device__ constexpr kiln_T *kiln_choose(kiln_T *kiln_kernel, long) {
    return kiln_kernel;
}
