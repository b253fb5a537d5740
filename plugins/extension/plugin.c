/* The device side of extensions that kiln-build has built. Their host code launches its own kernels, so this
 * plugin only slices and compiles them. hosts/python/kiln/extension/_kernels.py calls it. */
#include "source/slice.h"

#include <kiln/plugin.h>
#include <stdlib.h>

#define MARKER_SUFFIX ".extension"

static kiln_status out_of_memory(const kiln_call *call) {
    call->host->fail(call, KILN_FAILED, "out of memory");
    return KILN_FAILED;
}

static void answer(const kiln_value *receiver, const kiln_field *fields, int32_t count) {
    ((kiln_row_fn)receiver->as.callback->function)(receiver->as.callback->user, fields, count);
}

/* Copies strings that each end with a NUL into a list that ends with two NULLs, as pairs need. */
static kiln_status unpack(const kiln_call *call, int32_t param, arena *memory, const char ***list) {
    const kiln_value *packed = &call->args[param];
    char *copy = arena_take(memory, (size_t)packed->count + 1);
    size_t count = 0;
    for (uint32_t i = 0; copy && i < packed->count; i++)
        count += (copy[i] = ((const char *)packed->as.bytes)[i]) == '\0';
    if (!copy || (*list = (const char **)arena_take(memory, (count + 2) * sizeof **list)) == NULL)
        return out_of_memory(call);
    for (size_t i = 0; i < count; i++, copy += strlen(copy) + 1)
        (*list)[i] = copy;
    return KILN_OK;
}

static kiln_status unpack_files(const kiln_call *call, int32_t param, arena *memory, kiln_source **files) {
    const char **strings;
    size_t count = 0;
    KILN_TRY(unpack(call, param, memory, &strings));
    while (strings[2 * count] && strings[2 * count + 1])
        count++;
    if (!count || strings[2 * count]) {
        call->host->fail(call, KILN_INVALID,
                         "files must hold names and texts in turn, each with a NUL after it");
        return KILN_INVALID;
    }
    if ((*files = arena_take(memory, (count + 1) * sizeof **files)) == NULL)
        return out_of_memory(call);
    for (size_t i = 0; i < count; i++)
        (*files)[i] = (kiln_source){strings[2 * i], strings[2 * i + 1]};
    return KILN_OK;
}

/* ---- extension.slice ---- */

enum { SLICE_FILES, SLICE_FOLDERS, SLICE_DEFINITIONS, SLICE_ROOTS, SLICE_RECEIVER };

static kiln_status slice_in(const kiln_call *call, source_set *set) {
    const kiln_value *args = call->args;
    text why = TEXT_OF(2 * PATH_BYTES);
    kiln_source *files;
    const char **folders;
    slice made;
    KILN_TRY(unpack_files(call, SLICE_FILES, set->memory, &files));
    KILN_TRY(unpack(call, SLICE_FOLDERS, set->memory, &folders));
    for (; *folders; folders++) {
        if (set->search_count == MAX_SEARCHED)
            return kiln_fail(call, KILN_UNSUPPORTED, "a file may use at most %d include folders",
                             MAX_SEARCHED);
        set->search[set->search_count++] = *folders;
    }
    set->in_memory = files;
    const slice_request request = {.files = set,
                                   .main = sources_add(set, files[0].name, &why),
                                   .definitions = args[SLICE_DEFINITIONS].as.string,
                                   .roots = args[SLICE_ROOTS].as.string};
    if (!request.main)
        return call->host->fail(call, KILN_UNSUPPORTED, why.start);
    if (!make_slice(&request, set->memory, &made))
        return out_of_memory(call);
    for (const kiln_source *each = made.sources; each->name; each++)
        answer(&args[SLICE_RECEIVER],
               (kiln_field[]){{"file", kiln_string(each->name)}, {"text", kiln_string(each->text)}}, 2);
    for (const device_variable *each = made.variables; each; each = each->next) {
        text name = TEXT_OF(1024);
        text_add(&name, "%.*s", each->name.length, each->name.start);
        answer(
            &args[SLICE_RECEIVER],
            (kiln_field[]){{"variable", kiln_string(name.start)}, {"writable", kiln_bool(each->is_writable)}},
            2);
    }
    return KILN_OK;
}

static kiln_status slice_files(const kiln_call *call) {
    arena memory = {0};
    source_set *set = arena_take(&memory, sizeof *set);
    if (!set)
        return out_of_memory(call);
    set->memory = &memory;
    set->folder = "";
    const kiln_status status = slice_in(call, set);
    arena_free(&memory);
    return status;
}

/* ---- extension.compile ---- */

enum { COMPILE_ENTRY, COMPILE_FILES, COMPILE_OPTIONS, COMPILE_NAMES, COMPILE_RECEIVER };

/* The runtime knows a kernel by its descriptor, which therefore lies in the plugin's own memory. */
static kiln_status compile_kernel(const kiln_call *call) {
    const kiln_host *host = call->host;
    kiln_kernel *kernel = arena_take(call->state, sizeof *kernel);
    const char *entry = arena_copy(call->state, call->args[COMPILE_ENTRY].as.string), **options, **names;
    kiln_source *files;
    if (!kernel || !entry)
        return out_of_memory(call);
    KILN_TRY(unpack_files(call, COMPILE_FILES, call->state, &files));
    KILN_TRY(unpack(call, COMPILE_OPTIONS, call->state, &options));
    KILN_TRY(unpack(call, COMPILE_NAMES, call->state, &names));
    *kernel = (kiln_kernel)KILN_KERNEL(entry, files[0].name, files, .options = options, .names = names);
    for (int32_t i = 0; names[i]; i++) {
        const char *lowered;
        void *address = NULL;
        uint64_t size = 0;
        KILN_TRY(host->lowered_name(call, kernel, NULL, i, &lowered));
        if (i == 0 || names[i][0] == '&')
            KILN_TRY(i ? host->global(call, kernel, NULL, lowered, &address, &size)
                       : host->function(call, kernel, NULL, &address));
        answer(&call->args[COMPILE_RECEIVER],
               (kiln_field[]){{"lowered", kiln_string(lowered)},
                              {"address", kiln_int((int64_t)(intptr_t)address)},
                              {"bytes", kiln_int((int64_t)size)}},
               3);
    }
    return KILN_OK;
}

/* ---- Installed extensions. Each wheel has a file NAME.extension in a plugin folder, and is listed as NAME.
 * ---- */

typedef struct search {
    const kiln_host *host;
    kiln_runtime *runtime;
    arena *memory;
    const char *folder;
} search;

static void note_marker(void *user, const char *name) {
    const search *in = user;
    if (!ends_with(name, MARKER_SUFFIX))
        return;
    kiln_plugin *plugin = arena_take(in->memory, sizeof *plugin);
    char *title = arena_copy(in->memory, name);
    if (plugin && title) {
        title[strlen(title) - strlen(MARKER_SUFFIX)] = '\0';
        *plugin = (kiln_plugin)KILN_PLUGIN(title);
    } else {
        in->host->fail(NULL, KILN_FAILED, "out of memory");
    }
    in->host->add_loaded(in->runtime, path_join(in->folder, name).text, title ? plugin : NULL);
}

typedef struct folder_list {
    arena *memory;
    struct listed_folder {
        struct listed_folder *next;
        const char *name;
    } * first;
} folder_list;

/* A report's receiver must not call Kiln, so the folders are searched afterwards. */
static void note_folder(void *user, const kiln_field *fields, int32_t count) {
    folder_list *folders = user;
    if (strcmp(kiln_field_named(fields, count, "section").as.string, "plugins") != 0 ||
        strcmp(kiln_field_named(fields, count, "key").as.string, "path") != 0)
        return;
    struct listed_folder *added = arena_take(folders->memory, sizeof *added);
    if (added && (added->name = arena_copy(folders->memory,
                                           kiln_field_named(fields, count, "value").as.string)) != NULL) {
        added->next = folders->first;
        folders->first = added;
    }
}

static kiln_status start(const kiln_host *host, kiln_runtime *runtime, void **state) {
    folder_list folders = { *state = calloc(1, sizeof(arena)), NULL};
    if (!folders.memory)
        return host->fail(NULL, KILN_FAILED, "out of memory");
    host->api->report(runtime, "settings", note_folder, &folders);
    for (const struct listed_folder *each = folders.first; each; each = each->next)
        os_list(each->name, note_marker, &(search){host, runtime, folders.memory, each->name});
    return KILN_OK;
}

static void stop(void *state) {
    arena_free(state);
    free(state);
}

#define FILES                                                                                                \
    KILN_PARAM("files", KILN_BYTES,                                                                          \
               .doc = "The name and the text of each file, with a NUL after each; the first is compiled")

static const kiln_param slice_params[] = {
    FILES,
    KILN_PARAM("folders", KILN_BYTES, .doc = "The include folders, with a slash and a NUL after each"),
    KILN_PARAM("definitions", KILN_STRING,
               .doc = "A #define for each macro that the files get from elsewhere"),
    KILN_PARAM("roots", KILN_STRING, .doc = "Text that uses all that is wanted"),
    KILN_PARAM("receiver", KILN_CALLBACK,
               .doc = "A kiln_row_fn. It gets each file and text, then each variable that is used, and "
                      "whether it is writable"),
    {0}};
static const kiln_param compile_params[] = {
    KILN_PARAM("entry", KILN_STRING, .doc = "What messages and the cache call the kernel"),
    FILES,
    KILN_PARAM("options", KILN_BYTES, .doc = "NVRTC's options, with a NUL after each"),
    KILN_PARAM("names", KILN_BYTES, .doc = "C++ expressions, with a NUL after each: the kernel, then others"),
    KILN_PARAM("receiver", KILN_CALLBACK,
               .doc = "A kiln_row_fn. For each name it gets the lowered name, and the address and bytes: the "
                      "CUfunction of the kernel, or the memory of a name that starts with &"),
    {0}};
static const kiln_schema ops[] = {
    KILN_SCHEMA("extension.slice", "Blanks out of CUDA source all that some names do not need.",
                slice_params),
    KILN_SCHEMA("extension.compile", "Compiles and loads one kernel, for a host that launches it itself.",
                compile_params),
    {0}};
static const kiln_provider providers[] = {
    KILN_PROVIDER("extension.slice", "extension.cpu", KILN_CPU, slice_files),
    KILN_PROVIDER("extension.compile", "extension.cuda", KILN_CUDA, compile_kernel),
    {0}};

KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("extension", ops, providers, .start = start, .stop = stop);
    return host->size >= sizeof *host ? &plugin : NULL;
}
