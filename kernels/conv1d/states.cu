/* The final states, or with K_BACKWARD the gradient of the initial ones. taps.cuh has the formula and the
 * other constants. A thread owns one channel of one row. */
#include "conv1d/taps.cuh"

DEVICE void final_states(const operands &conv, int row, int channel, float *results) {
    UNROLL
    for (int slot = 0; slot < PAST; slot++)
        results[slot] = input_at(conv, row, channel, conv.length - PAST + slot);
}

DEVICE void initial_gradients(const operands &conv, int row, int channel, float *results) {
    const taps filter = load_taps(conv.weight, conv.bias, channel);
    UNROLL
    for (int step = 0; step < PAST; step++) {
        const float own = dz_at(conv, filter, row, channel, step);
        if (step < conv.length && id_at(conv, row, step) == id_at(conv, row, 0)) {
            UNROLL
            for (int slot = step; slot < PAST; slot++)
                results[slot] = fmaf(own, filter.weight[slot - step], results[slot]);
        }
    }
    if (conv.dfinal.data) {
        UNROLL
        for (int slot = 0; slot < PAST; slot++)
            results[slot] = with_dfinal(conv, row, channel, slot - PAST, results[slot]);
    }
}

KERNEL(THREADS) conv1d_states(const operands conv) {
    await_earlier_kernels();
    admit_later_kernels();
    const int channel = blockIdx.x * THREADS + threadIdx.x;
    for (int row = blockIdx.y; row < conv.batch && channel < conv.dim; row += gridDim.y) {
        float results[PAST] = {};
        if constexpr (K_BACKWARD)
            initial_gradients(conv, row, channel, results);
        else
            final_states(conv, row, channel, results);
        UNROLL
        for (int slot = 0; slot < PAST; slot++)
            *at<T>(conv.out, row, channel, slot) = narrow<T>(results[slot]);
    }
}
