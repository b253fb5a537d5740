/* The solver, against manufactured solutions on the unit square and cube. */
#include "grid_support.h"

static const double pi = 3.141592653589793;

/* u is a product of cosines, which meet the conditions that take no values. */
typedef struct study {
    int32_t dimensions;
    int64_t kinds[3][2];
    bool varies;
    double a;
    int64_t lengths[3];
    int32_t axis;                  /* of the faces that are being set */
    double lowest, highest, total; /* of the error, and of u */
} study;

static bool is_flat(int64_t kind) {
    return kind == KILN_REFLECT_EVEN || kind == KILN_EXTRAPOLATE_CONSTANT;
}

static bool is_reflection(int64_t kind) {
    return is_flat(kind) || kind == KILN_REFLECT_ODD;
}

/* A derivative of u along one axis. */
static double derivative(const study *subject, const double *x, int32_t along, int32_t order) {
    double value = 1;
    for (int32_t axis = 0; axis < subject->dimensions; axis++) {
        const int64_t *kinds = subject->kinds[axis];
        const double phase = is_flat(kinds[0]) ? 0 : kinds[0] == KILN_REFLECT_ODD ? pi / 2 : 0.4 + axis;
        const double rate = kinds[0] == KILN_PERIODIC  ? 2 * pi
                            : !is_reflection(kinds[1]) ? 2.5
                            : kinds[0] == kinds[1]     ? pi
                                                       : pi / 2;
        const int32_t times = axis == along ? order : 0;
        value *= pow(rate, times) * cos(rate * x[axis] + phase + times * pi / 2);
    }
    return value;
}

/* With `order` 1, its derivative along any axis. alpha is the same function. */
static double beta_at(const study *subject, const double *x, int32_t order) {
    const double angle = 2 * pi * (x[0] + x[1] + (subject->dimensions == 3 ? x[2] : 0));
    return order ? subject->varies * pi * cos(angle) : 1 + subject->varies * sin(angle) / 2;
}

/* Gives the axis of the wall that the point lies beyond, and moves it onto that; or -1. */
static int32_t locate(const study *subject, const field_point *point, int32_t nodal_axis, double *x) {
    int32_t wall = -1;
    for (int32_t axis = 0; axis < 3; axis++) {
        x[axis] =
            ((double)point->cell.lo[axis] + (axis == nodal_axis ? 0 : 0.5)) / (double)subject->lengths[axis];
        wall = x[axis] < 0 || x[axis] > 1 ? axis : wall;
        x[axis] = fmin(fmax(x[axis], 0), 1);
    }
    return wall;
}

static void set_zero(void *subject, field_point *point) {
    (void)subject;
    point->value = 0;
}

static void set_coefficient(void *subject, field_point *point) {
    double x[3];
    locate(subject, point, ((study *)subject)->axis, x);
    point->value = beta_at(subject, x, 0);
}

static void set_f(void *user, field_point *point) {
    const study *subject = user;
    double x[3];
    locate(subject, point, -1, x);
    point->value = subject->a * beta_at(subject, x, 0) * derivative(subject, x, 0, 0);
    for (int32_t axis = 0; axis < subject->dimensions; axis++)
        point->value -= 0.7 * (beta_at(subject, x, 0) * derivative(subject, x, axis, 2) +
                               beta_at(subject, x, 1) * derivative(subject, x, axis, 1));
}

/* Less 1, which is each wall's own value. What the solver should not read is NaN. */
static void set_wall_values(void *user, field_point *point) {
    const study *subject = user;
    double x[3];
    const int32_t axis = locate(subject, point, -1, x), side = axis >= 0 && x[axis] > 0;
    const int64_t kind = axis < 0 ? KILN_UNSET : subject->kinds[axis][side];
    point->value = kind == KILN_DIRICHLET ? derivative(subject, x, axis, 0) - 1
                   : kind == KILN_NEUMANN ? (2 * side - 1) * derivative(subject, x, axis, 1) - 1
                                          : NAN;
}

static void measure(void *user, field_point *point) {
    study *subject = user;
    double x[3];
    locate(subject, point, -1, x);
    const double error = isnan(point->value) ? INFINITY : point->value - derivative(subject, x, 0, 0);
    subject->lowest = fmin(subject->lowest, error);
    subject->highest = fmax(subject->highest, error);
    subject->total += point->value;
}

typedef struct posed {
    kiln_solver solver;
    const kiln_array *u, *f;
} posed;

static const kiln_array *field_for(const kiln_grid *grid, study *subject, uint64_t *seed, kiln_dtype dtype,
                                   int32_t axis, point_visitor set) {
    kiln_mesh mesh = {.dimensions = subject->dimensions,
                      .domain =
                          box_from(0, 0, 0, subject->lengths[0], subject->lengths[1], subject->lengths[2])};
    for (int32_t n = 0; n < 3; n++)
        mesh.periodic[n] = subject->kinds[n][0] == KILN_PERIODIC;
    mesh = draw_boxes(seed, mesh, false);
    const kiln_array *field =
        test_field_with(grid, &mesh, (kiln_field_options){dtype, 1, .ghosts = set == set_wall_values},
                        axis < 0 ? 0 : 1 << axis);
    subject->axis = axis;
    visit_points(grid, field, set, subject);
    return field;
}

/* Each field has boxes of its own. */
static posed pose(const kiln_grid *grid, study *subject, uint64_t seed, kiln_dtype dtype) {
    posed made = {{.a = subject->a, .b = 0.7, .tolerance = dtype == KILN_F64 ? 1e-9 : 0},
                  field_for(grid, subject, &seed, dtype, -1, set_zero),
                  NULL};
    made.f = field_for(grid, subject, &seed, dtype, -1, set_f);
    made.solver.wall_values = field_for(grid, subject, &seed, dtype, -1, set_wall_values);
    made.solver.alpha = subject->varies ? field_for(grid, subject, &seed, dtype, -1, set_coefficient) : NULL;
    for (int32_t axis = 0; axis < subject->dimensions; axis++) {
        made.solver.spacing[axis] = 1.0 / (double)subject->lengths[axis];
        made.solver.beta[axis] =
            subject->varies ? field_for(grid, subject, &seed, dtype, axis, set_coefficient) : NULL;
        made.solver.boundary.values[axis][0] = made.solver.boundary.values[axis][1] = 1;
    }
    memcpy(made.solver.boundary.kinds, subject->kinds, sizeof subject->kinds);
    return made;
}

static kiln_status solve(const kiln_grid *grid, posed *problem) {
    const kiln_status status = kiln_solve(grid, &problem->solver, problem->u, problem->f);
    kiln_solver_release(grid, &problem->solver);
    return status;
}

static double error_of(const kiln_grid *grid, study *subject, const kiln_array *u) {
    bool is_singular = subject->a == 0;
    for (int32_t n = 0; n < 6; n++)
        is_singular &= subject->kinds[n / 2][n % 2] != KILN_DIRICHLET &&
                       subject->kinds[n / 2][n % 2] != KILN_REFLECT_ODD;
    subject->lowest = INFINITY;
    subject->highest = -INFINITY;
    subject->total = 0;
    visit_points(grid, u, measure, subject);
    if (is_singular)
        CHECK_NEAR(subject->total / (double)kiln_box_cells(u->box), 0, u->dtype == KILN_F64 ? 1e-15 : 1e-6);
    return is_singular ? (subject->highest - subject->lowest) / 2 : fmax(subject->highest, -subject->lowest);
}

/* Neither size of an axis is a power of two, and the cells are not cubes. */
static void check_second_order(const kiln_grid *grid, study subject, kiln_dtype dtype, int32_t number) {
    double errors[2];
    for (int32_t fine = 0; fine < 2; fine++) {
        for (int32_t axis = 0; axis < 3; axis++)
            subject.lengths[axis] = axis < subject.dimensions
                                        ? (subject.dimensions == 2 ? 21 + 14 * axis : 11 + 2 * axis) << fine
                                        : 1;
        posed problem = pose(grid, &subject, (uint64_t)number + (uint64_t)fine, dtype);
        REQUIRE_OK(solve(grid, &problem));
        errors[fine] = error_of(grid, &subject, problem.u);
        if (problem.solver.iterations > 12 ||
            !(problem.solver.residual <= (dtype == KILN_F64 ? 1e-9 : 1e-3) * problem.solver.first_residual))
            FAIL_TEST("study %d took %d iterations to a residual of %g", number, problem.solver.iterations,
                      problem.solver.residual);
    }
    if (!(fabs(log2(errors[0] / errors[1]) - 2) < 0.15))
        FAIL_TEST("study %d in %d dimensions has the errors %g and %g", number, subject.dimensions, errors[0],
                  errors[1]);
}

#define BOTH(kind)                                                                                           \
    { kind, kind }
#define EVERYWHERE(kind)                                                                                     \
    { BOTH(kind), BOTH(kind), BOTH(kind) }
static const study mixed = {
    .kinds = {{KILN_DIRICHLET, KILN_NEUMANN}, BOTH(KILN_PERIODIC), {KILN_REFLECT_ODD, KILN_REFLECT_EVEN}},
    .varies = true,
    .a = 3};

/* The emulator takes the mixed study in two dimensions, and leaves three to tests/cli/test_grid_mpi.py. */
static void every_boundary_is_of_second_order(void) {
    const study studies[] = {mixed,
                             {.kinds = EVERYWHERE(KILN_DIRICHLET)},
                             {.kinds = EVERYWHERE(KILN_NEUMANN)},
                             {.kinds = EVERYWHERE(KILN_PERIODIC)},
                             {.kinds = EVERYWHERE(KILN_REFLECT_EVEN), .a = 2},
                             {.kinds = EVERYWHERE(KILN_REFLECT_ODD)},
                             {.kinds = EVERYWHERE(KILN_EXTRAPOLATE_CONSTANT)},
                             {.kinds = EVERYWHERE(KILN_DIRICHLET), .varies = true},
                             {.kinds = EVERYWHERE(KILN_NEUMANN), .varies = true},
                             {.kinds = EVERYWHERE(KILN_PERIODIC), .varies = true, .a = 40}};
    const kiln_grid *grid = test_grid();
    for (int32_t n = 0; n < (is_emulated() ? 1 : 4 * COUNT_OF(studies)); n++) {
        study subject = studies[n / 4];
        subject.dimensions = 2 + n % 2;
        subject.kinds[2][0] *= n % 2;
        subject.kinds[2][1] *= n % 2;
        check_second_order(grid, subject, n / 2 % 2 ? KILN_F32 : KILN_F64, n);
    }
}

static study small_study(void) {
    study subject = mixed;
    subject.dimensions = 2;
    memcpy(subject.lengths, (int64_t[]){13, 8, 1}, sizeof subject.lengths);
    return subject;
}

/* Each cell of the domain, once. */
static const double *gathered(const kiln_grid *grid, const kiln_array *field) {
    const kiln_array *whole =
        test_field(grid, &(kiln_mesh){.dimensions = 2, .domain = field->box}, field->dtype, 1, 0);
    const kiln_array part = kiln_field_part(grid, whole, 0);
    REQUIRE_OK(kiln_field_copy(grid, whole, field));
    return view_values(grid, &part);
}

static void boxes_change_no_bit(void) {
    const kiln_grid *grid = test_grid();
    study subject = small_study();
    posed one = pose(grid, &subject, 1, KILN_F64), other = pose(grid, &subject, 2, KILN_F64);
    REQUIRE(one.u->count != other.u->count);
    REQUIRE_OK(solve(grid, &one));
    REQUIRE_OK(solve(grid, &other));
    const double *ours = gathered(grid, one.u), *theirs = gathered(grid, other.u);
    for (int64_t n = 0; n < kiln_box_cells(one.u->box); n++)
        CHECK_NEAR(ours[n], theirs[n], 0);
    /* The tolerance refers to a guess of zero, so a solution is left as it is. */
    REQUIRE_OK(solve(grid, &one));
    CHECK(one.solver.iterations == 0 && one.solver.residual == other.solver.residual);
}

static void set_by_cell(void *unused, field_point *point) {
    (void)unused;
    point->value = (double)(point->cell.lo[0] * point->cell.lo[0] - point->cell.lo[1]);
}

static void a_view_stands_for_u_wherever_the_domain_starts(void) {
    const kiln_grid *grid = test_grid();
    const kiln_mesh mesh = {.dimensions = 2, .domain = box_from(-5, 7, 0, 13, 8, 1)};
    const kiln_mesh moved = {.dimensions = 2, .domain = box_from(-4, 7, 0, 13, 8, 1)};
    posed field = {{.b = 1,
                    .spacing = {1, 1},
                    .boundary.kinds = {{KILN_DIRICHLET, KILN_NEUMANN}, {KILN_DIRICHLET, KILN_DIRICHLET}},
                    .tolerance = 1e-9},
                   test_field(grid, &mesh, KILN_F64, 1, 0),
                   test_field(grid, &mesh, KILN_F64, 1, 0)};
    posed view = {field.solver, test_view(grid, KILN_F64, mesh.domain, 1, NULL), field.f};
    visit_points(grid, field.u, set_zero, NULL);
    visit_points(grid, field.f, set_by_cell, NULL);
    REQUIRE_OK(solve(grid, &field));
    REQUIRE_OK(solve(grid, &view));
    const double *wanted = gathered(grid, field.u), *got = view_values(grid, view.u);
    for (int64_t n = 0; n < kiln_box_cells(mesh.domain); n++)
        CHECK_NEAR(got[n], wanted[n], 0);
    view.solver.alpha = test_field(grid, &moved, KILN_F64, 1, 0);
    CHECK_FAILS(solve(grid, &view), KILN_INVALID, "alpha must have the domain of u");
}

static void multiply(void *factor, field_point *point) {
    point->value *= *(double *)factor;
}

/* The V-cycle is in fp32, whose range these would leave. */
static void any_units_give_the_same_solution(void) {
    const kiln_grid *grid = test_grid();
    study subject = small_study();
    posed usual = pose(grid, &subject, 1, KILN_F64);
    REQUIRE_OK(solve(grid, &usual));
    const double *expected = gathered(grid, usual.u);
    for (int32_t n = 0; n < 2; n++) {
        posed scaled = pose(grid, &subject, 1, KILN_F64);
        double of_u = n ? 1e-90 : 1e70, of_coefficients = n ? 1e55 : 1e-60, of_f = -of_u * of_coefficients;
        const kiln_array *coefficients[] = {scaled.solver.alpha, scaled.solver.beta[0],
                                            scaled.solver.beta[1]};
        for (int32_t which = 0; which < 3; which++)
            visit_points(grid, coefficients[which], multiply, &of_coefficients);
        visit_points(grid, scaled.solver.wall_values, multiply, &of_u);
        visit_points(grid, scaled.f, multiply, &of_f);
        scaled.solver.a = -scaled.solver.a;
        scaled.solver.b = -scaled.solver.b;
        scaled.solver.boundary.values[0][0] = scaled.solver.boundary.values[0][1] = of_u;
        REQUIRE_OK(solve(grid, &scaled));
        CHECK(scaled.solver.iterations == usual.solver.iterations);
        const double *got = gathered(grid, scaled.u);
        for (int64_t cell = 0; cell < kiln_box_cells(usual.u->box); cell++)
            CHECK_NEAR(got[cell] / of_u, expected[cell], 1e-8);
    }
}

/* Down to a single cell, and as arrays rather than fields. With these walls and f = 0, u = 1 + 2 x exactly.
 */
static void any_shape_converges(void) {
    static const int64_t shapes[][3] = {{1, 1, 1},   {1, 3, 2},  {2, 1, 3},
                                        {129, 3, 1}, {3, 2, 67}, {17, 33, 5}};
    const kiln_grid *grid = test_grid();
    for (int32_t n = 0; n < (is_emulated() ? 3 : COUNT_OF(shapes)); n++) {
        const kiln_box box = box_from(4, -2, 0, shapes[n][0], shapes[n][1], shapes[n][2]);
        posed problem = {
            {.b = 1,
             .spacing = {0.5, 0.01, 3},
             .boundary = {{{KILN_DIRICHLET, KILN_NEUMANN}, BOTH(KILN_PERIODIC), BOTH(KILN_NEUMANN)},
                          {{1, 2}}}},
            test_view(grid, KILN_F64, box, 1, NULL),
            test_view(grid, KILN_F64, box, 1, NULL)};
        REQUIRE_OK(solve(grid, &problem));
        if (problem.solver.iterations > 30)
            FAIL_TEST("shape %d took %d iterations", n, problem.solver.iterations);
        const double *u = view_values(grid, problem.u);
        for (int64_t cell = 0; cell < kiln_box_cells(box); cell++)
            CHECK_NEAR(u[cell], 1.5 + (double)(cell % shapes[n][0]), 1e-12);
    }
}

static void set_layers(void *subject, field_point *point) {
    (void)subject;
    point->value = point->cell.lo[0] / 7 % 2 ? 1e5 : 1;
}

/* Across layers, the same flux passes every face. */
static void beta_may_jump(void) {
    const kiln_grid *grid = test_grid();
    study subject = {2, {BOTH(KILN_DIRICHLET), BOTH(KILN_NEUMANN)}, .lengths = {40, 24, 1}};
    uint64_t seed = 5;
    posed problem = {
        {.b = 1, .spacing = {1, 1}, .boundary = {{BOTH(KILN_DIRICHLET), BOTH(KILN_NEUMANN)}, {{0, 1}}}},
        field_for(grid, &subject, &seed, KILN_F64, -1, set_zero),
        field_for(grid, &subject, &seed, KILN_F64, -1, set_zero)};
    double resistance[41];
    for (int32_t axis = 0; axis < 2; axis++)
        problem.solver.beta[axis] = field_for(grid, &subject, &seed, KILN_F64, axis, set_layers);
    for (int32_t face = 0; face <= 40; face++)
        resistance[face] =
            (face ? resistance[face - 1] : 0) + (face % 40 ? 1 : 0.5) / (face / 7 % 2 ? 1e5 : 1);
    REQUIRE_OK(solve(grid, &problem));
    const double *u = gathered(grid, problem.u);
    for (int32_t cell = 0; cell < 40 * 24; cell++)
        CHECK_NEAR(u[cell], resistance[cell % 40] / resistance[40], 1e-10);
}

static void set_one_cell(void *value, field_point *point) {
    point->value = point->cell.lo[0] == 3 && point->cell.lo[1] == 2 ? *(double *)value : point->value;
}

static void a_failure_is_an_error_and_leaves_u(void) {
    const kiln_grid *grid = test_grid();
    study subject = small_study();
    posed problem = pose(grid, &subject, 1, KILN_F64);
    problem.solver.max_iterations = 2;
    CHECK_FAILS(solve(grid, &problem), KILN_FAILED, "did not converge: after 2 iterations");
    CHECK(problem.solver.iterations == 2 && problem.solver.residual > 1e-9 * problem.solver.first_residual);
    problem.solver.max_iterations = 0;
    problem.solver.tolerance = 1e-20;
    CHECK_FAILS(solve(grid, &problem), KILN_FAILED, "Rounding allows no less");
    CHECK(problem.solver.iterations < 40);
    visit_points(grid, problem.f, set_one_cell, &(double){NAN});
    CHECK_FAILS(solve(grid, &problem), KILN_INVALID, "the first residual is not finite");
    visit_points(grid, problem.solver.beta[1], set_one_cell, &(double){-2});
    CHECK_FAILS(solve(grid, &problem), KILN_INVALID, "beta_j must be finite and not negative, but holds -2");
    visit_points(grid, problem.solver.alpha, set_one_cell, &(double){INFINITY});
    CHECK_FAILS(solve(grid, &problem), KILN_INVALID, "alpha must be finite");
    const double *u = gathered(grid, problem.u);
    for (int64_t n = 0; n < kiln_box_cells(problem.u->box); n++)
        CHECK_NEAR(u[n], 0, 0);
}

#define CHECK_CHANGE_REFUSED(change, why)                                                                    \
    (problem = sound, change, CHECK_FAILS(solve(grid, &problem), KILN_INVALID, why))

static void refuses_wrong_problems(void) {
    const kiln_grid *grid = test_grid();
    study subject = small_study();
    const posed sound = pose(grid, &subject, 1, KILN_F64);
    const kiln_box half = box_from(0, 0, 0, 6, 8, 1);
    const kiln_mesh whole = {.dimensions = 2, .domain = sound.u->box},
                    holed = {2, sound.u->box, {0}, &half, 1};
    posed problem;
    CHECK_CHANGE_REFUSED(problem.solver.a = -1, "not of opposite signs");
    CHECK_CHANGE_REFUSED(problem.solver.b = NAN, "must be finite");
    CHECK_CHANGE_REFUSED(problem.solver.spacing[1] = 0, "spacing along j");
    CHECK_CHANGE_REFUSED(problem.solver.tolerance = -1, "tolerances must be zero or more");
    CHECK_CHANGE_REFUSED(problem.solver.max_iterations = -1, "max_iterations");
    CHECK_CHANGE_REFUSED(problem.solver.boundary.kinds[0][1] = KILN_UNSET,
                         "the high side of i has no condition");
    CHECK_CHANGE_REFUSED(problem.solver.boundary.kinds[0][0] = KILN_EXTRAPOLATE_LINEAR, "is extrapolated");
    CHECK_CHANGE_REFUSED(problem.solver.boundary.kinds[1][0] = KILN_DIRICHLET, "wraps around");
    CHECK_CHANGE_REFUSED(problem.solver.beta[1] = NULL, "each of the 2 axes");
    CHECK_CHANGE_REFUSED(problem.solver.beta[1] = sound.solver.beta[0],
                         "beta_j must have its values on the faces");
    CHECK_CHANGE_REFUSED(problem.solver.wall_values = sound.f, "wall_values must have ghost cells");
    CHECK_CHANGE_REFUSED(problem.f = test_field(grid, &holed, KILN_F64, 1, 0),
                         "f must have boxes that cover");
    CHECK_CHANGE_REFUSED(problem.f = test_field(grid, &whole, KILN_F64, 2, 0), "f must have one component");
    CHECK_CHANGE_REFUSED(problem.f = test_field(grid, &whole, KILN_F32, 1, 0), "f32");
    CHECK_CHANGE_REFUSED(problem.f = test_view(grid, KILN_F64, half, 1, NULL),
                         "f has 6 elements along i, but needs 13");
    CHECK_CHANGE_REFUSED(problem.f = NULL, "f has no data");
    const kiln_array part = kiln_field_part(grid, sound.u, 0);
    CHECK_CHANGE_REFUSED(problem.f = &part, "must not overlap");
}

static void count_spills(void *total, const kiln_field *fields, int32_t count) {
    const kiln_value spilled = kiln_field_named(fields, count, "spill_bytes");
    ((int64_t *)total)[0] += spilled.kind != KILN_NONE;
    ((int64_t *)total)[1] += spilled.as.integer;
}

static void varying_coefficients_compile_without_spills(void) {
    const kiln_grid *grid = test_grid(), *preparing = preparing_grid(grid, 120);
    study subject = mixed;
    int64_t totals[2] = {0};
    if (!preparing)
        return;
    subject.dimensions = 3;
    subject.lengths[0] = subject.lengths[1] = subject.lengths[2] = 2;
    posed problem = pose(grid, &subject, 1, KILN_F64);
    kiln_grid traced = *preparing;
    traced.frame.trace = count_spills;
    traced.frame.tracer = totals;
    REQUIRE_OK(solve(&traced, &problem));
    CHECK(totals[0] > 10 && totals[1] == 0);
}

const test grid_solver_tests[] = {DEVICE_TEST(every_boundary_is_of_second_order),
                                  DEVICE_TEST(boxes_change_no_bit),
                                  TEST(a_view_stands_for_u_wherever_the_domain_starts),
                                  DEVICE_TEST(any_units_give_the_same_solution),
                                  DEVICE_TEST(any_shape_converges),
                                  DEVICE_TEST(beta_may_jump),
                                  DEVICE_TEST(a_failure_is_an_error_and_leaves_u),
                                  DEVICE_TEST(refuses_wrong_problems),
                                  TEST(varying_coefficients_compile_without_spills),
                                  {0}};
