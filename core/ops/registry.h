/* The plugins of a runtime, with their ops, providers and cases. The lists only grow. */
#ifndef KILN_CORE_REGISTRY_H
#define KILN_CORE_REGISTRY_H

#include "ops/schema.h"

typedef struct plugin {
    struct plugin *next;
    kiln_plugin about;
    const char *file;    /* NULL if the host added it */
    const char *problem; /* why it did not load, or NULL */
    void *library, *state;
} plugin;

typedef struct provider {
    struct provider *next;
    const plugin *owner;
    kiln_provider about;
    int32_t tuning_count;
    kiln_tuning tuning[KILN_MAX_TUNING];
} provider;

typedef struct listed_case {
    struct listed_case *next;
    kiln_case about;
} listed_case;

typedef struct registry {
    plugin *plugins; /* the last added comes first; in the other lists, the first */
    kiln_op *ops;
    provider *providers;
    listed_case *cases;
} registry;

kiln_status registry_find_op(kiln_runtime *runtime, const char *name, kiln_op **op);
kiln_op *registry_op_at(kiln_runtime *runtime, int32_t index);
const kiln_case *registry_case_at(kiln_runtime *runtime, int32_t index);

/* These five need the runtime's lock. */
kiln_status registry_report_plugins(kiln_runtime *runtime, kiln_row_fn row, void *user);
kiln_status registry_report_providers(kiln_runtime *runtime, kiln_row_fn row, void *user);
kiln_status registry_report_tuning(kiln_runtime *runtime, kiln_row_fn row, void *user);
kiln_op *registry_op_named(const registry *known, const char *name);
void registry_add_op_guess(const registry *known, const char *name, text *to);

bool is_candidate(const kiln_tuning *key, int64_t value);

#endif
