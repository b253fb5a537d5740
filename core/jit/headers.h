/* The headers that source can include beyond its own files and the prelude: NVIDIA's, and our stand-ins for
 * those of C++ and PyTorch. docs/headers.md lists them. */
#ifndef KILN_CORE_HEADERS_H
#define KILN_CORE_HEADERS_H

#include "arena.h"
#include "cuda/discovery/libraries.h"

#include <kiln/plugin.h>

/* kernels/stand_ins/. Each lists the names that it serves after "Serves:", where ... stands for any ending.
 */
extern const kiln_source stand_ins_sources[];

/* Whether it includes any such header. One that does not never depends on them. */
bool kernel_needs_headers(const kiln_kernel *kernel);
/* `found` is NULL for source that includes none. */
kiln_status headers_for(kiln_runtime *runtime, const kiln_part *source, int32_t architecture,
                        int32_t driver_version, const header_set **found);

/* Offers each stand-in under each name that the source could use, unless one of its own -I folders has that
 * file. */
typedef kiln_status file_receiver(void *user, const char *name, const char *content);
kiln_status stand_ins_offer(const kiln_part *source, arena *memory, file_receiver *receive, void *user);

/* What to say before the log of a compile that failed: lines, or nothing. */
const char *advice_for(const char *log, const header_set *headers);

#endif
