/* element<K_X> and cuda_element<K_X>, for the name of a kernel. The first is the prelude's if the source
 * includes that, else PyTorch's type if it includes ATen or c10, and else the same as the second, which is
 * NVIDIA's. */

template <int kiln_D> struct kiln_cuda_element { typedef void kiln_type; };
#define KILN_ELEMENT(kiln_family, kiln_D, ...)                                                               \
    template <> struct kiln_family<kiln_D> { typedef __VA_ARGS__ kiln_type; }
KILN_ELEMENT(kiln_cuda_element, 0x10800, signed char);
KILN_ELEMENT(kiln_cuda_element, 0x11000, short);
KILN_ELEMENT(kiln_cuda_element, 0x12000, int);
KILN_ELEMENT(kiln_cuda_element, 0x14000, long long);
KILN_ELEMENT(kiln_cuda_element, 0x10801, unsigned char);
KILN_ELEMENT(kiln_cuda_element, 0x12001, unsigned int);
KILN_ELEMENT(kiln_cuda_element, 0x12002, float);
KILN_ELEMENT(kiln_cuda_element, 0x14002, double);
KILN_ELEMENT(kiln_cuda_element, 0x14005, float2);
KILN_ELEMENT(kiln_cuda_element, 0x18005, double2);
KILN_ELEMENT(kiln_cuda_element, 0x10806, bool);
#ifdef __CUDA_FP16_TYPES_EXIST__
KILN_ELEMENT(kiln_cuda_element, 0x11002, __half);
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
KILN_ELEMENT(kiln_cuda_element, 0x11004, __nv_bfloat16);
#endif
#ifdef __CUDA_FP8_TYPES_EXIST__
KILN_ELEMENT(kiln_cuda_element, 0x1080a, __nv_fp8_e4m3);
KILN_ELEMENT(kiln_cuda_element, 0x1080c, __nv_fp8_e5m2);
#endif

template <int kiln_D> struct kiln_element : kiln_cuda_element<kiln_D> {};
#ifdef KILN_STAND_IN_C10_HALVES
KILN_ELEMENT(kiln_element, 0x11002, c10::Half);
KILN_ELEMENT(kiln_element, 0x11004, c10::BFloat16);
#endif
#ifdef KILN_STAND_IN_C10_COMPLEX
KILN_ELEMENT(kiln_element, 0x14005, c10::complex<float>);
KILN_ELEMENT(kiln_element, 0x18005, c10::complex<double>);
#endif

namespace kiln_launch {
template <int kiln_D> using cuda_element = typename kiln_cuda_element<kiln_D>::kiln_type;
#ifndef KILN_HAS_PRELUDE
template <int kiln_D> using element = typename kiln_element<kiln_D>::kiln_type;
#endif
} // namespace kiln_launch
