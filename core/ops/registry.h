/* The plugins of a runtime, with their ops, providers and cases. The lists only grow. */
#ifndef KILN_CORE_REGISTRY_H
#define KILN_CORE_REGISTRY_H

#include "ops/schema.h"

typedef struct plugin {
    struct plugin *next, *next_by_name, *next_by_file;
    kiln_plugin about;
    const char *file, *real_file; /* NULL if the host added it; the second has links followed */
    const char *problem;          /* why it did not load, or NULL */
    void *library, *state;
} plugin;

typedef struct provider {
    struct provider *next, *next_in_bucket;
    const plugin *owner;
    kiln_provider about;
    int32_t tuning_count;
    kiln_tuning tuning[KILN_MAX_TUNING];
} provider;

typedef struct listed_case {
    struct listed_case *next;
    kiln_case about;
} listed_case;

/* What one plugin brings, or all of them, in the order in which it was added. */
typedef struct contents {
    kiln_op *ops, *last_op;
    provider *providers, *last_provider;
    listed_case *cases, *last_case;
} contents;

enum { NAME_BUCKETS = 1024 };

typedef struct registry {
    plugin *plugins; /* the last added comes first */
    contents all;
    const char *lost_folder; /* that of the bundled plugins, if it cannot be read */
    /* By the hash of a name. A provider is filed under its op's. */
    struct name_bucket {
        plugin *plugins, *files;
        kiln_op *ops;
        provider *providers;
    } buckets[NAME_BUCKETS];
    /* Where op_at and case_at last stood, since hosts count upwards. */
    int32_t op_index, case_index;
    kiln_op *op_there;
    const listed_case *case_there;
} registry;

static inline uint32_t bucket_for(const char *name) {
    return word_hash(whole(name)) % NAME_BUCKETS;
}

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
