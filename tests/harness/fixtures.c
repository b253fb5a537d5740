/* The core, runtimes, folders and memory that tests borrow. */
#include <kiln/load.h>

#include "fixtures.h"

#include <inttypes.h>
#include <stdlib.h>

const kiln_api *api;

static engine shared;
static path temporary;

static struct deferred {
    struct deferred *next;
    void (*clean_up)(void *user);
    void *user;
} * deferred;

static char message_bytes[1 << 16];
static text messages = {message_bytes, sizeof message_bytes, 0, false};
static os_mutex message_mutex;

void test_defer(void (*clean_up)(void *user), void *user) {
    struct deferred *added = malloc(sizeof *added);
    REQUIRE(added);
    *added = (struct deferred){deferred, clean_up, user};
    deferred = added;
}

void *test_memory(size_t size) {
    void *memory = calloc(size + 1, 1);
    REQUIRE(memory);
    test_defer(free, memory);
    return memory;
}

/* ---- Files ---- */

path built_file(const char *name) {
    path file = path_of(name);
    for (char *slash = file.text; (slash = strchr(slash, '/')) != NULL; slash++)
        *slash = OS_SEPARATOR[0];
    const path tests = path_parent(os_library_path((os_function)fixtures_close).text);
    return path_join(path_parent(tests.text).text, file.text);
}

/* Removing comes before listing, so that a link is never followed. */
static void remove_within(void *folder, const char *name) {
    path file = path_join(folder, name);
    if (!os_remove(file.text) && os_list(file.text, remove_within, file.text))
        os_remove(file.text);
}

static path new_folder(const char *parent, const char *prefix) {
    text name = TEXT_OF(64);
    text_add(&name, "%s%016" PRIx64, prefix, os_random());
    const path folder = path_join(parent, name.start);
    return os_make_folder(folder.text, OS_PRIVATE) ? folder : path_of("");
}

path test_folder(void) {
    const path folder = new_folder(temporary.text, "");
    REQUIRE(folder.text[0]);
    return folder;
}

path test_file(const char *folder, const char *name, const char *content) {
    const path file = path_join(folder, name);
    text why = TEXT_OF(512);
    make_folders(path_parent(file.text).text, OS_USUAL);
    REQUIRE(write_file(file.text, &(bytes){(char *)content, strlen(content)}, 1, &why));
    return file;
}

/* ---- Runtimes ---- */

static void record_message(void *user, int32_t level, const char *message) {
    (void)user;
    (void)level;
    os_lock(&message_mutex);
    text_add(&messages, "%s\n", message);
    os_unlock(&message_mutex);
}

const char *test_messages(void) {
    return messages.start;
}

static kiln_options isolated(const kiln_setting *settings) {
    return (kiln_options){.size = sizeof(kiln_options),
                          .flags = KILN_ISOLATED,
                          .settings = settings,
                          .message = record_message};
}

kiln_options test_options(const kiln_setting *settings) {
    size_t count = 0;
    while (settings && settings[count].section)
        count++;
    kiln_setting *all = test_memory((count + 2) * sizeof *all);
    path *cache = test_memory(sizeof *cache);
    *cache = test_folder();
    all[0] = (kiln_setting){"kiln", "cache", cache->text};
    for (size_t i = 0; i < count; i++)
        all[i + 1] = settings[i];
    return isolated(all);
}

static void close_runtime(void *runtime) {
    api->close(runtime);
}

engine fresh_engine(const kiln_setting *settings) {
    const kiln_options options = test_options(settings);
    engine fresh = {api, NULL};
    REQUIRE_OK(api->open(&options, &fresh.runtime));
    test_defer(close_runtime, fresh.runtime);
    return fresh;
}

engine shared_engine(void) {
    return shared;
}

/* ---- The run ---- */

static path temporary_home(void) {
    const char *const variables[] = {"TMPDIR", "TEMP", "TMP"};
    for (int32_t i = 0; i < COUNT_OF(variables); i++) {
        const path folder = os_environment(variables[i]);
        if (os_is_absolute(folder.text) && file_exists(folder.text))
            return folder;
    }
    return os_absolute("/tmp");
}

static bool give_up(const char *what, const char *detail) {
    fprintf(stderr, "kiln-tests: %s: %s\n", what, detail);
    return false;
}

bool fixtures_open(const char *config, const char *cache) {
    api = shared.api = kiln_load(built_file(KILN_LIBRARY).text);
    if (!api)
        return give_up("cannot load the core", built_file(KILN_LIBRARY).text);
    temporary = new_folder(temporary_home().text, "kiln-tests-");
    if (!temporary.text[0])
        return give_up("cannot make a temporary folder", os_error().text);
    const path folder = cache ? os_absolute(cache) : path_join(temporary.text, "cache");
    const kiln_setting settings[] = {{"kiln", "cache", folder.text}, {0}};
    kiln_options options = isolated(settings);
    options.config = config;
    return api->open(&options, &shared.runtime) == KILN_OK || give_up("cannot open a runtime", api->error());
}

void fixtures_reset(void) {
    while (deferred) {
        const struct deferred last = *deferred;
        free(deferred);
        deferred = last.next;
        last.clean_up(last.user);
    }
    messages = (text){message_bytes, sizeof message_bytes, 0, false};
    message_bytes[0] = '\0';
}

void fixtures_close(void) {
    if (shared.runtime)
        api->close(shared.runtime);
    if (temporary.text[0])
        remove_within(temporary.text, temporary.text);
}
