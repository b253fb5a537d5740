/* Looking things up in the registry. plugin_loader.c fills it. */
#include "ops/registry.h"

#include "base/error.h"
#include "base/report.h"
#include "base/runtime.h"

kiln_op *registry_op_named(const registry *known, const char *name) {
    kiln_op *op = known->buckets[bucket_for(name)].ops;
    while (op && strcmp(op->schema.name, name) != 0)
        op = op->next_in_bucket;
    return op;
}

void registry_add_op_guess(const registry *known, const char *name, text *to) {
    guess meant = {.misspelt = name};
    for (const kiln_op *op = known->all.ops; op; op = op->next)
        guess_offer(&meant, op->schema.name);
    text_add_guess(to, &meant);
}

kiln_status registry_find_op(kiln_runtime *runtime, const char *name, kiln_op **op) {
    if (!runtime || !name || !op)
        return FAIL(KILN_INVALID, "find_op needs a runtime, a name and a place for the op");
    os_lock(&runtime->lock);
    *op = registry_op_named(runtime->registry, name);
    if (!*op) {
        text hint = TEXT_OF(1024);
        if (runtime->registry->lost_folder)
            text_add(&hint, " Kiln's own plugins are missing from %s", runtime->registry->lost_folder);
        else
            registry_add_op_guess(runtime->registry, name, &hint);
        for (const plugin *each = runtime->registry->plugins; each && !hint.length; each = each->next)
            if (each->problem)
                text_add(&hint, " The plugin %s did not load: %s", each->file, each->problem);
        error_set("unknown op \"%s\".%s", name, hint.start);
    }
    os_unlock(&runtime->lock);
    return *op ? KILN_OK : KILN_MISSING;
}

kiln_op *registry_op_at(kiln_runtime *runtime, int32_t index) {
    registry *known = runtime->registry;
    os_lock(&runtime->lock);
    if (!known->op_there || index < known->op_index) {
        known->op_there = known->all.ops;
        known->op_index = 0;
    }
    for (; known->op_there && known->op_index < index; known->op_index++)
        known->op_there = known->op_there->next;
    kiln_op *op = index < 0 ? NULL : known->op_there;
    os_unlock(&runtime->lock);
    return op;
}

const kiln_case *registry_case_at(kiln_runtime *runtime, int32_t index) {
    registry *known = runtime->registry;
    os_lock(&runtime->lock);
    if (!known->case_there || index < known->case_index) {
        known->case_there = known->all.cases;
        known->case_index = 0;
    }
    for (; known->case_there && known->case_index < index; known->case_index++)
        known->case_there = known->case_there->next;
    const listed_case *found = index < 0 ? NULL : known->case_there;
    os_unlock(&runtime->lock);
    return found ? &found->about : NULL;
}

bool is_candidate(const kiln_tuning *key, int64_t value) {
    word found;
    int64_t candidate;
    for (const char *cursor = key->candidates; next_word(&cursor, &found);)
        if (word_to_integer(found, &candidate) && candidate == value && candidate == (int32_t)candidate)
            return true;
    return false;
}

static void send_plugins(const plugin *last, kiln_row_fn row, void *user) {
    if (!last)
        return;
    send_plugins(last->next, row, user);
    SEND_ROW(row, user, {"name", kiln_string(last->about.name)}, {"path", kiln_string(last->file)},
             {"loaded", kiln_bool(!last->problem)}, {"problem", kiln_string(last->problem)});
}

kiln_status registry_report_plugins(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    send_plugins(runtime->registry->plugins, row, user);
    return KILN_OK;
}

kiln_status registry_report_providers(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    for (const provider *each = runtime->registry->all.providers; each; each = each->next)
        SEND_ROW(row, user, {"op", kiln_string(each->about.op)}, {"name", kiln_string(each->about.name)},
                 {"device", kiln_string(each->about.device_type == KILN_CPU ? "cpu" : "cuda")},
                 {"plugin", kiln_string(each->owner->about.name)},
                 {"priority", kiln_int(each->about.priority)});
    return KILN_OK;
}

kiln_status registry_report_tuning(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    for (const provider *each = runtime->registry->all.providers; each; each = each->next)
        for (const kiln_tuning *key = each->tuning; key < each->tuning + each->tuning_count; key++)
            SEND_ROW(row, user, {"op", kiln_string(each->about.op)},
                     {"provider", kiln_string(each->about.name)}, {"key", kiln_string(key->key)},
                     {"fallback", kiln_int(key->fallback)}, {"candidates", kiln_string(key->candidates)},
                     {"doc", kiln_string(key->doc)});
    return KILN_OK;
}
