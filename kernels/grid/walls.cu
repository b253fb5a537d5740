/* Fills the ghost cells beyond the walls of one axis. Block (x, y, z) owns side x % 2 of box x / 2, in
 * component z. A thread owns lines of ghost cells along the axis. */
#include "kiln/prelude.cuh"

#include "grid/walls.h"

KERNEL(WALL_THREADS) grid_walls(const __grid_constant__ wall_arguments all) {
    await_earlier_kernels();
    const int32_t side = blockIdx.x % 2;
    const wall_slab slab = slab_of(&all, &all.parts[blockIdx.x / 2], side);
    for (int64_t line = blockIdx.y * WALL_THREADS + threadIdx.x; line < slab.lines;
         line += gridDim.y * WALL_THREADS)
        fill_line(&all, &slab, side, blockIdx.z, line);
}
