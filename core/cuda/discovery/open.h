/* Loads a candidate, and learns from it what its file's name could only suggest. */
#ifndef KILN_CORE_OPEN_H
#define KILN_CORE_OPEN_H

#include "cuda/discovery/candidate.h"

/* Loads the file and asks for its version. A failure sets `fault`. */
void candidate_open(kiln_runtime *runtime, library_candidate *candidate);
/* Loads what an open candidate needs for real work, and sets `in_use`. A failure sets `fault`. */
void candidate_adopt(kiln_runtime *runtime, library_candidate *candidate);
/* Unloads one that is not in use, so that the loader never takes it for another of its name. */
void candidate_close(library_candidate *candidate);

#endif
