/* What the backward kernels share. The norm takes u and gives y = x_hat weight + bias, where
 * x_hat = (u - mean) rstd. With g = dy weight, and means taken along the row,
 *
 *     du = rstd (g - mean of g - x_hat mean of (g x_hat))
 *
 *     no gate             u = x          dy = dout          dx = du + dsum
 *     gate on the input   u = x gate(z)  dy = dout          dx = du gate(z)  dz = du x gate'(z)
 *     gate on the output  u = x          dy = dout gate(z)  dx = du          dz = dout y gate'(z)
 *
 * K_NUMBER                       the dtype of the arithmetic
 * K_X, K_DOUT, K_WEIGHT, K_BIAS  dtypes; 0 for an omitted tensor
 * K_RMS                          there is neither a mean nor a mean of g
 * K_FROM_OUTPUT                  x holds y, and x_hat = (y - bias) / weight */
#pragma once

#include "norm/gate.cuh"
#include "norm/row.cuh"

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

/* N elements of each tensor that the row's sums need. */
template <int N> struct operands {
    vector_of<K_X, N> x;
    vector_of<K_DOUT, N> dout;
    vector_of<K_Z, N> z;

    DEVICE void read(const backward_arguments &a, uint32_t row, int64_t column) {
        x = load<N>(at<K_X>(a.shape, a.x, row, column));
        dout = load<N>(at<K_DOUT>(a.shape, a.dout, row, column));
        if constexpr (K_Z != 0)
            z = load<N>(at<K_Z>(a.shape, a.z, row, column));
    }
};

/* As `load`, in accesses of at most WIDEST elements. */
template <int N, int WIDEST, typename T> DEVICE packed<T, N> load_in_pieces(const T *from) {
    constexpr int PIECE = WIDEST < N ? WIDEST : N;
    union {
        packed<T, PIECE> apart[N / PIECE];
        packed<T, N> together;
    } both;
    UNROLL
    for (int i = 0; i < N / PIECE; i++)
        both.apart[i] = load<PIECE>(from + i * PIECE);
    return both.together;
}

template <int N> struct parameters {
    vector_of<K_WEIGHT, N> weight;
    vector_of<K_BIAS, N> bias;

    template <int WIDEST = N> DEVICE void read(const backward_arguments &a, uint32_t group, int64_t column) {
        if constexpr (K_WEIGHT != 0)
            weight = load_in_pieces<N, WIDEST>(parameter_at<K_WEIGHT>(a.shape, a.weight, group, column));
        if constexpr (K_BIAS != 0)
            bias = load_in_pieces<N, WIDEST>(parameter_at<K_BIAS>(a.shape, a.bias, group, column));
    }
};

/* The formula's terms for N elements. The deviation is u - mean, or with K_FROM_OUTPUT x_hat itself. */
template <int N> struct terms {
    number weight[N], bias[N], deviation[N], dy[N], g[N];
    gate_value<number> gate[N];

    DEVICE terms(const backward_arguments &a, const operands<N> &in, const parameters<N> &affine,
                 number mean) {
        UNROLL
        for (int i = 0; i < N; i++) {
            weight[i] = K_WEIGHT ? item(affine.weight, i) : 1;
            bias[i] = K_BIAS ? item(affine.bias, i) : 0;
            if constexpr (K_Z != 0)
                gate[i] = gate_of<number>(item(in.z, i));
            const number u = GATES_INPUT ? (number)item(in.x, i) * gate[i].value : (number)item(in.x, i);
            deviation[i] = u - (K_FROM_OUTPUT ? bias[i] : mean);
            if constexpr (K_FROM_OUTPUT && K_WEIGHT)
                deviation[i] = divided(
                    deviation[i], copysign(fmax(fabs(weight[i]), value_of<number>(a.min_weight)), weight[i]));
            dy[i] = GATES_OUTPUT ? (number)item(in.dout, i) * gate[i].value : (number)item(in.dout, i);
            g[i] = dy[i] * weight[i];
        }
    }

    DEVICE void add_to(number (&sums)[ROW_SUMS]) const {
        UNROLL
        for (int i = 0; i < N; i++) {
            sums[0] += g[i] * deviation[i];
            sums[1] += g[i];
            sums[2] += deviation[i];
        }
    }
};
