/* Makes the code of a variant: by compiling its file, or by linking its parts. */
#ifndef KILN_CORE_COMPILE_H
#define KILN_CORE_COMPILE_H

#include "cuda/discovery/libraries.h"
#include "jit/cache_key.h"
#include "jit/image.h"

/* `dump_folder` may be NULL. The caller frees the result. */
kiln_status compile(kiln_runtime *runtime, const cache_key *key, const compiler *with, target to,
                    int32_t driver_version, const char *dump_folder, image **result);

#endif
