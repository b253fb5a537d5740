/* All the gradients of a layer with one output, in one pass over x. With dz[r] = dy[r] act'(y[r]):
 *
 *     dx[r, c] = dz[r] weight[c]    dweight[c] = sum over r of dz[r] x[r, c]    dbias = sum over r of dz[r]
 *
 * tile.cuh has the constants, and says who owns which elements. */
#include "dense/tile.cuh"

struct inputs {
    packed<T, K_VECTOR> x;
    T dy, y;
};

KERNEL(THREADS, 3) dense_head_backward(const head_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t column = own_column<K_VECTOR>();
    const bool is_inside = column < a.columns;
    const auto weight = load<K_VECTOR>((const T *)a.weight + (is_inside ? column : 0));
    R dweight[K_VECTOR] = {}, dbias[1] = {};
    for_own_rows(
        is_inside ? a.rows : 0,
        [&](uint32_t row) {
            return inputs{load<K_VECTOR>(at(a.x, row, column)), *at(a.dy, row, 0), *at(a.y, row, 0)};
        },
        [&](uint32_t row, const inputs &in) {
            const R dy = widen(in.dy), y = widen(in.y);
            const R dz = a.activation == RELU      ? activate_backward(RELU, dy, y)
                         : a.activation == SIGMOID ? activate_backward(SIGMOID, dy, y)
                                                   : dy;
            R dx[K_VECTOR];
            dbias[0] += dz;
            UNROLL
            for (int i = 0; i < K_VECTOR; i++) {
                dx[i] = dz * item(weight, i);
                dweight[i] += dz * item(in.x, i);
            }
            if (a.dx.data)
                store(at(a.dx, row, column), pack<T, K_VECTOR>(dx));
        });
    if (a.dweight_partials)
        store_partials(dweight, a.dweight_partials, a.columns);
    if (a.dbias_partials && blockIdx.x == 0) {
        __syncthreads(); /* with vectors of one element, both calls use the same shared memory */
        store_partials(dbias, a.dbias_partials, 1);
    }
}
