/* For kernels in which a thread owns V neighbouring channels.
 *
 * K_VECTOR      V
 * K_DENSE_TAPS  the weight and the bias are row-major and aligned, so they load in vectors */
#pragma once

#include "conv1d/taps.cuh"

constexpr int V = K_VECTOR;

/* The widest access that divides a run of N elements. */
template <typename E, int N> constexpr int PIECE = (N & -N) * sizeof(E) < 16 ? N & -N : 16 / sizeof(E);

template <int N, typename E> DEVICE void load_run(const E *from, float *values) {
    UNROLL
    for (int first = 0; first < N; first += PIECE<E, N>) {
        const auto piece = load<PIECE<E, N>>(from + first);
        UNROLL
        for (int i = 0; i < PIECE<E, N>; i++)
            values[first + i] = item(piece, i);
    }
}

template <int N, typename E> DEVICE void store_run(E *to, const float *values) {
    UNROLL
    for (int first = 0; first < N; first += PIECE<E, N>)
        store(to + first, pack<E, PIECE<E, N>>(values + first));
}

/* Tap by tap, a warp would touch each cache line many times, which a thread with few steps cannot hide. */
DEVICE void load_filters(const view &weight, const view &bias, int channel, taps *filters) {
    if constexpr (K_DENSE_TAPS) {
        float weights[V * WIDTH], biases[V] = {};
        load_run<V * WIDTH>((const weight_type *)weight.data + (int64_t)channel * WIDTH, weights);
        if (bias.data)
            load_run<V>((const weight_type *)bias.data + channel, biases);
        UNROLL
        for (int c = 0; c < V; c++) {
            UNROLL
            for (int k = 0; k < WIDTH; k++)
                filters[c].weight[k] = weights[c * WIDTH + k];
            filters[c].bias = biases[c];
        }
    } else {
        UNROLL
        for (int c = 0; c < V; c++)
            filters[c] = load_taps(weight, bias, channel + c);
    }
}
