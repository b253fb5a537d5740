/* The stencil of grid.c for nvcc, in several forms of which the fastest counts, and a plain copy.
 *
 *     nvcc -O3 -arch=native -shared -Xcompiler -fPIC grid_reference.cu -o grid_reference.so */
#include "grid_reference.h"

template <typename T> struct view {
    T *data;
    int stride_j, stride_k;
    __device__ T &operator()(int i, int j, int k) const {
        return data[i + (int64_t)j * stride_j + (int64_t)k * stride_k];
    }
};

template <typename T> __device__ void stencil_at(view<T> to, view<const T> u, int i, int j, int k) {
    to(i, j, k) = u(i - 1, j, k) + u(i + 1, j, k) + u(i, j - 1, k) + u(i, j + 1, k) + u(i, j, k - 1) +
                  u(i, j, k + 1) - 6 * u(i, j, k);
}

/* As a launch macro does it: a lambda, and a thread for each cell. */
template <typename Body> __global__ void each_cell(unsigned n, Body body) {
    const unsigned cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell < n * n * n)
        body(cell % n, cell / n % n, cell / n / n);
}

template <typename T> struct stencil_body {
    view<T> to;
    view<const T> u;
    __device__ void operator()(int i, int j, int k) const {
        stencil_at(to, u, i, j, k);
    }
};

/* As one tunes it by hand. The tiles divide the cube. */
template <typename T, int CELLS>
__global__ void tiled(T *__restrict__ to, const T *__restrict__ from, int stride_j, int stride_k) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
#pragma unroll
    for (int n = 0; n < CELLS; n++)
        stencil_at<T>({to, stride_j, stride_k}, {from, stride_j, stride_k}, i, j, blockIdx.z * CELLS + n);
}

template <typename T> static void launch_stencil(const reference_call &call) {
    const cudaStream_t stream = (cudaStream_t)call.stream;
    const unsigned n = call.n;
    T *to = (T *)call.to;
    const T *from = (const T *)call.from;
    if (call.form == 0) {
        const stencil_body<T> body = {{to, call.stride_j, call.stride_k},
                                      {from, call.stride_j, call.stride_k}};
        each_cell<<<n * n * n / 256, 256, 0, stream>>>(n, body);
        return;
    }
    const decltype(&tiled<T, 1>) kernels[] = {tiled<T, 1>, tiled<T, 2>, tiled<T, 4>, tiled<T, 8>};
    kernels[call.form - 1]<<<dim3(n / 64, n / 4, n >> (call.form - 1)), dim3(64, 4), 0, stream>>>(
        to, from, call.stride_j, call.stride_k);
}

extern "C" int grid_reference_stencil(const reference_call *call) {
    (call->bytes_per_cell == 4 ? launch_stencil<float> : launch_stencil<double>)(*call);
    return cudaGetLastError();
}

__global__ void copy(uint4 *__restrict__ to, const uint4 *__restrict__ from) {
    const size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    to[at] = from[at];
}

/* Of n^3 cells in a row. */
extern "C" int grid_reference_copy(const reference_call *call) {
    const unsigned threads = 128 << call->form;
    const size_t vectors = (size_t)call->n * call->n * call->n * call->bytes_per_cell / sizeof(uint4);
    copy<<<(unsigned)(vectors / threads), threads, 0, (cudaStream_t)call->stream>>>(
        (uint4 *)call->to, (const uint4 *)call->from);
    return cudaGetLastError();
}
