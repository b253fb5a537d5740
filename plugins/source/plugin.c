/* Finds the manifests in each plugin folder, and in the folders directly inside it. Hosts add more through an
 * op. */
#include "source.h"

#include <stdlib.h>

/* A plugin folder of the settings. */
typedef struct listed_folder {
    struct listed_folder *next;
    const char *name;
} listed_folder;

typedef struct search {
    const kiln_host *host;
    kiln_runtime *runtime;
    arena *memory;
    listed_folder *folders, **end;
    bool lacks_memory;
} search;

static void note_folder(void *user, const kiln_field *fields, int32_t count) {
    search *all = user;
    if (strcmp(kiln_field_named(fields, count, "section").as.string, "plugins") != 0 ||
        strcmp(kiln_field_named(fields, count, "key").as.string, "path") != 0)
        return;
    listed_folder *added = arena_take(all->memory, sizeof *added);
    if (!added ||
        (added->name = arena_copy(all->memory, kiln_field_named(fields, count, "value").as.string)) == NULL) {
        all->lacks_memory = true;
        return;
    }
    *all->end = added;
    all->end = &added->next;
}

static void load(const search *all, const char *file) {
    text why = TEXT_OF(8192);
    const kiln_plugin *plugin = NULL;
    if (read_manifest(file, all->memory, &plugin, &why) != KILN_OK)
        all->host->fail(NULL, KILN_INVALID, why.start);
    all->host->add_loaded(all->runtime, file, plugin);
}

static void search_folder(search *all, const char *folder, bool is_inner);

static void visit(search *all, const char *file, bool is_inner) {
    const char *plain = lowered(whole(path_name(file)), &TEXT_OF(PATH_BYTES)).start;
    if (ends_with(plain, MANIFEST_SUFFIX)) {
        load(all, file);
    } else if (ends_with(plain, MANIFEST_SUFFIX ".txt")) { /* as Notepad saves it, and Explorer hides */
        text warning = TEXT_OF(PATH_BYTES + 64);
        text_add(&warning, "%s is ignored. Take .txt off its name", file);
        all->host->message(all->runtime, KILN_WARNING, warning.start);
    } else if (!is_inner) {
        search_folder(all, file, true);
    }
}

/* What is no folder is passed over. The core warns of a plugin folder that does not exist. */
static void search_folder(search *all, const char *folder, bool is_inner) {
    os_file_info info;
    folder_names found;
    if (!os_file_info_of(folder, &info) || !info.is_folder)
        return;
    if (!list_sorted(folder, &found)) {
        text warning = TEXT_OF(PATH_BYTES + 512);
        text_add(&warning, "cannot look for source plugins in %s: %s", folder, os_error().text);
        all->host->message(all->runtime, KILN_WARNING, warning.start);
    }
    for (size_t i = 0; i < found.count; i++) {
        const path file = path_join(folder, found.names[i]);
        if (found.names[i][0] != '.' && file.text[0])
            visit(all, file.text, is_inner);
    }
    all->lacks_memory |= found.lacks_memory;
    free_names(&found);
}

/* Once a plugin has been added, this must succeed: the descriptors lie in its state. */
static kiln_status start(const kiln_host *host, kiln_runtime *runtime, void **state) {
    search all = {host, runtime, *state = calloc(1, sizeof(arena)), .end = &all.folders};
    if (!all.memory)
        return host->fail(NULL, KILN_FAILED, "out of memory");
    host->api->report(runtime, "settings", note_folder, &all);
    for (const listed_folder *each = all.folders; each; each = each->next)
        search_folder(&all, each->name, false);
    if (all.lacks_memory)
        host->message(runtime, KILN_WARNING, "some source plugins did not load: out of memory");
    return KILN_OK;
}

static void stop(void *state) {
    arena_free(state);
    free(state);
}

/* ---- From memory: kiln/source.h ---- */

/* The list points into the bytes, which hold each file's name and text with a NUL after each. */
static kiln_status list_files(const kiln_call *call, const kiln_value *packed, kiln_source **files) {
    const char *at = packed->as.bytes;
    size_t count = 0;
    for (uint32_t i = 0; i < packed->count; i++)
        count += at[i] == '\0';
    if (count % 2 || (packed->count && at[packed->count - 1]))
        return kiln_fail(call, KILN_INVALID,
                         "files must hold names and texts in turn, each with a NUL after it");
    if ((*files = calloc(count / 2 + 1, sizeof **files)) == NULL)
        return kiln_fail(call, KILN_FAILED, "out of memory");
    for (size_t i = 0; i < count; i++, at += strlen(at) + 1)
        *(i % 2 ? &(*files)[i / 2].text : &(*files)[i / 2].name) = at;
    return KILN_OK;
}

enum { ADD_NAME, ADD_MANIFEST, ADD_FILES, ADD_FOLDER };

static kiln_status add_from_memory(const kiln_call *call) {
    const kiln_value *args = call->args;
    const path folder = args[ADD_FOLDER].as.string ? os_absolute(args[ADD_FOLDER].as.string) : path_of("");
    text file = TEXT_OF(128), why = TEXT_OF(8192);
    const kiln_plugin *plugin;
    kiln_source *files = NULL;
    if (!is_lower_name(whole(args[ADD_NAME].as.string), "_-"))
        return kiln_fail(call, KILN_INVALID,
                         "name must be a lower-case letter, then letters, digits, _ and -, 40 at most");
    text_add(&file, "%s" MANIFEST_SUFFIX, args[ADD_NAME].as.string);
    KILN_TRY(list_files(call, &args[ADD_FILES], &files));
    const manifest_input input = {file.start, args[ADD_MANIFEST].as.string, folder.text, files};
    const kiln_status status = read_manifest_from(&input, call->state, &plugin, &why);
    free(files);
    return status ? call->host->fail(call, status, why.start)
                  : call->host->api->add_plugin(call->runtime, plugin);
}

static const kiln_param add_params[] = {
    KILN_PARAM("name", KILN_STRING, .doc = "The plugin's name"),
    KILN_PARAM("manifest", KILN_STRING, .doc = "The text of its manifest"),
    KILN_PARAM("files", KILN_BYTES, KILN_OPTIONAL,
               .doc = "The name and the text of each file, with a NUL after each"),
    KILN_PARAM("folder", KILN_STRING, KILN_OPTIONAL, .doc = "Where to look on disk for any other file"),
    {0}};
static const kiln_schema ops[] = {
    KILN_SCHEMA("source.add", "Adds a source plugin from text in memory.", add_params), {0}};
static const kiln_provider providers[] = {
    KILN_PROVIDER("source.add", "source.cpu", KILN_CPU, add_from_memory), {0}};

KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("source", ops, providers, .start = start, .stop = stop);
    return host->size >= sizeof *host ? &plugin : NULL;
}
