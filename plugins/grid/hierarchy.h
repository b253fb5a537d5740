/* The solver's own fields: the problem, and the levels of multigrid, in one piece of scratch memory.
 *
 * Whatever the caller's boxes, a rank has at most one box of each, counted from cell 0. So any mesh can be
 * coarsened, and no time goes to exchanges within a rank. */
#ifndef KILN_GRID_HIERARCHY_H
#define KILN_GRID_HIERARCHY_H

#include "problem.h"

#include "grid/step_arguments.h"

/* The components of a level's field. After the coefficients that vary, the finest level has p. */
enum { LEVEL_E, LEVEL_R, LEVEL_COEFFICIENTS };
/* Enough to halve 2^44 cells one axis at a time, with one level twice. */
enum { MAX_LEVELS = 50 };

typedef struct level {
    int64_t lengths[3], widths[3]; /* the latter of a cell, in those of the problem */
    /* A bit for each axis that the next level halves. With none, that is this level again, on rank 0 alone.
     */
    int32_t halved;
    kiln_box box; /* of this rank; perhaps empty */
    field cells;
    level_view view;
} level;

typedef struct hierarchy {
    field copies[WALL_VALUES]; /* of the problem's operands */
    problem_view view;
    level levels[MAX_LEVELS];
    int32_t level_count, coefficient_count;
    step_totals *totals;
    int32_t first_small; /* on a GPU, one kernel runs the levels from this one on */
} hierarchy;

/* Leaves e and p zero, and the views without the operator. Free the hierarchy even after a failure. */
kiln_status build_hierarchy(const kiln_call *call, const problem *posed, hierarchy *built);
void free_hierarchy(hierarchy *built);

/* Some of a level's components, as a field. */
field components_of(const level *at, int64_t first, int64_t count);

#endif
