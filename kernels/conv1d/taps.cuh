/* The arithmetic that all the kernels share, in one order, so that every layout gives the same bits:
 *
 *   sum[t] = bias + weight[0] x[t - PAST] + ... + weight[PAST] x[t]      out[t] = sum[t] sigmoid(sum[t])
 *   slope[t] = dout[t] d out[t] / d sum[t]
 *   dx[t] = slope[t] weight[PAST] + ... + slope[t + PAST] weight[0]
 *   dweight[k] = Σ slope[t] x[t - PAST + k]
 *
 * `x` and `ids` point to the WIDTH steps that one output reads. Null `ids` stand for one sequence. */
#pragma once

#include "kiln/prelude.cuh"

#include "conv1d/arguments.h"

typedef element<K_DTYPE> T;
typedef element<K_WEIGHT> weight_type;
constexpr int WIDTH = K_WIDTH, PAST = WIDTH - 1;

template <typename E> DEVICE E *at(const view &of, uint32_t row, uint32_t channel, int step) {
    return (E *)of.data + row * of.row + channel * of.channel + step * of.step;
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

DEVICE float weighted_sum(const taps &of, const float *x, const int *ids) {
    float sum = of.bias;
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        if (k == PAST || reads(ids, k))
            sum = fmaf(of.weight[k], x[k], sum);
    return sum;
}

DEVICE float output(const taps &of, const float *x, const int *ids) {
    const float sum = weighted_sum(of, x, ids), result = K_SILU ? sum * sigmoid(sum) : sum;
    return reads(ids, PAST) ? result : 0.0f;
}

DEVICE float slope(const taps &of, const float *x, const int *ids, float dout) {
    const float sum = weighted_sum(of, x, ids), gate = sigmoid(sum);
    const float result = K_SILU ? dout * gate * fmaf(sum, 1.0f - gate, 1.0f) : dout;
    return reads(ids, PAST) ? result : 0.0f;
}

DEVICE void add_gradients(taps &sums, const float *x, const int *ids, float slope, bool counts = true) {
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        sums.weight[k] = counts & reads(ids, k) ? fmaf(slope, x[k], sums.weight[k]) : sums.weight[k];
    sums.bias = counts ? sums.bias + slope : sums.bias;
}

/* `counts`, for a step whose slope and input are zeroed outside the row. Such a step can still read a NaN in
 * the row, but with SiLU that NaN has reached every sum already, so the test can be saved. */
DEVICE bool counts_if_zeroed(bool is_in_row) {
    return K_SILU || is_in_row;
}

/* Adds one step's slope to the gradients of the WIDTH inputs that it read. */
DEVICE void spread_slope(float *gradients, const taps &of, const int *ids, float slope) {
    UNROLL
    for (int k = 0; k < WIDTH; k++)
        if (reads(ids, k))
            gradients[k] = fmaf(slope, of.weight[k], gradients[k]);
}

/* Drops the oldest of N values. */
template <int N, typename E> DEVICE void slide(E *window, E newest) {
    UNROLL
    for (int k = 0; k < N; k++)
        window[k] = k + 1 < N ? window[k + 1] : newest;
}

/* ---- Single elements, for the ends of a sequence ---- */

/* The initial states belong to the first step's sequence, and steps past the end are padding. */
DEVICE int id_at(const operands &of, int row, int step) {
    return !K_IDS ? 0 : step < of.length ? *at<int>(of.ids, row, 0, max(step, 0)) : -1;
}

/* For a step below 0. */
DEVICE float initial_at(const operands &of, int row, int channel, int step) {
    return K_INITIAL && step >= -PAST ? widen(*at<T>(of.initial, row, channel, PAST + step)) : 0.0f;
}

DEVICE float input_at(const operands &of, int row, int channel, int step) {
    return step < 0 ? initial_at(of, row, channel, step) : widen(*at<T>(of.x, row, channel, step));
}

DEVICE float slope_at(const operands &of, const taps &filter, int row, int channel, int step) {
    float x[WIDTH];
    int ids[WIDTH];
    if (step >= of.length)
        return 0.0f;
    UNROLL
    for (int k = 0; k < WIDTH; k++) {
        x[k] = input_at(of, row, channel, step - PAST + k);
        ids[k] = id_at(of, row, step - PAST + k);
    }
    return slope(filter, x, ids, widen(*at<T>(of.dout, row, channel, step)));
}

/* Adds what the final states give to the gradient of the input at `step`. */
DEVICE float with_dfinal(const operands &of, int row, int channel, int step, float gradient) {
    const int slot = step - (of.length - PAST);
    return slot >= 0 && slot < PAST ? gradient + widen(*at<T>(of.dfinal, row, channel, slot)) : gradient;
}
