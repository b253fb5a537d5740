/* The configuration: every line of every layer, and which of them wins. */
#ifndef KILN_CORE_SETTINGS_H
#define KILN_CORE_SETTINGS_H

#include "os.h"

/* Later wins. */
typedef enum layer {
    LAYER_DEFAULT,
    LAYER_SHIPPED,
    LAYER_TUNED,
    LAYER_USER,
    LAYER_ENVIRONMENT,
    LAYER_FILE,
    LAYER_CACHE_VARIABLE,
    LAYER_HOST
} layer;

/* Names are in lower case, and paths are absolute. */
typedef struct setting {
    struct setting *next;
    layer layer;
    int32_t architecture; /* 0 for all */
    const char *section, *key, *value;
    const char *model;  /* in LAYER_TUNED, the name of its file; otherwise NULL */
    const char *origin; /* such as "kiln.ini:7" */
} setting;

/* Reads every layer. Sections that name an op are checked later, once the plugins are known. */
kiln_status settings_load(kiln_runtime *runtime, const kiln_options *options);
/* Parses a line that the host sets after `open`, without adding it. A NULL value stays NULL. */
kiln_status settings_parse_change(kiln_runtime *runtime, const char *section, const char *key,
                                  const char *value, setting **line);
/* Needs the runtime's lock, once the runtime is open. */
void settings_append(kiln_runtime *runtime, setting *line);

/* The line that wins for a key of [kiln], [plugins] or [libraries], or NULL. Lines last as long as the
 * runtime. */
const setting *settings_find(kiln_runtime *runtime, const char *section, const char *key);
/* Line `index` of a key that may be repeated, in the order of the layers; NULL past the end. */
const setting *settings_each(kiln_runtime *runtime, const char *section, const char *key, int32_t index);
/* The value of a [kiln] key that holds a number. */
int64_t settings_number(kiln_runtime *runtime, const char *key);
/* Whether `later`, which comes after `earlier` in the list, overrides it. `earlier` may be NULL. */
bool setting_overrides(const setting *later, const setting *earlier);

bool is_same_key(const setting *a, const setting *b);
/* Whether each line of this key adds a value, rather than replacing the last. */
bool setting_repeats(const setting *line);

static inline bool setting_is_for_op(const setting *line) {
    return strchr(line->section, '.') != NULL;
}

/* "sm_120" gives 120, if `prefix` is "sm_". Anything else gives 0. */
int32_t architecture_named(const char *name, const char *prefix);
/* "cpu", "cuda" or "cuda:N". Anything else gives type 0. */
kiln_device device_named(const char *name);

#endif
