/* Kernels that NVRTC compiles. They take tensors on any device, since the emulator's memory is the host's. */
#include <ATen/cuda/CUDAContext.h>
#include <ATen/native/cuda/block_reduce.cuh>
#include <torch/extension.h>

namespace filters {

enum class Edge { CLAMP, WRAP };
struct Window {
    int64_t length;
    short shift;
};

/* Code from Linux spells int64_t so, and a condition may ask for nvcc. */
template <class T> constexpr int bonus = 0;
#if __NVCC__ && !defined(_WIN32)
template <> constexpr int bonus<long> = 1;
#endif

namespace {
template <typename T, Edge EDGE> __global__ void shift(const T *x, T *out, Window window) {
    const int64_t i = blockIdx.x * blockDim.x + threadIdx.x, from = i + window.shift;
    if (i < window.length)
        out[i] = x[EDGE == Edge::WRAP     ? from % window.length
                   : from < window.length ? from
                                          : window.length - 1] +
                 bonus<T>;
}
}

__constant__ float weights[2] = {1, 1};
__device__ int launches = 100;

}

static cudaStream_t stream_of(const at::Tensor &x) {
    return x.is_cuda() ? at::cuda::getCurrentCUDAStream().stream() : nullptr;
}

at::Tensor shifted(const at::Tensor &x, int by, bool wraps) {
    using namespace filters;
    const at::OptionalDeviceGuard guard(device_of(x));
    at::Tensor out = at::empty_like(x);
    AT_DISPATCH_ALL_TYPES(x.scalar_type(), "shifted", [&] {
        const auto kernel = wraps ? shift<scalar_t, Edge::WRAP> : shift<scalar_t, Edge::CLAMP>;
        /* clang-format off */
        kernel << <(x.numel() + 31) / 32, 32, 0, stream_of(x) >> > (x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), {x.numel(), short(by)});
        /* clang-format on */
    });
    return out;
}

__global__ void transpose(torch::PackedTensorAccessor32<float, 2> x,
                          torch::PackedTensorAccessor64<float, 2> out) {
    extern __shared__ float row[];
    row[threadIdx.x] = x[blockIdx.x][threadIdx.x] * filters::weights[0];
    __syncthreads();
    out[threadIdx.x][blockIdx.x] = row[threadIdx.x] + filters::weights[1];
    if (!threadIdx.x && !blockIdx.x)
        filters::launches++;
}

at::Tensor transposed(const at::Tensor &x) {
    at::Tensor out = x.new_empty({x.size(1), x.size(0)});
    auto from = x.packed_accessor32<float, 2>();
    auto to = out.packed_accessor64<float, 2>();
    void *arguments[] = {&from, &to};
    C10_CUDA_CHECK(cudaLaunchKernel((void *)transpose, x.size(0), x.size(1), arguments,
                                    x.size(1) * sizeof(float), stream_of(x)));
    return out;
}

__global__ void count(int *out) { *out = filters::launches++; }
__global__ void count(float *out) { *out = filters::weights[1]; }

__global__ void summarize(c10::complex<float> *z) {
    using Real = at::scalar_value_type<c10::complex<float>>::type;
    __shared__ __align__(8) Real partials[2][2];
    const c10::complex<Real> own = z[threadIdx.x];
    const auto sum =
        at::native::cuda_utils::BlockReduceSum(std::exp(own) / own, (c10::complex<Real> *)partials);
    const Real most = at::native::cuda_utils::BlockReduceMax(std::log(own).imag(), partials[0]);
    if (!threadIdx.x)
        z[0] = sum, z[1] = most;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("summarize", [](at::Tensor z) {
        summarize<<<1, 64, 0, stream_of(z)>>>(z.data_ptr<c10::complex<float>>());
        return z.slice(0, 0, 2);
    });
    m.def("shifted", shifted);
    m.def("transposed", transposed);
    m.def("count", [](at::Tensor out) {
        if (out.is_floating_point())
            count<<<1, 1, 0, stream_of(out)>>>(out.data_ptr<float>());
        else
            count<<<1, 1, 0, stream_of(out)>>>(out.data_ptr<int>());
        return out;
    });
    m.def("set_weights", [](std::vector<float> values) {
        C10_CUDA_CHECK(cudaMemcpyToSymbol(filters::weights, values.data(), values.size() * sizeof(float)));
    });
    m.def("launches", [] {
        int value;
        C10_CUDA_CHECK(cudaMemcpyFromSymbol(&value, filters::launches, sizeof value));
        return value;
    });
}
