/* Runs one of the solver's steps over a box, on either device. */
#ifndef KILN_GRID_STEPS_H
#define KILN_GRID_STEPS_H

#include "ranks.h"

#include "grid/step_arguments.h"

/* Fills in the arguments' box and tiles. */
kiln_status run_step(const kiln_call *call, int32_t step, kiln_box box, step_arguments *arguments);

/* The part of a V-cycle that lies on these levels, in one launch. For a GPU. */
kiln_status run_small_levels(const kiln_call *call, int32_t dimensions, const small_levels *all);

typedef struct totals {
    double sums[MAX_SUMS], maxima[MAX_MAXIMA];
} totals;

/* The device holds this many step_totals, so that several steps can share one wait. */
enum { HELD_TOTALS = 2 };

kiln_status clear_totals(const kiln_call *call, step_totals *held);
/* Waits for the first `count`, and adds each over all ranks. */
kiln_status gather_totals(const kiln_call *call, kiln_communicator *ranks, const step_totals *held,
                          int32_t count, totals *found);
/* Both, around one step. */
kiln_status run_totalled_step(const kiln_call *call, kiln_communicator *ranks, int32_t step, kiln_box box,
                              step_arguments *arguments, totals *found);

#endif
