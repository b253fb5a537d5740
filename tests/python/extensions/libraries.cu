/* NVIDIA's libraries, streams, and kernels that only clang can compile. Running them needs a GPU. */
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraphsUtils.cuh>
#include <ATen/cuda/detail/IndexUtils.cuh>
#include <c10/cuda/CUDAGuard.h>
#include <cub/cub.cuh>
#include <thrust/execution_policy.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <torch/extension.h>

#ifdef _WIN32
#include <windows.h>
#endif

template <class Body> __global__ void for_each_thread(Body body) { body(threadIdx.x); }

__device__ int is_ampere_or_later() {
#if __CUDA_ARCH__ >= 800
    return 1;
#else
    return 0;
#endif
}

template <class T> __global__ void block_sum(const T *x, T *total) {
    using Block = cub::BlockReduce<float, 64>;
    __shared__ typename Block::TempStorage room;
    const float sum = Block(room).Reduce(x[blockIdx.x * 64 + threadIdx.x], cub::Sum());
    if (!threadIdx.x)
        gpuAtomicAdd(total, T(sum));
}

/* A condition on the device sees the macros that the host does. */
__global__ void scan_rows(int *x) {
#if CUDA_VERSION >= 12000 && TORCH_VERSION_MAJOR >= 2
    thrust::inclusive_scan(thrust::device, x, x + 3, x);
    thrust::exclusive_scan(thrust::seq, x + 3, x + 6, x + 3);
    x[6] = thrust::reduce(thrust::device, x, x + 6);
#endif
}

__global__ void note_seed(at::PhiloxCudaState state, at::cuda::detail::TensorInfo<int64_t, int> out) {
    const auto [seed, offset] = at::cuda::philox::unpack(state);
    out.data[at::cuda::detail::IndexToOffset<int64_t, int, -1>::get(threadIdx.x, out)] =
        threadIdx.x ? offset : seed;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("note_seed", [](at::Tensor out) {
        auto *generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
            c10::nullopt, at::cuda::detail::getDefaultCUDAGenerator());
        note_seed<<<1, 2, 0, at::cuda::getCurrentCUDAStream()>>>(
            generator->philox_cuda_state(5), at::cuda::detail::getTensorInfo<int64_t, int>(out));
    });
    m.def("block_sum", [](at::Tensor x) {
        const c10::cuda::CUDAGuard guard(x.device());
        const at::Tensor total = at::zeros({}, x.options());
        AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "block_sum", [&] {
            block_sum<<<x.numel() / 64, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
                x.data_ptr<scalar_t>(), total.data_ptr<scalar_t>());
        });
        return total;
    });
    m.def("running_sum", [](at::Tensor x) {
        const at::Tensor out = at::empty_like(x);
        const auto scan = [&](void *room, size_t &bytes) {
            C10_CUDA_CHECK(cub::DeviceScan::InclusiveScan(room, bytes, x.data_ptr<int>(), out.data_ptr<int>(),
                                                          cub::Sum(), int(x.numel()),
                                                          at::cuda::getCurrentCUDAStream()));
        };
        size_t bytes = 0;
        scan(nullptr, bytes);
        scan(c10::cuda::CUDACachingAllocator::get()->allocate(bytes).get(), bytes);
        return out;
    });
    m.def("scan_rows", [](at::Tensor x) { scan_rows<<<1, 1>>>(x.data_ptr<int>()); });
    m.def("sort", [](at::Tensor x) {
        thrust::sort(thrust::device, x.data_ptr<int64_t>(), x.data_ptr<int64_t>() + x.numel());
    });
    m.def("sines", [](at::Tensor x, float scale) {
        float *data = x.data_ptr<float>();
        thrust::transform(thrust::cuda::par.on(at::cuda::getCurrentCUDAStream()), data, data + x.numel(),
                          data, [=] __host__ __device__(float value) { return scale * sinf(value); });
    });
    m.def("number_on_side_stream", [](at::Tensor x) {
        const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
        const c10::cuda::CUDAStreamGuard guard(side);
        at::Half *data = x.data_ptr<at::Half>();
        for_each_thread<<<1, x.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(
            [=] __device__(int i) { data[i] = at::Half(0.5f) * i + is_ampere_or_later(); });
        at::cuda::CUDAEvent written;
        written.record(side);
        written.block(c10::cuda::getDefaultCUDAStream());
        x.record_stream(side);
        return at::cuda::getCurrentCUDAStream() == side;
    });
    m.def("gram", [](at::Tensor x) {
        const int rows = x.size(0), width = x.size(1);
        const float one = 1, zero = 0, *data = x.data_ptr<float>();
        const at::Tensor out = x.new_empty({rows, rows});
        TORCH_CUDABLAS_CHECK(cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, rows,
                                         rows, width, &one, data, width, data, width, &zero,
                                         out.data_ptr<float>(), rows));
        return out;
    });
    m.def("alias", [](at::Tensor x) { return at::from_blob(x.data_ptr(), x.sizes(), x.options()); });
    m.def("multiprocessors", [] { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; });
}
