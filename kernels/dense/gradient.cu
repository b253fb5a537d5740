/* dz = dy act'(saved), in place or not, and in the same pass the partial sums of dz's columns, which become
 * the gradient of the bias. With no activation it only sums. tile.cuh has the constants, and says who owns
 * which elements. */
#include "dense/tile.cuh"

struct inputs {
    packed<T, K_VECTOR> dy, saved;
};

/* Asking for few blocks leaves the registers to issue loads ahead of the arithmetic. */
KERNEL(THREADS, 3) dense_gradient(const gradient_arguments a) {
    await_earlier_kernels();
    admit_later_kernels();
    const int64_t column = own_column<K_VECTOR>();
    R sums[K_VECTOR] = {};
    for_own_rows(
        column < a.columns ? a.rows : 0,
        [&](uint32_t row) {
            inputs in = {load<K_VECTOR>(at(a.dy, row, column))};
            if (K_ACTIVATION != NO_ACTIVATION)
                in.saved = load<K_VECTOR>(at(a.saved, row, column));
            return in;
        },
        [&](uint32_t row, const inputs &in) {
            R dz[K_VECTOR];
            UNROLL
            for (int i = 0; i < K_VECTOR; i++) {
                dz[i] = activate_backward(K_ACTIVATION, item(in.dy, i), item(in.saved, i));
                sums[i] += dz[i];
            }
            if (K_ACTIVATION != NO_ACTIVATION)
                store(at(a.dz, row, column), pack<T, K_VECTOR>(dz));
        });
    if (a.partials)
        store_partials(sums, a.partials, a.columns);
}
