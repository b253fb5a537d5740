/* Partial sums of dd = the sum of x dout silu(z), from the elements. It runs where the dots of products.cu
 * do not give dd, or not to the precision of fp32.
 *
 * K_DTYPE is that of x.
 *
 * A block owns one span of one head. ACROSS threads lie along its channels, and each takes vectors of them.
 */
#include "ssd/common.cuh"

typedef element<K_DTYPE> T;
constexpr int VECTOR = 16 / sizeof(T), ACROSS = 8, DOWN = WARPGROUP / ACROSS;

KERNEL(WARPGROUP) ssd_d_gradient(const __grid_constant__ d_gradient_arguments a) {
    __shared__ float partials[DOWN][ACROSS * VECTOR];
    const scan_plan &plan = a.plan;
    uint32_t block = blockIdx.x;
    const int head = take_index(block, plan.heads), start = take_index(block, plan.spans) * SPAN, row = block;
    const int across = threadIdx.x % ACROSS * VECTOR, down = threadIdx.x / ACROSS,
              end = min(start + SPAN, plan.length);
    await_earlier_kernels();
    admit_later_kernels();

    float total = 0;
    ROLLED
    for (int first = 0; first < plan.width; first += ACROSS * VECTOR) {
        float sums[VECTOR] = {};
#pragma unroll 2
        for (int t = start + down; t < end && first + across < plan.width; t += DOWN) {
            const auto read = [&](const view &tensor) {
                return load<VECTOR>((const T *)tensor.data + offset_in(tensor, row, t, head) + first +
                                    across);
            };
            const packed<T, VECTOR> x = read(a.x), dout = read(a.dout), z = a.z.data ? read(a.z) : x;
            UNROLL
            for (int i = 0; i < VECTOR; i++)
                sums[i] += item(x, i) * item(dout, i) * (a.z.data ? item(z, i) * sigmoid(item(z, i)) : 1);
        }
        UNROLL
        for (int i = 0; i < VECTOR; i++)
            partials[down][across + i] = sums[i];
        __syncthreads();
        const int channel = first + threadIdx.x;
        if (threadIdx.x < ACROSS * VECTOR && channel < plan.width) {
            float sum = 0;
            UNROLL
            for (int i = 0; i < DOWN; i++)
                sum += partials[i][threadIdx.x];
            if (a.has_width)
                a.dd[(int64_t)blockIdx.x * plan.width + channel] = sum;
            total += sum;
        }
        __syncthreads();
    }
    total = block_reduce<WARPGROUP>(total);
    if (threadIdx.x == 0 && !a.has_width)
        a.dd[blockIdx.x] = total;
}
