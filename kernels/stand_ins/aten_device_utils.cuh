/* ATen's helpers for warps, for limits and for rounding up.
 *
 * Serves: ATen/ceil_div.h ATen/cuda/DeviceUtils.cuh ATen/cuda/NumericLimits.cuh THC/THCDeviceUtils.cuh */
#ifndef KILN_STAND_IN_ATEN_DEVICE_UTILS
#define KILN_STAND_IN_ATEN_DEVICE_UTILS

#include <ATen/ATen.h>

/* clang-format off */
#define KILN_SHUFFLE(name, intrinsic, Lane) \
    template <class _T> __device__ __forceinline__ _T name(_T __value, Lane __lane, int __width = 32, unsigned __mask = ~0u) { \
        if constexpr (c10::is_complex<_T>::value) { \
            return {name(__value.real_, __lane, __width, __mask), name(__value.imag_, __lane, __width, __mask)}; \
        } else if constexpr (std::is_class_v<_T> && sizeof(_T) == 2) { \
            unsigned short &__bits = (unsigned short &)__value; \
            __bits = intrinsic(__mask, (unsigned)__bits, __lane, __width); \
            return __value; \
        } else { \
            return intrinsic(__mask, __value, __lane, __width); \
        } \
    }
KILN_SHUFFLE(WARP_SHFL, __shfl_sync, int)
KILN_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
KILN_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
KILN_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)
#undef KILN_SHUFFLE
#define ACTIVE_MASK() __activemask()
__device__ __forceinline__ void WARP_SYNC(unsigned __mask = ~0u) { __syncwarp(__mask); }
__device__ __forceinline__ unsigned WARP_BALLOT(int __vote, unsigned __mask = ~0u) { return __ballot_sync(__mask, __vote); }
template <class _T> __device__ __forceinline__ _T doLdg(const _T *__address) { return __ldg(__address); }
/* clang-format on */

namespace at {

template <class _T> __device__ constexpr _T ceil_div(_T __a, _T __b) {
    return (__a + __b - 1) / __b;
}
template <class _T> __device__ constexpr _T round_up(_T __a, _T __b) {
    return at::ceil_div(__a, __b) * __b;
}

/* The bounds are infinite where the type allows. */
template <class _T, class _Limits = std::numeric_limits<_T>> struct numeric_limits {
    static __device__ _T lowest() {
        return _Limits::lowest();
    }
    static __device__ _T max() {
        return _Limits::max();
    }
    static __device__ _T lower_bound() {
        return _Limits::has_infinity ? _T(-_Limits::infinity()) : lowest();
    }
    static __device__ _T upper_bound() {
        return _Limits::has_infinity ? _Limits::infinity() : max();
    }
};

} // namespace at

#endif
