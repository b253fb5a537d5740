/* Face-centred and nodal fields, copies and boundary conditions, on seeded random meshes. */
#include "grid_support.h"

#include <inttypes.h>

enum { MESHES = 48, UNTOUCHED = -1 };

typedef struct trial {
    int32_t number, nodal;
    kiln_mesh mesh, source; /* of the field, and of the one that its values come from */
    kiln_boundary walls[2];
    double spacing[3];
    int64_t faults;
} trial;

static trial draw_trial(uint64_t *seed, int32_t number, bool has_holes) {
    trial drawn = {number, .mesh = draw_mesh(seed, 1 + number % 3, has_holes), .spacing = {0.5, 2, 0.25}};
    drawn.nodal = (int32_t)pick(seed, 0, (1 << drawn.mesh.dimensions) - 1);
    drawn.source = drawn.mesh;
    return drawn;
}

static const kiln_array *field_of(const kiln_grid *grid, const trial *run, const kiln_mesh *mesh,
                                  kiln_dtype dtype, int32_t ghosts) {
    return test_field_with(grid, mesh, (kiln_field_options){dtype, 2, .ghosts = ghosts}, run->nodal);
}

static kiln_box points_in(const trial *run, kiln_box cells) {
    for (int32_t axis = 0; axis < 3; axis++)
        cells.hi[axis] += run->nodal >> axis & 1;
    return cells;
}

static void expect(trial *run, const field_point *point, double expected) {
    if (point->value != expected && !run->faults++)
        FAIL_TEST("mesh %d has %.9g at (%" PRId64 ", %" PRId64 ", %" PRId64 ") of box %" PRId64 ", not %.9g",
                  run->number, point->value, point->cell.lo[0], point->cell.lo[1], point->cell.lo[2],
                  point->box, expected);
}

/* ---- Exchanges and copies ---- */

static int64_t period_of(const trial *run, int32_t axis) {
    return run->mesh.domain.hi[axis] - run->mesh.domain.lo[axis] + 1;
}

/* Exact in fp32. Only a point's periodic images share it. */
static double name_of(const trial *run, const field_point *point) {
    int64_t name = point->component;
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t period = period_of(run, axis), index = point->cell.lo[axis] - run->mesh.domain.lo[axis];
        name = name * (period + 1) + (run->mesh.periodic[axis] ? (index % period + period) % period : index);
    }
    return (double)name;
}

static bool is_on_a_source(const trial *run, kiln_box point, int32_t axis) {
    for (int64_t n = 0; axis == 3 && n < run->source.count; n++)
        if (holds(points_in(run, run->source.boxes[n]), point))
            return true;
    if (axis == 3 || !run->source.periodic[axis])
        return axis < 3 && is_on_a_source(run, point, axis + 1);
    const int64_t lo = run->mesh.domain.lo[axis], period = period_of(run, axis);
    kiln_box image = point;
    point.lo[axis] = point.hi[axis] = lo + ((point.lo[axis] - lo) % period + period) % period;
    image.lo[axis] = image.hi[axis] = lo + period;
    return is_on_a_source(run, point, axis + 1) ||
           (point.lo[axis] == lo && is_on_a_source(run, image, axis + 1));
}

static bool is_valid(const trial *run, const kiln_mesh *mesh, const field_point *point) {
    return holds(points_in(run, mesh->boxes[point->box]), point->cell);
}

static void name_sources(void *run, field_point *point) {
    point->value = is_valid(run, &((trial *)run)->source, point) ? name_of(run, point) : UNTOUCHED;
}

static void clear(void *run, field_point *point) {
    (void)run;
    point->value = UNTOUCHED;
}

static void check_exchanged(void *run, field_point *point) {
    expect(run, point, is_on_a_source(run, point->cell, 0) ? name_of(run, point) : UNTOUCHED);
}

static void check_copied(void *run, field_point *point) {
    const bool is_reached =
        is_valid(run, &((trial *)run)->mesh, point) && is_on_a_source(run, point->cell, 0);
    expect(run, point, is_reached ? name_of(run, point) : UNTOUCHED);
}

static void exchange_fills_faces_and_nodes(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 11;
    for (int32_t number = 0; number < MESHES; number++) {
        trial run = draw_trial(&seed, number, true);
        const int32_t ghosts = (int32_t)pick(&seed, 0, 2);
        const kiln_array *u = field_of(grid, &run, &run.mesh, grid_dtypes[number % 4], ghosts);
        const kiln_box first = kiln_field_part(grid, u, 0).box;
        const kiln_box grown = kiln_box_grow(points_in(&run, run.mesh.boxes[0]), run.mesh.dimensions, ghosts);
        REQUIRE(memcmp(&first, &grown, sizeof grown) == 0);
        visit_points(grid, u, name_sources, &run);
        REQUIRE_OK(kiln_field_exchange(grid, u));
        visit_points(grid, u, check_exchanged, &run);
    }
}

static void a_loop_visits_every_face_of_each_box(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 12;
    for (int32_t number = 0; number < MESHES / 4; number++) {
        trial run = draw_trial(&seed, number, true);
        const kiln_array *u = field_of(grid, &run, &run.mesh, KILN_F32, 1);
        census expected = {.sought = UNTOUCHED};
        for (int64_t box = 0; box < run.mesh.count; box++)
            for (int64_t n = kiln_box_cells(points_in(&run, run.mesh.boxes[box])); n > 0; n--)
                census_add(&expected, UNTOUCHED);
        visit_points(grid, u, clear, &run);
        check_census(grid, u, kiln_over(u, 0), &expected, number);
    }
}

static void copies_where_both_have_boxes(void) {
    const kiln_grid *grid = test_grid();
    uint64_t seed = 13;
    for (int32_t number = 0; number < MESHES; number++) {
        trial run = draw_trial(&seed, number, true);
        memset(run.mesh.periodic, 0, sizeof run.mesh.periodic);
        run.source = draw_boxes(&seed, run.mesh, true);
        const kiln_dtype dtype = grid_dtypes[number % 4];
        const kiln_array *to = field_of(grid, &run, &run.mesh, dtype, number % 2),
                         *from = field_of(grid, &run, &run.source, dtype, number / 2 % 3);
        visit_points(grid, to, clear, &run);
        visit_points(grid, from, name_sources, &run);
        REQUIRE_OK(kiln_field_copy(grid, to, from));
        visit_points(grid, to, check_copied, &run);
    }
}

/* ---- Boundary conditions ---- */

/* In cells from the domain's low corner. */
static double position_of(const trial *run, kiln_box cell, int32_t axis) {
    return (double)(cell.lo[axis] - run->mesh.domain.lo[axis]) + (run->nodal >> axis & 1 ? 0 : 0.5);
}

static double slope_along(const trial *run, int32_t axis, int32_t component) {
    return run->mesh.periodic[axis] || axis >= run->mesh.dimensions ? 0 : 1 + axis - 5 * component;
}

static double plane_at(const trial *run, const field_point *point) {
    double value = 7;
    for (int32_t axis = 0; axis < 3; axis++)
        value += slope_along(run, axis, point->component) * run->spacing[axis] *
                 position_of(run, point->cell, axis);
    return value;
}

static void set_plane(void *run, field_point *point) {
    point->value = is_valid(run, &((trial *)run)->mesh, point) ? plane_at(run, point) : NAN;
}

/* A corner's value belongs to the last axis that has a wall there. */
static void set_wall_values(void *user, field_point *point) {
    const trial *run = user;
    point->value = NAN;
    for (int32_t axis = 0; axis < run->mesh.dimensions; axis++) {
        const double x = position_of(run, point->cell, axis),
                     length = (double)kiln_box_length(run->mesh.domain, axis);
        const int32_t side = x > 0;
        const double slope = slope_along(run, axis, point->component), wall = side * length;
        if (run->mesh.periodic[axis] || (x > 0 && x < length))
            continue;
        point->value = run->walls[point->component].kinds[axis][side] == KILN_NEUMANN
                           ? (side ? slope : -slope)
                           : plane_at(run, point) + slope * run->spacing[axis] * (wall - x);
        point->value -= run->walls[point->component].values[axis][side];
    }
}

static void check_plane(void *user, field_point *point) {
    trial *run = user;
    int32_t walls = 0;
    for (int32_t axis = 0; axis < run->mesh.dimensions; axis++) {
        const double x = position_of(run, point->cell, axis);
        walls +=
            !run->mesh.periodic[axis] && (x <= 0 || x >= (double)kiln_box_length(run->mesh.domain, axis));
    }
    /* Where two walls meet, one array cannot hold the values of both, and extrapolation takes none. */
    if (walls < 2 || run->number % 2)
        expect(run, point, plane_at(run, point));
}

static void a_plane_goes_on_through_the_walls(void) {
    static const int64_t kinds[] = {KILN_DIRICHLET, KILN_NEUMANN, KILN_EXTRAPOLATE_LINEAR};
    const kiln_grid *grid = test_grid();
    uint64_t seed = 14;
    for (int32_t number = 0; number < MESHES; number++) {
        trial run = draw_trial(&seed, number, false);
        const int32_t ghosts = (int32_t)pick(&seed, 1, 3);
        for (int32_t axis = 0; axis < run.mesh.dimensions; axis++)
            run.mesh.periodic[axis] |= kiln_box_length(run.mesh.domain, axis) <= ghosts + 1;
        for (int32_t n = 0; n < 12; n++) {
            run.walls[n / 6].kinds[n / 2 % 3][n % 2] =
                run.mesh.periodic[n / 2 % 3] ? KILN_PERIODIC : kinds[number % 2 ? 2 : pick(&seed, 0, 2)];
            run.walls[n / 6].values[n / 2 % 3][n % 2] = n;
        }
        const kiln_dtype dtype = grid_dtypes[number / 2 % 2];
        const kiln_array *u = field_of(grid, &run, &run.mesh, dtype, ghosts),
                         *values = field_of(grid, &run, &run.mesh, dtype, ghosts);
        visit_points(grid, u, set_plane, &run);
        visit_points(grid, values, set_wall_values, &run);
        REQUIRE_OK(kiln_field_fill(grid, u, run.walls, run.spacing, values));
        visit_points(grid, u, check_plane, &run);
    }
}

static void set_powers(void *user, field_point *point) {
    (void)user;
    point->value = ldexp(1, (int)point->cell.lo[0]);
}

/* On a line that holds 1, 2, 4, 8, and on nodes 16. A value is 3, and a cell's side 0.5. */
static void each_kind_gives_its_known_values(void) {
    enum { COMPONENTS = 21, KINDS = 7 };
    static const struct {
        int64_t kind;
        double ends[2][6]; /* for cells and for nodes: the first three points, and the last three */
    } known[KINDS] = {{KILN_UNSET, {{0.25, 0.5, 1, 8, 16, 32}, {0.25, 0.5, 1, 16, 32, 64}}},
                      {KILN_DIRICHLET, {{4, 5, 1, 8, -2, 2}, {2, 4, 3, 3, -2, 2}}},
                      {KILN_NEUMANN, {{6.5, 2.5, 1, 8, 9.5, 8.5}, {10, 5, 1, 16, 11, 10}}},
                      {KILN_REFLECT_EVEN, {{2, 1, 1, 8, 8, 4}, {4, 2, 1, 16, 8, 4}}},
                      {KILN_REFLECT_ODD, {{-2, -1, 1, 8, -8, -4}, {-4, -2, 0, 0, -8, -4}}},
                      {KILN_EXTRAPOLATE_CONSTANT, {{1, 1, 1, 8, 8, 8}, {1, 1, 1, 16, 16, 16}}},
                      {KILN_EXTRAPOLATE_LINEAR, {{-1, 0, 1, 8, 12, 16}, {-1, 0, 1, 16, 24, 32}}}};
    const kiln_grid *grid = test_grid();
    const kiln_mesh line = {.dimensions = 1, .domain = box_from(0, 0, 0, 4, 1, 1)};
    kiln_boundary walls[COMPONENTS];
    for (int32_t n = 0; n < COMPONENTS; n++)
        walls[n] = (kiln_boundary){{{known[n % KINDS].kind, known[n / 3].kind}}, {{3, 3}}};
    for (int32_t nodal = 0; nodal < 2; nodal++) {
        const kiln_array *u =
            test_field_with(grid, &line, (kiln_field_options){KILN_F64, COMPONENTS, .ghosts = 2}, nodal);
        const kiln_array part = kiln_field_part(grid, u, 0);
        visit_points(grid, u, set_powers, NULL);
        REQUIRE_OK(kiln_field_fill(grid, u, walls, (double[]){0.5, 0, 0}, NULL));
        const double *row = view_values(grid, &part);
        for (int32_t n = 0; n < COMPONENTS; n++, row += 8 + nodal) {
            for (int32_t at = 0; at < 3; at++) {
                CHECK_NEAR(row[at], known[n % KINDS].ends[nodal][at], 0);
                CHECK_NEAR(row[5 + nodal + at], known[n / 3].ends[nodal][3 + at], 0);
            }
        }
    }
}

typedef struct wave {
    double phase, spacing, error;
} wave;

static double wave_at(const wave *curve, const field_point *point) {
    const double x = ((double)point->cell.lo[0] + 0.5) * curve->spacing;
    return cos(x + curve->phase) + (curve->phase == 0 ? 0 : x * x);
}

static void set_wave(void *curve, field_point *point) {
    point->value = point->cell.lo[0] < 0 ? 0 : wave_at(curve, point);
}

static void measure_wave(void *user, field_point *point) {
    wave *curve = user;
    curve->error = fmax(curve->error, fabs(point->value - wave_at(curve, point)));
}

/* Constant extrapolation is so only where the slope is zero. The solver's tests cover the reflections. */
static void ghost_cells_are_of_second_order(void) {
    const struct {
        int64_t kind;
        double phase, value;
    } walls[] = {{KILN_DIRICHLET, 1, cos(1)},
                 {KILN_NEUMANN, 1, sin(1)},
                 {KILN_EXTRAPOLATE_LINEAR, 1, 0},
                 {KILN_EXTRAPOLATE_CONSTANT, 0, 0}};
    const kiln_grid *grid = test_grid();
    const kiln_array *u =
        test_field(grid, &(kiln_mesh){.dimensions = 1, .domain = box_from(0, 0, 0, 4, 1, 1)}, KILN_F64, 1, 2);
    for (int32_t n = 0; n < COUNT_OF(walls); n++) {
        wave curves[] = {{walls[n].phase, 0.02, 0}, {walls[n].phase, 0.01, 0}};
        for (wave *curve = curves; curve < curves + 2; curve++) {
            visit_points(grid, u, set_wave, curve);
            REQUIRE_OK(kiln_field_fill(grid, u, &(kiln_boundary){{{walls[n].kind}}, {{walls[n].value}}},
                                       (double[]){curve->spacing, 0, 0}, NULL));
            visit_points(grid, u, measure_wave, curve);
        }
        CHECK_NEAR(log2(curves[0].error / curves[1].error), walls[n].kind == KILN_NEUMANN ? 3 : 2, 0.02);
    }
}

static void refuses_wrong_conditions_and_copies(void) {
    const kiln_grid *grid = test_grid();
    const kiln_mesh mesh = {.dimensions = 2, .domain = box_from(0, 0, 0, 8, 2, 1), .periodic = {true}};
    const kiln_mesh wider = {.dimensions = 2, .domain = box_from(0, 0, 0, 9, 2, 1)};
    const kiln_array *u = test_field(grid, &mesh, KILN_F64, 1, 1),
                     *deep = test_field(grid, &mesh, KILN_F64, 1, 3);
    const kiln_boundary sound = {{{0}, {KILN_DIRICHLET}}, {{0}}};
    kiln_array unmade;
    CHECK_FAILS(kiln_field_fill(grid, u, &(kiln_boundary){.kinds = {{0, KILN_NEUMANN}}}, NULL, NULL),
                KILN_INVALID, "the high side of i is a wall, but that axis wraps around");
    CHECK_FAILS(kiln_field_fill(grid, u, &(kiln_boundary){.kinds = {{0}, {KILN_PERIODIC}}}, NULL, NULL),
                KILN_INVALID, "the low side of j is periodic, but that axis does not wrap");
    CHECK_FAILS(kiln_field_fill(grid, u, &(kiln_boundary){.kinds = {{0}, {8}}}, NULL, NULL), KILN_INVALID,
                "unknown kind");
    CHECK_FAILS(kiln_field_fill(grid, u, &(kiln_boundary){.values = {{0}, {NAN}}}, NULL, NULL), KILN_INVALID,
                "not finite");
    CHECK_FAILS(kiln_field_fill(grid, u, &sound, (double[]){1, 0, 1}, NULL), KILN_INVALID, "spacing along j");
    CHECK_FAILS(kiln_field_fill(grid, deep, &sound, NULL, NULL), KILN_INVALID,
                "needs 3 cells along that axis, but the domain has 2");
    CHECK_FAILS(kiln_field_fill(grid, u, &sound, NULL, test_field(grid, &wider, KILN_F64, 1, 1)),
                KILN_INVALID, "wall_values");
    CHECK_FAILS(kiln_field_fill(grid, test_field(grid, &mesh, KILN_I32, 1, 1), &sound, NULL, NULL),
                KILN_UNSUPPORTED, "f32 or f64");
    CHECK_FAILS(kiln_field_copy(grid, u, test_field(grid, &wider, KILN_F64, 1, 1)), KILN_INVALID,
                "their domains");
    CHECK_FAILS(kiln_field_copy(grid, u, test_field(grid, &mesh, KILN_F64, 2, 1)), KILN_INVALID,
                "components");
    CHECK_FAILS(kiln_field_copy(grid, u, test_field(grid, &mesh, KILN_F32, 1, 1)), KILN_INVALID, "f32");
    CHECK_FAILS(
        kiln_field_copy(grid, u,
                        test_field_with(grid, &mesh, (kiln_field_options){KILN_F64, .components = 1}, 1)),
        KILN_INVALID, "centring");
    CHECK_FAILS(kiln_field_copy(grid, u, u), KILN_INVALID, "must not overlap");
    CHECK_FAILS(kiln_field_create_with(grid, &unmade, &mesh,
                                       &(kiln_field_options){KILN_F64, 1, .nodal = {[2] = true}}),
                KILN_INVALID, "past the mesh's 2 dimensions");
    CHECK_FAILS(kiln_field_create_with(grid, &unmade, &mesh,
                                       &(kiln_field_options){KILN_F64, 1, .owners = (int64_t[]){1}}),
                KILN_INVALID, "owner of a box must be from 0 to 0");
}

static void walls_compile_without_a_gpu(void) {
    const kiln_grid *grid = test_grid(), *preparing = preparing_grid(grid, 75);
    const kiln_array *u =
        test_field(grid, &(kiln_mesh){.dimensions = 2, .domain = box_from(0, 0, 0, 8, 8, 1)}, KILN_F32, 1, 1);
    kiln_plot plot = {.names = "u", .spacing = {1, 1}};
    if (!preparing)
        return;
    const path folder = path_join(test_folder().text, "plot");
    REQUIRE_OK(kiln_field_fill(preparing, u, &(kiln_boundary){.kinds = {{KILN_DIRICHLET}}}, NULL, NULL));
    REQUIRE_OK(kiln_plotfile_write(preparing, folder.text, u, &plot));
    REQUIRE_OK(kiln_plotfile_read(preparing, folder.text, u, &plot));
    CHECK(!file_exists(folder.text) && plot.spacing[0] == 1);
}

const test grid_boundaries_tests[] = {DEVICE_TEST(exchange_fills_faces_and_nodes),
                                      DEVICE_TEST(a_loop_visits_every_face_of_each_box),
                                      DEVICE_TEST(copies_where_both_have_boxes),
                                      DEVICE_TEST(a_plane_goes_on_through_the_walls),
                                      DEVICE_TEST(each_kind_gives_its_known_values),
                                      DEVICE_TEST(ghost_cells_are_of_second_order),
                                      DEVICE_TEST(refuses_wrong_conditions_and_copies),
                                      TEST(walls_compile_without_a_gpu),
                                      {0}};
