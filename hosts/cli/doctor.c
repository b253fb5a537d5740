/* `kiln doctor`: what Kiln found on this machine, what is wrong with it, and how to mend that. */
#include "output.h"

#define PIP "pip install "

typedef struct findings {
    const char *device; /* NULL if the configured one is absent */
    path core;
    table devices, libraries, plugins, cache, settings;
    /* A problem stops something that should work. Advice is about speed, or about what may not be wanted. */
    table problems, advice;
} findings;

/* ---- Looking ---- */

static void add_finding(table *to, const char *problem, const char *remedy) {
    ADD_ROW(to, {"problem", kiln_string(problem)}, {"remedy", kiln_string(remedy[0] ? remedy : NULL)});
}

/* Renames it, so that nothing is lost. */
static const char *command_to_set_aside(const char *file) {
#ifdef _WIN32
    return formatted("ren \"%s\" \"%s.off\"", file, path_name(file));
#else
    text quoted = {lasting(4 * strlen(file) + 1, 1), 4 * strlen(file) + 1, 0, false};
    for (; *file; file++)
        *file == '\'' ? text_add(&quoted, "'\\''") : text_add(&quoted, "%c", *file);
    return formatted("mv '%s' '%s.off'", quoted.start, quoted.start);
#endif
}

static void check_plugins(findings *found) {
    if (!found->plugins.count)
        add_finding(&found->problems, "No plugin was found.",
                    formatted("install Kiln again; its plugins folder must lie beside %s", found->core.text));
    for (int32_t i = 0; i < found->plugins.count; i++) {
        const row plugin = found->plugins.rows[i];
        const char *file = string_of(plugin, "path");
        const char *problem = string_of(plugin, "problem");
        if (!integer_of(plugin, "loaded"))
            add_finding(&found->problems, formatted("The plugin %s did not load: %s", file, problem),
                        strstr(problem, OS_BLOCKED) ? "see \"If Windows blocks Kiln\" in docs/windows.md"
                                                    : formatted("install it again, or go without it: %s",
                                                                command_to_set_aside(file)));
    }
}

static const row *winner_among(table candidates) {
    for (int32_t i = 0; i < candidates.count; i++)
        if (integer_of(candidates.rows[i], "chosen"))
            return &candidates.rows[i];
    return NULL;
}

static void check_libraries(findings *found) {
    static const struct {
        const char *name, *title, *loss;
    } needs[] = {{"driver", "driver", "ops run on the CPU alone"},
                 {"nvrtc", "NVRTC", "only kernels that are in the cache can run"},
                 {"nvJitLink", "nvJitLink", "kernels cannot be linked from parts"},
                 {"cublasLt", "cuBLASLt", "ops that multiply matrices may not run on the GPU"}};
    /* Without a GPU, only the driver is missed. */
    for (int32_t i = 0; i < (found->devices.count ? COUNT_OF(needs) : 1); i++) {
        const table candidates = rows_where(found->libraries, "library", needs[i].name);
        const row *winner = winner_among(candidates);
        const char *remedy = candidates.count ? string_of(candidates.rows[0], "remedy") : "";
        if (!winner)
            add_finding(strcmp(needs[i].name, "nvrtc") == 0 ? &found->problems : &found->advice,
                        formatted("No usable %s was found, so %s.", needs[i].title, needs[i].loss), remedy);
        else if (remedy[0])
            add_finding(&found->advice,
                        formatted("%s %s is in use, but %s.", needs[i].title, string_of(*winner, "version"),
                                  string_of(*winner, "reason")),
                        remedy);
    }
}

/* One finding for all three packages, since few users need any. */
static void check_headers(findings *found) {
    static const char *const packages[] = {"runtime headers", "cccl headers", "crt headers"};
    const char *remedies = "";
    for (int32_t i = 0; found->devices.count && i < COUNT_OF(packages); i++) {
        const table candidates = rows_where(found->libraries, "library", packages[i]);
        const char *remedy = candidates.count ? string_of(candidates.rows[0], "remedy") : "";
        if (!strstr(remedies, remedy))
            remedies = starts_with(remedies, PIP) && starts_with(remedy, PIP)
                           ? formatted("%s %s", remedies, remedy + strlen(PIP))
                           : remedy;
    }
    if (remedies[0])
        add_finding(&found->advice,
                    "Some of NVIDIA's headers are missing, so source plugins and extensions that include "
                    "them cannot compile. The bundled kernels need none.",
                    remedies);
}

static void check_cache(findings *found) {
    const row cache = found->cache.rows[0];
    if (found->devices.count && !integer_of(cache, "writable"))
        add_finding(&found->advice, "Compiled kernels are not saved, so every process compiles them again.",
                    "set KILN_CACHE to a folder that you can write to");
}

/* What the user has changed: neither the defaults, nor the tuning that comes with Kiln. */
static table own_settings(engine kiln, const char *core) {
    const table all = report_of(kiln, "settings");
    const path shipped = path_join(path_parent(core).text, "tuning.ini");
    table own = {0};
    for (int32_t i = 0; i < all.count; i++) {
        const char *origin = string_of(all.rows[i], "origin");
        if (strcmp(origin, "default") != 0 && !starts_with(origin, shipped.text))
            table_add(&own, all.rows[i].fields, all.rows[i].count);
    }
    return own;
}

static findings examine(engine kiln) {
    findings found = {.core = os_library_path((os_function)kiln.api->open)};
    kiln_device device;
    if (kiln.api->default_device(kiln.runtime, &device) == KILN_OK)
        found.device = device_name(device);
    else
        add_finding(&found.problems, kiln.api->error(),
                    "set device = auto in [kiln], or cpu to go without a GPU");
    /* A driver that fails says why under "libraries". */
    kiln.api->report(kiln.runtime, "devices", table_add, &found.devices);
    found.libraries = report_of(kiln, "libraries");
    found.plugins = report_of(kiln, "plugins");
    found.cache = report_of(kiln, "cache");
    found.settings = own_settings(kiln, found.core.text);
    check_plugins(&found);
    check_libraries(&found);
    check_headers(&found);
    check_cache(&found);
    return found;
}

/* ---- Telling ---- */

static void print_section(const char *title, table rows, const char *columns) {
    printf("\n%s\n", title);
    print_table(rows, columns);
}

/* Paths and reasons are too long to share a line. */
static void print_libraries(table libraries) {
    printf("\nLibraries\n");
    for (int32_t i = 0; i < libraries.count; i++) {
        const row each = libraries.rows[i];
        const char *file = string_of(each, "path"), *reason = string_of(each, "reason");
        printf("  %-15s ", string_of(each, "library"));
        if (!file[0]) {
            printf("%s\n", reason);
            continue;
        }
        printf("%-5s %s (%s)\n", string_of(each, "version"), file, string_of(each, "source"));
        if (reason[0])
            printf("%24s%s: %s\n", "", integer_of(each, "chosen") ? "chosen" : "passed over", reason);
    }
}

static void print_findings(const char *title, table list) {
    printf("\n%s\n%s", title, list.count ? "" : "  none\n");
    for (int32_t i = 0; i < list.count; i++) {
        printf("  %s\n", string_of(list.rows[i], "problem"));
        if (string_of(list.rows[i], "remedy")[0])
            printf("    To mend this: %s\n", string_of(list.rows[i], "remedy"));
    }
}

static void print_text(const char *version, const findings *found) {
    printf("Kiln %s, running on %s\n", version, found->device ? found->device : "no device");
    printf("  %s\n  %s\n", os_system_name().text, found->core.text);
    print_section("GPUs", found->devices, "device name architecture multiprocessors memory_bytes");
    print_libraries(found->libraries);
    print_section("Plugins", found->plugins, "name loaded path");
    print_section("Cache", found->cache, "folder entries bytes limit_bytes writable");
    if (found->settings.count)
        print_section("Settings", found->settings, "section key value origin");
    if (found->advice.count)
        print_findings("Advice", found->advice);
    print_findings("Problems", found->problems);
}

static void print_json(const char *version, const findings *found) {
    const path system = os_system_name();
    json_open(NULL, '{');
    json_value("version", kiln_string(version));
    json_value("system", kiln_string(system.text));
    json_value("core", kiln_string(found->core.text));
    json_value("device", kiln_string(found->device));
    json_table("devices", found->devices);
    json_table("libraries", found->libraries);
    json_table("plugins", found->plugins);
    json_open("cache", '{');
    json_fields(found->cache.rows[0]);
    json_close('}');
    json_table("settings", found->settings);
    json_table("advice", found->advice);
    json_table("problems", found->problems);
    json_close('}');
}

int run_doctor(const options *given) {
    const engine kiln = open_session(given);
    const findings found = examine(kiln);
    (given->json ? print_json : print_text)(kiln.api->version, &found);
    return found.problems.count ? EXIT_PROBLEM : 0;
}
