/* The seed and the offset that PyTorch's generator gives a kernel.
 *
 * Serves: ATen/cuda/CUDAGeneratorImpl.h ATen/cuda/CUDAGraphsUtils.cuh ATen/cuda/PhiloxCudaState.h
 * ATen/cuda/PhiloxUtils.cuh ATen/cuda/detail/PhiloxCudaStateRaw.cuh ATen/cuda/detail/UnpackRaw.cuh */
#ifndef KILN_STAND_IN_ATEN_PHILOX
#define KILN_STAND_IN_ATEN_PHILOX

#include <ATen/ATen.h>
#include <tuple>

namespace at {

struct PhiloxCudaState {
    uint64_t __seed = 0, __offset = 0;
    PhiloxCudaState() = default;
    constexpr PhiloxCudaState(uint64_t __start, uint64_t __skipped) : __seed(__start), __offset(__skipped) {}
};

namespace cuda::philox {
constexpr std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState __state) {
    return {__state.__seed, __state.__offset};
}
} // namespace cuda::philox

} // namespace at

#endif
