/* One run of NVRTC. */
#ifndef KILN_CORE_TRANSLATION_H
#define KILN_CORE_TRANSLATION_H

#include "arena.h"
#include "files.h"
#include "libraries.h"

#define LANGUAGE "--std=c++17"
enum { MOST_OPTIONS = KILN_MAX_CONSTANTS + 64 };

/* kernels/kiln/, which all source can include. */
extern const kiln_source kiln_sources[];

typedef struct translation {
    kiln_part source;         /* its data is text that ends with a NUL */
    const char *architecture; /* such as "90" or "90a" */
    int32_t format;           /* KILN_CUBIN, KILN_PTX or KILN_LTOIR */
    bool is_part;             /* relocatable, for a link */
    const char *title;        /* for messages */
    /* The results. The log is set after a failure too, and a NUL follows the code. */
    bytes code;
    const char *log;
} translation;

kiln_status translate(const compiler *with, translation *job, arena *memory);

#endif
