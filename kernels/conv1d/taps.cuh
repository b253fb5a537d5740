/* The arithmetic that all the kernels share, in one order, so that every layout gives the same bits:
 *
 *   z[t] = bias + weight[0] x[t - PAST] + ... + weight[PAST] x[t]      out[t] = z[t] sigmoid(z[t])
 *   dz[t] = dout[t] d out[t] / d z[t]
 *   dx[t] = dz[t] weight[PAST] + ... + dz[t + PAST] weight[0]
 *   dweight[k] = Σ dz[t] x[t - PAST + k]
 *
 * K_DTYPE, K_WEIGHT  the dtypes of x and of the weight
 * K_WIDTH            taps in a channel
 * K_SILU             if 0, out = z
 * K_IDS, K_INITIAL   the call has sequence ids, and initial states
 * K_DFINAL           in backward kernels: it has a gradient of the final states
 *
 * `x` and `ids` point to the WIDTH steps that one output reads. Null `ids` stand for one sequence. */
#pragma once

#include "kiln/prelude.cuh"

#include "conv1d/arguments.h"

typedef element<K_DTYPE> T;
typedef element<K_WEIGHT> weight_type;
constexpr int WIDTH = K_WIDTH, PAST = WIDTH - 1;

template <typename E> DEVICE E *at(const view &tensor, uint32_t row, uint32_t channel, int step) {
    return (E *)tensor.data + row * tensor.row + channel * tensor.channel + step * tensor.step;
}

struct taps {
    float weight[WIDTH], bias;
};

DEVICE taps load_taps(const view &weight, const view &bias, int channel) {
    taps result;
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        result.weight[k] = widen(*at<weight_type>(weight, 0, channel, k));
    result.bias = bias.data ? widen(*at<weight_type>(bias, 0, channel, 0)) : 0.0f;
    return result;
}

/* A tap from another sequence is skipped, not multiplied by zero: it may hold a NaN. */
DEVICE bool reads(const int *ids, int k) {
    return !K_IDS || !ids || ((ids[PAST] >= 0) & (ids[k] == ids[PAST]));
}

DEVICE float preactivation(const taps &filter, const float *x, const int *ids) {
    float z = filter.bias;
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        if (k == PAST || reads(ids, k))
            z = fmaf(filter.weight[k], x[k], z);
    return z;
}

DEVICE float output(const taps &filter, const float *x, const int *ids) {
    const float z = preactivation(filter, x, ids), result = K_SILU ? z * sigmoid(z) : z;
    return reads(ids, PAST) ? result : 0.0f;
}

DEVICE float dz_of(const taps &filter, const float *x, const int *ids, float dout) {
    const float z = preactivation(filter, x, ids), gate = sigmoid(z);
    const float result = K_SILU ? dout * gate * fmaf(z, 1.0f - gate, 1.0f) : dout;
    return reads(ids, PAST) ? result : 0.0f;
}

DEVICE void add_gradients(taps &sums, const float *x, const int *ids, float dz, bool counts = true) {
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        sums.weight[k] = counts & reads(ids, k) ? fmaf(dz, x[k], sums.weight[k]) : sums.weight[k];
    sums.bias = counts ? sums.bias + dz : sums.bias;
}

/* `counts`, for a step whose dz and input are zeroed outside the row. Such a step can still read a NaN in
 * the row, but with SiLU that NaN has reached every sum already, so the test can be saved. */
DEVICE bool counts_if_zeroed(bool is_in_row) {
    return K_SILU || is_in_row;
}

/* Adds one step's dz to the gradients of the WIDTH inputs that it read. */
DEVICE void spread_dz(float *gradients, const taps &filter, const int *ids, float dz) {
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        if (reads(ids, k))
            gradients[k] = fmaf(dz, filter.weight[k], gradients[k]);
}

/* Drops the oldest of N values. */
template <int N, typename E> DEVICE void slide(E *window, E newest) {
    UNROLL
    for (int k = 0; k < N; k++)
        window[k] = k + 1 < N ? window[k + 1] : newest;
}

/* ---- Single elements, for the ends of a sequence ---- */

/* The initial states belong to the first step's sequence, and steps past the end are padding. */
DEVICE int id_at(const operands &conv, int row, int step) {
    return !K_IDS ? 0 : step < conv.length ? *at<int>(conv.ids, row, 0, max(step, 0)) : -1;
}

/* For a step below 0. */
DEVICE float initial_at(const operands &conv, int row, int channel, int step) {
    return K_INITIAL && step >= -PAST ? widen(*at<T>(conv.initial, row, channel, PAST + step)) : 0.0f;
}

DEVICE float input_at(const operands &conv, int row, int channel, int step) {
    return step < 0 ? initial_at(conv, row, channel, step) : widen(*at<T>(conv.x, row, channel, step));
}

DEVICE float dz_at(const operands &conv, const taps &filter, int row, int channel, int step) {
    float x[WIDTH];
    int ids[WIDTH];
    if (step >= conv.length)
        return 0.0f;
    UNROLL
    for (int k = 0; k < WIDTH; k++) {
        x[k] = input_at(conv, row, channel, step - PAST + k);
        ids[k] = id_at(conv, row, step - PAST + k);
    }
    return dz_of(filter, x, ids, widen(*at<T>(conv.dout, row, channel, step)));
}

/* Adds what the final states give to the gradient of the input at `step`. */
DEVICE float with_dfinal(const operands &conv, int row, int channel, int step, float gradient) {
    const int slot = step - (conv.length - PAST);
    return slot >= 0 && slot < PAST ? gradient + widen(*at<T>(conv.dfinal, row, channel, slot)) : gradient;
}
