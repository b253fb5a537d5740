/* How a call's tensors and threads are laid out for the kernels. */
#ifndef KILN_NORM_PLAN_H
#define KILN_NORM_PLAN_H

#include "norm.h"

#include "common/clusters.h"
#include "common/gpu.h"
#include "norm/arguments.h"

/* A tensor of x's shape or of a row's, or NULL, and the view to fill in for it. */
typedef struct operand {
    const kiln_tensor *tensor;
    table_view *view;
} operand;

typedef struct table_plan {
    int32_t row_axes, column_axes; /* as kernels/norm/table.cuh takes them */
    int32_t vector;                /* how many elements every operand can move at once */
} table_plan;

table_plan plan_table(const kiln_call *call, const operand *operands, int32_t count, table *shape);

/* As kernels/norm/team.cuh takes them. */
typedef struct team_plan {
    int32_t lanes, teams, steps, blocks;
} team_plan;

typedef struct team_limits {
    int64_t wanted_steps, max_steps;
    int64_t wanted_threads, max_threads;
} team_limits;

/* For a row of that many vectors, shared by that many blocks. If it does not fit them, `steps` is 0 and the
 * team is one block, as large as it may be. */
team_plan plan_teams(int64_t vectors, int64_t blocks, team_limits limits);

static inline scalar scalar_of(double value) {
    return (scalar){value, (float)value};
}

static inline statistic statistic_of(const kiln_tensor *tensor) {
    return (statistic){data_or_null(tensor), stride_or_zero(tensor, 0)};
}

#endif
