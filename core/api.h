/* The table that hosts receive, and the life of a runtime. */
#ifndef KILN_CORE_API_H
#define KILN_CORE_API_H

#include <kiln/kiln.h>

extern const kiln_api api_table;

/* A runtime with no settings or plugins yet, or NULL for want of memory. `close` frees it. */
kiln_runtime *runtime_create(void);

#endif
