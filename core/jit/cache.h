/* Keeps compiled kernels on disk. */
#ifndef KILN_CORE_CACHE_H
#define KILN_CORE_CACHE_H

#include "cuda/discovery/libraries.h"
#include "jit/cache_key.h"
#include "jit/image.h"

/* What spares a runtime from listing the folder for each kernel. Zeroed with the runtime. */
typedef struct cache_state {
    os_mutex lock;
    const char *counted_folder;         /* the last that was listed for its size */
    int64_t counted_bytes, added_bytes; /* then, and by this runtime since */
    char last_ending[32];               /* of the last entry that was found with no compiler */
    os_shared has_warned;
} cache_state;

/* NULL for a miss; the caller frees a hit, whose name `file` receives. With no compiler, it takes any entry
 * that the driver can load. Each folder or entry that is of no use adds " (its name: the cause)" to
 * `obstacles`. */
image *cache_load(kiln_runtime *runtime, const cache_key *key, const compiler *with, int32_t driver_version,
                  text *obstacles, path *file);
/* Gives the entry's file. A failure gives none, and is only a warning. */
path cache_store(kiln_runtime *runtime, const cache_key *key, const compiler *with, image *compiled);
kiln_status cache_clear(kiln_runtime *runtime);
kiln_status cache_report(kiln_runtime *runtime, kiln_row_fn row, void *user);

#endif
