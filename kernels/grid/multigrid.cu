/* Step K_STEP of cell_steps.h, over one box. cell_steps.cuh has the other constants.
 *
 * A block owns a tile. A thread owns K_CELLS neighbours along the last axis, and loads for all of them before
 * it stores. In `relax` it stands on pairs of cells along i, and takes the one of the colour. */
#include "grid/cell_steps.cuh"

#define SUMS_OF(name, sums, maxima) +(K_STEP == STEP_##name) * (sums)
#define MAXIMA_OF(name, sums, maxima) +(K_STEP == STEP_##name) * (maxima)
constexpr int SUMS = STEPS(SUMS_OF), MAXIMA = STEPS(MAXIMA_OF), LAST_AXIS = DIMENSIONS - 1;
constexpr bool IS_COLOURED = K_STEP == STEP_relax;

DEVICE outcome run_step(const step_arguments *all, cell_index cell, tally *found) {
#define RUN_IF_CHOSEN(name, sums, maxima)                                                                    \
    if constexpr (K_STEP == STEP_##name)                                                                     \
        return name(all, cell, found);
    STEPS(RUN_IF_CHOSEN)
}

DEVICE cell_index cell_from(const step_arguments *all, cell_index first, int n) {
    first.at[LAST_AXIS] += n;
    return IS_COLOURED ? of_colour(all, first) : first;
}

DEVICE void run_cells(const step_arguments *all, cell_index first, tally *found) {
    const int remaining = all->hi[LAST_AXIS] - first.at[LAST_AXIS] + 1;
    if (first.at[0] + IS_COLOURED <= all->hi[0] && remaining >= K_CELLS) {
        outcome held[K_CELLS];
        UNROLL
        for (int n = 0; n < K_CELLS; n++)
            held[n] = run_step(all, cell_from(all, first, n), found);
        UNROLL
        for (int n = 0; n < K_CELLS; n++)
            store_outcome(all, K_STEP, cell_from(all, first, n), held[n]);
    } else if constexpr (K_CELLS > 1 || IS_COLOURED) {
        ROLLED
        for (int n = 0; n < min(remaining, K_CELLS); n++) {
            const cell_index cell = cell_from(all, first, n);
            if (cell.at[0] <= all->hi[0])
                store_outcome(all, K_STEP, cell, run_step(all, cell, found));
        }
    }
}

/* Thread n finishes sum n, or after the sums a maximum. */
DEVICE void add_to_totals(const step_arguments *all, const tally &found) {
    __shared__ wide partials[MAX_SUMS + MAX_MAXIMA][STEP_THREADS / WARP];
    const int skipped = all->skips_sums ? SUMS : 0, n = threadIdx.x;
    UNROLL
    for (int each = 0; each < SUMS + MAXIMA; each++) {
        if (each < skipped)
            continue;
        const wide value =
            each < SUMS ? warp_reduce(found.sums[each]) : warp_reduce(found.maxima[each - SUMS], max_of());
        if (threadIdx.x % WARP == 0)
            partials[each][threadIdx.x / WARP] = value;
    }
    __syncthreads();
    if (n < skipped || n >= SUMS + MAXIMA)
        return;
    wide total = partials[n][0];
    for (int warp = 1; warp < STEP_THREADS / WARP; warp++)
        total = n < SUMS ? total + partials[n][warp] : max_of()(total, partials[n][warp]);
    const uint64_t bits = __double_as_longlong(total);
    if (n >= SUMS) {
        atomicMax(&all->totals->maxima[n - SUMS], bits << 1 >> 1);
        return;
    }
    const limb_terms split = terms_of(bits);
    UNROLL
    for (int limb = 0; limb < 3; limb++) {
        if (split.terms[limb])
            atomicAdd(&all->totals->sums[n][split.first + limb], split.terms[limb]);
    }
}

KERNEL(STEP_THREADS) grid_multigrid(const __grid_constant__ step_arguments all) {
    const uint32_t row = divide(blockIdx.x, all.tiles[0]), plane = divide(row, all.tiles[1]);
    const int x = (blockIdx.x - row * all.tiles[0].value) * TILE_WIDTH + threadIdx.x % TILE_WIDTH;
    const int y = (row - plane * all.tiles[1].value) * TILE_ROWS + threadIdx.x / TILE_WIDTH;
    const cell_index first = {{all.lo[0] + (x << IS_COLOURED),
                               all.lo[1] + (DIMENSIONS == 2 ? y * K_CELLS : y),
                               DIMENSIONS == 2 ? 0 : all.lo[2] + (int)plane * K_CELLS}};
    tally found = {};
    admit_later_kernels();
    await_earlier_kernels();
    if (first.at[1] <= all.hi[1])
        run_cells(&all, first, &found);
    if constexpr (SUMS + MAXIMA > 0)
        add_to_totals(&all, found);
}
