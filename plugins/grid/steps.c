#include "steps.h"

#include <stdlib.h>

/* ---- The CPU, which computes the problem's residual in double whatever its dtype ---- */

#include "grid/walls.h"

typedef double wide;
#define DIMENSIONS (all->dimensions)
#define HAS_ALPHA (all->level.alpha != NULL)
#define HAS_BETA (all->level.beta[0] != NULL)
#define UNROLL

static inline wide load_wide(const step_arguments *all, const void *data, int64_t at) {
    return load_real(data, all->problem.is_f64, at);
}
static inline void store_wide(const step_arguments *all, void *data, int64_t at, wide value) {
    store_real(data, all->problem.is_f64, at, value);
}
static inline float reciprocal(float value) {
    return value > 0 ? 1 / value : 0;
}
static inline float multiply_add(float a, float b, float c) {
    return a * b + c;
}

#include "grid/cell_steps.h"

typedef struct cpu_step {
    outcome (*run)(const step_arguments *all, cell_index cell, tally *found);
    int32_t sums, maxima;
} cpu_step;
#define CPU_STEP(name, sums, maxima) {name, sums, maxima},
static const cpu_step cpu_steps[] = {STEPS(CPU_STEP)};

static uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static void raise_bits(unsigned long long *maximum, unsigned long long bits) {
    *maximum = bits > *maximum ? bits : *maximum;
}

/* A tile of the CPU is TILE_WIDTH cells of one row. */
static void run_tile(const step_arguments *all, int32_t step, cell_index cell) {
    const cpu_step *chosen = &cpu_steps[step];
    const int32_t last = (int32_t)min64(all->hi[0], cell.at[0] + TILE_WIDTH - 1),
                  stride = step == STEP_relax ? 2 : 1;
    tally found = {{0}, {0}};
    for (cell = stride == 2 ? of_colour(all, cell) : cell; cell.at[0] <= last; cell.at[0] += stride)
        store_outcome(all, step, cell, chosen->run(all, cell, &found));
    for (int32_t n = 0; n < chosen->sums && !all->skips_sums; n++) {
        const limb_terms split = terms_of(bits_of(found.sums[n]));
        for (int32_t limb = 0; limb < 3; limb++)
            all->totals->sums[n][split.first + limb] += split.terms[limb];
    }
    for (int32_t n = 0; n < chosen->maxima; n++)
        raise_bits(&all->totals->maxima[n], bits_of(fabs(found.maxima[n])));
}

static void run_on_cpu(const step_arguments *all, int32_t step) {
    for (int32_t k = all->lo[2]; k <= all->hi[2]; k++)
        for (int32_t j = all->lo[1]; j <= all->hi[1]; j++)
            for (int32_t i = all->lo[0]; i <= all->hi[0]; i += TILE_WIDTH)
                run_tile(all, step, (cell_index){{i, j, k}});
}

/* ---- The GPU ---- */

/* clang-format off */
#define CELL_CONSTANTS(K) K(DTYPE) K(DIMENSIONS) K(ALPHA) K(BETA)
#define STEP_CONSTANTS(K) CELL_CONSTANTS(K) K(STEP) K(CELLS)
/* clang-format on */

/* The compiler could fuse other multiplications in a tile at a box's edge, and so round differently. */
static const char *const options[] = {"--fmad=false", NULL};

static kiln_status run_on_gpu(const kiln_call *call, step_arguments *all, int32_t step, kiln_box box) {
    static const kiln_kernel kernel =
        KILN_KERNEL("grid_multigrid", "grid/multigrid.cu", grid_sources, NAMES_OF(STEP_CONSTANTS), options);
    static const struct {
        int32_t cells;
        bool touches_problem, applies_operator;
    } traits[STEP_COUNT] = {[STEP_pose] = {1, true, true},
                            [STEP_find_residual] = {4, true, true},
                            [STEP_advance] = {4, true, false},
                            [STEP_relax] = {4, false, true},
                            [STEP_restrict_residual] = {1, false, true},
                            [STEP_prolong] = {4, false, false},
                            [STEP_take_products] = {8, false, true},
                            [STEP_load_coefficient] = {8, true, false},
                            [STEP_coarsen_coefficient] = {1, false, false}};
    const CONSTANTS_OF(STEP_CONSTANTS)
        constants = {.K_STEP = step,
                     .K_DTYPE = traits[step].touches_problem && all->problem.is_f64 ? KILN_F64 : KILN_F32,
                     .K_DIMENSIONS = DIMENSIONS,
                     .K_ALPHA = traits[step].applies_operator && HAS_ALPHA,
                     .K_BETA = traits[step].applies_operator && HAS_BETA,
                     .K_CELLS = traits[step].cells};
    int64_t tile[3] = {step == STEP_relax ? 2 * TILE_WIDTH : TILE_WIDTH, TILE_ROWS, 1};
    tile[DIMENSIONS - 1] *= constants.K_CELLS;
    for (int32_t axis = 0; axis < 2; axis++)
        all->tiles[axis] = divisor_of(divide_up(kiln_box_length(box, axis), tile[axis]));
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {count_pieces(box, tile)}, {STEP_THREADS});
    return kiln_launch_with(call, &kernel, constants.values, &shape, all);
}

kiln_status run_small_levels(const kiln_call *call, int32_t dimensions, const small_levels *all) {
    static const kiln_kernel kernel = KILN_KERNEL("grid_small_levels", "grid/small_levels.cu", grid_sources,
                                                  NAMES_OF(CELL_CONSTANTS), options);
    const CONSTANTS_OF(CELL_CONSTANTS) constants = {.K_DTYPE = KILN_F32,
                                                    .K_DIMENSIONS = dimensions,
                                                    .K_ALPHA = all->levels->view.alpha != NULL,
                                                    .K_BETA = all->levels->view.beta[0] != NULL};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {1}, {SMALL_THREADS});
    return kiln_launch_with(call, &kernel, constants.values, &shape, all);
}

/* ---- Either ---- */

kiln_status run_step(const kiln_call *call, int32_t step, kiln_box box, step_arguments *arguments) {
    if (is_empty(box))
        return KILN_OK;
    for (int32_t axis = 0; axis < 3; axis++) {
        arguments->lo[axis] = (int32_t)box.lo[axis];
        arguments->hi[axis] = (int32_t)box.hi[axis];
    }
    if (call->gpu)
        return run_on_gpu(call, arguments, step, box);
    run_on_cpu(arguments, step);
    return KILN_OK;
}

/* Each rank has `stride` totals. */
static void add_up(const step_totals *each, int64_t stride, int32_t ranks, totals *found) {
    *found = (totals){{0}, {0}};
    for (int32_t n = 0; n < MAX_SUMS * LIMBS; n++) {
        unsigned long long limb = 0;
        for (int32_t rank = 0; rank < ranks; rank++)
            limb += each[rank * stride].sums[n / LIMBS][n % LIMBS];
        found->sums[n / LIMBS] += limb ? ldexp((double)(int64_t)limb, 32 * (n % LIMBS) - 1074) : 0;
    }
    for (int32_t n = 0; n < MAX_MAXIMA; n++) {
        unsigned long long bits = 0;
        for (int32_t rank = 0; rank < ranks; rank++)
            raise_bits(&bits, each[rank * stride].maxima[n]);
        memcpy(&found->maxima[n], &bits, sizeof bits);
    }
}

kiln_status clear_totals(const kiln_call *call, step_totals *held) {
    return call->host->zero(call, held, HELD_TOTALS * sizeof *held);
}

kiln_status gather_totals(const kiln_call *call, kiln_communicator *ranks, const step_totals *held,
                          int32_t count, totals *found) {
    step_totals mine[HELD_TOTALS] = {{{{0}}, {0}}};
    void *all;
    KILN_TRY(copy_and_wait(call, mine, held, (size_t)count * sizeof *mine));
    KILN_TRY(allgather(call, ranks, mine, (size_t)count * sizeof *mine, &all));
    for (int32_t n = 0; n < count; n++)
        add_up((step_totals *)all + n, count, ranks ? ranks->ranks : 1, &found[n]);
    free(all);
    return KILN_OK;
}

kiln_status run_totalled_step(const kiln_call *call, kiln_communicator *ranks, int32_t step, kiln_box box,
                              step_arguments *arguments, totals *found) {
    KILN_TRY(clear_totals(call, arguments->totals));
    KILN_TRY(run_step(call, step, box, arguments));
    return gather_totals(call, ranks, arguments->totals, 1, found);
}
