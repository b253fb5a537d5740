/* Atomics on every scalar type. As in PyTorch, only these headers have them, since projects define their own.
 *
 * Serves: ATen/cuda/Atomic.cuh THC/THCAtomics.cuh */
#ifndef KILN_STAND_IN_ATEN_ATOMICS
#define KILN_STAND_IN_ATEN_ATOMICS

#include <ATen/ATen.h>

namespace kiln {

/* Replaces the value by update(value), through the aligned word that holds it, and gives the old one. */
template <class _T, class _Update> __device__ _T atomic_update(_T *__address, _Update __update) {
    typedef std::conditional_t<sizeof(_T) == 8, unsigned long long, unsigned int> _Word;
    const int __shift = 8 * ((size_t)__address % sizeof(_Word));
    const _Word __mask = ~_Word() >> 8 * (sizeof(_Word) - sizeof(_T)) << __shift;
    _Word *const __word = (_Word *)((char *)__address - __shift / 8);
    for (_Word __seen = *__word;;) {
        const _Word __expected = __seen;
        _Word __bits = __seen >> __shift;
        _T __old;
        memcpy(&__old, &__bits, sizeof __old);
        const _T __new = __update(__old);
        memcpy(&__bits, &__new, sizeof __new);
        __seen = atomicCAS(__word, __expected, (__expected & ~__mask) | (__bits << __shift & __mask));
        if (__seen == __expected)
            return __old;
    }
}

} // namespace kiln

/* clang-format off */
#define KILN_ATOMIC(name, T, result) \
    __device__ inline T name(T *address, T b) { return kiln::atomic_update(address, [b](T a) { return T(result); }); }
/* The largest and the smallest keep a NaN. */
#define KILN_ATOMICS(T) \
    KILN_ATOMIC(gpuAtomicMul, T, a * b) KILN_ATOMIC(gpuAtomicMax, T, a != a || a > b ? a : b) \
    KILN_ATOMIC(gpuAtomicMin, T, a != a || a < b ? a : b) \
    __device__ inline T gpuAtomicAdd(T *address, T value) { return atomicAdd(address, value); } \
    __device__ inline void gpuAtomicAddNoReturn(T *address, T value) { atomicAdd(address, value); }

__device__ inline int64_t atomicAdd(int64_t *address, int64_t value) { return atomicAdd((unsigned long long *)address, (unsigned long long)value); }
KILN_ATOMIC(atomicAdd, int16_t, a + b)
KILN_ATOMIC(atomicAdd, int8_t, a + b)
KILN_ATOMIC(atomicAdd, uint8_t, a + b)
KILN_ATOMIC(atomicAdd, bool, a || b)
KILN_ATOMICS(float) KILN_ATOMICS(double) KILN_ATOMICS(int64_t) KILN_ATOMICS(int32_t) KILN_ATOMICS(int16_t)
KILN_ATOMICS(int8_t) KILN_ATOMICS(uint8_t) KILN_ATOMICS(bool)
#ifdef KILN_STAND_IN_C10_HALVES
__device__ inline at::Half atomicAdd(at::Half *address, at::Half value) { return atomicAdd((__half *)address, value.operator __half()); }
#if __CUDA_ARCH__ >= 800
__device__ inline at::BFloat16 atomicAdd(at::BFloat16 *address, at::BFloat16 value) {
    return atomicAdd((__nv_bfloat16 *)address, value.operator __nv_bfloat16());
}
#else
KILN_ATOMIC(atomicAdd, at::BFloat16, a + b)
#endif
KILN_ATOMICS(at::Half) KILN_ATOMICS(at::BFloat16)
#endif
#undef KILN_ATOMIC
#undef KILN_ATOMICS

template <class _T> __device__ void gpuAtomicAdd(c10::complex<_T> *__address, c10::complex<_T> __value) {
    atomicAdd(&__address->real_, __value.real_);
    atomicAdd(&__address->imag_, __value.imag_);
}
/* clang-format on */

#endif
