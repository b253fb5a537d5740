/* Which cells go where in an exchange or a copy, as a table of patches. */
#ifndef KILN_GRID_PATCHES_H
#define KILN_GRID_PATCHES_H

#include "layout.h"

/* Messages hold their patches in the table's order, and follow one another in that of the neighbours. */
typedef struct patch_plan {
    patch_counts counts;
    patch *patches;
    neighbour *neighbours;
} patch_plan;

/* The domains have the same lengths, but may start anywhere. Each point gets one source, which does not
 * depend on how the boxes are dealt. Free the plan even after a failure. */
kiln_status plan_patches(const kiln_call *call, const field *to, const field *from, reach filled,
                         patch_plan *plan);
void free_patches(patch_plan *plan);

/* Refuses a table past MAX_ROWS. */
kiln_status check_rows(const kiln_call *call, int64_t rows);

#endif
