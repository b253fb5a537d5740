/* Runs the recurrence a chunk at a time, with the state S in registers from the first step to the last. With
 * l the steps' log_decay, l_end the chunk's last, and M[i, j] = scores[i, j] 2^(l[i] - l[j]) delta[j] for
 * j <= i:
 *
 *     y  = 2^l queries S^T + M x + d x
 *     S <- 2^l_end S + (x^T delta 2^(l_end - l)) keys
 *
 * where the queries are c and the keys b. A reverse sweep runs backwards in time, with dy for x, dS for S,
 * and b and c exchanged. The two weights then change places too, M is transposed, and y is dx. The direction,
 * and whether y is wanted at all, are arguments: as constants they would each cost a compilation.
 *
 * K_DTYPE      of x, b and c
 * K_STATES     the columns of S that this launch keeps. K_SLICED: other launches keep the rest, and add to y
 * K_OUTPUT     y, y silu(z), or dy and dz from dout
 * K_PACKED     sequences may start inside a row
 * K_STAGES     the chunks in shared memory
 * K_CONSUMERS  the warpgroups that multiply
 * K_PRODUCERS  those that move the tiles, and work out M and the weights, ahead of them
 *
 * A consumer owns TILE_WIDTH channels of one head, and each of its warps 16 of them. A block's consumers are
 * of one group, and share its keys and queries. All warpgroups meet at one barrier for each chunk. */
#include "ssd/sweep_consumer.cuh"
#include "ssd/sweep_producer.cuh"

KERNEL(THREADS, 1) ssd_sweep(const __grid_constant__ sweep_arguments a) {
    DYNAMIC_SHARED(sweep_buffers, buffers);
    const place at = find_place(a);
    const uint32_t warp = uniform_warp_id();
    if (warp < K_CONSUMERS * WARPS)
        consume(a, at, warp, *buffers);
    else
        produce(a, at, warp - K_CONSUMERS * WARPS, *buffers);
}
