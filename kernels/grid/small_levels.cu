/* The part of a V-cycle that lies on small levels: a list of steps, each over a whole level. One block runs
 * them in turn, and a thread owns every LIST_THREADS-th cell. cell_steps.cuh has the constants. */
#include "grid/cell_steps.cuh"

constexpr int WORDS = sizeof(listed_step) / sizeof(uint32_t);
static_assert(WORDS <= LIST_THREADS, "a thread fetches one word of a step");

DEVICE void run_cell(const step_arguments *all, int32_t step, cell_index cell) {
    if (step == STEP_relax) {
        cell.at[0] *= 2;
        cell = of_colour(all, cell);
        if (cell.at[0] <= all->hi[0])
            store_outcome(all, STEP_relax, cell, relax(all, cell, nullptr));
    } else if (step == STEP_start_relaxing) {
        store_outcome(all, STEP_start_relaxing, cell, start_relaxing(all, cell, nullptr));
    } else if (step == STEP_restrict_residual) {
        store_outcome(all, STEP_restrict_residual, cell, restrict_residual(all, cell, nullptr));
    } else if (step == STEP_prolong) {
        store_outcome(all, STEP_prolong, cell, prolong(all, cell, nullptr));
    } else {
        wrap_around(all, cell, nullptr);
    }
}

KERNEL(LIST_THREADS) grid_small_levels(const list_arguments list) {
    __shared__ listed_step now;
    const bool fetches = threadIdx.x < WORDS;
    admit_later_kernels();
    await_earlier_kernels();
    uint32_t word = fetches ? ((const uint32_t *)list.steps)[threadIdx.x] : 0;
    for (int n = 1; n <= list.count; n++) {
        if (fetches)
            ((uint32_t *)&now)[threadIdx.x] = word;
        __syncthreads();
        if (fetches && n < list.count)
            word = ((const uint32_t *)&list.steps[n])[threadIdx.x];
        for (int place = threadIdx.x; place < now.places; place += LIST_THREADS) {
            const int row = divide(place, now.lengths[0]), k = divide(row, now.lengths[1]);
            run_cell(&now.arguments, now.step,
                     {{place - row * (int)now.lengths[0].value, row - k * (int)now.lengths[1].value, k}});
        }
        __syncthreads();
    }
}
