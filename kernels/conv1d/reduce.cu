/* dweight and dbias: the sums of their parts, in a fixed order. A block owns 32 sums, and its y splits the
 * parts. */
#include "kiln/prelude.cuh"

#include "conv1d/arguments.h"

typedef element<K_DTYPE> T;

KERNEL(1024) conv1d_reduce(const reduce_args a) {
    __shared__ float shared[32][WARP];
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t columns = (int64_t)a.dim * (K_WIDTH + 1), column = (int64_t)blockIdx.x * WARP + threadIdx.x;
    float sum = 0.0f;
    for (int first = threadIdx.y; first < a.parts && column < columns; first += 8 * blockDim.y) {
        float parts[8];
        UNROLL
        for (int i = 0, part = first; i < 8; i++, part += blockDim.y)
            parts[i] = part < a.parts ? a.partials[part * columns + column] : 0.0f;
        UNROLL
        for (int i = 0; i < 8; i++)
            sum += parts[i];
    }
    shared[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= columns)
        return;
    for (int y = 1; y < blockDim.y; y++)
        sum += shared[y][threadIdx.x];
    const int64_t channel = column / (K_WIDTH + 1), k = column % (K_WIDTH + 1);
    if (k < K_WIDTH)
        ((T *)a.dweight.data)[channel * a.dweight.channel + k * a.dweight.step] = narrow<T>(sum);
    else if (a.dbias.data)
        ((T *)a.dbias.data)[channel * a.dbias.channel] = narrow<T>(sum);
}
