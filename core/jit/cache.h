/* Keeps compiled kernels on disk. */
#ifndef KILN_CORE_CACHE_H
#define KILN_CORE_CACHE_H

#include "cuda/discovery/libraries.h"
#include "jit/cache_key.h"
#include "jit/image.h"

/* NULL for a miss; the caller frees a hit. With no compiler, it takes any entry that the driver can load.
 * Each folder or entry that is of no use adds " (its name: the cause)" to `obstacles`. */
image *cache_load(kiln_runtime *runtime, const cache_key *key, const compiler *with, int32_t driver_version,
                  text *obstacles);
/* A failure is only a warning. */
void cache_store(kiln_runtime *runtime, const cache_key *key, const compiler *with, image *compiled);
kiln_status cache_clear(kiln_runtime *runtime);
kiln_status cache_report(kiln_runtime *runtime, kiln_row_fn row, void *user);

#endif
