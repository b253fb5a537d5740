/* Copies patches of cells of K_BYTES each: between boxes, into messages, or out of them. The warps of a patch
 * take turns in it, in component blockIdx.y. */
#include "kiln/prelude.cuh"

#include "grid/arguments.h"

typedef access<K_BYTES> cell;
constexpr int HELD = COPY_CELLS / WARP;

/* n / by for both up to MAX_PATCH_CELLS, with `inverse` = 2^31 / by rounded up. */
DEVICE int divide_small(int n, uint32_t inverse) {
    return __umulhi(2 * n, inverse);
}

KERNEL(EXCHANGE_THREADS) grid_exchange(const exchange_arguments all) {
    await_earlier_kernels();
    const uint32_t warp = blockIdx.x * (EXCHANGE_THREADS / WARP) + threadIdx.x / WARP;
    const uint32_t row = divide(warp, all.warps), turn = warp - row * all.warps.value;
    if (row >= all.count)
        return;
    const patch copy = all.patches[row];
    const int cells = copy.size[0] * copy.size[1] * copy.size[2];
    const uint32_t inverse_x = 0x7fffffffu / copy.size[0] + 1, inverse_y = 0x7fffffffu / copy.size[1] + 1;
    const auto offset = [&](int n, int32_t stride_i, const int32_t *strides) {
        const int line = divide_small(n, inverse_x), z = divide_small(line, inverse_y);
        return (int64_t)(n - line * copy.size[0]) * stride_i +
               (int64_t)(line - z * copy.size[1]) * strides[0] + (int64_t)z * strides[1];
    };
    cell *to = (cell *)all.to.data + patch_start(&all.to, copy.to, cells, blockIdx.y, all.components);
    const cell *from =
        (cell *)all.from.data + patch_start(&all.from, copy.from, cells, blockIdx.y, all.components);
    ROLLED
    for (int first = turn * COPY_CELLS + threadIdx.x % WARP; first < cells;
         first += all.warps.value * COPY_CELLS) {
        cell held[HELD];
        UNROLL
        for (int n = 0; n < HELD; n++) {
            if (first + n * WARP < cells)
                held[n] = from[offset(first + n * WARP, all.from.stride_i, copy.from_strides)];
        }
        UNROLL
        for (int n = 0; n < HELD; n++) {
            if (first + n * WARP < cells)
                to[offset(first + n * WARP, all.to.stride_i, copy.to_strides)] = held[n];
        }
    }
}
