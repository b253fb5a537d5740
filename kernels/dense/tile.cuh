/* What the dense kernels share: activations, and the loop over a row-major matrix.
 *
 * K_DTYPE       the dtype of every tensor
 * K_VECTOR      elements in a vector
 * K_ACTIVATION  which activation; the kernels of one output take it at run time
 *
 * A thread owns one vector of columns: threadIdx.x and blockIdx.x choose it. The blocks along y take turns at
 * groups of blockDim.y x ROWS_IN_FLIGHT rows. */
#pragma once

#include "kiln/prelude.cuh"

#include "dense/arguments.h"

typedef element<K_DTYPE> T;
typedef real<T> R;

DEVICE double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* The tanh form of GELU is z sigmoid(z (GELU_LINEAR + GELU_CUBIC z^2)). */
constexpr R GELU_LINEAR = 1.5957691216057308, GELU_CUBIC = 1.5957691216057308 * 0.044715;

DEVICE R gelu_gate(R z) {
    return sigmoid(z * (GELU_LINEAR + GELU_CUBIC * z * z));
}

DEVICE R activate(int activation, R z) {
    if (activation == RELU)
        return z < 0 ? 0 : z;
    if (activation == SIGMOID)
        return sigmoid(z);
    return activation == GELU ? z * gelu_gate(z) : z;
}

/* The gradient of an activation's input. `saved` is that input for GELU, and otherwise the output. */
DEVICE R activate_backward(int activation, R dy, R saved) {
    if (activation == RELU)
        return saved <= 0 ? 0 : dy;
    if (activation == SIGMOID)
        return dy * saved * (1 - saved);
    if (activation != GELU)
        return dy;
    /* Long before 30 the gate is exactly 0 or 1, and an infinite cube would turn that into NaN. */
    const R gate = gelu_gate(saved), z = fmin(fmax(saved, (R)-30), (R)30);
    return dy * (gate + gate * (1 - gate) * z * (GELU_LINEAR + 3 * GELU_CUBIC * z * z));
}

DEVICE T *at(pitched matrix, int64_t row, int64_t column) {
    return (T *)matrix.data + row * matrix.pitch + column;
}

template <int VECTOR> DEVICE int64_t own_column() {
    return ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * VECTOR;
}

/* Calls use(row, fetch(row)) for each of this thread's rows, with several fetches ahead of the first use. */
template <typename Fetch, typename Use> DEVICE void for_own_rows(int64_t rows, Fetch fetch, Use use) {
    const uint32_t group = blockDim.y * ROWS_IN_FLIGHT, end = rows; /* under 2^31, so steps cannot wrap */
    uint32_t row = blockIdx.y * group + threadIdx.y;
    for (; row + group - blockDim.y < end; row += gridDim.y * group) {
        decltype(fetch(row)) fetched[ROWS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < ROWS_IN_FLIGHT; i++)
            fetched[i] = fetch(row + i * blockDim.y);
        UNROLL
        for (int i = 0; i < ROWS_IN_FLIGHT; i++)
            use(row + i * blockDim.y, fetched[i]);
    }
    ROLLED
    for (; row < end; row += blockDim.y)
        use(row, fetch(row));
}

/* Adds up the block's sums for each column, and writes them to row blockIdx.y of `partials`. */
template <int VECTOR> DEVICE void store_partials(const R (&sums)[VECTOR], void *partials, int64_t columns) {
    __shared__ R all[THREADS * VECTOR];
    const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * VECTOR;
    UNROLL
    for (int i = 0; i < VECTOR; i++)
        all[thread * VECTOR + i] = sums[i];
    __syncthreads();
    const int64_t column = (int64_t)blockIdx.x * width + thread;
    if (thread < width && column < columns) {
        R total = 0;
        for (uint32_t i = thread; i < THREADS * VECTOR; i += width)
            total += all[i];
        ((R *)partials)[blockIdx.y * columns + column] = total;
    }
}
