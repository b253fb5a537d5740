/* The V-cycle, and the operator on each of its levels. */
#ifndef KILN_GRID_MULTIGRID_H
#define KILN_GRID_MULTIGRID_H

#include "hierarchy.h"
#include "steps.h"

typedef struct multigrid {
    const kiln_call *call;
    const problem *posed;
    hierarchy grids;
    double norm;      /* the levels' operator is the problem's over this, so that it suits fp32 */
    bool is_singular; /* A u = 0 for any constant u */
} multigrid;

/* For a step on this level. */
step_arguments arguments_at(const multigrid *solver, const level *at);
/* From the copies of the problem's coefficients, which it checks. */
kiln_status set_operator(multigrid *solver);
/* e = nearly the inverse of A, times r, on the finest level and in its ghost cells. The step that
 * found r has begun it. */
kiln_status run_v_cycle(const multigrid *solver);

#endif
