/* Which providers an op has on one kind of device, in the order to ask them, with their tuning values. */
#ifndef KILN_CORE_ROUTE_H
#define KILN_CORE_ROUTE_H

#include "base/settings.h"
#include "ops/registry.h"

typedef struct choice {
    const provider *provider;
    int32_t tuning[KILN_MAX_TUNING];
    const setting *lines[KILN_MAX_TUNING]; /* that set them, if any did */
} choice;

/* It never changes, so a call can go on using one that a new setting has made obsolete. */
typedef struct route {
    const struct route *next;
    int32_t device_type, architecture, count;
    const char *gpu_name;   /* NULL on the CPU; compared by address */
    const setting *binding; /* the line that chose `bound`, if any did */
    const choice *bound;
    choice choices[];
} route;

/* `on` is NULL for the CPU. */
kiln_status route_find(kiln_op *op, const kiln_gpu *on, const route **found);
/* Adds "with tile = 128 (kiln.ini:7): " for the values that are not the provider's own, or else nothing. */
void text_add_tuning(text *to, const choice *chosen);
/* Checks the ops' sections as the runtime opens. */
kiln_status route_check_settings(kiln_runtime *runtime);

/* The rest need the runtime's lock. */

/* Checks a line in an op's section. One for an absent plugin is only a warning. */
kiln_status route_check_setting(kiln_runtime *runtime, const setting *line);
/* False where two lines with one key both apply, as `provider` lines for different devices do. */
bool route_replaces(const kiln_runtime *runtime, const setting *later, const setting *earlier);
void route_forget(kiln_runtime *runtime);

#endif
