/* Runs one of the solver's steps over a box, on either device. */
#ifndef KILN_GRID_STEPS_H
#define KILN_GRID_STEPS_H

#include "ranks.h"

#include "grid/step_arguments.h"

/* Fills in the arguments' box and tiles. */
kiln_status run_step(const kiln_call *call, int32_t step, kiln_box box, step_arguments *arguments);

/* For a level that is one box, of at most LISTED_CELLS. */
listed_step listed(int32_t step, kiln_box box, const step_arguments *arguments);
/* Runs steps of the V-cycle on a GPU, in one launch. `like` is any step's arguments. */
kiln_status run_listed_steps(const kiln_call *call, list_arguments list, const step_arguments *like);

typedef struct totals {
    double sums[MAX_SUMS], maxima[MAX_MAXIMA];
} totals;

/* The same, and waits for the step's totals over all ranks. */
kiln_status run_totalled_step(const kiln_call *call, kiln_communicator *ranks, int32_t step, kiln_box box,
                              step_arguments *arguments, totals *found);

#endif
