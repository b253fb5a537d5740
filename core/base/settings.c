#include "base/settings.h"

#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "files.h"
#include "ini_file.h"
#include "tuned.h"

int32_t architecture_named(const char *name, const char *prefix) {
    int64_t number;
    const bool is_number =
        starts_with(name, prefix) && word_to_integer(whole(name + strlen(prefix)), &number);
    return is_number && number >= 50 && number < 1000 ? (int32_t)number : 0;
}

kiln_device device_named(const char *name) {
    int64_t index = 0;
    if (strcmp(name, "cpu") == 0)
        return (kiln_device){KILN_CPU, 0};
    if (strcmp(name, "cuda") == 0 || (starts_with(name, "cuda:") &&
                                      word_to_integer(whole(name + 5), &index) && index >= 0 && index < 1024))
        return (kiln_device){KILN_CUDA, (int32_t)index};
    return (kiln_device){0, 0};
}

/* ---- The core's own keys ---- */

static bool is_device(const char *value) {
    return strcmp(value, "auto") == 0 || device_named(value).type;
}

static bool is_target(const char *value) {
    return strcmp(value, "auto") == 0 || architecture_named(value, "sm_") ||
           architecture_named(value, "compute_");
}

static bool is_size(const char *value) {
    int64_t number;
    return word_to_integer(whole(value), &number) && number >= 0 && number <= 1000000;
}

static bool is_fallback(const char *value) {
    return strcmp(value, "allow") == 0 || strcmp(value, "error") == 0;
}

static bool is_switch(const char *value) {
    return strcmp(value, "true") == 0 || strcmp(value, "false") == 0;
}

enum { REPEATS = 1, ONLY_AT_OPEN = 2, MAY_BE_NONE = 4 };

typedef struct known_key {
    const char *section, *key, *fallback;
    uint32_t flags;
    bool (*is_valid)(const char *value); /* NULL for a path */
    const char *expected;
} known_key;

static const known_key known_keys[] = {
    {"kiln", "device", "auto", 0, is_device, "auto, cpu or cuda:N"},
    {"kiln", "cache", .flags = MAY_BE_NONE},
    {"kiln", "cache_size", "512", 0, is_size, "a number of megabytes, up to 1000000"},
    {"kiln", "target", "auto", ONLY_AT_OPEN, is_target, "auto, sm_NN or compute_NN"},
    {"kiln", "shared_memory", "0", ONLY_AT_OPEN, is_size, "a number of kilobytes, or 0 for no cap"},
    {"kiln", "pdl", "true", ONLY_AT_OPEN, is_switch, "true or false"},
    {"kiln", "clusters", "true", ONLY_AT_OPEN, is_switch, "true or false"},
    {"kiln", "record", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"kiln", "line_info", "false", ONLY_AT_OPEN, is_switch, "true or false"},
    {"kiln", "dump", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"kiln", "fallback", "allow", 0, is_fallback, "allow or error"},
    {"plugins", "path", .flags = REPEATS | ONLY_AT_OPEN},
    {"libraries", "driver", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "nvrtc", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "nvjitlink", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "cublas", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "cublaslt", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "headers", .flags = MAY_BE_NONE | ONLY_AT_OPEN},
    {"libraries", "search", .flags = REPEATS | ONLY_AT_OPEN}};

static const known_key *known_key_of(const setting *line) {
    for (int32_t i = 0; i < COUNT_OF(known_keys); i++)
        if (strcmp(known_keys[i].section, line->section) == 0 && strcmp(known_keys[i].key, line->key) == 0)
            return &known_keys[i];
    return NULL;
}

static kiln_status refuse_unknown(const setting *line) {
    guess section = {.misspelt = line->section}, key = {.misspelt = line->key};
    text hint = TEXT_OF(128);
    for (int32_t i = 0; i < COUNT_OF(known_keys); i++) {
        guess_offer(&section, known_keys[i].section);
        if (strcmp(known_keys[i].section, line->section) == 0)
            guess_offer(&key, known_keys[i].key);
    }
    const bool is_known_section = section.best && section.distance == 0;
    text_add_guess(&hint, is_known_section ? &key : &section);
    if (is_known_section)
        return FAIL(KILN_INVALID, "%s: unknown key \"%s\" in [%s].%s", line->origin, line->key, line->section,
                    hint.start);
    if (!line->section[0])
        return FAIL(KILN_INVALID, "%s: \"%s\" must come after a [section]", line->origin, line->key);
    return FAIL(KILN_INVALID, "%s: unknown section [%s].%s", line->origin, line->section, hint.start);
}

/* ---- Making lines ---- */

/* Splits "conv1d.forward @ sm_120" in place. */
static kiln_status parse_section(char *name, setting *line) {
    char *at = strchr(name, '@');
    const char *cursor = name;
    word first = {name, 0}, extra;
    if (at)
        *at++ = '\0';
    next_word(&cursor, &first);
    if (next_word(&cursor, &extra))
        return FAIL(KILN_INVALID, "%s: expected [SECTION] or [OP @ sm_NN]", line->origin);
    name[first.start - name + first.length] = '\0';
    line->section = first.start;
    if (!at)
        return KILN_OK;
    at += strspn(at, " \t");
    for (char *end = at + strlen(at); end > at && (end[-1] == ' ' || end[-1] == '\t');)
        *--end = '\0';
    if ((line->architecture = architecture_named(at, "sm_")) == 0)
        return FAIL(KILN_INVALID, "%s: \"%s\" is not an architecture such as sm_120", line->origin, at);
    if (!setting_is_for_op(line))
        return FAIL(KILN_INVALID, "%s: only an op's section can name an architecture", line->origin);
    return KILN_OK;
}

/* A relative path starts at the file that names it. The host's start at the working directory. */
static path path_in(const ini_line *source) {
    const char *value = source->value;
    if (value[0] == '~' && (!value[1] || value[1] == '/' || value[1] == OS_SEPARATOR[0])) {
        const path home = os_environment(OS_SEPARATOR[0] == '/' ? "HOME" : "USERPROFILE");
        const char *rest = value + 1 + strspn(value + 1, "/" OS_SEPARATOR);
        return os_is_absolute(home.text) ? path_join(home.text, rest) : path_of("");
    }
    return source->file ? path_join(path_parent(os_absolute(source->file).text).text, value)
                        : os_absolute(value);
}

static kiln_status parse_value(kiln_runtime *runtime, const ini_line *source, char *lowered, setting *line) {
    const known_key *known = known_key_of(line);
    line->value = lowered;
    if (!known || (known->is_valid && known->is_valid(lowered)) ||
        (known->flags & MAY_BE_NONE && strcmp(lowered, "none") == 0))
        return KILN_OK;
    if (known->is_valid || !lowered[0])
        return FAIL(KILN_INVALID, "%s: %s must be %s, not \"%s\"", line->origin, line->key,
                    known->is_valid ? known->expected : "a path", source->value);
    if (lowered[0] == '$' || lowered[0] == '%')
        return FAIL(KILN_INVALID,
                    "%s: variables are not expanded in \"%s\". Write the path out, or start it with ~",
                    line->origin, source->value);
    const path whole_path = path_in(source);
    if (!whole_path.text[0] && lowered[0] == '~')
        return FAIL(KILN_INVALID, "%s: there is no home folder for \"%s\"", line->origin, source->value);
    if (!whole_path.text[0])
        return FAIL(KILN_INVALID, "%s: the path is longer than %d bytes", line->origin, PATH_BYTES - 1);
    line->value = arena_copy(&runtime->memory, whole_path.text);
    return line->value ? KILN_OK : OUT_OF_MEMORY();
}

/* A NULL value stays NULL. */
static kiln_status make_line(kiln_runtime *runtime, layer from, const ini_line *source, setting **made) {
    arena *memory = &runtime->memory;
    if (!source->section || !source->key)
        return FAIL(KILN_INVALID, "a setting needs a section and a key");
    setting *line = *made = arena_take(memory, sizeof *line);
    char *section = arena_copy(memory, source->section), *key = arena_copy(memory, source->key);
    char *value = arena_copy(memory, source->value ? source->value : "");
    const char *origin = arena_copy(memory, source->origin);
    if (!line || !section || !key || !value || !origin)
        return OUT_OF_MEMORY();
    lower_case(section);
    lower_case(key);
    lower_case(value);
    *line = (setting){.layer = from, .key = key, .origin = origin};
    KILN_TRY(parse_section(section, line));
    if (!setting_is_for_op(line) && !known_key_of(line))
        return refuse_unknown(line);
    return source->value ? parse_value(runtime, source, value, line) : KILN_OK;
}

static setting **end_of_settings(kiln_runtime *runtime) {
    setting **end = &runtime->settings;
    while (*end)
        end = &(*end)->next;
    return end;
}

void settings_append(kiln_runtime *runtime, setting *line) {
    *end_of_settings(runtime) = line;
}

/* ---- Loading ---- */

enum { MAX_LINES = 4096 };

typedef struct loader {
    kiln_runtime *runtime;
    layer layer;
    int32_t lines;
    const char *model;
} loader;

static kiln_status add_line(void *user, const ini_line *source) {
    loader *into = user;
    setting *line;
    if (source->file && !source->key)
        return KILN_OK;
    if (++into->lines > MAX_LINES)
        return FAIL(KILN_INVALID, "%s: there may be at most %d settings", source->origin, MAX_LINES);
    KILN_TRY(make_line(into->runtime, into->layer, source, &line));
    line->model = into->model;
    if (line->model && !setting_is_for_op(line))
        return FAIL(KILN_INVALID, "%s: only ops have sections in a file of `kiln tune`", line->origin);
    if (line->value)
        settings_append(into->runtime, line);
    return KILN_OK;
}

static kiln_status add_file(loader *into, layer from, const char *file, bool is_required) {
    into->layer = from;
    if (!file || !file[0] || (!is_required && !file_exists(file)))
        return KILN_OK;
    text why = TEXT_OF(MESSAGE_BYTES);
    const kiln_status status = ini_file_read(file, add_line, into, &why);
    return why.length ? FAIL(status, "%s", why.start) : status;
}

/* Opening must not start the driver, so every model's file is read, and each call takes the lines of its own
 * GPU. Nobody typed these files, so a damaged one is only a warning. */
static void add_tuned_file(void *user, const char *name) {
    kiln_runtime *runtime = user;
    if (!ends_with(name, ".ini"))
        return;
    loader into = {.runtime = runtime, .model = arena_copy(&runtime->memory, name)};
    setting **end = end_of_settings(runtime);
    if (into.model ? add_file(&into, LAYER_TUNED, path_join(tuned_folder().text, name).text, false)
                   : OUT_OF_MEMORY()) {
        *end = NULL;
        log_message(runtime, KILN_WARNING, "%s. The file is ignored; run `kiln tune` again", error_text());
    }
}

static kiln_status add_defaults(loader *into, const char *home) {
    const path cache = path_join(os_cache_home().text, "kiln");
    for (int32_t i = 0; i < COUNT_OF(known_keys); i++)
        if (known_keys[i].fallback)
            KILN_TRY(add_line(into, &(ini_line){NULL, "default", known_keys[i].section, known_keys[i].key,
                                                known_keys[i].fallback}));
    KILN_TRY(
        add_line(into, &(ini_line){NULL, "default", "kiln", "cache", cache.text[0] ? cache.text : "none"}));
    return home[0] ? add_line(into, &(ini_line){NULL, "default", "plugins", "path",
                                                path_join(home, "plugins").text})
                   : KILN_OK;
}

kiln_status settings_load(kiln_runtime *runtime, const kiln_options *options) {
    const bool uses_environment = !(options->flags & KILN_ISOLATED);
    const path home = path_parent(os_library_path((os_function)settings_load).text);
    const path cache = os_environment("KILN_CACHE");
    loader into = {.runtime = runtime, .layer = LAYER_DEFAULT};
    KILN_TRY(add_defaults(&into, home.text));
    KILN_TRY(add_file(&into, LAYER_SHIPPED, path_join(home.text, "tuning.ini").text, false));
    if (uses_environment) {
        if (tuned_folder().text[0])
            os_list(tuned_folder().text, add_tuned_file, runtime);
        KILN_TRY(add_file(&into, LAYER_USER,
                          path_join(os_config_home().text, "kiln" OS_SEPARATOR "kiln.ini").text, false));
        const kiln_status status =
            add_file(&into, LAYER_ENVIRONMENT, os_environment("KILN_CONFIG").text, true);
        KILN_TRY(status == KILN_MISSING ? FAIL(status, "KILN_CONFIG: %s", error_text()) : status);
    }
    KILN_TRY(add_file(&into, LAYER_FILE, options->config, true));
    into.layer = LAYER_CACHE_VARIABLE;
    if (uses_environment && cache.text[0])
        KILN_TRY(add_line(&into, &(ini_line){NULL, "KILN_CACHE", "kiln", "cache", cache.text}));
    into.layer = LAYER_HOST;
    for (const kiln_setting *given = options->settings; given && given->section; given++)
        KILN_TRY(add_line(&into, &(ini_line){NULL, "host", given->section, given->key, given->value}));
    return KILN_OK;
}

bool is_same_key(const setting *a, const setting *b) {
    return a->architecture == b->architecture && strcmp(a->section, b->section) == 0 &&
           strcmp(a->key, b->key) == 0;
}

kiln_status settings_parse_change(kiln_runtime *runtime, const char *section, const char *key,
                                  const char *value, setting **line) {
    KILN_TRY(make_line(runtime, LAYER_HOST, &(ini_line){NULL, "host", section, key, value}, line));
    const known_key *known = known_key_of(*line);
    if (known && known->flags & ONLY_AT_OPEN)
        return FAIL(KILN_INVALID, "[%s] %s can only be set as the runtime opens", known->section, known->key);
    return KILN_OK;
}

/* ---- Reading ---- */

bool setting_repeats(const setting *line) {
    const known_key *known = known_key_of(line);
    return known && known->flags & REPEATS;
}

bool setting_overrides(const setting *later, const setting *earlier) {
    return !earlier || later->layer > earlier->layer || later->architecture || !earlier->architecture;
}

/* A negative index asks for the last. */
const setting *settings_each(kiln_runtime *runtime, const char *section, const char *key, int32_t index) {
    const setting wanted = {.section = section, .key = key}, *found = NULL;
    int32_t seen = 0;
    os_lock(&runtime->lock);
    for (const setting *line = runtime->settings; line; line = line->next)
        if (is_same_key(line, &wanted) && (index < 0 || seen++ == index))
            found = line;
    os_unlock(&runtime->lock);
    return found;
}

const setting *settings_find(kiln_runtime *runtime, const char *section, const char *key) {
    return settings_each(runtime, section, key, -1);
}

int64_t settings_number(kiln_runtime *runtime, const char *key) {
    int64_t number = 0;
    word_to_integer(whole(settings_find(runtime, "kiln", key)->value), &number);
    return number;
}
