/* The table of kernel variants: each is compiled or read once, and loaded once into each context. */
#ifndef KILN_CORE_VARIANT_H
#define KILN_CORE_VARIANT_H

#include "call/call.h"
#include "jit/cache_key.h"
#include "jit/image.h"

enum { KERNEL_BUCKETS = 256 };

/* Zeroed with the runtime. */
typedef struct kernel_table {
    bool has_line_info;      /* [kiln] line_info */
    bool allows_pdl;         /* [kiln] pdl */
    bool allows_clusters;    /* [kiln] clusters */
    const char *dump_folder; /* [kiln] dump, or NULL */
    os_mutex lock;           /* guards additions */
    os_shared buckets[KERNEL_BUCKETS];
} kernel_table;

typedef struct ready_kernel {
    cache_key key;
    const image *image;
    const module *module; /* NULL where the call has no context */
    const char *file;     /* of its cache entry; empty if it has none */
    const char *origin;   /* "compiled", "disk" or "memory" */
    bool was_fetched;     /* just now, so not from memory */
    /* Keeps the origin for the first launch, if the variant was asked for a name before. */
    os_shared *untraced_origin;
} ready_kernel;

/* Reads the settings that the table keeps. */
void variants_start(kiln_runtime *runtime);
kiln_status variant_find(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                         ready_kernel *found);
void variants_compile(const kiln_call *call, const kiln_variant *variants, int32_t count);

#endif
