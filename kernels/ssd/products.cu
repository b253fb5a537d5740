/* The products over a head's channels that db, dc and ddt need, for one span. With S the state at its start,
 * dS the gradient of the state at its end, and l the steps' log_decay within it, these are summed over a
 * group's heads:
 *
 *     W[i, j] = (dy[i] . x[j]) 2^(l[i] - l[j]) delta[j], for j <= i
 *     for dc[i]: 2^l[i] dy[i] S           for db[j]: delta[j] 2^(l_end - l[j]) x[j] dS
 *
 * and these dots are kept for each head, with G = c b^T and only j < i:
 *
 *     ROW_DOTS[i] = the sum of W[i, j] G[i, j]        COLUMN_DOTS[j] = the sum of the same, without delta[j]
 *     SELF_DOTS[i] = dy[i] . x[i]                     STATE_DOTS = dy[i] S c[i], and x[j] dS b[j]
 *
 * FAR_DOTS are the first two for pairs from different halves of the span. Both ends of a pair come from one
 * fp32 number, so they cancel well in dt_gradient.cu.
 *
 * K_DTYPE    of x, b and c
 * K_DEPTH    the channels in a k-tile; a head has K_TILES of them
 * K_COLUMNS  the states in a tile
 * K_PACKED   sequences may start inside a row
 * K_STAGES   the k-tiles in shared memory
 *
 * A block owns one tile of HALF_SPAN rows, for some of the heads. A warp owns every fourth row of its
 * fragments, and half of their columns. A span's tiles are neighbours in the grid, to share x and dy in L2.
 */
#include "ssd/products_pairs.cuh"
#include "ssd/products_states.cuh"

KERNEL(THREADS, 1) ssd_products(const __grid_constant__ products_arguments a) {
    DYNAMIC_SHARED(product_buffers, buffers);
    const place at = find_place(a, blockIdx.x);
    const int tile = at.tile, half = (tile + 1) % 2, of_states = tile - PAIR_TILES;
    await_earlier_kernels();
    admit_later_kernels();
    if (at.start + half * HALF_SPAN >= at.end)
        return;
    if (tile == 0)
        sum_pairs<true>(a, at, *buffers, half);
    else if (tile < PAIR_TILES)
        sum_pairs<false>(a, at, *buffers, half);
    else
        sum_states(a, at, *buffers, of_states / 2 % 2, half, of_states / 4);
}
