/* Linking through nvJitLink. */
#ifndef KILN_CORE_LINK_H
#define KILN_CORE_LINK_H

#include "cuda/discovery/libraries.h"
#include "files.h"

kiln_status linker_open(kiln_runtime *runtime, const char *const *options, kiln_linker **opened);
/* For a plugin's kernel. `driver_version` is as for libraries_compiler. The info log shows what each kernel
 * uses. */
kiln_status linker_open_for_kernel(kiln_runtime *runtime, const char *const *options, int32_t driver_version,
                                   kiln_linker **opened);
void linker_close(kiln_linker *shown);
kiln_status linker_add(kiln_linker *shown, const kiln_part *given);
/* Adds CUDA source, and lowers `names` as nvrtc_job does. */
kiln_status linker_add_named(kiln_linker *shown, const kiln_part *source, const char *const *names,
                             bytes *lowered);
kiln_status linker_link(kiln_linker *shown);
kiln_status linker_compile(kiln_linker *shown, const kiln_part *given, int32_t format);

#endif
