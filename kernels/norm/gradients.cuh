/* What the backward kernels share. With n = (x - mean) rstd and g = dout weight,
 *
 *     dx = rstd (g - mean of g - n mean of g n) + dsum
 *
 * RMSNorm has neither mean nor mean of g. With K_FROM_OUTPUT, n = (out - bias) / weight. */
#pragma once

#include "norm/team.cuh"

typedef element<K_NUMBER> number;

constexpr bool READS_MEAN = !K_RMS && !K_FROM_OUTPUT;
/* Over a row: g times the deviation, then g, then the deviation. */
constexpr int SUMS = K_RMS ? 1 : READS_MEAN ? 3 : 2;

DEVICE number statistic_at(const statistic &all, uint32_t row) {
    return ((const number *)all.data)[row * all.stride];
}

DEVICE number divided(number a, number b) {
    if constexpr (sizeof(number) == 4)
        return a * fast_reciprocal(b);
    return a / b;
}

/* One vector of a row. The deviation is x - mean, or with K_FROM_OUTPUT n itself. */
struct terms {
    number deviation[K_VECTOR], g[K_VECTOR];

    DEVICE terms(const backward_arguments &a, const vector_of<K_X> &x, const vector_of<K_DOUT> &dout,
                 number mean, int64_t column) {
        vector_of<K_WEIGHT> weights;
        vector_of<K_BIAS> biases;
        if constexpr (K_WEIGHT != 0)
            weights = load<K_VECTOR>(at<K_WEIGHT>(a.shape, a.weight, column));
        if constexpr (K_BIAS != 0)
            biases = load<K_VECTOR>(at<K_BIAS>(a.shape, a.bias, column));
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            const number weight = K_WEIGHT ? item(weights, i) : 1;
            deviation[i] = (number)item(x, i) - (K_BIAS ? (number)item(biases, i) : mean);
            if constexpr (K_FROM_OUTPUT && K_WEIGHT)
                deviation[i] = divided(
                    deviation[i], copysign(fmax(fabs(weight), value_of<number>(a.smallest_weight)), weight));
            g[i] = (number)item(dout, i) * weight;
        }
    }

    DEVICE void add_to(number (&sums)[ROW_SUMS]) const {
        UNROLL
        for (int i = 0; i < K_VECTOR; i++) {
            sums[0] += g[i] * deviation[i];
            sums[1] += g[i];
            sums[2] += deviation[i];
        }
    }
};
