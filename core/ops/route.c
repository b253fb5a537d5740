#include "ops/route.h"

#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "tuned.h"

static const provider *next_provider(const provider *from, const char *op) {
    while (from && strcmp(from->about.op, op) != 0)
        from = from->next_in_bucket;
    return from;
}

static const provider *first_provider(const kiln_runtime *runtime, const char *op) {
    return next_provider(runtime->registry->buckets[bucket_for(op)].providers, op);
}

#define FOR_EACH_PROVIDER(each, runtime, op)                                                                 \
    for (const provider *each = first_provider(runtime, op); each; /* NOLINT: a name */                      \
         each = next_provider(each->next_in_bucket, op))           /* NOLINT: a name */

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
static const kiln_tuning *key_in(const setting *line, const provider *subject) {
    const char *dot = strrchr(line->key, '.');
    if (dot && !word_is((word){line->key, (int)(dot - line->key)}, subject->about.name))
        return NULL;
    for (int32_t i = 0; i < subject->tuning_count; i++)
        if (strcmp(subject->tuning[i].key, dot ? dot + 1 : line->key) == 0)
            return &subject->tuning[i];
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
    registry_add_op_guess(runtime->registry, line->section, &hint);
    for (const kiln_op *op = runtime->registry->all.ops; op; op = op->next)
        if (strncmp(op->schema.name, line->section, family) == 0)
            return FAIL(KILN_INVALID, "%s: unknown op \"%s\".%s", line->origin, line->section, hint.start);
    if (line->layer != LAYER_SHIPPED && line->layer != LAYER_TUNED)
        log_message(runtime, KILN_WARNING, "%s: [%s] is ignored, as no loaded plugin has that op.%s",
                    line->origin, line->section, hint.start);
    return KILN_OK;
}

kiln_status route_check_setting(kiln_runtime *runtime, const setting *line) {
    if (!registry_op_named(runtime->registry, line->section))
        return check_absent_op(runtime, line);
    return chooses_provider(line) ? check_provider(runtime, line) : check_tuning(runtime, line);
}

/* What `kiln tune` chose may have gone with a plugin or a release, which must not stop the host. */
kiln_status route_check_settings(kiln_runtime *runtime) {
    for (setting **at = &runtime->settings; *at;) {
        const setting *line = *at;
        const kiln_status status = setting_is_for_op(line) ? route_check_setting(runtime, line) : KILN_OK;
        if (status == KILN_OK) {
            at = &(*at)->next;
        } else if (line->layer == LAYER_TUNED) {
            log_message(runtime, KILN_WARNING, "ignored until `kiln tune` runs again: %s", error_text());
            *at = line->next;
        } else {
            return status;
        }
    }
    return KILN_OK;
}

bool route_replaces(const kiln_runtime *runtime, const setting *later, const setting *earlier) {
    const provider *now = chooses_provider(later) ? provider_in(runtime, later) : NULL;
    const provider *before = now ? provider_in(runtime, earlier) : NULL;
    return !before || before->about.device_type == now->about.device_type;
}

void route_forget(kiln_runtime *runtime) {
    for (kiln_op *op = runtime->registry->all.ops; op; op = op->next)
        os_store_release(&op->routes, NULL);
}

static bool is_for_model(const setting *line, const route *way) {
    text model = TEXT_OF(256);
    text_add_tuned_name(&model, way->gpu_name);
    return strcmp(line->model, model.start) == 0;
}

static bool applies(const setting *line, const kiln_op *op, const route *way) {
    return strcmp(line->section, op->schema.name) == 0 &&
           (!line->architecture || line->architecture == way->architecture) &&
           (!line->model || is_for_model(line, way));
}

static choice tuned(const kiln_op *op, const provider *subject, const route *way) {
    choice result = {.provider = subject};
    for (int32_t i = 0; i < subject->tuning_count; i++)
        result.tuning[i] = subject->tuning[i].fallback;
    for (const setting *line = op->runtime->settings; line; line = line->next) {
        const kiln_tuning *key = applies(line, op, way) ? key_in(line, subject) : NULL;
        int64_t value;
        if (value_in(line, key, &value) && setting_overrides(line, result.lines[key - subject->tuning])) {
            result.lines[key - subject->tuning] = line;
            result.tuning[key - subject->tuning] = (int32_t)value;
        }
    }
    return result;
}

void text_add_tuning(text *to, const choice *chosen) {
    const size_t start = to->length;
    for (int32_t i = 0; i < chosen->provider->tuning_count; i++)
        if (chosen->tuning[i] != chosen->provider->tuning[i].fallback)
            text_add(to, "%s %s = %s (%s)", to->length > start ? "," : "with", chosen->lines[i]->key,
                     chosen->lines[i]->value, chosen->lines[i]->origin);
    if (to->length > start)
        text_add(to, ": ");
}

/* For an op whose plugin came after its lines were read. */
static kiln_status check_lines(const kiln_op *op, const route *way) {
    for (const setting *line = op->runtime->settings; line; line = line->next)
        if (line->layer != LAYER_TUNED && applies(line, op, way))
            KILN_TRY(route_check_setting(op->runtime, line));
    return KILN_OK;
}

static void bind_provider(const kiln_op *op, route *made) {
    for (const setting *line = op->runtime->settings; line; line = line->next) {
        if (!applies(line, op, made) || !chooses_provider(line))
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

/* `kiln tune` saw only some calls, so its provider is asked first, and is free to decline. */
static void prefer_bound(route *made) {
    const choice preferred = *made->bound;
    memmove(made->choices + 1, made->choices, (size_t)(made->bound - made->choices) * sizeof preferred);
    made->choices[0] = preferred;
    made->bound = NULL;
}

static kiln_status make_route(kiln_op *op, const kiln_gpu *on, const route **found) {
    const route wanted = {.device_type = on ? KILN_CUDA : KILN_CPU,
                          .architecture = on ? on->architecture : 0,
                          .gpu_name = on ? on->name : NULL};
    size_t capacity = 0;
    KILN_TRY(check_lines(op, &wanted));
    FOR_EACH_PROVIDER (each, op->runtime, op->schema.name)
        capacity++;
    route *made = arena_take(&op->runtime->memory, sizeof *made + capacity * sizeof(choice));
    if (!made)
        return OUT_OF_MEMORY();
    *made = wanted;
    made->next = os_load_acquire(&op->routes);
    FOR_EACH_PROVIDER (each, op->runtime, op->schema.name) {
        if (each->about.device_type != made->device_type)
            continue;
        int32_t at = made->count++;
        for (; at > 0 && made->choices[at - 1].provider->about.priority < each->about.priority; at--)
            made->choices[at] = made->choices[at - 1];
        made->choices[at] = tuned(op, each, made);
    }
    bind_provider(op, made);
    if (made->bound && made->binding->layer == LAYER_TUNED)
        prefer_bound(made);
    os_store_release(&op->routes, made);
    *found = made;
    return KILN_OK;
}

kiln_status route_find(kiln_op *op, const kiln_gpu *on, const route **found) {
    const int32_t architecture = on ? on->architecture : 0;
    const char *gpu_name = on ? on->name : NULL;
    for (*found = os_load_acquire(&op->routes); *found; *found = (*found)->next)
        if ((*found)->gpu_name == gpu_name && (*found)->architecture == architecture)
            return KILN_OK;
    os_lock(&op->runtime->lock);
    const kiln_status status = make_route(op, on, found);
    os_unlock(&op->runtime->lock);
    return status;
}
