#include "ops/plugin_loader.h"

#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "base/sized.h"
#include "files.h"
#include "ops/route.h"

#include <stdlib.h>

/* Adds the run from `first` to `last`, which may be empty, to one list of a `contents`. */
#define APPEND(to, kind, first, last)                                                                        \
    do {                                                                                                     \
        if (first) {                                                                                         \
            *((to)->last_##kind ? &(to)->last_##kind->next : &(to)->kind##s) = (first);                      \
            (to)->last_##kind = (last);                                                                      \
        }                                                                                                    \
    } while (0)

/* ---- Reading a plugin's descriptors ---- */

static const kiln_op *own_op(const contents *own, const char *name) {
    const kiln_op *op = own->ops;
    while (op && strcmp(op->schema.name, name) != 0)
        op = op->next;
    return op;
}

static kiln_status read_tuning(provider *into) {
    FOR_EACH_SIZED (kiln_tuning, given, into->about.tuning) {
        if (into->tuning_count == KILN_MAX_TUNING)
            return FAIL(KILN_INVALID, "%s has more than %d tuning keys", into->about.name, KILN_MAX_TUNING);
        kiln_tuning *key = &into->tuning[into->tuning_count++];
        copy_sized(key, sizeof *key, given);
        if (!is_name(key->key, "_") || strcmp(key->key, "provider") == 0 || !is_candidate(key, key->fallback))
            return FAIL(KILN_INVALID,
                        "each tuning key of %s needs a lower-case name, and a fallback among its candidates",
                        into->about.name);
    }
    return KILN_OK;
}

static kiln_status read_provider(const contents *own, const kiln_provider *given, provider *into) {
    kiln_provider *about = &into->about;
    copy_sized(about, sizeof *about, given);
    if (!is_name(about->name, "_.") || !is_name(about->op, "_.") || !about->run ||
        strcmp(about->name, "auto") == 0)
        return FAIL(KILN_INVALID, "a provider needs an op, a lower-case name and a function");
    if (about->device_type != KILN_CPU && about->device_type != KILN_CUDA)
        return FAIL(KILN_INVALID, "%s has the unknown device type %d", about->name, about->device_type);
    const kiln_op *op = own_op(own, about->op);
    if (about->param_count < 0 || (!about->param_count && !op))
        return FAIL(KILN_INVALID, "%s serves another plugin's op, %s, so it must set param_count",
                    about->name, about->op);
    if (!about->param_count)
        about->param_count = op->param_count;
    return read_tuning(into);
}

static kiln_status read_plugin(kiln_runtime *runtime, const plugin *owner, contents *own) {
    FOR_EACH_SIZED (kiln_schema, schema, owner->about.ops) {
        kiln_op *op;
        KILN_TRY(schema_parse(&runtime->memory, schema, &op));
        op->runtime = runtime;
        op->owner = owner;
        APPEND(own, op, op, op);
    }
    FOR_EACH_SIZED (kiln_provider, given, owner->about.providers) {
        provider *read = arena_take(&runtime->memory, sizeof *read);
        if (!read)
            return OUT_OF_MEMORY();
        read->owner = owner;
        KILN_TRY(read_provider(own, given, read));
        APPEND(own, provider, read, read);
    }
    FOR_EACH_SIZED (kiln_case, given, owner->about.cases) {
        listed_case *read = arena_take(&runtime->memory, sizeof *read);
        if (!read)
            return OUT_OF_MEMORY();
        copy_sized(&read->about, sizeof read->about, given);
        if (!read->about.op || !read->about.name || !read->about.arguments)
            return FAIL(KILN_INVALID, "a case needs an op, a name and arguments");
        if (read->about.flags & ~(uint32_t)(KILN_BENCHMARK | KILN_FLOAT_ATOMICS))
            return FAIL(KILN_INVALID, "the case %s has flags unknown to Kiln " KILN_VERSION,
                        read->about.name);
        APPEND(own, case, read, read);
    }
    return KILN_OK;
}

/* ---- Adding it ---- */

static bool are_namesakes(const provider *first, const provider *second) {
    return strcmp(first->about.name, second->about.name) == 0 &&
           strcmp(first->about.op, second->about.op) == 0;
}

static bool is_name_taken(const registry *known, const provider *subject) {
    const provider *earlier = known->buckets[bucket_for(subject->about.op)].providers, *later = subject->next;
    while (earlier && !are_namesakes(earlier, subject))
        earlier = earlier->next_in_bucket;
    while (later && !are_namesakes(later, subject))
        later = later->next;
    return earlier || later;
}

static kiln_status check_names(const registry *known, const plugin *owner, const contents *own) {
    for (const plugin *other = known->buckets[bucket_for(owner->about.name)].plugins; other;
         other = other->next_by_name)
        if (strcmp(other->about.name, owner->about.name) == 0)
            return FAIL(KILN_INVALID, "a plugin named %s is loaded already, from %s", other->about.name,
                        other->file ? other->file : "the host");
    for (const kiln_op *op = own->ops; op; op = op->next)
        if (registry_op_named(known, op->schema.name) || own_op(own, op->schema.name) != op)
            return FAIL(KILN_INVALID, "the op %s exists already", op->schema.name);
    for (const provider *each = own->providers; each; each = each->next)
        if (is_name_taken(known, each))
            return FAIL(KILN_INVALID, "%s has a provider named %s already", each->about.op, each->about.name);
    return KILN_OK;
}

/* Whether or not it loaded. */
static void list_plugin(registry *known, plugin *added) {
    added->next = known->plugins;
    known->plugins = added;
    if (added->real_file) {
        added->next_by_file = known->buckets[bucket_for(added->real_file)].files;
        known->buckets[bucket_for(added->real_file)].files = added;
    }
}

/* An op's providers keep their order, which settles ties. */
static void file_provider(registry *known, provider *added) {
    provider **end = &known->buckets[bucket_for(added->about.op)].providers;
    kiln_op *op = registry_op_named(known, added->about.op);
    while (*end)
        end = &(*end)->next_in_bucket;
    *end = added;
    if (op)
        os_store_release(&op->routes, NULL);
}

static void add_contents(registry *known, plugin *owner, const contents *own) {
    list_plugin(known, owner);
    owner->next_by_name = known->buckets[bucket_for(owner->about.name)].plugins;
    known->buckets[bucket_for(owner->about.name)].plugins = owner;
    for (kiln_op *op = own->ops; op; op = op->next) {
        op->next_in_bucket = known->buckets[bucket_for(op->schema.name)].ops;
        known->buckets[bucket_for(op->schema.name)].ops = op;
    }
    for (provider *each = own->providers; each; each = each->next)
        file_provider(known, each);
    APPEND(&known->all, op, own->ops, own->last_op);
    APPEND(&known->all, provider, own->providers, own->last_provider);
    APPEND(&known->all, case, own->cases, own->last_case);
}

static kiln_status merge(kiln_runtime *runtime, plugin *owner, const contents *own, bool is_trial) {
    os_lock(&runtime->lock);
    const kiln_status status = check_names(runtime->registry, owner, own);
    if (status == KILN_OK && !is_trial)
        add_contents(runtime->registry, owner, own);
    os_unlock(&runtime->lock);
    return status;
}

static kiln_status start_plugin(kiln_runtime *runtime, plugin *added, const kiln_plugin *about) {
    contents own = {0};
    if (!about)
        return FAIL(KILN_UNSUPPORTED, "it does not work with Kiln " KILN_VERSION);
    if (about->abi != KILN_ABI)
        return FAIL(KILN_UNSUPPORTED, "it was built for ABI %u, but Kiln " KILN_VERSION " has ABI %d",
                    about->abi, KILN_ABI);
    copy_sized(&added->about, sizeof added->about, about);
    if (!is_name(added->about.name, "_-"))
        return FAIL(KILN_INVALID, "a plugin needs a lower-case name");
    KILN_TRY(read_plugin(runtime, added, &own));
    /* `start` runs without the lock, since it may add plugins. So the names are checked on both sides. */
    KILN_TRY(merge(runtime, added, &own, true));
    const uint32_t errors = error_count();
    kiln_status status =
        added->about.start ? added->about.start(runtime->host, runtime, &added->state) : KILN_OK;
    if (error_explained(status, errors) != KILN_OK)
        return FAIL(status, "it failed to start: %s", error_text());
    status = merge(runtime, added, &own, false);
    if (status != KILN_OK && added->about.stop)
        added->about.stop(added->state);
    return status;
}

kiln_status plugins_add(kiln_runtime *runtime, const kiln_plugin *about) {
    plugin *added = arena_take(&runtime->memory, sizeof *added);
    return added ? start_plugin(runtime, added, about) : OUT_OF_MEMORY();
}

/* ---- Files ---- */

static kiln_status open_plugin(kiln_runtime *runtime, plugin *added) {
    if ((added->library = os_library_open(added->file)) == NULL)
        return FAIL(KILN_MISSING, "%s", os_error().text);
    const kiln_plugin_entry_fn entry =
        (kiln_plugin_entry_fn)os_library_function(added->library, "kiln_plugin_entry");
    return entry ? start_plugin(runtime, added, entry(runtime->host))
                 : FAIL(KILN_INVALID, "it does not export kiln_plugin_entry");
}

/* `added` receives NULL for a file that has been seen before. */
static kiln_status begin_file(kiln_runtime *runtime, const char *file, plugin **added) {
    const path real = os_real_path(file);
    *added = NULL;
    os_lock(&runtime->lock);
    const plugin *earlier =
        runtime->registry->buckets[bucket_for(real.text)].files; /* it grows only at this end */
    os_unlock(&runtime->lock);
    for (; earlier; earlier = earlier->next_by_file)
        if (real.text[0] && strcmp(earlier->real_file, real.text) == 0)
            return KILN_OK;
    *added = arena_take(&runtime->memory, sizeof **added);
    if (!*added || ((*added)->file = arena_copy(&runtime->memory, file)) == NULL ||
        ((*added)->real_file = arena_copy(&runtime->memory, real.text)) == NULL)
        return OUT_OF_MEMORY();
    return KILN_OK;
}

static void record_failure(kiln_runtime *runtime, plugin *failed) {
    log_message(runtime, KILN_WARNING, "the plugin %s did not load: %s", failed->file, error_text());
    if ((failed->problem = arena_copy(&runtime->memory, error_text())) == NULL)
        failed->problem = "out of memory";
    os_lock(&runtime->lock);
    list_plugin(runtime->registry, failed);
    os_unlock(&runtime->lock);
}

static kiln_status load_file(kiln_runtime *runtime, const char *file) {
    plugin *added;
    KILN_TRY(begin_file(runtime, file, &added));
    if (added && open_plugin(runtime, added) != KILN_OK)
        record_failure(runtime, added);
    return KILN_OK;
}

void plugins_add_loaded(kiln_runtime *runtime, const char *file, const kiln_plugin *about) {
    plugin *added;
    if (begin_file(runtime, file, &added) != KILN_OK)
        log_message(runtime, KILN_WARNING, "the plugin %s did not load: %s", file, error_text());
    else if (added && (!about || start_plugin(runtime, added, about) != KILN_OK))
        record_failure(runtime, added);
}

static bool is_library(const char *name) {
    path lowered = path_of(name);
    lower_case(lowered.text);
    return ends_with(lowered.text, OS_LIBRARY_SUFFIX);
}

static void warn_of_folder(kiln_runtime *runtime, const setting *folder) {
    if (folder->layer != LAYER_DEFAULT) {
        log_message(runtime, KILN_WARNING, "%s: cannot read the plugin folder %s: %s", folder->origin,
                    folder->value, os_error().text);
        return;
    }
    log_message(
        runtime, KILN_WARNING,
        "Kiln's own plugins are missing: cannot read %s: %s. That folder must lie beside the core library",
        folder->value, os_error().text);
    runtime->registry->lost_folder = folder->value;
}

static kiln_status load_folder(kiln_runtime *runtime, const setting *folder) {
    folder_names found;
    if (!list_sorted(folder->value, &found))
        warn_of_folder(runtime, folder);
    kiln_status status = found.lacks_memory ? OUT_OF_MEMORY() : KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < found.count; i++)
        if (is_library(found.names[i]))
            status = load_file(runtime, path_join(folder->value, found.names[i]).text);
    free_names(&found);
    return status;
}

kiln_status plugins_load(kiln_runtime *runtime) {
    const setting *folder;
    for (int32_t i = 0; (folder = settings_each(runtime, "plugins", "path", i)) != NULL; i++)
        KILN_TRY(load_folder(runtime, folder));
    return KILN_OK;
}

void plugins_unload(kiln_runtime *runtime) {
    for (const plugin *each = runtime->registry->plugins; each; each = each->next)
        if (!each->problem && each->about.stop)
            each->about.stop(each->state);
    for (const plugin *each = runtime->registry->plugins; each; each = each->next)
        if (each->library)
            os_library_close(each->library);
}
