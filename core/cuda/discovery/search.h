/* Lists the copies of a library, by the names of files alone. */
#ifndef KILN_CORE_SEARCH_H
#define KILN_CORE_SEARCH_H

#include "cuda/discovery/candidate.h"

/* Appends the library's candidates to the runtime's list, those nearest to the program first. It loads
 * nothing. */
kiln_status candidates_search(kiln_runtime *runtime, library_id library);
/* NVRTC's builtins, or the cuBLASLt of a cuBLAS: the file beside it that it opens by bare name. */
path candidate_dependency_name(const library_candidate *candidate);

#endif
