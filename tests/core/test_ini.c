/* INI files as editors save them and as people type them. */
#include "probe.h"

#include <stdlib.h>

#define BYTES(literal) ((bytes){literal, sizeof(literal) - 1})

/* The value of [libraries] search, relative to the file, or else the error. */
static const char *read_bytes(bytes content) {
    const path folder = test_folder(), file = path_join(folder.text, "kiln.ini");
    kiln_options options = test_options(NULL);
    engine kiln = {api, NULL};
    REQUIRE(write_file(file.text, &content, 1, &TEXT_OF(256)));
    options.config = file.text;
    const kiln_status status = api->open(&options, &kiln.runtime);
    const char *result = status == KILN_OK ? setting_of(kiln, "libraries", "search") : api->error();
    api->close(kiln.runtime);
    if (result && starts_with(result, folder.text))
        result += strlen(folder.text) + 1;
    return formatted("%s<%s>", status == KILN_OK ? "" : "error ", result ? result : "unset");
}

static const char *read_text(const char *content) {
    return read_bytes((bytes){(char *)content, strlen(content)});
}

static void reads_every_style_alike(void) {
    const char *const styles[] = {"[libraries]\nsearch = My Libs\n",
                                  "[libraries]\nsearch=My Libs",
                                  "[libraries]\r\nsearch = My Libs\r\n\r\n",
                                  "[libraries]\rsearch = My Libs\r",
                                  "\xef\xbb\xbf[libraries]\nsearch = My Libs\n",
                                  "\xef\xbb\xbf[kiln]\n\xef\xbb\xbf[libraries]\nsearch = My Libs\n",
                                  "  [ LIBRARIES ] ; where\n\tnvrtc = none\n\tSearch :\tMy Libs \t\n",
                                  "# caf\xe9\n; two\n[libraries] # three\n\f\nsearch = My Libs ; four\n",
                                  "[libraries]\nsearch = My Libs # a comment\n",
                                  "[libraries]\nsearch = \"My Libs\" ; a comment\n",
                                  "[libraries]\nsearch = 'My Libs'\n"};
    for (int32_t i = 0; i < COUNT_OF(styles); i++)
        CHECK_CONTAINS(read_text(styles[i]), "<My Libs>");
    CHECK_CONTAINS(read_text(""), "<unset>");
}

static void keeps_punctuation_in_values(void) {
    CHECK_CONTAINS(read_text("[libraries]\nsearch = a;b #2 c=d 100%s\n"), "<a;b #2 c=d 100%s>");
    CHECK_CONTAINS(read_text("[libraries]\nsearch = \"a ;b # it's\"\n"), "<a ;b # it's>");
}

static bytes in_utf16(const uint16_t *units, size_t count, bool is_big_endian) {
    const bytes content = {test_memory(2 * count), 2 * count};
    for (size_t i = 0; i < count; i++) {
        content.start[2 * i + is_big_endian] = (char)(units[i] & 0xff);
        content.start[2 * i + !is_big_endian] = (char)(units[i] >> 8);
    }
    return content;
}

static void reads_utf16(void) {
    static const uint16_t units[] = u"\ufeff[libraries]\r\nsearch = \u00e9\u7a91\U0001f525";
    const size_t count = COUNT_OF(units) - 1;
    for (size_t style = 0; style < 4; style++) {
        const size_t skipped = style / 2;
        bytes content = in_utf16(units + skipped, count - skipped, style % 2);
        CHECK_CONTAINS(read_bytes(content), "<\xc3\xa9\xe7\xaa\x91\xf0\x9f\x94\xa5>");
        for (int cut = 0; cut < 2; cut++) {
            content.size--;
            CHECK_CONTAINS(read_bytes(content), "is not UTF-8 or UTF-16 text");
        }
    }
}

static void never_cuts_a_long_line(void) {
    for (int length = 180; length < 210; length++) {
        const char *value = formatted("%0*d;x=y", length, 0);
        CHECK_CONTAINS(read_text(formatted("[libraries]\n;%0300d=1\nsearch = %s\n", 0, value)),
                       formatted("<%s>", value));
    }
    CHECK_CONTAINS(read_text(formatted("[libraries]\n;%09000d\nserch = a\n", 0)), "kiln.ini:3: unknown key");
}

static void names_the_line_at_fault(void) {
    const char *const wrong[][2] = {
        {"device = cpu\n", "<kiln.ini:1: \"device\" must come after a [section]>"},
        {"[kiln]\r\n\r\ndevice\r\n", "<kiln.ini:3: expected [section] or key = value>"},
        {"[kiln]\ndevice = cpu\n\fcpu\n", "<kiln.ini:3: expected [section] or key = value>"},
        {"[kiln\ndevice = cpu\n", "<kiln.ini:1: expected [section]"},
        {"[kiln] device = cpu\n", "<kiln.ini:1: a [section] must be alone"},
        {"[kiln]\nstray\ndevise = cpu\n", "<kiln.ini:2: expected"},
        {"[kiln]\ncache = \"a\n", "<kiln.ini:2: a quoted value must end"},
        {"[kiln]\ncache = \"a\" b\n", "<kiln.ini:2: a quoted value must end"},
        {"[kiln]\ncache = \xe2\x80\x9cx\xe2\x80\x9d\n", "<kiln.ini:2: use straight quotes"},
        {"[kiln]\ncache =\xc2\xa0/x\n", "<kiln.ini:2: use plain spaces"},
        {"[kiln]\ncache = caf\xe9\n", "<kiln.ini:2: this is not UTF-8"},
        {formatted("[a.%050d]\n", 0), "<kiln.ini:1: a section's name may have at most 49"},
        {"\n[conv1d.forward]\nprovder = auto\n",
         "<kiln.ini:3: unknown key \"provder\" in [conv1d.forward]. Did you mean \"provider\"?>"}};
    for (int32_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_CONTAINS(read_text(wrong[i][0]), wrong[i][1]);
    CHECK_CONTAINS(read_bytes(BYTES("[kiln]\n\0device = cpu\n")), "is not UTF-8 or UTF-16 text");
}

static void refuses_files_past_the_limits(void) {
    enum { LIMIT = 1 << 20 };
    text lines = {test_memory(LIMIT + 1), LIMIT + 1, 0, false};
    text_add(&lines, "[kiln]\n");
    for (int i = 0; i < 4096; i++)
        text_add(&lines, "device = cpu\n");
    CHECK_CONTAINS(read_text(lines.start), "at most 4096 settings");
    CHECK_CONTAINS(read_bytes((bytes){lines.start, LIMIT + 1}), "larger than the limit of 1048576 bytes");
}

/* Whatever a byte becomes, the file is read or refused by name. The sanitizers watch for the rest. */
static void survives_any_damage(void) {
    static const char sound[] = "[kiln]\ncache = \"a\" ; b\n[a.b @ sm_90]\nc: d\n",
                      damage[] = "\n\f \"[];=@\xff";
    const path file = path_join(test_folder().text, "kiln.ini");
    kiln_options options = test_options(NULL);
    options.config = file.text;
    for (size_t i = 0; i < (sizeof sound - 1) * sizeof damage; i++) {
        char content[sizeof sound];
        kiln_runtime *runtime;
        memcpy(content, sound, sizeof sound);
        content[i / sizeof damage] = damage[i % sizeof damage];
        REQUIRE(write_file(file.text, &(bytes){content, sizeof sound - 1}, 1, &TEXT_OF(256)));
        if (api->open(&options, &runtime) != KILN_OK)
            CHECK_CONTAINS(api->error(), file.text);
        api->close(runtime);
    }
}

static void the_sample_file_is_valid_with_every_line_on(void) {
    bytes content;
    if (!read_file(built_file("../../config/kiln.ini").text, 1 << 20, &content, &TEXT_OF(256))) {
        test_skip("the build is not in a checkout");
        return;
    }
    test_defer(free, content.start);
    CHECK_CONTAINS(read_bytes(content), "<unset>");
    for (char *at = content.start; (at = strstr(at, "\n;")) != NULL; at++)
        if (at[2] >= 'a' && at[2] <= 'z')
            at[1] = ' ';
    const char *result = read_bytes(content);
    CHECK_CONTAINS(result, "cuda-12.8>");
    CHECK_LACKS(result, "error <");
}

const test ini_tests[] = {TEST(the_sample_file_is_valid_with_every_line_on),
                          TEST(reads_every_style_alike),
                          TEST(keeps_punctuation_in_values),
                          TEST(reads_utf16),
                          TEST(never_cuts_a_long_line),
                          TEST(names_the_line_at_fault),
                          TEST(refuses_files_past_the_limits),
                          TEST(survives_any_damage),
                          {0}};
