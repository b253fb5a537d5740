/* The final states, or with K_BACKWARD the gradient of the initial ones. A thread owns one channel of one
 * row. */
#include "conv1d/taps.cuh"

DEVICE void final_states(const operands &of, int row, int channel, float *results) {
    UNROLL
    for (int slot = 0; slot < PAST; slot++)
        results[slot] = input_at(of, row, channel, of.length - PAST + slot);
}

DEVICE void initial_gradients(const operands &of, int row, int channel, float *results) {
    const taps filter = load_taps(of.weight, of.bias, channel);
    UNROLL
    for (int step = 0; step < PAST; step++) {
        const float own = slope_at(of, filter, row, channel, step);
        if (step < of.length && id_at(of, row, step) == id_at(of, row, 0)) {
            UNROLL
            for (int slot = step; slot < PAST; slot++)
                results[slot] = fmaf(own, filter.weight[slot - step], results[slot]);
        }
    }
    if (of.dfinal.data) {
        UNROLL
        for (int slot = 0; slot < PAST; slot++)
            results[slot] = with_dfinal(of, row, channel, slot - PAST, results[slot]);
    }
}

KERNEL(THREADS) conv1d_states(const operands of) {
    await_earlier_kernels();
    admit_later_kernels();
    const int channel = blockIdx.x * THREADS + threadIdx.x;
    for (int row = blockIdx.y; row < of.batch && channel < of.dim; row += gridDim.y) {
        float results[PAST] = {};
        if constexpr (K_BACKWARD)
            initial_gradients(of, row, channel, results);
        else
            final_states(of, row, channel, results);
        UNROLL
        for (int slot = 0; slot < PAST; slot++)
            *at<T>(of.out, row, channel, slot) = narrow<T>(results[slot]);
    }
}
