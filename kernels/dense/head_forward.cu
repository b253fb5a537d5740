/* A layer with one output: y[r] = act(bias + sum over c of x[r, c] weight[c]). tile.cuh has the constants. A
 * warp owns a row. */
#include "dense/tile.cuh"

KERNEL(THREADS) dense_head_forward(const head_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t row = (int64_t)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    const int lane = threadIdx.x % WARP;
    if (row >= a.rows)
        return;
    R sum = a.bias && lane == 0 ? widen(*(const T *)a.bias) : 0;
    for (int column = lane * K_VECTOR; column < (int)a.columns; column += WARP * K_VECTOR) {
        const auto x = load<K_VECTOR>(at(a.x, row, column));
        const auto weight = load<K_VECTOR>((const T *)a.weight + column);
        UNROLL
        for (int i = 0; i < K_VECTOR; i++)
            sum += item(x, i) * item(weight, i);
    }
    sum = warp_reduce(sum);
    if (lane == 0)
        *at(a.y, row, 0) = narrow<T>(activate(a.activation, sum));
}
