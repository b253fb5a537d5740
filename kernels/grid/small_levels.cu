/* The part of a V-cycle that lies on small levels, as plugins/grid/multigrid.c runs it on the others. One
 * block runs the steps in turn, and a thread owns every SMALL_THREADS-th cell. cell_steps.cuh has the
 * constants. */
#include "grid/cell_steps.cuh"

/* `along_i` counts the cells of a row, or their pairs. */
template <typename Visit> DEVICE void for_each(const small_level &at, divisor along_i, Visit visit) {
    const int places = along_i.value * at.lengths[1].value * at.view.axes[2].cells;
    ROLLED
    for (int place = threadIdx.x; place < places; place += SMALL_THREADS) {
        const int row = divide(place, along_i), k = divide(row, at.lengths[1]);
        visit(cell_index{{place - row * (int)along_i.value, row - k * (int)at.lengths[1].value, k}});
    }
    __syncthreads();
}

DEVICE void exchange_e(const small_level &at, int32_t periodic) {
    if (!periodic)
        return;
    for_each(at, at.lengths[0], [&](cell_index cell) {
        float *e = &at.view.e[offset_in(&at.view.shape, cell)];
        UNROLL
        for (int n = 0; n < 2 * DIMENSIONS; n++) {
            const int64_t period = (int64_t)at.view.axes[n / 2].cells * stride_in(&at.view.shape, n / 2);
            if (periodic >> n / 2 & 1 && is_at_end(&at.view, cell, n / 2, n % 2))
                e[n % 2 ? -period : period] = *e;
        }
    });
}

/* Half-sweeps of alternating colours, from black on. */
DEVICE void smooth(const small_level &at, int32_t periodic, int half_sweeps) {
    step_arguments all = {};
    all.level = at.view;
    all.target = at.view.e;
    ROLLED
    for (int half = 1; half <= half_sweeps; half++) {
        all.colour = half % 2;
        exchange_e(at, periodic);
        for_each(at, at.pairs, [&](cell_index cell) {
            cell.at[0] *= 2;
            cell = of_colour(&all, cell);
            if (cell.at[0] < all.level.axes[0].cells)
                store_outcome(&all, STEP_relax, cell, relax(&all, cell, nullptr));
        });
    }
}

/* Restricts from a level to the next, or prolongs back. */
template <int STEP> DEVICE void change_level(const small_level &to, const small_level &from) {
    constexpr bool RESTRICTS = STEP == STEP_restrict_residual;
    step_arguments all = {};
    all.level = to.view;
    all.other = from.view;
    all.target = RESTRICTS ? to.view.r : to.view.e;
    all.halved = RESTRICTS ? from.halved : to.halved;
    for_each(to, to.lengths[0], [&](cell_index cell) {
        store_outcome(&all, STEP, cell,
                      RESTRICTS ? restrict_residual(&all, cell, nullptr) : prolong(&all, cell, nullptr));
    });
}

KERNEL(SMALL_THREADS) grid_small_levels(const __grid_constant__ small_levels all) {
    admit_later_kernels();
    await_earlier_kernels();
    ROLLED
    for (int n = 0; n < all.count - 1; n++) {
        smooth(all.levels[n], all.periodic, 2 * COARSE_SWEEPS - 1);
        exchange_e(all.levels[n], all.periodic);
        change_level<STEP_restrict_residual>(all.levels[n + 1], all.levels[n]);
    }
    ROLLED
    for (int n = all.count - 2; n >= 0; n--) {
        change_level<STEP_prolong>(all.levels[n], all.levels[n + 1]);
        smooth(all.levels[n], all.periodic, 2 * COARSE_SWEEPS);
    }
}
