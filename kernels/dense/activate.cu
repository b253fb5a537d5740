/* y = act(z), in place or not. tile.cuh has the constants, and says who owns which elements. */
#include "dense/tile.cuh"

KERNEL(THREADS, 4) dense_activate(const activate_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t column = own_column<K_VECTOR>();
    if (column >= a.columns)
        return;
    for_own_rows(
        a.rows, [&](uint32_t row) { return load<K_VECTOR>(at(a.z, row, column)); },
        [&](uint32_t row, const packed<T, K_VECTOR> &z) {
            R y[K_VECTOR];
            UNROLL
            for (int i = 0; i < K_VECTOR; i++)
                y[i] = activate(K_ACTIVATION, item(z, i));
            store(at(a.y, row, column), pack<T, K_VECTOR>(y));
        });
}
