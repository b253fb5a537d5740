/* grid.solve: flexible conjugate gradients, with a V-cycle in fp32 as the preconditioner.
 *
 * Each iteration takes the true residual in the problem's precision, so fp32 limits only how fast it
 * converges. */
#include "multigrid.h"
#include "transfer.h"

#include <kiln/elements.h>

/* The iterations without a new minimum after which a small residual or step counts as stuck. Conjugate
 * gradients shrink neither in every iteration. */
enum { PATIENCE = 5 };

typedef struct minimum {
    double value;
    int64_t iteration;
} minimum;

typedef struct iteration {
    multigrid *solver;
    int64_t count;
    double residual, first_residual;
    double fall;           /* the last residual over the one before it, or 0 */
    double floor;          /* the most that rounding u and f can leave in the residual */
    double scale;          /* r holds the residual times this */
    double mean_f, mean_u; /* of a singular problem, which is solved without them */
    double energy;         /* p A p */
    minimum step;          /* of the largest change of u in an iteration */
    double largest;        /* of u and its changes, so far */
    bool has_settled;      /* the step was no more than rounding, or is small and stuck */
    bool has_direction;    /* e comes from this residual, and `products` from e */
    totals products;
} iteration;

/* Notes this iteration's value. */
static bool is_stuck(minimum *smallest, double value, int64_t count) {
    if (!count || value < smallest->value)
        *smallest = (minimum){value, count};
    return count - smallest->iteration >= PATIENCE;
}

static double epsilon_of(const multigrid *solver) {
    return solver->grids.view.is_f64 ? DBL_EPSILON : FLT_EPSILON;
}

static bool has_tolerance(const problem_settings *is) {
    return is->tolerance > 0 || is->absolute_tolerance > 0;
}

/* A power of two that brings this magnitude near 1, and that the problem's dtype holds. */
static double scale_for(const multigrid *solver, double magnitude) {
    const int64_t limit = solver->grids.view.is_f64 ? 1000 : 120;
    return magnitude > 0 ? ldexp(1, -(int)clamped(ilogb(magnitude), -limit, limit)) : 1;
}

/* Queues the V-cycle that makes e from r, and the products that will weigh it. */
static kiln_status find_direction(const multigrid *solver, step_totals *products) {
    step_arguments all = arguments_at(solver, solver->grids.levels);
    all.totals = products;
    KILN_TRY(run_v_cycle(solver));
    return run_step(solver->call, STEP_take_products, solver->grids.levels->box, &all);
}

/* Writes r at the scale that suited the last residual. That needs another pass only at the start, or if the
 * residual has leapt. If it `looks_ahead`, it finds the next direction too, and one wait serves both. */
static kiln_status find_residual(iteration *now, bool looks_ahead) {
    const multigrid *solver = now->solver;
    const kiln_call *call = solver->call;
    const level *finest = solver->grids.levels;
    const int64_t *lengths = solver->posed->is.lengths;
    const double cells = (double)(lengths[0] * lengths[1] * lengths[2]), before = now->residual;
    step_arguments all = arguments_at(solver, finest);
    totals found[HELD_TOTALS] = {{{0}, {0}}};
    all.target = finest->view.r;
    all.skips_sums = !solver->is_singular;
    KILN_TRY(exchange_ghosts(call, solver->posed->ranks, &solver->grids.copies[U]));
    for (int32_t pass = 0; pass < 4; pass++) {
        all.scale = now->scale = scale_for(solver, now->residual);
        all.offset = now->mean_f;
        now->has_direction = looks_ahead;
        KILN_TRY(clear_totals(call, all.totals));
        KILN_TRY(run_step(call, STEP_find_residual, finest->box, &all));
        if (looks_ahead)
            KILN_TRY(find_direction(solver, all.totals + 1));
        KILN_TRY(gather_totals(call, solver->posed->ranks, all.totals, 1 + looks_ahead, found));
        const double mean = found->sums[SUM_R] / cells;
        now->residual = found->maxima[MAX_R];
        now->mean_f += mean;
        if (now->residual == 0 || !isfinite(now->residual) ||
            (fabs(log2(now->residual * now->scale)) < 20 && fabs(mean) < 1e-4 * now->residual))
            break;
        looks_ahead = false;
    }
    now->products = found[1];
    now->fall = before > 0 ? now->residual / before : 0;
    now->mean_u = found->sums[SUM_U] / cells;
    const double f = found->maxima[MAX_F];
    if (!now->count)
        now->first_residual = now->residual < f ? f : now->residual;
    /* With no f, u falls to zero, and rounding would never stop it. */
    now->floor = 4 * epsilon_of(solver) * (found->maxima[MAX_TERM] + (f > 0 ? f : now->first_residual));
    return KILN_OK;
}

/* Adds to u the combination of e and p that leaves the least energy in its error. */
static kiln_status take_step(iteration *now) {
    const multigrid *solver = now->solver;
    const level *finest = solver->grids.levels;
    step_arguments all = arguments_at(solver, finest);
    const double *sums = now->products.sums, e_r = sums[SUM_E_R], p_r = sums[SUM_P_R];
    const double e_e = sums[SUM_E_A_E], p_e = sums[SUM_P_A_E], p_p = now->energy;
    const double determinant = e_e * p_p - p_e * p_e;
    if (p_p > 0 && determinant > 1e-4 * e_e * p_p) {
        all.weights[0] = (float)((e_r * p_p - p_r * p_e) / determinant);
        all.weights[1] = (float)((p_r * e_e - e_r * p_e) / determinant);
    } else if (e_e > 0) {
        all.weights[0] = (float)(e_r / e_e);
    }
    now->energy = all.weights[0] * e_r + all.weights[1] * p_r;
    all.target = finest->view.p;
    all.scale = 1 / now->scale / solver->norm;
    all.offset = now->mean_u;
    if (has_tolerance(&solver->posed->is))
        return run_step(solver->call, STEP_advance, finest->box, &all);
    totals found;
    KILN_TRY(run_totalled_step(solver->call, solver->posed->ranks, STEP_advance, finest->box, &all, &found));
    const double step = fabs(all.scale) * found.maxima[MAX_P];
    now->largest = fmax(now->largest, fmax(step, found.maxima[MAX_U]));
    const double epsilon = epsilon_of(solver), share = step / now->largest;
    const bool has_stalled = is_stuck(&now->step, step, now->count);
    now->has_settled = step == 0 || share <= 16 * epsilon || (share <= sqrt(epsilon) && has_stalled);
    return KILN_OK;
}

static kiln_status iterate_once(iteration *now, double wanted) {
    const multigrid *solver = now->solver;
    step_totals *held = solver->grids.totals;
    if (!now->has_direction) {
        KILN_TRY(clear_totals(solver->call, held));
        KILN_TRY(find_direction(solver, held));
        KILN_TRY(gather_totals(solver->call, solver->posed->ranks, held, 1, &now->products));
    }
    KILN_TRY(take_step(now));
    now->count++;
    /* Looking ahead changes no result, but wastes a V-cycle if this iteration is the last. */
    const bool is_far = now->residual * now->fall > 10 * fmax(wanted, now->floor);
    return find_residual(now, is_far && now->count < solver->posed->is.max_iterations);
}

static kiln_status give_up(const iteration *now, double wanted, const char *why) {
    const multigrid *solver = now->solver;
    return failed_together(
        solver->posed->ranks,
        kiln_fail(solver->call, KILN_FAILED,
                  "did not converge: after %" PRId64
                  " iterations the residual has gone from %.3g to %.3g, and %.3g is wanted. %s",
                  now->count, now->first_residual, now->residual, wanted, why));
}

/* Where there is no solution, u runs away, and the floor rises to meet the residual. */
static kiln_status check_fall(const iteration *now) {
    const double wanted = now->first_residual / 4;
    return now->residual <= wanted
               ? KILN_OK
               : give_up(now, wanted,
                         "The dtype has too few digits for this problem, or there is no solution");
}

static kiln_status iterate(iteration *now) {
    const multigrid *solver = now->solver;
    const problem_settings *is = &solver->posed->is;
    KILN_TRY(find_residual(now, false));
    if (is_preparing(solver->call))
        return iterate_once(now, 0);
    if (!isfinite(now->residual))
        return failed_together(
            solver->posed->ranks,
            kiln_fail(solver->call, KILN_INVALID,
                      "the first residual is not finite. Set every cell of u and f, and the walls' values"));
    const double wanted = fmax(is->tolerance * now->first_residual, is->absolute_tolerance);
    minimum best = {0};
    while (!(now->residual <= wanted)) {
        const bool has_stalled = is_stuck(&best, now->residual, now->count);
        const bool is_at_floor = now->residual <= now->floor;
        /* Smooth errors hide below the floor, so reaching that is not enough. */
        if (!has_tolerance(is) && is_at_floor && now->has_settled)
            return check_fall(now);
        if (has_tolerance(is) && is_at_floor && has_stalled)
            return give_up(now, wanted, "Rounding allows no less: raise the tolerance, or give none");
        if (!isfinite(now->residual))
            return give_up(now, wanted, "The numbers have overflowed: rescale the problem");
        if (now->count == is->max_iterations)
            return give_up(now, has_tolerance(is) ? wanted : now->floor,
                           "Raise max_iterations or the tolerance, unless the problem has no solution");
        KILN_TRY(iterate_once(now, wanted));
    }
    return KILN_OK;
}

/* A step removes the mean that u had before it, and adds its own. */
static kiln_status remove_mean(const iteration *now) {
    const level *finest = now->solver->grids.levels;
    step_arguments all = arguments_at(now->solver, finest);
    all.target = finest->view.p;
    all.offset = now->mean_u;
    return run_step(now->solver->call, STEP_advance, finest->box, &all);
}

static kiln_status add_wall_values(const multigrid *solver) {
    const problem *posed = solver->posed;
    step_arguments all = arguments_at(solver, solver->grids.levels);
    bool has_values = posed->is.given[WALL_VALUES];
    for (int32_t n = 0; n < 2 * posed->is.dimensions; n++)
        has_values |= posed->is.boundary.values[n / 2][n % 2] != 0;
    return has_values ? run_step(solver->call, STEP_pose, solver->grids.levels->box, &all) : KILN_OK;
}

static kiln_status solve(multigrid *solver, iteration *now) {
    const kiln_call *call = solver->call;
    const problem *posed = solver->posed;
    const field *copies = solver->grids.copies;
    KILN_TRY(build_hierarchy(call, posed, &solver->grids));
    if (posed->is.given[WALL_VALUES])
        KILN_TRY(copy_field(call, posed->ranks, &copies[U], &posed->operands[WALL_VALUES], VALID_AND_WALLS));
    for (int32_t n = 0; n < WALL_VALUES; n++)
        if (posed->is.given[n])
            KILN_TRY(copy_field(call, posed->ranks, &copies[n], &posed->operands[n], VALID_POINTS));
    KILN_TRY(set_operator(solver));
    KILN_TRY(add_wall_values(solver));
    KILN_TRY(iterate(now));
    if (solver->is_singular)
        KILN_TRY(remove_mean(now));
    return copy_field(call, posed->ranks, &posed->operands[U], &copies[U], VALID_POINTS);
}

kiln_status run_solve(const kiln_call *call) {
    const kiln_tensor *report = solve_args_of(call).report;
    problem posed;
    KILN_TRY(read_problem(call, &posed));
    multigrid solver = {.call = call, .posed = &posed};
    iteration now = {.solver = &solver};
    const kiln_status status = solve(&solver, &now);
    free_hierarchy(&solver.grids);
    const double figures[] = {(double)now.count, now.residual, now.first_residual, now.mean_f};
    for (int32_t n = 0; report && !is_preparing(call) && n < 4; n++)
        kiln_set(report, kiln_offset(report, n), figures[n]);
    return status;
}
