/* The elementwise steps, with gain = weight inv_std and n the count over all ranks:
 *     forward:        y = (x - mean) gain + bias + z, then perhaps ReLU
 *     ReLU backward:  0 where that y is not above 0, and dy elsewhere
 *     backward:       dx = gain (dy - sum_dy / n - (x - mean) inv_std^2 sum_dy_xmu / n)
 *
 * K_MODE      which of the three
 * K_RESIDUAL  there is a z
 * K_WEIGHT    the dtype of the weight and the bias
 *
 * tiling.cuh has the other constants, and says who owns which elements. */
#include "batch_norm/tiling.cuh"

struct alignas(16) coefficients {
    float mean, scale, offset, gain;
};

DEVICE coefficients coefficients_of(const apply_arguments &a, uint32_t channel) {
    typedef element<K_WEIGHT> Weight;
    const float mean = channel_at(a.mean, channel), inv_std = channel_at(a.inv_std, channel);
    const float gain = inv_std * (a.weight.data ? widen(channel_at<Weight>(a.weight, channel)) : 1.0f);
    if constexpr (K_MODE != APPLY_BACKWARD)
        return {mean, gain, a.bias.data ? widen(channel_at<Weight>(a.bias, channel)) : 0.0f, gain};
    const float sum_dy = channel_at(a.sum_dy, channel), sum_dy_xmu = channel_at(a.sum_dy_xmu, channel);
    int64_t count = 0;
    for (int32_t rank = 0; rank < a.ranks; rank++)
        count += max(channel_at<int32_t>(a.counts, rank), 0);
    const float per_count = -fast_reciprocal((float)count);
    return {mean, sum_dy_xmu * per_count * inv_std * inv_std, sum_dy * per_count, gain};
}

DEVICE float result_of(const coefficients &own, float x, float dy, float z, bool relu) {
    const float affine = fmaf(x - own.mean, own.scale, own.offset), y = K_RESIDUAL ? affine + z : affine;
    if constexpr (K_MODE == APPLY_BACKWARD)
        return (dy + affine) * own.gain;
    else if constexpr (K_MODE == APPLY_RELU_BACKWARD)
        return y <= 0 ? 0.0f : dy;
    else
        return relu && y <= 0 ? 0.0f : y;
}

KERNEL(THREADS) batch_norm_apply(const apply_arguments a) {
    cursor mine(a.tiles);
    vectors x, dy = {}, z = {};
    const auto read = [&] {
        mine.read(ACTIVATION_X, x);
        if constexpr (K_MODE != APPLY_FORWARD)
            mine.read(ACTIVATION_DY, dy);
        if constexpr (K_RESIDUAL)
            mine.read(ACTIVATION_Z, z);
    };
    await_earlier_kernels();
    admit_later_kernels();
    read();

    /* While the first vectors are on their way, one thread works out each column's coefficients. */
    __shared__ coefficients block_coefficients[OWN_COLUMNS][LANES];
    const uint32_t lane = threadIdx.x % LANES, own_column = threadIdx.x / LANES;
    if (own_column < OWN_COLUMNS && mine.column < a.tiles.columns)
        block_coefficients[own_column][lane] = coefficients_of(a, mine.channel(own_column));
    __syncthreads();
    if (!mine.has(0))
        return;
    coefficients own[OWN_COLUMNS];
    UNROLL
    for (int c = 0; c < OWN_COLUMNS; c++)
        own[c] = block_coefficients[c][lane];

    for (;;) {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            float results[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                results[i] = result_of(own[column_of_item(i)], item(x[step], i), item(dy[step], i),
                                       item(z[step], i), a.relu);
            }
            if (mine.has(step))
                store(mine.at(ACTIVATION_OUT, step), pack<T, VECTOR>(results));
        }
        mine.advance();
        if (!mine.has(0))
            return;
        read();
    }
}
