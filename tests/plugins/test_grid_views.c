/* Loops and reductions on seeded random views of every dtype, against sums worked out here in doubles. The
 * values are whole numbers, so every result is exact. */
#include "grid_support.h"
#include "rng.h"

#include <inttypes.h>

enum { TRIALS = 48, MARGIN = 2 };

/* clang-format off */
#define MIX(name, type)                                                                                      \
    KILN_LOOP(name, kiln_unshared, (inout, type, y)(in, type, x)(value, int, di)(value, int, dj)(value, int, dk), \
        for (int c = 0; c < y.components; c++)                                                               \
            KILN_AT(y, i, j, k, c) = 3 * KILN_AT(y, i, j, k, c) - KILN_AT(x, i + di, j + dj, k + dk, c);     \
    )
/* clang-format on */
MIX(mix_real, real);
MIX(mix_int, int);
MIX(mix_int64, int64_t);

/* A view, and what its whole allocation should hold, gaps included. */
typedef struct mirror {
    kiln_array view;
    const kiln_array *allocation;
    double *values;
    int64_t origin;
} mirror;

static double *cell_in(const mirror *expected, int64_t i, int64_t j, int64_t k, int64_t component) {
    const int64_t *lo = expected->view.box.lo, *strides = expected->view.strides;
    return &expected->values[expected->origin + (i - lo[0]) * strides[3] + (j - lo[1]) * strides[2] +
                             (k - lo[2]) * strides[1] + component * strides[0]];
}

/* Those of a 64-bit dtype do not fit in 32 bits. */
static double draw_whole_number(uint64_t *rng, kiln_dtype dtype) {
    return (rng_below(rng, 2001) - 1000) * (kiln_dtype_bytes(dtype) == 8 ? 8388609.0 : 1);
}

static kiln_box draw_region(uint64_t *rng) {
    static const int shapes[][3] = {{3000, 1, 1}, {150, 40, 1}, {70, 12, 20}, {3, 5, 40}};
    const int *max_lengths = shapes[rng_below(rng, COUNT_OF(shapes))];
    kiln_box region;
    for (int32_t axis = 0; axis < 3; axis++) {
        region.lo[axis] = rng_below(rng, 2001) - 1000;
        region.hi[axis] = region.lo[axis] + (rng_below(rng, 40) ? rng_below(rng, max_lengths[axis]) : -1);
    }
    return region;
}

/* Its axes lie in any order, in either direction, with or without gaps. An input may repeat along one. */
static mirror draw_view(const kiln_grid *grid, uint64_t *rng, kiln_dtype dtype, kiln_box box,
                        int32_t components, bool may_repeat) {
    mirror made = {.view = kiln_array_view(grid, NULL, dtype, box, components), .origin = rng_below(rng, 4)};
    int order[] = {3, 2, 1, 0};
    for (int n = rng_below(rng, 2) ? 3 : 0; n > 0; n--) {
        const int other = rng_below(rng, n + 1), held = order[n];
        order[n] = order[other];
        order[other] = held;
    }
    int64_t span = 1;
    for (int n = 0; n < 4; n++) {
        const int64_t stride = may_repeat && !rng_below(rng, 12) ? 0 : span + !rng_below(rng, 4);
        const int64_t reach = stride * (made.view.shape[order[n]] - 1);
        const bool is_reversed = !rng_below(rng, 4);
        made.view.strides[order[n]] = is_reversed ? -stride : stride;
        made.origin += is_reversed ? reach : 0;
        span += reach;
    }
    const int64_t length = span + 4;
    made.values = test_memory((size_t)length * sizeof *made.values);
    for (int64_t n = 0; n < length; n++)
        made.values[n] = draw_whole_number(rng, dtype);
    made.allocation = test_view(grid, dtype, box_from(0, 0, 0, length, 1, 1), 1, made.values);
    made.view.data = (char *)made.allocation->data + made.origin * kiln_dtype_bytes(dtype);
    return made;
}

static void require_mirrored(const kiln_grid *grid, const mirror *expected, int32_t trial) {
    const double *got = view_values(grid, expected->allocation);
    for (int64_t n = 0; n < kiln_box_cells(expected->allocation->box); n++) {
        if (got[n] != expected->values[n]) {
            FAIL_TEST("trial %d has %.17g at element %" PRId64 ", not %.17g", trial, got[n], n,
                      expected->values[n]);
            test_stop();
        }
    }
}

#define FOR_EACH_CELL(box)                                                                                   \
    for (int64_t k = (box).lo[2]; k <= (box).hi[2]; k++)                                                     \
        for (int64_t j = (box).lo[1]; j <= (box).hi[1]; j++)                                                 \
            for (int64_t i = (box).lo[0]; i <= (box).hi[0]; i++)

static void a_loop_writes_its_region_and_nothing_else(void) {
    const kiln_grid *grid = test_grid();
    uint64_t rng = 1;
    for (int32_t trial = 0; trial < TRIALS; trial++) {
        const kiln_dtype dtype = grid_dtypes[trial % COUNT_OF(grid_dtypes)];
        const kiln_box region = draw_region(&rng);
        const int32_t components = 1 + rng_below(&rng, 3);
        int shift[3];
        for (int32_t axis = 0; axis < 3; axis++)
            shift[axis] = rng_below(&rng, 2 * MARGIN + 1) - MARGIN;
        const mirror y = draw_view(grid, &rng, dtype, kiln_box_grow(region, 3, 1), components, false);
        const mirror x = draw_view(grid, &rng, dtype, kiln_box_grow(region, 3, MARGIN), components, true);
        FOR_EACH_CELL(region) {
            for (int32_t c = 0; c < components; c++)
                *cell_in(&y, i, j, k, c) =
                    3 * *cell_in(&y, i, j, k, c) - *cell_in(&x, i + shift[0], j + shift[1], k + shift[2], c);
        }
        REQUIRE_OK(BY_DTYPE(mix, dtype)(grid, &y.view, &x.view, shift[0], shift[1], shift[2],
                                        kiln_over_box(region)));
        require_mirrored(grid, &y, trial);
        require_mirrored(grid, &x, trial);
    }
}

static void reductions_see_their_region_and_nothing_else(void) {
    const kiln_grid *grid = test_grid();
    uint64_t rng = 2;
    for (int32_t trial = 0; trial < TRIALS; trial++) {
        const kiln_dtype dtype = grid_dtypes[trial % COUNT_OF(grid_dtypes)];
        const kiln_box region = draw_region(&rng);
        const int32_t components = 1 + rng_below(&rng, 3);
        const mirror x = draw_view(grid, &rng, dtype, kiln_box_grow(region, 3, 1), components, true);
        census expected = {.sought = (int64_t)draw_whole_number(&rng, dtype)};
        FOR_EACH_CELL(region) {
            census_add(&expected, *cell_in(&x, i, j, k, components - 1));
        }
        check_census(grid, &x.view, kiln_over_box(region), &expected, trial);
    }
}

const test grid_views_tests[] = {DEVICE_TEST(a_loop_writes_its_region_and_nothing_else),
                                 DEVICE_TEST(reductions_see_their_region_and_nothing_else),
                                 {0}};
