#include "multigrid.h"

#include "transfer.h"

#include <stdlib.h>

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
        at->view.mass = (float)(terms[0] / solver->norm);
        for (int32_t axis = 0; axis < 3; axis++)
            at->view.axes[axis] = axis_of(is, at, axis, terms[1 + axis] / solver->norm);
        if (at > grids->levels && grids->coefficient_count)
            KILN_TRY(coarsen_coefficients(solver, at - 1));
    }
    return KILN_OK;
}

/* ---- The cycle ---- */

/* Before the coarse correction, and again after it. More on the coarse levels cost little, and keep the rate
 * of convergence from falling with their number. */
enum { FINE_SWEEPS = 2, COARSE_SWEEPS = 3 };
static const float over_relaxation = 1.1f;
_Static_assert(8 * COARSE_SWEEPS + 2 <= MAX_STEPS_OF_A_LEVEL, "each half-sweep may come with an exchange");

/* With a list, a cycle adds its steps to that rather than run them. */
typedef struct cycle {
    const multigrid *solver;
    listed_step *list;
    int32_t count;
} cycle;

static kiln_status issue(cycle *run, int32_t step, const level *at, step_arguments *all) {
    if (!run->list)
        return run_step(run->solver->call, step, at->box, all);
    run->list[run->count++] = listed(step, at->box, all);
    return KILN_OK;
}

static kiln_status exchange_e(cycle *run, const level *at) {
    const problem *posed = run->solver->posed;
    const field e = components_of(at, LEVEL_E, 1);
    if (!run->list)
        return exchange_ghosts(run->solver->call, posed->ranks, &e);
    step_arguments all = arguments_at(run->solver, at);
    return posed->is.periodic ? issue(run, STEP_wrap_around, at, &all) : KILN_OK;
}

/* Half-sweeps of alternating colours, from black on. */
static kiln_status smooth(cycle *run, const level *at, step_arguments *all, int32_t half_sweeps) {
    for (int32_t half = 1; half <= half_sweeps; half++) {
        all->colour = half % 2;
        KILN_TRY(exchange_e(run, at));
        KILN_TRY(issue(run, STEP_relax, at, all));
    }
    return KILN_OK;
}

static kiln_status restrict_to_next(cycle *run, const level *fine) {
    step_arguments all = arguments_at(run->solver, fine + 1);
    all.other = fine->view;
    all.target = all.level.r;
    all.halved = fine->halved;
    all.weights[0] = 1;
    for (int32_t axis = 0; axis < 3; axis++)
        all.weights[0] *= has_axis(fine->halved, axis) ? 0.5f : 1;
    KILN_TRY(exchange_e(run, fine));
    return issue(run, STEP_restrict_residual, fine + 1, &all);
}

/* The way up mirrors the way down, so the cycle is symmetric, as conjugate gradients want where beta jumps.
 */
static kiln_status cycle_from(cycle *run, int32_t number) {
    const multigrid *solver = run->solver;
    const level *fine = &solver->grids.levels[number], *coarse = fine + 1;
    const bool is_last = number + 1 == solver->grids.level_count;
    const int32_t half_sweeps = 2 * (number ? COARSE_SWEEPS : FINE_SWEEPS);
    step_arguments all = arguments_at(solver, fine);
    if (number == solver->grids.first_small && !run->list)
        return run_listed_steps(solver->call, solver->small_steps, &all);
    if (!fine->halved && !is_last) {
        KILN_TRY(copy_level(solver, coarse, fine, LEVEL_R, 1, VALID_POINTS));
        KILN_TRY(cycle_from(run, number + 1));
        return copy_level(solver, fine, coarse, LEVEL_E, 1, VALID_POINTS);
    }
    all.target = fine->view.e;
    all.weights[0] = is_last ? 1 : over_relaxation;
    KILN_TRY(issue(run, STEP_start_relaxing, fine, &all));
    if (is_last)
        return KILN_OK;
    KILN_TRY(smooth(run, fine, &all, half_sweeps - 1));
    KILN_TRY(restrict_to_next(run, fine));
    KILN_TRY(cycle_from(run, number + 1));
    all.other = coarse->view;
    all.halved = fine->halved;
    KILN_TRY(issue(run, STEP_prolong, fine, &all));
    return smooth(run, fine, &all, half_sweeps);
}

kiln_status prepare_v_cycle(multigrid *solver) {
    const hierarchy *grids = &solver->grids;
    const size_t levels = (size_t)(grids->level_count - grids->first_small);
    if (!levels)
        return KILN_OK;
    cycle run = {solver, malloc(levels * MAX_STEPS_OF_A_LEVEL * sizeof *run.list), 0};
    kiln_status status = run.list ? cycle_from(&run, grids->first_small) : out_of_memory(solver->call);
    if (status == KILN_OK)
        status = copy_and_wait(solver->call, grids->list, run.list, (uint64_t)run.count * sizeof *run.list);
    solver->small_steps = (list_arguments){grids->list, run.count};
    free(run.list);
    return status;
}

kiln_status run_v_cycle(const multigrid *solver) {
    cycle run = {solver, NULL, 0};
    KILN_TRY(cycle_from(&run, 0));
    return exchange_e(&run, solver->grids.levels);
}
