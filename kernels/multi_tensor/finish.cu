/* Norms from the partial sums of a pass, added in a fixed order. Block (0, 0) makes the total, if there is
 * one; the others each make one tensor's norm. y picks the sum. A block has K_THREADS threads. */
#include "multi_tensor/numbers.cuh"

struct combine {
    bool is_max;
    DEVICE double operator()(double a, double b) const {
        return is_max ? max_of()(a, b) : a + b;
    }
};

/* Thread 0 gets the result. Most tensors have few blocks, and a GeForce adds doubles slowly, so one warp
 * takes those. */
DEVICE double reduce(const double *values, uint32_t count, combine combine_op) {
    constexpr int DEPTH = 16;
    if (count <= WARP)
        return threadIdx.x < WARP ? warp_reduce(threadIdx.x < count ? values[threadIdx.x] : 0.0, combine_op)
                                  : 0;
    double sum = 0;
    for (uint32_t index = threadIdx.x; index < count; index += DEPTH * K_THREADS) {
        double held[DEPTH];
        UNROLL
        for (int i = 0; i < DEPTH; i++)
            held[i] = index + i * K_THREADS < count ? values[index + i * K_THREADS] : 0;
        UNROLL
        for (int i = 0; i < DEPTH; i++)
            sum = combine_op(sum, held[i]);
    }
    return block_reduce<K_THREADS>(sum, combine_op);
}

KERNEL(K_THREADS) multi_tensor_finish(const __grid_constant__ finish_arguments args) {
    await_earlier_kernels();
    admit_later_kernels();
    const bool is_total = args.total && blockIdx.x == 0;
    const uint32_t item = blockIdx.x - (args.total != nullptr);
    const block_range range = is_total ? block_range{0, args.blocks} : args.sums.ranges[item];
    double value = reduce(args.sums.values[blockIdx.y] + range.first, range.count, {args.is_max != 0});
    if (threadIdx.x != 0)
        return;
    float &norm = is_total ? *args.total : entry(args.norms[blockIdx.y], item);
    if (args.keep > 0)
        value = args.keep * norm * (args.is_max ? 1.0 : norm) + args.gain * value;
    const float result = fabs(load_number<double>(args.factor)) * (args.is_max ? value : sqrt(value));
    norm = result;
    if (args.overflow && !is_finite(result))
        *args.overflow = 1;
}
