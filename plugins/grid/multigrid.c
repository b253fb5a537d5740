#include "multigrid.h"

#include "transfer.h"

step_arguments arguments_at(const multigrid *solver, const level *at) {
    return (step_arguments){.level = at->view,
                            .problem = solver->grids.view,
                            .totals = solver->grids.totals,
                            .dimensions = (int32_t)solver->posed->is.dimensions};
}

/* Between a level and its copy on rank 0. */
static kiln_status copy_level(const multigrid *solver, const level *to, const level *from, int64_t first,
                              int64_t count, reach filled) {
    const field target = components_of(to, first, count), source = components_of(from, first, count);
    return copy_field(solver->call, solver->posed->ranks, &target, &source, filled);
}

/* ---- The operator ---- */

static float *coefficient_in(const level *at, int32_t operand) {
    return operand == ALPHA ? at->view.alpha : at->view.beta[operand - BETA];
}

static kiln_box points_in(const level *at, int32_t operand) {
    return is_empty(at->box) ? at->box : points_of(&(field_mesh){.nodal = nodal_axes_of(operand)}, at->box);
}

/* Gives the largest element of the problem's coefficient. */
static kiln_status load_coefficient(const multigrid *solver, int32_t operand, double scale, double *largest) {
    const level *finest = solver->grids.levels;
    kiln_communicator *ranks = solver->posed->ranks;
    step_arguments all = arguments_at(solver, finest);
    totals found;
    all.coefficient = operand == ALPHA ? all.problem.alpha : all.problem.beta[operand - BETA];
    all.target = coefficient_in(finest, operand);
    all.scale = scale;
    KILN_TRY(run_totalled_step(solver->call, ranks, STEP_load_coefficient, points_in(finest, operand), &all,
                               &found));
    *largest = found.maxima[MAX_VALUE];
    if (isfinite(*largest) && found.maxima[MAX_NEGATIVE] == 0)
        return KILN_OK;
    return failed_together(ranks, kiln_fail(solver->call, KILN_INVALID,
                                            "%s must be finite and not negative, but holds %g",
                                            operand_names[operand],
                                            isfinite(*largest) ? -found.maxima[MAX_NEGATIVE] : *largest));
}

static kiln_status coarsen_coefficients(const multigrid *solver, const level *fine) {
    const level *coarse = fine + 1;
    step_arguments all = arguments_at(solver, coarse);
    all.other = fine->view;
    all.halved = fine->halved;
    if (!fine->halved)
        return copy_level(solver, coarse, fine, LEVEL_COEFFICIENTS, solver->grids.coefficient_count,
                          VALID_AND_WALLS);
    for (int32_t operand = ALPHA; operand < WALL_VALUES; operand++) {
        all.normal = operand - BETA;
        all.coefficient.data = coefficient_in(fine, operand);
        all.target = coefficient_in(coarse, operand);
        if (solver->posed->is.given[operand])
            KILN_TRY(run_step(solver->call, STEP_coarsen_coefficient, points_in(coarse, operand), &all));
    }
    return KILN_OK;
}

/* `conductance` is that between two of the problem's cells. Each is one over a distance between centres. */
static level_axis axis_of(const problem_settings *is, const level *at, int32_t axis, double conductance) {
    const int64_t cells = at->lengths[axis], *kinds = is->boundary.kinds[axis];
    const double width = (double)at->widths[axis],
                 last_width = (double)is->lengths[axis] / width - (double)(cells - 1);
    const double inner = conductance / width / width, last = 2 * inner / (1 + last_width);
    level_axis made = {(int32_t)cells, (float)last_width, (float)inner, (float)last, {0, 0}};
    for (int32_t side = 0; side < 2; side++) {
        if (fixes_value(kinds[side]))
            made.ends[side] = (float)(2 * inner / (side || cells == 1 ? last_width : 1));
        else if (kinds[side] == KILN_PERIODIC && cells > 1)
            made.ends[side] = (float)last;
    }
    return made;
}

static void set_problem_view(const problem_settings *is, problem_view *view) {
    view->a = is->a;
    for (int32_t n = 0; n < 2 * is->dimensions; n++) {
        const double spacing = is->spacing[n / 2], conductance = is->b / spacing / spacing;
        const int64_t kind = is->boundary.kinds[n / 2][n % 2];
        view->conductances[n / 2] = conductance;
        view->walls[n / 2][n % 2] = (problem_wall){fixes_value(kind) ? 2 * conductance : 0,
                                                   kind == KILN_DIRICHLET ? 2 * conductance
                                                   : kind == KILN_NEUMANN ? spacing * conductance
                                                                          : 0,
                                                   is->boundary.values[n / 2][n % 2], kind == KILN_PERIODIC};
    }
}

kiln_status set_operator(multigrid *solver) {
    const problem_settings *is = &solver->posed->is;
    hierarchy *grids = &solver->grids;
    double terms[4] = {
        is->a}; /* the largest of each in A: that of alpha, and those of beta along each axis */
    set_problem_view(is, &grids->view);
    memcpy(terms + 1, grids->view.conductances, sizeof grids->view.conductances);
    solver->norm = 0;
    for (int32_t operand = ALPHA; operand < WALL_VALUES; operand++) {
        double largest = 1;
        if (is->given[operand]) {
            KILN_TRY(load_coefficient(solver, operand, 0, &largest));
            KILN_TRY(load_coefficient(solver, operand, largest > 0 ? 1 / largest : 0, &largest));
        }
        terms[operand - ALPHA] *= largest;
        solver->norm =
            fabs(terms[operand - ALPHA]) > fabs(solver->norm) ? terms[operand - ALPHA] : solver->norm;
    }
    solver->norm = solver->norm != 0 ? solver->norm : 1;
    solver->is_singular = terms[0] == 0;
    for (int32_t n = 0; n < 2 * is->dimensions; n++)
        solver->is_singular &= !fixes_value(is->boundary.kinds[n / 2][n % 2]);
    for (level *at = grids->levels; at < grids->levels + grids->level_count; at++) {
        const bool is_one_cell = at->lengths[0] * at->lengths[1] * at->lengths[2] == 1;
        at->view.mass = (float)(terms[0] / solver->norm);
        at->view.over_relaxation = is_one_cell ? 1 : 1.1f;
        for (int32_t axis = 0; axis < 3; axis++)
            at->view.axes[axis] = axis_of(is, at, axis, terms[1 + axis] / solver->norm);
        if (at > grids->levels && grids->coefficient_count)
            KILN_TRY(coarsen_coefficients(solver, at - 1));
    }
    return KILN_OK;
}

/* ---- The cycle ---- */

static kiln_status exchange_e(const multigrid *solver, const level *at) {
    const field e = components_of(at, LEVEL_E, 1);
    return exchange_ghosts(solver->call, solver->posed->ranks, &e);
}

/* Half-sweeps of alternating colours, from black on. */
static kiln_status smooth(const multigrid *solver, const level *at, int32_t half_sweeps) {
    step_arguments all = arguments_at(solver, at);
    all.target = at->view.e;
    for (int32_t half = 1; half <= half_sweeps; half++) {
        all.colour = half % 2;
        KILN_TRY(exchange_e(solver, at));
        KILN_TRY(run_step(solver->call, STEP_relax, at->box, &all));
    }
    return KILN_OK;
}

/* Restricts from a level to the next, or prolongs back. */
static kiln_status change_level(const multigrid *solver, const level *to, const level *from) {
    const bool restricts = to > from;
    step_arguments all = arguments_at(solver, to);
    all.other = from->view;
    all.target = restricts ? to->view.r : to->view.e;
    all.halved = restricts ? from->halved : to->halved;
    return run_step(solver->call, restricts ? STEP_restrict_residual : STEP_prolong, to->box, &all);
}

static kiln_status cycle_on_small_levels(const multigrid *solver) {
    const hierarchy *grids = &solver->grids;
    small_levels all = {.periodic = (int32_t)solver->posed->is.periodic};
    for (const level *at = &grids->levels[grids->first_small]; at < grids->levels + grids->level_count; at++)
        all.levels[all.count++] = (small_level){at->view,
                                                divisor_of(divide_up(at->lengths[0], 2)),
                                                {divisor_of(at->lengths[0]), divisor_of(at->lengths[1])},
                                                at->halved};
    return run_small_levels(solver->call, (int32_t)solver->posed->is.dimensions, &all);
}

/* The way up mirrors the way down, so the cycle is symmetric, as conjugate gradients want where beta jumps.
 */
static kiln_status cycle_from(const multigrid *solver, int32_t number) {
    const level *fine = &solver->grids.levels[number], *coarse = fine + 1;
    const int32_t half_sweeps = 2 * (number ? COARSE_SWEEPS : FINE_SWEEPS);
    if (number + 1 == solver->grids.level_count)
        return KILN_OK;
    if (number == solver->grids.first_small)
        return cycle_on_small_levels(solver);
    if (!fine->halved) {
        KILN_TRY(copy_level(solver, coarse, fine, LEVEL_E, 2, VALID_POINTS)); /* with r */
        KILN_TRY(cycle_from(solver, number + 1));
        return copy_level(solver, fine, coarse, LEVEL_E, 1, VALID_POINTS);
    }
    KILN_TRY(smooth(solver, fine, half_sweeps - 1));
    KILN_TRY(exchange_e(solver, fine));
    KILN_TRY(change_level(solver, coarse, fine));
    KILN_TRY(cycle_from(solver, number + 1));
    KILN_TRY(change_level(solver, fine, coarse));
    return smooth(solver, fine, half_sweeps);
}

kiln_status run_v_cycle(const multigrid *solver) {
    KILN_TRY(cycle_from(solver, 0));
    return exchange_e(solver, solver->grids.levels);
}
