/* The operating system's layer, in the places where Windows differs. */
#include "variables.h"

#include <kiln/load.h>
#include <stdlib.h>

/* Latin, Cyrillic, Chinese, and one letter that UTF-16 needs two units for. */
#define FOREIGN "caf\xC3\xA9 \xD0\xB6 \xE7\xAA\x91 \xF0\x9F\x94\xA5"

static path awkward_folder(void) {
    path folder = test_folder();
    while (strlen(folder.text) < 500)
        folder = path_join(folder.text, FOREIGN " and a few more words for length");
    REQUIRE(make_folders(folder.text, OS_PRIVATE));
    return folder;
}

static const char *content_of(const char *file) {
    bytes content;
    REQUIRE(read_file(file, 1 << 20, &content, &TEXT_OF(256)));
    test_defer(free, content.start);
    return content.start;
}

static void add_line(void *lines, const char *line) {
    text_add(lines, "%s|", line);
}

static void files_work_in_a_long_foreign_path(void) {
    const path folder = awkward_folder(), file = test_file(folder.text, FOREIGN ".txt", "one\r\n\x1A\n");
    os_file_info info;
    REQUIRE(os_file_info_of(file.text, &info));
    CHECK(info.bytes == 7 && !info.is_folder);
    CHECK_NEAR(info.modified - os_calendar_seconds(), 0, 600);
    CHECK(strcmp(content_of(file.text), "one\r\n\x1A\n") == 0);

    text names = TEXT_OF(256);
    CHECK(os_list(folder.text, add_line, &names));
    CHECK(strcmp(names.start, FOREIGN ".txt|") == 0);

    const path detour = path_join(folder.text, "./" FOREIGN ".txt"), real = os_real_path(detour.text);
    CHECK(strcmp(real.text, os_real_path(file.text).text) == 0);
    CHECK(os_is_absolute(real.text) && !strchr(real.text, '?') && ends_with(real.text, FOREIGN ".txt"));

    CHECK(os_remove(file.text) && os_remove(folder.text) && !file_exists(folder.text));
    CHECK(!os_real_path(file.text).text[0]);
}

static void copy_file(const char *from, const char *to) {
    bytes content;
    make_folders(path_parent(to).text, OS_USUAL);
    REQUIRE(read_file(from, 1 << 28, &content, &TEXT_OF(256)));
    test_defer(free, content.start);
    REQUIRE(write_file(to, &content, 1, &TEXT_OF(256)));
}

static void the_core_finds_its_plugins_in_a_long_foreign_path(void) {
    const path folder = awkward_folder(), core = path_join(folder.text, KILN_LIBRARY);
    const char *plugin = "plugins" OS_SEPARATOR "conv1d" OS_LIBRARY_SUFFIX;
    copy_file(built_file(KILN_LIBRARY).text, core.text);
    copy_file(built_file(plugin).text, path_join(folder.text, plugin).text);
    const kiln_api *moved = kiln_load(core.text);
    void *library = os_library_open(core.text);
    REQUIRE(library && moved && moved != api);
    CHECK(ends_with(os_library_path((os_function)moved->open).text, "length" OS_SEPARATOR KILN_LIBRARY));

    const kiln_options options = test_options(NULL);
    kiln_runtime *runtime;
    kiln_op *op;
    REQUIRE(moved->open(&options, &runtime) == KILN_OK);
    CHECK(moved->find_op(runtime, "conv1d.forward", &op) == KILN_OK);
    moved->close(runtime);
    os_library_close(library);
    os_library_close(library); /* kiln_load's hold too, since Windows cannot delete a loaded file */
}

static void a_file_that_is_no_library_gives_a_reason(void) {
    const path file = test_file(test_folder().text, "text" OS_LIBRARY_SUFFIX, "These words are no library.");
    CHECK(!os_library_open(file.text));
    const path cause = os_error();
    CHECK(strlen(cause.text) > 10 && !strpbrk(cause.text, "%\r\n"));
    CHECK(!os_library_open("") && !os_library_loaded("") && !kiln_load(file.text));
    CHECK(!os_library_loaded_path("text" OS_LIBRARY_SUFFIX).text[0]);
#ifdef _WIN32
    SetLastError(4551); /* as Smart App Control does */
    CHECK(starts_with(os_error().text, OS_BLOCKED));
#endif
}

static void modes_create_append_and_refuse(void) {
    const path file = path_join(test_folder().text, "file");
    const char *const modes[] = {"wbx", "ab", "ab"};
    CHECK(!os_open(file.text, "rb"));
    for (int32_t i = 0; i < COUNT_OF(modes); i++) {
        FILE *stream = os_open(file.text, modes[i]);
        REQUIRE(stream);
        fprintf(stream, "%d\n", (int)i);
        fclose(stream);
    }
    CHECK(!os_open(file.text, "wbx"));
    CHECK(strcmp(content_of(file.text), "0\n1\n2\n") == 0);
}

static void a_file_that_is_being_read_can_be_deleted(void) {
    const path file = test_file(test_folder().text, "file", "x");
    FILE *reader = os_open(file.text, "rb");
    REQUIRE(reader);
    CHECK(os_remove(file.text));
    CHECK(fgetc(reader) == 'x');
    fclose(reader);
    CHECK(!file_exists(file.text));
}

/* Windows may refuse. Then the old content stays, and no temporary file does. */
static void replacing_a_file_that_is_being_read_loses_nothing(void) {
    const path folder = test_folder(), file = test_file(folder.text, "file", "old");
    FILE *reader = os_open(file.text, "rb");
    REQUIRE(reader);
    text why = TEXT_OF(256), names = TEXT_OF(256);
    const bool replaced = write_file(file.text, &(bytes){"new", 3}, 1, &why);
    CHECK(fgetc(reader) == 'o');
    fclose(reader);
    CHECK(replaced == (why.length == 0));
    CHECK(strcmp(content_of(file.text), replaced ? "new" : "old") == 0);
    CHECK(os_list(folder.text, add_line, &names) && strcmp(names.start, "file|") == 0);
}

enum { RACERS = 4, LAPS = 25, RACE_BYTES = 20000 };

typedef struct race {
    path file;
    int32_t written[RACERS], read[RACERS], torn[RACERS];
} race;

static void write_and_read(void *user, int32_t index) {
    race *all = user;
    char mine[RACE_BYTES];
    memset(mine, 'a' + index, sizeof mine);
    for (int32_t lap = 0; lap < LAPS; lap++) {
        bytes seen;
        all->written[index] += write_file(all->file.text, &(bytes){mine, sizeof mine}, 1, &TEXT_OF(256));
        if (!read_file(all->file.text, RACE_BYTES, &seen, &TEXT_OF(256)))
            continue;
        all->read[index]++;
        all->torn[index] +=
            seen.size != RACE_BYTES || memcmp(seen.start, seen.start + 1, RACE_BYTES - 1) != 0;
        free(seen.start);
    }
}

static void racing_writers_never_show_half_a_file(void) {
    const path folder = test_folder();
    race all = {.file = path_join(folder.text, "entry")};
    os_run_threads(RACERS, write_and_read, &all);
    for (int32_t i = 0; i < RACERS; i++)
        CHECK(all.written[i] > 0 && all.read[i] > 0 && all.torn[i] == 0);
    text names = TEXT_OF(256);
    CHECK(os_list(folder.text, add_line, &names) && strcmp(names.start, "entry|") == 0);
}

#ifdef _WIN32
#define CACHE_VARIABLE "LOCALAPPDATA"
#define CONFIG_VARIABLE "APPDATA"
#define HOME_VARIABLE "USERPROFILE"
#define BETWEEN ";"
#else
#define CACHE_VARIABLE "XDG_CACHE_HOME"
#define CONFIG_VARIABLE "XDG_CONFIG_HOME"
#define HOME_VARIABLE "HOME"
#define BETWEEN ":"
#endif

static void homes_follow_the_environment_but_never_a_relative_path(void) {
    const path folder = path_join(test_folder().text, FOREIGN), home = test_folder();
    borrow_variable(CACHE_VARIABLE, folder.text);
    borrow_variable(CONFIG_VARIABLE, "relative");
    borrow_variable(HOME_VARIABLE, home.text);
    CHECK(strcmp(os_cache_home().text, folder.text) == 0);
    CHECK(starts_with(os_config_home().text, home.text));
    borrow_variable(HOME_VARIABLE, "");
    CHECK(!os_config_home().text[0]);
}

static void a_list_of_folders_may_be_longer_than_a_path(void) {
    enum { ROOM = 3 * PATH_BYTES };
    text value = {test_memory(ROOM), ROOM, 0, false}, expected = {test_memory(ROOM), ROOM, 0, false};
    text seen = {test_memory(ROOM), ROOM, 0, false};
    for (int i = 0; value.length < 2 * PATH_BYTES; i++) {
        text_add(&value, BETWEEN FOREIGN "%d" BETWEEN, i);
        text_add(&expected, FOREIGN "%d|", i);
    }
#ifdef _WIN32
    text_add(&value, "\"C:\\a;b\"");
    text_add(&expected, "C:\\a;b|");
#endif
    borrow_variable("KILN_TEST_FOLDERS", value.start);
    os_environment_folders("KILN_TEST_FOLDERS", add_line, &seen);
    CHECK(strcmp(seen.start, expected.start) == 0);
}

static void only_whole_paths_are_absolute(void) {
    CHECK(!os_is_absolute("") && !os_is_absolute("a/b") && !os_is_absolute("C:a") && !os_is_absolute("\\a"));
#ifdef _WIN32
    CHECK(os_is_absolute("C:\\a") && os_is_absolute("c:/a") && os_is_absolute("\\\\server\\share"));
    CHECK(strcmp(os_absolute("C:/a/../b").text, "C:\\b") == 0);
#endif
    CHECK(os_is_absolute(os_absolute("a").text) && !os_absolute("").text[0]);
}

const test os_tests[] = {
    TEST(files_work_in_a_long_foreign_path),
    TEST(the_core_finds_its_plugins_in_a_long_foreign_path),
    TEST(a_file_that_is_no_library_gives_a_reason),
    TEST(modes_create_append_and_refuse),
    TEST(a_file_that_is_being_read_can_be_deleted),
    TEST(replacing_a_file_that_is_being_read_loses_nothing),
    TEST(racing_writers_never_show_half_a_file),
    TEST(homes_follow_the_environment_but_never_a_relative_path),
    TEST(a_list_of_folders_may_be_longer_than_a_path),
    TEST(only_whole_paths_are_absolute),
    {0},
};
