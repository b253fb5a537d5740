/* Ghost cells = the cells that they mirror, of K_BYTES each. A warp owns one row of the table of copies, in
 * component blockIdx.y. */
#include "kiln/prelude.cuh"

#include "grid/arguments.h"

typedef access<K_BYTES> cell;
constexpr int HELD = COPY_CELLS / WARP;

/* n / by for n below COPY_CELLS, with `inverse` = 2^16 / by rounded up. */
DEVICE int divide_small(int n, int inverse) {
    return n * inverse >> 16;
}

KERNEL(EXCHANGE_THREADS) grid_exchange(const exchange_arguments all) {
    await_earlier_kernels();
    const uint32_t row = blockIdx.x * (EXCHANGE_THREADS / WARP) + threadIdx.x / WARP;
    if (row >= all.count)
        return;
    const ghost_copy copy = all.copies[row];
    const int cells = copy.size[0] * copy.size[1] * copy.size[2], lane = threadIdx.x % WARP;
    const int inverse_x = 65535u / copy.size[0] + 1, inverse_y = 65535u / copy.size[1] + 1;
    const auto offset = [&](int n, const int32_t *strides) {
        const int line = divide_small(n, inverse_x), z = divide_small(line, inverse_y);
        return n - line * copy.size[0] + (int64_t)(line - z * copy.size[1]) * strides[0] +
               (int64_t)z * strides[1];
    };
    cell *data = (cell *)all.data + blockIdx.y * all.component_stride, held[HELD];
    UNROLL
    for (int n = 0; n < HELD; n++) {
        if (lane + n * WARP < cells)
            held[n] = data[copy.from + offset(lane + n * WARP, copy.from_strides)];
    }
    UNROLL
    for (int n = 0; n < HELD; n++) {
        if (lane + n * WARP < cells)
            data[copy.to + offset(lane + n * WARP, copy.to_strides)] = held[n];
    }
}
