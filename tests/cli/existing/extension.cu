/* A PyTorch extension as people write them: templates in namespaces, with the launchers beside them. */
#include <ATen/cuda/CUDAContext.h>
#include <THC/THCAtomics.cuh>
#include <torch/extension.h>

#include <iostream>
#include <vector>

using namespace torch::indexing;
using torch::Tensor;

static std::vector<int> scale = {1, 2};
const std::string width = "a host variable with the name of a kernel's parameter";

constexpr int twice(int value) {
    return 2 * value;
}

namespace filters {
namespace {

template <typename scalar_t, int RADIUS>
__global__ void blur(const scalar_t *__restrict__ x, scalar_t *__restrict__ out, int width, scalar_t scale) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    at::acc_type<scalar_t, true> sum = 0;
    for (int j = std::max(i - RADIUS, 0); j <= std::min(i - RADIUS + twice(RADIUS), width - 1); j++)
        sum += x[j];
    if (i < width)
        out[i] = sum * scale;
}

} // namespace

template <typename scalar_t>
__global__ void column_sums(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x,
                            torch::PackedTensorAccessor64<scalar_t, 1> out) {
    for (int column = threadIdx.x; column < x.size(1); column += blockDim.x)
        gpuAtomicAdd(&out[column], x[blockIdx.x][column]);
}

} // namespace filters

template <typename scalar_t> void launch_blur(Tensor x, Tensor out) {
    filters::blur<scalar_t, 1><<<1, 32, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.numel(), 1);
}
template void launch_blur<float>(Tensor, Tensor);

Tensor blur(Tensor x) {
    TORCH_CHECK(x.is_cuda(), "x isn't on a GPU {");
    auto out = torch::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "blur", [&] { launch_blur<scalar_t>(x, out); });
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("blur", &blur);
}
