/* ATen's grid-stride loop, and its atomic add to an element of a tensor.
 *
 * Serves: ATen/cuda/detail/KernelUtils.h ATen/native/cuda/KernelUtils.cuh */
#ifndef KILN_STAND_IN_ATEN_KERNEL_UTILS
#define KILN_STAND_IN_ATEN_KERNEL_UTILS

#include <ATen/cuda/Atomic.cuh>

namespace at::cuda::detail {
constexpr int CUDA_NUM_THREADS = 1024;
constexpr int GET_BLOCKS(int64_t __count, int64_t __threads = CUDA_NUM_THREADS) {
    return (__count + __threads - 1) / __threads;
}
} // namespace at::cuda::detail

namespace at::native {
template <class _T, class _Index>
__device__ void fastAtomicAdd(_T *__data, _Index __index, _Index, _T __value, bool) {
    gpuAtomicAdd(__data + __index, __value);
}
} // namespace at::native

/* The position has 64 bits, so that its last step cannot overflow. */
#define CUDA_KERNEL_LOOP_TYPE(i, count, Index)                                                               \
    int64_t kiln_position_##i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;                              \
    for (Index i = kiln_position_##i; kiln_position_##i < (count);                                           \
         i = kiln_position_##i += (int64_t)blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, count) CUDA_KERNEL_LOOP_TYPE(i, count, int)

#endif
