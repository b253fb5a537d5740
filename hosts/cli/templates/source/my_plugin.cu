/* out = scale * x + shift. A thread owns one element. */
#include "kiln/prelude.cuh"

/* K_X holds the dtype of x, and K_THREADS comes from the manifest. */
using T = element<K_X>;

KERNEL(K_THREADS) my_plugin_forward(const T *x, T *out, float scale, float shift, int64_t count) {
    const int64_t i = (int64_t)blockIdx.x * K_THREADS + threadIdx.x;
    if (i < count)
        out[i] = narrow<T>(scale * widen(x[i]) + shift);
}
