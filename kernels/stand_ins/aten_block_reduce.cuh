/* ATen's sums and maxima over a warp or a block of whole warps. The first thread gets the result.
 *
 * Serves: ATen/native/cuda/block_reduce.cuh */
#ifndef KILN_STAND_IN_ATEN_BLOCK_REDUCE
#define KILN_STAND_IN_ATEN_BLOCK_REDUCE

#include <ATen/cuda/DeviceUtils.cuh>

namespace kiln {

template <class _T, class _Join> __device__ _T reduce_warp(_T __value, _Join __join) {
#pragma unroll
    for (int __distance = 16; __distance; __distance /= 2)
        __value = __join(__value, WARP_SHFL_DOWN(__value, __distance));
    return __value;
}

/* `__partials` has room for a value from each warp, and an earlier call may still be reading it. */
template <class _Block, class _T, class _Join>
__device__ _T reduce_block(_T __value, _T *__partials, _T __neutral, _Join __join) {
    const int __rank = _Block::Tid();
    __value = reduce_warp(__value, __join);
    __syncthreads();
    if (__rank % 32 == 0)
        __partials[__rank / 32] = __value;
    __syncthreads();
    __value = __rank < _Block::Warps() ? __partials[__rank] : __neutral;
    return __rank < 32 ? reduce_warp(__value, __join) : __value;
}

/* clang-format off */
struct join_by_sum { template <class _T> __device__ _T operator()(_T __a, _T __b) const { return __a + __b; } };
struct join_by_max { template <class _T> __device__ _T operator()(_T __a, _T __b) const { return __a != __a || __a > __b ? __a : __b; } };

} // namespace kiln

namespace at::native::cuda_utils {

constexpr int kCUDABlockReduceNumThreads = 512;

struct Block1D {
    static __device__ int Tid() { return threadIdx.x; }
    static __device__ int Warps() { return blockDim.x / 32; }
};
struct Block2D {
    static __device__ int Tid() { return threadIdx.y * blockDim.x + threadIdx.x; }
    static __device__ int Warps() { return blockDim.y * blockDim.x / 32; }
};

template <class _T> __device__ _T WarpReduceSum(_T __value) { return kiln::reduce_warp(__value, kiln::join_by_sum()); }
template <class _T> __device__ _T WarpReduceMax(_T __value) { return kiln::reduce_warp(__value, kiln::join_by_max()); }
template <class _T, class _Block = Block1D> __device__ _T BlockReduceSum(_T __value, _T *__partials) {
    return kiln::reduce_block<_Block>(__value, __partials, _T(0), kiln::join_by_sum());
}
template <class _T, class _Block = Block1D> __device__ _T BlockReduceMax(_T __value, _T *__partials) {
    return kiln::reduce_block<_Block>(__value, __partials, _T(std::numeric_limits<_T>::lowest()), kiln::join_by_max());
}
/* clang-format on */

} // namespace at::native::cuda_utils

#endif
