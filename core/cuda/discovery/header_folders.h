/* What a folder of NVIDIA's headers says about itself, and the headers that an NVRTC carries inside it. */
#ifndef KILN_CORE_HEADER_FOLDERS_H
#define KILN_CORE_HEADER_FOLDERS_H

#include "arena.h"
#include "cuda/discovery/candidate.h"

/* Sets the release of CUDA that the folder belongs to, where anything tells. */
void headers_read_version(library_candidate *folder);
/* Adds the folder's option and identity to the set. */
kiln_status headers_add(arena *memory, const library_candidate *folder, header_set *set);

/* From CUDA 13.3. */
bool has_bundled_headers(const compiler *nvrtc);
/* Has NVRTC write its headers among the user's caches, and replaces the set by them. False leaves it alone.
 */
bool headers_unpack_bundled(arena *memory, const compiler *nvrtc, header_set *set);

#endif
