/* One run of NVRTC. */
#ifndef KILN_CORE_NVRTC_H
#define KILN_CORE_NVRTC_H

#include "arena.h"
#include "cuda/discovery/libraries.h"
#include "files.h"

#include <kiln/plugin.h>

#define LANGUAGE "--std=c++17"
enum { MAX_OPTIONS = KILN_MAX_CONSTANTS + 64 };

/* kernels/kiln/, which all source can include. */
extern const kiln_source kiln_sources[];

typedef struct nvrtc_job {
    kiln_part source;         /* its data is text that ends with a NUL */
    const char *architecture; /* such as "90" or "90a" */
    int32_t format;           /* KILN_CUBIN, KILN_PTX or KILN_LTOIR */
    bool is_part;             /* relocatable, for a link */
    const char *title;        /* for messages */
    const char *const *names; /* to be lowered; may be NULL */
    /* The results. A whole cubin comes with its PTX. The log is set after a failure too, and a NUL follows
     * the code and each lowered name. */
    bytes code, ptx, lowered;
    const char *log;
} nvrtc_job;

/* `headers` is NULL for source that includes only its own files and the prelude. */
kiln_status nvrtc_compile(const compiler *with, const header_set *headers, nvrtc_job *job, arena *memory);

#endif
