#include "route.h"

#include "runtime.h"

static const provider *next_provider(const provider *from, const char *op) {
    while (from && strcmp(from->about.op, op) != 0)
        from = from->next;
    return from;
}

#define FOR_EACH_PROVIDER(each, runtime, op)                                                                 \
    for (const provider *each = next_provider((runtime)->registry.providers, op); each; /* NOLINT: a name */ \
         each = next_provider(each->next, op))                                          /* NOLINT: a name */

static bool chooses_provider(const setting *line) {
    return strcmp(line->key, "provider") == 0;
}

/* NULL for "auto". */
static const provider *provider_in(const kiln_runtime *runtime, const setting *line) {
    FOR_EACH_PROVIDER (each, runtime, line->section)
        if (strcmp(each->about.name, line->value) == 0)
            return each;
    return NULL;
}

/* The key that a line means for this provider: "KEY" is for all that have one, "PROVIDER.KEY" for one. */
static const kiln_tuning *key_in(const setting *line, const provider *of) {
    const char *dot = strrchr(line->key, '.');
    if (dot && !word_is((word){line->key, (int)(dot - line->key)}, of->about.name))
        return NULL;
    for (int32_t i = 0; i < of->tuning_count; i++)
        if (strcmp(of->tuning[i].key, dot ? dot + 1 : line->key) == 0)
            return &of->tuning[i];
    return NULL;
}

static bool value_in(const setting *line, const kiln_tuning *key, int64_t *value) {
    return key && word_to_integer(whole(line->value), value) && is_candidate(key, *value);
}

static kiln_status check_provider(const kiln_runtime *runtime, const setting *line) {
    text known = TEXT_OF(512);
    if (strcmp(line->value, "auto") == 0 || provider_in(runtime, line))
        return KILN_OK;
    FOR_EACH_PROVIDER (each, runtime, line->section)
        text_add(&known, "%s, ", each->about.name);
    return FAIL(KILN_INVALID, "%s: unknown provider \"%s\" in [%s]. Choose from %sauto", line->origin,
                line->value, line->section, known.start);
}

static kiln_status check_tuning(const kiln_runtime *runtime, const setting *line) {
    const kiln_tuning *named = NULL;
    guess meant = {.misspelt = line->key};
    text hint = TEXT_OF(128);
    int64_t value;
    guess_offer(&meant, "provider");
    FOR_EACH_PROVIDER (each, runtime, line->section) {
        const kiln_tuning *key = key_in(line, each);
        if (value_in(line, key, &value))
            return KILN_OK;
        named = key ? key : named;
        for (int32_t i = 0; i < each->tuning_count; i++)
            guess_offer(&meant, each->tuning[i].key);
    }
    if (named)
        return FAIL(KILN_INVALID, "%s: %s must be one of %s, not \"%s\"", line->origin, line->key,
                    named->candidates, line->value);
    text_add_guess(&hint, &meant);
    return FAIL(KILN_INVALID, "%s: unknown key \"%s\" in [%s].%s", line->origin, line->key, line->section,
                hint.start);
}

static kiln_status check_absent_op(kiln_runtime *runtime, const setting *line) {
    const size_t family = strcspn(line->section, ".") + 1;
    text hint = TEXT_OF(128);
    registry_add_op_guess(&runtime->registry, line->section, &hint);
    for (const kiln_op *op = runtime->registry.ops; op; op = op->next)
        if (strncmp(op->schema.name, line->section, family) == 0)
            return FAIL(KILN_INVALID, "%s: unknown op \"%s\".%s", line->origin, line->section, hint.start);
    if (line->layer != LAYER_SHIPPED)
        tell(runtime, KILN_WARNING, "%s: [%s] is ignored, as no loaded plugin has that op.%s", line->origin,
             line->section, hint.start);
    return KILN_OK;
}

kiln_status route_check_setting(kiln_runtime *runtime, const setting *line) {
    if (!registry_op_named(&runtime->registry, line->section))
        return check_absent_op(runtime, line);
    return chooses_provider(line) ? check_provider(runtime, line) : check_tuning(runtime, line);
}

bool route_replaces(const kiln_runtime *runtime, const setting *later, const setting *earlier) {
    const provider *now = chooses_provider(later) ? provider_in(runtime, later) : NULL;
    const provider *before = now ? provider_in(runtime, earlier) : NULL;
    return !before || before->about.device_type == now->about.device_type;
}

void route_forget(kiln_runtime *runtime) {
    for (kiln_op *op = runtime->registry.ops; op; op = op->next)
        os_publish(&op->routes, NULL);
}

static bool applies(const setting *line, const kiln_op *op, int32_t architecture) {
    return strcmp(line->section, op->schema.name) == 0 &&
           (!line->architecture || line->architecture == architecture);
}

static choice tuned(const kiln_op *op, const provider *of, int32_t architecture) {
    choice result = {.provider = of};
    const setting *winners[KILN_MAX_TUNING] = {0};
    for (int32_t i = 0; i < of->tuning_count; i++)
        result.tuning[i] = of->tuning[i].fallback;
    for (const setting *line = op->runtime->settings; line; line = line->next) {
        const kiln_tuning *key = applies(line, op, architecture) ? key_in(line, of) : NULL;
        int64_t value;
        if (value_in(line, key, &value) && setting_overrides(line, winners[key - of->tuning])) {
            winners[key - of->tuning] = line;
            result.tuning[key - of->tuning] = (int32_t)value;
        }
    }
    return result;
}

/* For an op whose plugin came after its lines were read. */
static kiln_status check_lines(const kiln_op *op, int32_t architecture) {
    for (const setting *line = op->runtime->settings; line; line = line->next)
        if (applies(line, op, architecture))
            KILN_TRY(route_check_setting(op->runtime, line));
    return KILN_OK;
}

static void bind_provider(const kiln_op *op, route *made) {
    for (const setting *line = op->runtime->settings; line; line = line->next) {
        if (!applies(line, op, made->architecture) || !chooses_provider(line))
            continue;
        const provider *named = provider_in(op->runtime, line);
        if ((named && named->about.device_type != made->device_type) ||
            !setting_overrides(line, made->binding))
            continue;
        made->binding = line;
        made->bound = NULL;
        for (int32_t i = 0; i < made->count; i++)
            if (made->choices[i].provider == named)
                made->bound = &made->choices[i];
    }
}

static kiln_status make_route(kiln_op *op, int32_t device_type, int32_t architecture, const route **found) {
    size_t most = 0;
    KILN_TRY(check_lines(op, architecture));
    FOR_EACH_PROVIDER (each, op->runtime, op->schema.name)
        most++;
    route *made = arena_take(&op->runtime->memory, sizeof *made + most * sizeof(choice));
    if (!made)
        return OUT_OF_MEMORY();
    made->next = os_observe(&op->routes);
    made->device_type = device_type;
    made->architecture = architecture;
    FOR_EACH_PROVIDER (each, op->runtime, op->schema.name) {
        if (each->about.device_type != device_type)
            continue;
        int32_t at = made->count++;
        for (; at > 0 && made->choices[at - 1].provider->about.priority < each->about.priority; at--)
            made->choices[at] = made->choices[at - 1];
        made->choices[at] = tuned(op, each, architecture);
    }
    bind_provider(op, made);
    os_publish(&op->routes, made);
    *found = made;
    return KILN_OK;
}

kiln_status route_find(kiln_op *op, int32_t device_type, int32_t architecture, const route **found) {
    for (*found = os_observe(&op->routes); *found; *found = (*found)->next)
        if ((*found)->device_type == device_type && (*found)->architecture == architecture)
            return KILN_OK;
    os_lock(&op->runtime->lock);
    const kiln_status status = make_route(op, device_type, architecture, found);
    os_unlock(&op->runtime->lock);
    return status;
}
