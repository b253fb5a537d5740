/* Copies between a caller's tensor, of any float dtype and strides, and the rows of whole vectors that the
 * other kernels need. A block moves one tile of axes 1 and 3, and follows the shorter stride on each side. */
#include "ssd/common.cuh"

/* Calls move(place along axis 1, place along axis 3) for a thread's elements of the tile. */
template <typename Move> DEVICE void for_each_element(const view &tensor, Move move) {
    const bool is_transposed = tensor.strides[1] && abs(tensor.strides[1]) < abs(tensor.strides[3]);
    UNROLL
    for (int first = 0; first < COPY_TILE; first += WARPGROUP / WARP) {
        const int slow = first + threadIdx.x / WARP, fast = lane_id();
        move(is_transposed ? fast : slow, is_transposed ? slow : fast);
    }
}

KERNEL(WARPGROUP) ssd_copy(const __grid_constant__ copy_arguments a) {
    __shared__ float tile[COPY_TILE][COPY_TILE + 1];
    uint32_t block = blockIdx.x;
    const int l = take_index(block, (a.columns + COPY_TILE - 1) / COPY_TILE) * COPY_TILE,
              k = take_index(block, a.shape[2]);
    const int j = take_index(block, (a.shape[1] + COPY_TILE - 1) / COPY_TILE) * COPY_TILE, i = block;
    await_earlier_kernels();
    for_each_element(a.from, [&](int down, int across) {
        tile[down][across] = j + down < a.shape[1] && l + across < a.shape[3]
                                 ? read_float(a.from, i, j + down, k, l + across)
                                 : 0;
    });
    __syncthreads();
    for_each_element(a.to, [&](int down, int across) {
        if (j + down < a.shape[1] && l + across < a.columns)
            store_float(a.to, offset_in(a.to, i, j + down, k, l + across), tile[down][across]);
    });
}
