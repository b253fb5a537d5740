/* Kernels on each of NVIDIA's headers, and on the stand-ins that need them. */
#include <ATen/ATen.h>
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/DeviceUtils.cuh>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_scan.cuh>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>
#include <thrust/device_vector.h>

namespace cg = cooperative_groups;

__global__ void pairs(const __nv_bfloat162 *x, const __nv_fp8_e4m3 *y, __half gain, __half2 *out) {
    out[0] = __hmul2(__float22half2_rn(__bfloat1622float2(x[0])), __half2(gain, __half(y[0])));
}

__global__ void groups(const int *x, int *out) {
    *out = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), x[threadIdx.x], cg::plus<int>());
}

__global__ void scan(const int *x, int *out) {
    __shared__ cub::BlockScan<int, 32>::TempStorage room;
    int value = x[threadIdx.x];
    cub::BlockScan<int, 32>(room).InclusiveSum(value, value);
    out[threadIdx.x] = value;
}

__global__ void square(const half *x, float *out) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    load_matrix_sync(a, x, 16);
    load_matrix_sync(b, x, 16);
    fill_fragment(c, 0);
    mma_sync(c, a, b, c);
    store_matrix_sync(out, c, 16, mem_row_major);
}

/* With `big` so large that adding one is lost, each result tells whether a step rounded. */
template <typename scalar_t> __global__ void rounding(const scalar_t *x, scalar_t *sum, float *out) {
    const scalar_t big = x[0], one = x[1];
    out[0] = big + one + one - big;
    out[1] = big + 1.0f + one - big;
    out[2] = one * (int(big) + 1L) - big;
    out[3] = (big > one) + 2 * (big == one) + 4 * (one < 1.5f);
    out[4] = WARP_SHFL(scalar_t(threadIdx.x + 3.0f), 3);
    out[5] = std::numeric_limits<scalar_t>::epsilon() * big;
    gpuAtomicAdd(&sum[0], one);
    gpuAtomicMax(&sum[1], scalar_t(threadIdx.x + 1.0f));
}

template <typename scalar_t> __global__ void squares(const scalar_t *z, scalar_t *out) {
    out[threadIdx.x] = z[threadIdx.x] * std::conj(z[threadIdx.x]) + 1.0f;
}
