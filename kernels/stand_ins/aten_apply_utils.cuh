/* Projects include this header for what it includes, and for one function.
 *
 * Serves: ATen/cuda/CUDAApplyUtils.cuh */
#ifndef KILN_STAND_IN_ATEN_APPLY_UTILS
#define KILN_STAND_IN_ATEN_APPLY_UTILS

#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/DeviceUtils.cuh>
#include <ATen/cuda/detail/TensorInfo.cuh>

namespace at::cuda {
template <class _T> __host__ __device__ _T ATenCeilDiv(_T __a, _T __b) {
    return (__a + __b - 1) / __b;
}
} // namespace at::cuda

#endif
