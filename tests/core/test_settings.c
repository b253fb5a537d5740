/* The layers of the configuration, and what its keys accept. */
#include "probe.h"
#include "variables.h"

static kiln_status try_settings(const kiln_setting *settings) {
    const kiln_options options = test_options(settings);
    kiln_runtime *runtime;
    const kiln_status status = api->open(&options, &runtime);
    CHECK(!runtime == (status != KILN_OK));
    api->close(runtime);
    return status;
}

static path borrow_home(void) {
    const path home = test_folder();
    const char *const variables[] = {"HOME",    "USERPROFILE",    "XDG_CONFIG_HOME",
                                     "APPDATA", "XDG_CACHE_HOME", "LOCALAPPDATA"};
    for (int32_t i = 0; i < COUNT_OF(variables); i++)
        borrow_variable(variables[i], home.text);
    borrow_variable("KILN_CONFIG", "");
    borrow_variable("KILN_CACHE", "");
    return home;
}

static void check_cache_is(const kiln_options *options, path home, const char *name, const char *origin) {
    CHECK_CONTAINS(report_of(opened(options), "settings"),
                   formatted("key=cache value=%s origin=%s\n", path_join(home.text, name).text, origin));
}

static void each_layer_overrides_the_last(void) {
    const path home = borrow_home(), of_host = path_join(home.text, "e");
    const kiln_setting settings[] = {{"kiln", "cache", of_host.text}, {0}};
    kiln_options options = {.size = sizeof options};
    check_cache_is(NULL, home, "kiln", "default");
    path file = test_file(home.text, "kiln" OS_SEPARATOR "kiln.ini", "[kiln]\ncache_size = 7\ncache = a\n");
    check_cache_is(&options, home, "kiln" OS_SEPARATOR "a", formatted("%s:3", file.text));
    file = test_file(home.text, "environment.ini", "[kiln]\ncache = b\n");
    borrow_variable("KILN_CONFIG", file.text);
    check_cache_is(&options, home, "b", formatted("%s:2", file.text));
    file = test_file(home.text, "named.ini", "[kiln]\ncache = first\ncache = c\n");
    options.config = file.text;
    check_cache_is(&options, home, "c", formatted("%s:3", file.text));
    borrow_variable("KILN_CACHE", path_join(home.text, "d").text);
    check_cache_is(&options, home, "d", "KILN_CACHE");
    options.settings = settings;
    check_cache_is(&options, home, "e", "host");
    CHECK_CONTAINS(setting_of(opened(&options), "kiln", "cache_size"), "7");

    options = (kiln_options){sizeof options, .flags = KILN_ISOLATED};
    check_cache_is(&options, home, "kiln", "default");
    CHECK_CONTAINS(setting_of(opened(&options), "kiln", "cache_size"), "512");
}

static void a_named_file_must_exist(void) {
    const path home = borrow_home(), absent = path_join(home.text, "absent.ini");
    kiln_runtime *runtime;
    CHECK_FAILS(api->open(&(kiln_options){sizeof(kiln_options), .config = absent.text}, &runtime),
                KILN_MISSING, absent.text);
    CHECK_FAILS(api->open(&(kiln_options){sizeof(kiln_options), .config = home.text}, &runtime), KILN_INVALID,
                "it is a folder");
    borrow_variable("KILN_CONFIG", absent.text);
    CHECK_FAILS(api->open(NULL, &runtime), KILN_MISSING, "KILN_CONFIG: cannot read");
}

static void a_tilde_is_the_home_folder(void) {
    const path home = borrow_home();
    CHECK_CONTAINS(setting_of(fresh_engine(SETTINGS({"kiln", "cache", "~/Kernels"})), "kiln", "cache"),
                   path_join(home.text, "Kernels").text);
    CHECK_CONTAINS(setting_of(fresh_engine(SETTINGS({"kiln", "cache", "~draft"})), "kiln", "cache"),
                   os_absolute("~draft").text);
    borrow_variable("HOME", "");
    borrow_variable("USERPROFILE", "");
    CHECK_FAILS(try_settings(SETTINGS({"kiln", "cache", "~/a"})), KILN_INVALID, "there is no home folder");
}

static void refuses_wrong_settings(void) {
    const struct {
        kiln_setting line;
        const char *message;
    } wrong[] = {
        {{"kiln", "device", "GPU"}, "host: device must be auto, cpu or cuda:N, not \"GPU\""},
        {{"kiln", "device", "cuda:-1"}, "device must be"},
        {{"kiln", "cache_size", "1GB"}, "a number of megabytes"},
        {{"kiln", "cache_size", "-1"}, "a number of megabytes"},
        {{"kiln", "shared_memory", "99999999999999999999"}, "a number of kilobytes"},
        {{"kiln", "target", "sm_9"}, "auto, sm_NN or compute_NN"},
        {{"kiln", "cache", ""}, "cache must be a path"},
        {{"kiln", "cache", "$HOME/cache"}, "variables are not expanded"},
        {{"plugins", "path", "%APPDATA%\\kiln"}, "variables are not expanded"},
        {{"kiln", "cache", formatted("%05000d", 0)}, "longer than 4095 bytes"},
        {{"kiln", "devise", "cpu"}, "unknown key \"devise\" in [kiln]. Did you mean \"device\"?"},
        {{"plugin", "path", "a"}, "unknown section [plugin]. Did you mean \"plugins\"?"},
        {{"kiln", NULL, "a"}, "a section and a key"},
        {{"kiln @ sm_90", "device", "cpu"}, "only an op's section can name an architecture"},
        {{"conv1d.forward @ 120", "provider", "auto"}, "\"120\" is not an architecture such as sm_120"},
        {{"conv1d.forward sm_120", "provider", "auto"}, "expected [SECTION] or [OP @ sm_NN]"},
        {{"conv1d.foward", "provider", "auto"},
         "unknown op \"conv1d.foward\". Did you mean \"conv1d.forward\"?"},
        {{"conv1d.forward", "provider", "fast"}, "unknown provider \"fast\" in [conv1d.forward]"}};
    for (int32_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_FAILS(try_settings(SETTINGS(wrong[i].line)), KILN_INVALID, wrong[i].message);
}

static void refuses_wrong_options(void) {
    kiln_runtime *runtime;
    CHECK_FAILS(api->open(&(kiln_options){0}, &runtime), KILN_INVALID, "whose size is set");
    CHECK_FAILS(api->open(NULL, NULL), KILN_INVALID, "a place for the runtime");
    CHECK_FAILS(api->open(&(kiln_options){sizeof(kiln_options), .flags = 64}, &runtime), KILN_INVALID,
                "flags unknown");
}

static void a_section_for_an_absent_plugin_is_a_warning(void) {
    REQUIRE_OK(try_settings(SETTINGS({"elsewhere.work", "tile", "3"})));
    CHECK_CONTAINS(test_messages(), "host: [elsewhere.work] is ignored");
}

static void configure_changes_one_runtime(void) {
    const engine kiln = fresh_engine(NULL), other = fresh_engine(NULL);
    REQUIRE_OK(api->configure(kiln.runtime, "Kiln", "Device", "CPU"));
    CHECK_CONTAINS(setting_of(kiln, "kiln", "device"), "cpu");
    CHECK_CONTAINS(setting_of(other, "kiln", "device"), "auto");
    REQUIRE_OK(api->configure(kiln.runtime, "kiln", "device", NULL));
    CHECK_CONTAINS(setting_of(kiln, "kiln", "device"), "auto");
    CHECK_FAILS(api->configure(kiln.runtime, "kiln", "target", "sm_80"), KILN_INVALID,
                "only be set as the runtime opens");
    CHECK_FAILS(api->configure(kiln.runtime, "plugins", "path", "a"), KILN_INVALID,
                "only be set as the runtime opens");
}

const test settings_tests[] = {
    TEST(each_layer_overrides_the_last), TEST(a_named_file_must_exist),
    TEST(a_tilde_is_the_home_folder),    TEST(refuses_wrong_settings),
    TEST(refuses_wrong_options),         TEST(a_section_for_an_absent_plugin_is_a_warning),
    TEST(configure_changes_one_runtime), {0}};
