/* Fields on seeded random meshes, against what each cell should hold by its index alone. */
#include "grid_support.h"

#include <inttypes.h>

enum { MESHES = 60 };

/* clang-format off */
KILN_SHARE(naming,
    /* Exact in fp32, and different for any two cells of a mesh. */
    static inline int name_of(int i, int j, int k, int component) {
        return 1 + (i & 255) + 256 * (j & 127) + 32768 * (k & 127) + 4194304 * component;
    }
);

KILN_LOOP(mark, kiln_unshared, (out, real, u)(value, real, with),
    for (int c = 0; c < u.components; c++)
        KILN_AT(u, i, j, k, c) = with;
);

/* A cell gets its name's remainder, or -1 if there is no divisor. */
#define NAME_CELLS(name, type)                                                                               \
    KILN_LOOP(name, naming, (out, type, u)(value, int, divisor),                                             \
        for (int c = 0; c < u.components; c++)                                                               \
            KILN_AT(u, i, j, k, c) = (type)(divisor ? name_of(i, j, k, c) % divisor : -1);                   \
    )
NAME_CELLS(name_cells_real, real);
NAME_CELLS(name_cells_int, int);
NAME_CELLS(name_cells_int64, int64_t);

KILN_LOOP(tally, kiln_unshared, (inout, real, u)(sum, int, cells)(sum, double, total),
    KILN_REDUCE(cells, 1);
    KILN_REDUCE(total, KILN_AT(u, i, j, k, 0));
    KILN_AT(u, i, j, k, 0) += 1;
);

KILN_LOOP(blur, kiln_unshared, (out, real, to)(in, real, u),
    KILN_AT(to, i, j, k, 0) = (real)0.3 * KILN_AT(u, i - 1, j + 1, k, 0) + (real)0.1 * KILN_AT(u, i, j, k, 0) +
                              (real)0.7 * KILN_AT(u, i + 1, j - 1, k - 1, 0) / KILN_AT(u, i, j, k + 1, 0);
);
/* clang-format on */

/* -1 for a cell that lies on no box. */
static double expected_name(const kiln_mesh *mesh, kiln_box cell, int component) {
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t lo = mesh->domain.lo[axis], period = mesh->domain.hi[axis] - lo + 1;
        if (mesh->periodic[axis])
            cell.hi[axis] = cell.lo[axis] = lo + ((cell.lo[axis] - lo) % period + period) % period;
    }
    for (int64_t n = 0; n < mesh->count; n++)
        if (holds(mesh->boxes[n], cell))
            return name_of((int)cell.lo[0], (int)cell.lo[1], (int)cell.lo[2], component);
    return -1;
}

static void require_cell(int32_t trial, kiln_box cell, double got, double expected) {
    if (got == expected)
        return;
    FAIL_TEST("mesh %d has %.9g at (%" PRId64 ", %" PRId64 ", %" PRId64 "), not %.9g", trial, got, cell.lo[0],
              cell.lo[1], cell.lo[2], expected);
    test_stop();
}

static void exchange_fills_the_ghost_cells_that_lie_on_boxes(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 1;
    for (int32_t trial = 0; trial < MESHES; trial++) {
        const kiln_mesh mesh = draw_mesh(&seed, 1 + trial % 3, true);
        const int32_t ghosts = (int32_t)pick(&seed, 0, 3), components = (int32_t)pick(&seed, 1, 2);
        const kiln_array *u = test_field(grid, &mesh, grid_dtypes[trial % 4], components, ghosts);
        REQUIRE_OK(BY_DTYPE(name_cells, u->dtype)(grid, u, 0, kiln_over(u, ghosts)));
        REQUIRE_OK(BY_DTYPE(name_cells, u->dtype)(grid, u, INT_MAX, kiln_over(u, 0)));
        REQUIRE_OK(kiln_field_exchange(grid, u));
        for (int64_t box = 0; box < mesh.count; box++) {
            const kiln_array part = kiln_field_part(grid, u, box);
            const kiln_box grown = kiln_box_grow(mesh.boxes[box], mesh.dimensions, ghosts);
            const int64_t cells = kiln_box_cells(grown);
            REQUIRE(memcmp(&part.box, &grown, sizeof grown) == 0);
            const double *values = view_values(grid, &part);
            for (int64_t n = 0; n < cells * components; n++)
                require_cell(trial, cell_of(grown, n), values[n],
                             expected_name(&mesh, cell_of(grown, n), (int)(n / cells)));
        }
    }
}

static void a_region_visits_each_of_its_cells_once(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 2;
    for (int32_t trial = 0; trial < MESHES; trial++) {
        const kiln_mesh mesh = draw_mesh(&seed, 1 + trial % 3, true);
        const kiln_array *u = test_field(grid, &mesh, KILN_F32, 1, 2);
        const int32_t ghosts = (int32_t)pick(&seed, 0, 2);
        kiln_box within = kiln_box_grow(mesh.domain, 3, 5);
        if (trial % 2) {
            const int64_t axis = pick(&seed, 0, mesh.dimensions - 1);
            within.lo[axis] = pick(&seed, within.lo[axis], within.hi[axis]);
            within.hi[axis] = within.lo[axis] + pick(&seed, 0, 9);
        }
        double cells, total, expected = 0;
        REQUIRE_OK(mark(grid, u, 3, kiln_over(u, 2)));
        REQUIRE_OK(tally(grid, u, &cells, &total, kiln_within(kiln_over(u, ghosts), within)));
        for (int64_t box = 0; box < mesh.count; box++) {
            const kiln_array part = kiln_field_part(grid, u, box);
            const kiln_box visited =
                kiln_box_intersect(kiln_box_grow(mesh.boxes[box], mesh.dimensions, ghosts), within);
            const double *values = view_values(grid, &part);
            expected += (double)kiln_box_cells(visited);
            for (int64_t n = 0; n < kiln_box_cells(part.box); n++)
                require_cell(trial, cell_of(part.box, n), values[n],
                             3 + holds(visited, cell_of(part.box, n)));
        }
        CHECK(cells == expected && total == 3 * expected);
    }
}

static void reductions_see_the_cells_of_every_box(void) {
    enum { DIVISOR = 10007 }; /* keeps a GPU thread's sum exact in fp32 */
    const kiln_grid *grid = test_grid();
    uint64_t seed = 4;
    for (int32_t trial = 0; trial < MESHES / 2; trial++) {
        const kiln_mesh mesh = draw_mesh(&seed, 1 + trial % 3, true);
        const int32_t ghosts = (int32_t)pick(&seed, 0, 2), components = (int32_t)pick(&seed, 1, 3);
        const kiln_array *u = test_field(grid, &mesh, grid_dtypes[trial % 4], components, 2);
        census expected = {.sought = pick(&seed, 0, DIVISOR - 1)};
        for (int64_t box = 0; box < mesh.count; box++) {
            const kiln_box grown = kiln_box_grow(mesh.boxes[box], mesh.dimensions, ghosts);
            for (int64_t n = 0; n < kiln_box_cells(grown); n++) {
                const kiln_box cell = cell_of(grown, n);
                census_add(&expected,
                           name_of((int)cell.lo[0], (int)cell.lo[1], (int)cell.lo[2], components - 1) %
                               DIVISOR);
            }
        }
        REQUIRE_OK(BY_DTYPE(name_cells, u->dtype)(grid, u, DIVISOR, kiln_over(u, 2)));
        check_census(grid, u, kiln_over(u, ghosts), &expected, trial);
    }
}

static const double *blurred(const kiln_grid *grid, const kiln_mesh *mesh) {
    const kiln_array *u = test_field(grid, mesh, KILN_F32, 1, 1),
                     *to = test_view(grid, KILN_F32, mesh->domain, 1, NULL);
    REQUIRE_OK(mark(grid, u, 1, kiln_over(u, 1)));
    REQUIRE_OK(name_cells_real(grid, u, INT_MAX, kiln_over(u, 0)));
    REQUIRE_OK(kiln_field_exchange(grid, u));
    REQUIRE_OK(blur(grid, to, u, kiln_over(u, 0)));
    return view_values(grid, to);
}

static void one_box_and_many_give_the_same_bits(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 3;
    for (int32_t trial = 0; trial < MESHES / 4; trial++) {
        kiln_mesh mesh = draw_mesh(&seed, 3, false);
        const double *many = blurred(grid, &mesh);
        mesh.boxes = NULL;
        const double *one = blurred(grid, &mesh);
        for (int64_t n = 0; n < kiln_box_cells(mesh.domain); n++)
            require_cell(trial, cell_of(mesh.domain, n), many[n], one[n]);
    }
}

static void splits_a_box(void) {
    kiln_box pieces[6];
    const kiln_box last = box_from(3, 2, 7, 1, 1, 1), box = box_from(-3, -1, 7, 7, 4, 1);
    CHECK(kiln_box_split(box, 3, NULL, 0) == 6 && kiln_box_split(box, 0, NULL, 0) == 0);
    CHECK(kiln_box_split(box, 3, pieces, 6) == 6 && memcmp(&pieces[5], &last, sizeof last) == 0);
    CHECK(pieces[1].lo[0] == 0 && kiln_box_cells(pieces[1]) == 9);
}

static void check_mesh_refused(kiln_mesh mesh, kiln_dtype dtype, int32_t ghosts, kiln_status status,
                               const char *why) {
    kiln_array field;
    CHECK_FAILS(kiln_field_create(test_grid(), &field, &mesh, dtype, 1, ghosts), status, why);
    CHECK(!field.data && !field.layout && !field.count);
}

static void refuses_wrong_meshes(void) {
    const kiln_box domain = box_from(0, 0, 0, 8, 8, 1), vast = box_from(0, 0, 0, 1 << 14, 1 << 14, 1 << 14);
    const kiln_box boxes[] = {box_from(0, 0, 0, 4, 8, 1), box_from(4, 0, 0, 4, 8, 1),
                              box_from(7, 5, 0, 1, 1, 1), box_from(7, 0, 0, 2, 1, 1),
                              box_from(0, 0, 0, 0, 1, 1)};
    const kiln_mesh two = {2, domain, {true}, boxes, 2}, one = {.dimensions = 2, .domain = domain};
    check_mesh_refused((kiln_mesh){2, domain, {0}, boxes, 3}, KILN_F32, 0, KILN_INVALID,
                       "boxes 1 and 2 share the cell (7, 5, 0)");
    check_mesh_refused((kiln_mesh){2, domain, {0}, boxes + 3, 1}, KILN_F32, 0, KILN_INVALID,
                       "outside the domain");
    check_mesh_refused((kiln_mesh){2, domain, {0}, boxes + 4, 1}, KILN_F32, 0, KILN_INVALID,
                       "box 0 has no cells");
    check_mesh_refused((kiln_mesh){2, domain, {0}, boxes, 0}, KILN_F32, 0, KILN_INVALID, "but has 0");
    check_mesh_refused((kiln_mesh){.domain = domain}, KILN_F32, 0, KILN_INVALID,
                       "dimensions must be from 1 to 3");
    check_mesh_refused((kiln_mesh){.dimensions = 3, .domain = vast}, KILN_F32, 0, KILN_UNSUPPORTED, "2^40");
    check_mesh_refused(two, KILN_F16, 0, KILN_INVALID, "but is f16");
    check_mesh_refused(two, KILN_F32, 33, KILN_INVALID, "ghosts must be from 0 to 32");
    const kiln_grid *grid = test_grid();
    const kiln_array *u = test_field(grid, &two, KILN_F32, 1, 1);
    CHECK_FAILS(mark(grid, u, 0, kiln_over(u, 2)), KILN_INVALID,
                "2 layers of ghost cells, but its array has 1");
    CHECK_FAILS(mark(grid, u, 0, kiln_over(test_field(grid, &one, KILN_F32, 1, 0), 0)), KILN_INVALID,
                "u has 2 boxes, but the region has 1");
    const kiln_box swapped[] = {boxes[1], boxes[0]};
    CHECK_FAILS(mark(grid, test_field(grid, &(kiln_mesh){2, domain, {0}, swapped, 2}, KILN_F32, 1, 0), 0,
                     kiln_over(u, 0)),
                KILN_INVALID, "other boxes, or another order");
    CHECK_FAILS(mark(grid, NULL, 0, kiln_over(u, 0)), KILN_INVALID, "outputs[0] has no data");
    CHECK(kiln_box_cells(kiln_field_part(grid, u, 2).box) == 0);
}

static void count_launch(void *user, const kiln_field *fields, int32_t count) {
    int64_t *totals = user;
    if (kiln_field_named(fields, count, "kernel").kind == KILN_NONE)
        return;
    totals[0]++;
    totals[1] += kiln_field_named(fields, count, "blocks").as.integer;
    CHECK(kiln_field_named(fields, count, "spill_bytes").as.integer == 0);
}

/* One large box must not give each of the little ones its own number of blocks. */
static void boxes_of_any_sizes_take_one_launch(void) {
    const kiln_grid *grid = test_grid();
    kiln_box boxes[257] = {box_from(0, 0, 4, 64, 64, 64)};
    kiln_box_split(box_from(0, 0, 0, 64, 64, 4), 4, boxes + 1, 256);
    for (int32_t first = 0; first < 2; first++) {
        const kiln_mesh mesh = {3, box_from(0, 0, 0, 64, 64, 68), {true}, boxes + first, 257 - first};
        const kiln_array *u = test_field(grid, &mesh, first ? KILN_F32 : KILN_F64, 1, 1);
        const kiln_grid *preparing = preparing_grid(grid, first ? 120 : 75);
        int64_t totals[2] = {0};
        if (!preparing)
            return;
        kiln_grid traced = *preparing;
        traced.frame.trace = count_launch;
        traced.frame.tracer = totals;
        REQUIRE_OK(mark(&traced, u, 0, kiln_over(u, 0)));
        CHECK(totals[0] == 1 && totals[1] < 1500);
        REQUIRE_OK(kiln_field_exchange(&traced, u));
        CHECK(totals[0] == 2);
    }
}

const test grid_fields_tests[] = {DEVICE_TEST(exchange_fills_the_ghost_cells_that_lie_on_boxes),
                                  DEVICE_TEST(a_region_visits_each_of_its_cells_once),
                                  DEVICE_TEST(reductions_see_the_cells_of_every_box),
                                  DEVICE_TEST(one_box_and_many_give_the_same_bits),
                                  TEST(splits_a_box),
                                  DEVICE_TEST(refuses_wrong_meshes),
                                  TEST(boxes_of_any_sizes_take_one_launch),
                                  {0}};
