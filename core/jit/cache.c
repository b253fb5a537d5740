/* The disk cache. An entry is named ENTRY-sm_NN-KEY.COMPILER.kiln, so that all but the compiler's part can
 * be worked out on a machine with no compiler. There are no locks: entries appear by renaming, never change,
 * and are checked as they are read. */
#include "jit/cache.h"

#include "base/error.h"
#include "base/log.h"
#include "base/report.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "files.h"

#include <inttypes.h>
#include <stdlib.h>

#define SUFFIX ".kiln"
static const char format[8] = {'k', 'i', 'l', 'n', 0, 0, 0, 1};
enum { MAX_ENTRY_BYTES = 256 << 20, ABANDONED_SECONDS = 3600 };

/* Empty if the cache is off. */
static const char *folder_of(kiln_runtime *runtime) {
    const char *folder = settings_find(runtime, "kiln", "cache")->value;
    return strcmp(folder, "none") == 0 ? "" : folder;
}

static void add_name(text *to, const cache_key *key, const digest *hash, const compiler *with) {
    cache_key_add_stem(key, hash, to);
    if (with)
        text_add(to, ".%d-%08" PRIx32 SUFFIX, with->version, with->identity);
}

static digest checksum_of(const image *entry) {
    sha256 hash = sha256_start();
    sha256_add(&hash, (const char *)entry + sizeof(digest),
               sizeof *entry - sizeof(digest) + entry->code_bytes);
    return sha256_finish(&hash);
}

/* ---- Reading ---- */

typedef struct lookup {
    const char *folder, *prefix;
    digest key;
    int32_t driver_version;
    text *obstacles;
    image *found;
    path *file;
} lookup;

static bool is_sound(const image *entry, size_t size, const digest *key) {
    return size > sizeof *entry && entry->code_bytes == size - sizeof *entry &&
           entry->name_bytes <= entry->code_bytes && memcmp(entry->format, format, sizeof format) == 0 &&
           memcmp(&entry->key, key, sizeof *key) == 0 &&
           memcmp(checksum_of(entry).bytes, &entry->checksum, sizeof(digest)) == 0;
}

static bool suits_driver(const image *entry, int32_t version) {
    return !version || (entry->is_ptx ? entry->compiler_version <= version
                                      : entry->compiler_version / 1000 <= version / 1000);
}

static image *read_entry(const lookup *wanted, const char *file, text *why) {
    os_file_info info;
    bytes content = {0};
    /* The size comes first, because opening a pipe would wait for ever. */
    const bool is_empty = os_file_info_of(file, &info) && !info.bytes;
    if (!is_empty && !read_file(file, MAX_ENTRY_BYTES, &content, why))
        return NULL;
    image *entry = (image *)content.start;
    if (is_empty || !is_sound(entry, content.size, &wanted->key))
        text_add(why, "it is damaged");
    else if (!suits_driver(entry, wanted->driver_version))
        text_add(why, "CUDA %d.%d made it, which is too new for the driver", entry->compiler_version / 1000,
                 entry->compiler_version % 1000 / 10);
    else
        return entry;
    free(entry);
    return NULL;
}

static void try_entry(void *user, const char *name) {
    lookup *wanted = user;
    if (wanted->found || !starts_with(name, wanted->prefix))
        return;
    const path file = path_join(wanted->folder, name);
    text why = TEXT_OF(256);
    if ((wanted->found = read_entry(wanted, file.text, &why)) == NULL) {
        text_add(wanted->obstacles, " (%s: %s)", file.text, why.start);
        return;
    }
    os_touch(file.text); /* what was used longest ago goes first */
    *wanted->file = file;
}

/* One compiler has made most of a shipped cache, so the last entry's is tried before the folder is listed. */
static void try_any_compiler(cache_state *state, lookup *wanted) {
    text likely = TEXT_OF(320);
    lookup quiet = *wanted;
    quiet.obstacles = &TEXT_OF(8);
    os_lock(&state->lock);
    text_add(&likely, "%s%s", wanted->prefix, state->last_ending);
    os_unlock(&state->lock);
    try_entry(&quiet, likely.start);
    if ((wanted->found = quiet.found) != NULL)
        return;
    if (!os_list(wanted->folder, try_entry, wanted))
        text_add(wanted->obstacles, " (%s: %s)", wanted->folder, os_error().text);
    os_lock(&state->lock);
    if (wanted->found)
        snprintf(state->last_ending, sizeof state->last_ending, "%s",
                 path_name(wanted->file->text) + strlen(wanted->prefix));
    os_unlock(&state->lock);
}

image *cache_load(kiln_runtime *runtime, const cache_key *key, const compiler *with, int32_t driver_version,
                  text *obstacles, path *file) {
    text name = TEXT_OF(256);
    lookup wanted = {
        folder_of(runtime), name.start, cache_key_digest(key), driver_version, obstacles, NULL, file};
    if (!wanted.folder[0])
        return NULL;
    add_name(&name, key, &wanted.key, with);
    if (with)
        try_entry(&wanted, name.start);
    else
        try_any_compiler(runtime->cache, &wanted);
    return wanted.found;
}

/* ---- Keeping it in bounds ---- */

typedef struct stored {
    double used;
    int64_t bytes;
    char name[128];
} stored;

typedef struct listing {
    const char *folder;
    stored *entries;
    size_t count, capacity;
    int64_t bytes;
    bool is_incomplete;
    path refusal; /* why the folder cannot be read, if it exists */
} listing;

/* Files that are not ours are passed over, and what a killed writer left is removed. */
static void list_file(void *user, const char *name) {
    listing *into = user;
    const bool is_entry =
        ends_with(name, SUFFIX) && strstr(name, "-sm_") && strlen(name) < sizeof into->entries->name;
    const path file = path_join(into->folder, name);
    os_file_info info;
    if ((!is_entry && !ends_with(name, TEMPORARY_SUFFIX)) || !os_file_info_of(file.text, &info) ||
        info.is_folder)
        return;
    if (!is_entry) {
        if (info.modified < os_calendar_seconds() - ABANDONED_SECONDS)
            os_remove(file.text);
        return;
    }
    if (into->count == into->capacity) {
        stored *larger = realloc(into->entries, (into->capacity * 2 + 64) * sizeof *larger);
        if (!larger) {
            into->is_incomplete = true;
            return;
        }
        into->entries = larger;
        into->capacity = into->capacity * 2 + 64;
    }
    stored *added = &into->entries[into->count++];
    *added = (stored){.used = info.modified, .bytes = info.bytes};
    memcpy(added->name, name, strlen(name));
    into->bytes += info.bytes;
}

/* The caller frees `entries`. */
static listing list_entries(kiln_runtime *runtime) {
    listing found = {.folder = folder_of(runtime)};
    os_file_info info;
    if (os_file_info_of(found.folder, &info) && info.is_folder && !os_list(found.folder, list_file, &found))
        found.refusal = os_error();
    return found;
}

static int by_last_use(const void *a, const void *b) {
    const double first = ((const stored *)a)->used, second = ((const stored *)b)->used;
    return (first > second) - (first < second);
}

/* If there are more than `limit` bytes, removes what was used longest ago until at most `goal` remain. */
static kiln_status shrink(kiln_runtime *runtime, int64_t limit, int64_t goal, int64_t *remaining) {
    listing found = list_entries(runtime);
    goal = found.bytes > limit ? goal : limit;
    *remaining = found.bytes;
    if (found.refusal.text[0])
        return FAIL(KILN_FAILED, "cannot read %s: %s", found.folder, found.refusal.text);
    kiln_status status = found.is_incomplete ? OUT_OF_MEMORY() : KILN_OK;
    if (found.count && found.bytes > goal)
        qsort(found.entries, found.count, sizeof(stored), by_last_use);
    for (size_t i = 0; i < found.count && found.bytes > goal; i++) {
        const path file = path_join(found.folder, found.entries[i].name);
        const path cause = os_remove(file.text) ? path_of("") : os_error();
        if (cause.text[0] && file_exists(file.text))
            status = FAIL(KILN_FAILED, "cannot remove %s: %s", file.text, cause.text);
        else
            found.bytes -= found.entries[i].bytes;
    }
    free(found.entries);
    *remaining = found.bytes;
    return status;
}

static int64_t limit_of(kiln_runtime *runtime) {
    return settings_number(runtime, "cache_size") << 20;
}

/* Listing takes a system call for each entry, so the folder is listed once, and again when this runtime has
 * filled it or has added a tenth of its limit: other processes add to it too. A full one loses a tenth. */
static void keep_in_bounds(kiln_runtime *runtime, const char *folder, int64_t added) {
    cache_state *state = runtime->cache;
    const int64_t limit = limit_of(runtime);
    os_lock(&state->lock);
    state->added_bytes += added;
    if (state->counted_folder != folder || state->counted_bytes + state->added_bytes > limit ||
        state->added_bytes > limit / 10) {
        shrink(runtime, limit, limit - limit / 10, &state->counted_bytes);
        state->counted_folder = folder;
        state->added_bytes = 0;
    }
    os_unlock(&state->lock);
}

/* ---- Writing ---- */

/* A folder that someone has named may be meant for other users, as a shipped one is. */
static os_access access_for(kiln_runtime *runtime) {
    return settings_find(runtime, "kiln", "cache")->layer == LAYER_DEFAULT ? OS_PRIVATE : OS_PUBLISHED;
}

static bool write_into(const char *folder, os_access access, const char *name, bytes content, text *why) {
    if (make_folders(folder, access))
        return write_file(path_join(folder, name).text, &content, 1, why);
    text_add(why, "%s", os_error().text);
    return false;
}

path cache_store(kiln_runtime *runtime, const cache_key *key, const compiler *with, image *compiled) {
    const char *folder = folder_of(runtime);
    text name = TEXT_OF(256), why = TEXT_OF(256);
    if (!folder[0])
        return path_of("");
    memcpy(compiled->format, format, sizeof format);
    compiled->key = cache_key_digest(key);
    compiled->checksum = checksum_of(compiled);
    add_name(&name, key, &compiled->key, with);
    const bytes content = {(char *)compiled, sizeof *compiled + compiled->code_bytes};
    const path file = path_join(folder, name.start);
    /* If the entry exists all the same, another process won a race that Windows reports as a refusal. */
    if (write_into(folder, access_for(runtime), name.start, content, &why) || file_exists(file.text)) {
        keep_in_bounds(runtime, folder, (int64_t)content.size);
        return file;
    }
    if (!os_load_acquire(&runtime->cache->has_warned)) {
        os_store_release(&runtime->cache->has_warned, runtime);
        log_message(
            runtime, KILN_WARNING,
            "cannot write to the cache %s (%s), so each run compiles again. Set KILN_CACHE to another folder",
            folder, why.start);
    }
    return path_of("");
}

kiln_status cache_clear(kiln_runtime *runtime) {
    return shrink(runtime, -1, -1, &(int64_t){0});
}

/* A folder that does not exist yet is judged by the nearest one above it that does. */
static bool is_writable(const char *folder) {
    path existing = path_of(folder);
    text name = TEXT_OF(64);
    while (existing.text[0] && !file_exists(existing.text) &&
           strcmp(existing.text, path_parent(existing.text).text) != 0)
        existing = path_parent(existing.text);
    text_add(&name, "%016" PRIx64 TEMPORARY_SUFFIX, os_random());
    const path probe = path_join(existing.text, name.start);
    return probe.text[0] && write_file(probe.text, NULL, 0, &TEXT_OF(256)) && os_remove(probe.text);
}

kiln_status cache_report(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    const listing found = list_entries(runtime);
    free(found.entries);
    if (found.is_incomplete)
        return OUT_OF_MEMORY();
    SEND_ROW(row, user, {"folder", kiln_string(found.folder[0] ? found.folder : NULL)},
             {"entries", kiln_int((int64_t)found.count)}, {"bytes", kiln_int(found.bytes)},
             {"limit_bytes", kiln_int(limit_of(runtime))},
             {"writable", kiln_bool(is_writable(found.folder))});
    return KILN_OK;
}
