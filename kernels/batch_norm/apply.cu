/* The elementwise steps, with gain = weight inv_std and n the count over all ranks:
 *     forward:        y = (x - mean) gain + bias + z, then perhaps ReLU
 *     ReLU backward:  0 where that y is not above 0, and dy elsewhere
 *     backward:       dx = gain (dy - sum_dy / n - (x - mean) inv_std^2 sum_dy_xmu / n)
 * walk.cuh says who owns which elements. */
#include "batch_norm/walk.cuh"

struct alignas(16) coefficients {
    float mean, slope, offset, gain;
};

DEVICE coefficients coefficients_of(const apply_arguments &a, uint32_t channel) {
    typedef element<K_WEIGHT> Weight;
    const float mean = of_channel(a.mean, channel), inv_std = of_channel(a.inv_std, channel);
    const float gain = inv_std * (a.weight.data ? widen(of_channel<Weight>(a.weight, channel)) : 1.0f);
    if constexpr (K_MODE != APPLY_BACKWARD)
        return {mean, gain, a.bias.data ? widen(of_channel<Weight>(a.bias, channel)) : 0.0f, gain};
    const float sum_dy = of_channel(a.sum_dy, channel), sum_dy_xmu = of_channel(a.sum_dy_xmu, channel);
    int64_t count = 0;
    for (int32_t rank = 0; rank < a.ranks; rank++)
        count += max(of_channel<int32_t>(a.counts, rank), 0);
    const float share = -fast_reciprocal((float)count);
    return {mean, sum_dy_xmu * share * inv_std * inv_std, sum_dy * share, gain};
}

DEVICE float result_of(const coefficients &of, float x, float dy, float z, bool relu) {
    const float affine = fmaf(x - of.mean, of.slope, of.offset), y = K_ADDS ? affine + z : affine;
    if constexpr (K_MODE == APPLY_BACKWARD)
        return (dy + affine) * of.gain;
    else if constexpr (K_MODE == APPLY_RELU_BACKWARD)
        return y <= 0 ? 0.0f : dy;
    else
        return relu && y <= 0 ? 0.0f : y;
}

KERNEL(THREADS) batch_norm_apply(const apply_arguments a) {
    walker w(a.over);
    vectors x, dy = {}, z = {};
    const auto read = [&] {
        w.read(ACTIVATION_X, x);
        if constexpr (K_MODE != APPLY_FORWARD)
            w.read(ACTIVATION_DY, dy);
        if constexpr (K_ADDS)
            w.read(ACTIVATION_Z, z);
    };
    await_earlier_kernels();
    admit_later_kernels();
    read();

    /* While the first vectors are on their way, one thread works out each column's coefficients. */
    __shared__ coefficients of_block[OWN_COLUMNS][LANES];
    const uint32_t lane = threadIdx.x % LANES, turn = threadIdx.x / LANES;
    if (turn < OWN_COLUMNS && w.column < a.over.columns)
        of_block[turn][lane] = coefficients_of(a, w.channel(turn));
    __syncthreads();
    if (!w.has(0))
        return;
    coefficients own[OWN_COLUMNS];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++)
        own[c] = of_block[c][lane];

    for (;;) {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            float results[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                results[i] = result_of(own[column_of_item(i)], item(x[step], i), item(dy[step], i),
                                       item(z[step], i), a.relu);
            }
            if (w.has(step))
                store(w.at(ACTIVATION_OUT, step), pack<T, VECTOR>(results));
        }
        w.advance();
        if (!w.has(0))
            return;
        read();
    }
}
