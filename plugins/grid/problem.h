/* The arguments of grid.solve, checked. */
#ifndef KILN_GRID_PROBLEM_H
#define KILN_GRID_PROBLEM_H

#include "ranks.h"

enum { U, F, ALPHA, BETA, WALL_VALUES = BETA + 3, OPERANDS };
extern const char *const operand_names[OPERANDS];

/* The layout of an array that stands for a field. */
typedef struct array_layout {
    layout_head head;
    mesh_box box;
    array_part part;
} array_layout;

/* What every rank must give alike. It has no padding. */
typedef struct problem_settings {
    int64_t lengths[3], dimensions, periodic, element_bytes;
    int64_t given[OPERANDS];
    double a, b, spacing[3];
    kiln_boundary boundary; /* no side is KILN_UNSET or KILN_EXTRAPOLATE_LINEAR */
    double tolerance, absolute_tolerance;
    int64_t max_iterations;
} problem_settings;

typedef struct problem {
    problem_settings is;
    kiln_communicator *ranks;
    field operands[OPERANDS];
    array_layout layouts[OPERANDS];
} problem;

kiln_status read_problem(const kiln_call *call, problem *posed);

/* The axes along which an operand lies on the cells' edges. */
static inline int64_t nodal_axes_of(int32_t operand) {
    return operand >= BETA && operand < WALL_VALUES ? 1 << (operand - BETA) : 0;
}

static inline bool fixes_value(int64_t kind) {
    return kind == KILN_DIRICHLET || kind == KILN_REFLECT_ODD;
}

#endif
