/* How well a release of a CUDA library suits a GPU and a driver. */
#ifndef KILN_CORE_FITNESS_H
#define KILN_CORE_FITNESS_H

#include "cuda/discovery/candidate.h"

/* Zero stands for no GPU, or no driver. */
typedef struct machine {
    int32_t architecture, driver_version;
} machine;

/* Later is better. */
typedef enum fitness { UNFIT, FITS_THROUGH_PTX, FITS_AS_RELATIVE, FITS } fitness;

/* Adds the reason for anything less than FITS to `why`. */
fitness candidate_fitness(const library_candidate *candidate, machine on, target *best, text *why);
/* Adds the command, or else the step, that gets a copy that fits. `partner` is the version that it has to
 * match, or 0. */
void add_library_remedy(text *to, library_id library, machine on, int32_t partner, bool is_damaged);

#endif
