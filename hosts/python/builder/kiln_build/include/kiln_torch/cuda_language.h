/* What nvcc declares before every file. */
#pragma once

#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0

#ifdef _WIN32
/* Clang's <new> for CUDA and NVIDIA's headers name these, which MinGW lacks or has for the host alone. */
extern "C" void *aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);
#endif

#include <__clang_cuda_runtime_wrapper.h>

#undef __CUDACC__
#define __CUDACC__ 1

#include "standard.h"

/* The host pass puts a call of this where it has blanked a body, so that a use by the host is an error. */
__device__ void kiln_body_is_for_the_device();

#ifdef _WIN32
__device__ inline void _assert(const char *text, const char *file, unsigned line) {
    __assert_fail(text, file, line, "");
}
#endif

/* Clang turns <<<...>>> into calls of these. */
extern "C" cudaError_t cudaConfigureCall(dim3 grid, dim3 block, size_t shared_bytes = 0,
                                         cudaStream_t stream = 0);
extern "C" cudaError_t cudaSetupArgument(const void *argument, size_t bytes, size_t offset);
extern "C" cudaError_t cudaLaunch(const void *kernel);

/* nvcc has these on the host too. */
/* clang-format off */
#define KILN_MIN_MAX(A, B) \
    __host__ inline auto min(A a, B b) { using T = decltype(a + b); return b != b || T(a) < T(b) ? T(a) : T(b); } \
    __host__ inline auto max(A a, B b) { using T = decltype(a + b); return b != b || T(a) > T(b) ? T(a) : T(b); }
#define KILN_PAIRS(A, B) KILN_MIN_MAX(A, A) KILN_MIN_MAX(A, B) KILN_MIN_MAX(B, A) KILN_MIN_MAX(B, B)
KILN_PAIRS(int, unsigned) KILN_PAIRS(long, unsigned long) KILN_PAIRS(long long, unsigned long long) KILN_PAIRS(float, double)
/* clang-format on */
#undef KILN_MIN_MAX
#undef KILN_PAIRS
