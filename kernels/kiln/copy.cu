/* Copies between two tensors of four axes, each of f32, f16 or bf16 and with any strides. A block moves one
 * tile of axes 1 and 3, and follows the shorter stride on each side. */
#include "kiln/dtypes.cuh"

#include "kiln/copy.h"

DEVICE int64_t offset_in(const view &tensor, int i, int j, int k, int l) {
    return i * tensor.strides[0] + j * tensor.strides[1] + k * tensor.strides[2] + l * tensor.strides[3];
}

/* Calls move(place along axis 1, place along axis 3) for a thread's elements of the tile. */
template <typename Move> DEVICE void for_each_element(const view &tensor, Move move) {
    const bool is_transposed = tensor.strides[1] && abs(tensor.strides[1]) < abs(tensor.strides[3]);
    UNROLL
    for (int first = 0; first < COPY_TILE; first += COPY_THREADS / WARP) {
        const int slow = first + threadIdx.x / WARP, fast = threadIdx.x % WARP;
        move(is_transposed ? fast : slow, is_transposed ? slow : fast);
    }
}

KERNEL(COPY_THREADS) copy_floats(const __grid_constant__ copy_arguments a) {
    __shared__ float tile[COPY_TILE][COPY_TILE + 1];
    const uint32_t tiles_across = (a.columns + COPY_TILE - 1) / COPY_TILE,
                   tiles_down = (a.shape[1] + COPY_TILE - 1) / COPY_TILE;
    const uint32_t strip = blockIdx.x / tiles_across, slab = strip / a.shape[2];
    const int i = slab / tiles_down, j = slab % tiles_down * COPY_TILE, k = strip % a.shape[2],
              l = blockIdx.x % tiles_across * COPY_TILE;
    await_earlier_kernels();
    for_each_element(a.from, [&](int down, int across) {
        tile[down][across] = j + down < a.shape[1] && l + across < a.shape[3]
                                 ? kiln::load_float(a.from, offset_in(a.from, i, j + down, k, l + across))
                                 : 0;
    });
    __syncthreads();
    for_each_element(a.to, [&](int down, int across) {
        if (j + down < a.shape[1] && l + across < a.columns)
            kiln::store_float(a.to, offset_in(a.to, i, j + down, k, l + across), tile[down][across]);
    });
}
