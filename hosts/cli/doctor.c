/* `kiln doctor`: what Kiln found on this machine, and what is wrong with it. */
#include "output.h"

static void add_problem(table *problems, const char *problem, const char *remedy) {
    ADD_ROW(problems, {"problem", kiln_string(problem)}, {"remedy", kiln_string(remedy[0] ? remedy : NULL)});
}

static void check_plugins(table plugins, table *problems) {
    if (!plugins.count)
        add_problem(problems, "No plugin was found.", "The plugins folder must lie beside the core.");
    for (int32_t i = 0; i < plugins.count; i++)
        if (!integer_of(plugins.rows[i], "loaded"))
            add_problem(problems, string_of(plugins.rows[i], "problem"), "");
}

/* Without a GPU, nothing needs compiling. */
static void check_compiler(table libraries, table *problems) {
    const table candidates = rows_where(libraries, "library", "nvrtc");
    for (int32_t i = 0; i < candidates.count; i++)
        if (integer_of(candidates.rows[i], "chosen"))
            return;
    add_problem(problems, "No usable NVRTC was found, so only kernels that are in the cache can run.",
                candidates.count ? string_of(candidates.rows[0], "remedy") : "");
}

static void print_section(const char *title, table rows, const char *columns) {
    printf("\n%s\n", title);
    print_table(rows, columns);
}

static void print_remedies(table libraries) {
    const char *last = "";
    for (int32_t i = 0; i < libraries.count; i++) {
        const char *remedy = string_of(libraries.rows[i], "remedy");
        if (remedy[0] && strcmp(remedy, last) != 0)
            printf("  For %s: %s\n", string_of(libraries.rows[i], "library"), last = remedy);
    }
}

int run_doctor(const options *given) {
    const engine kiln = open_session(given);
    table problems = {0};
    kiln_device device;
    const bool has_device = kiln.api->default_device(kiln.runtime, &device) == KILN_OK;
    if (!has_device)
        add_problem(&problems, kiln.api->error(), "");
    const table devices = report_of(kiln, "devices"), libraries = report_of(kiln, "libraries");
    const table plugins = report_of(kiln, "plugins"), cache = report_of(kiln, "cache");
    check_plugins(plugins, &problems);
    if (devices.count)
        check_compiler(libraries, &problems);

    if (given->json) {
        json_open(NULL, '{');
        json_value("version", kiln_string(kiln.api->version));
        json_value("device", kiln_string(has_device ? device_name(device) : NULL));
        json_table("devices", devices);
        json_table("libraries", libraries);
        json_table("plugins", plugins);
        json_open("cache", '{');
        json_fields(cache.rows[0]);
        json_close('}');
        json_table("problems", problems);
        json_close('}');
    } else {
        printf("Kiln %s, running on %s\n", kiln.api->version, has_device ? device_name(device) : "no device");
        print_section("GPUs", devices, "device name architecture multiprocessors memory_bytes");
        print_section("Libraries", libraries, "library version chosen source path reason");
        print_remedies(libraries);
        print_section("Plugins", plugins, "name loaded path");
        print_section("Cache", cache, "folder entries bytes limit_bytes writable");
        print_section("Problems", problems, "problem remedy");
    }
    return problems.count ? EXIT_PROBLEM : 0;
}
