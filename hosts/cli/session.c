/* Opens the core as the options ask. */
#include <kiln/load.h>

#include "cli.h"

static engine session;
static bool has_device_option;

/* Both an op and a PROVIDER.KEY hold dots. The key follows the architecture, or else the last dot. */
static kiln_setting parse_setting(const char *line) {
    const size_t length = strcspn(line, "=");
    char *section = formatted("%.*s", (int)length, line), *at = strchr(section, '@');
    char *dot = at ? strchr(at, '.') : strrchr(section, '.');
    if (!line[length] || !dot || dot == section || !dot[1])
        fail_usage("expected --set SECTION.KEY=VALUE, such as kiln.device=cpu, not \"%s\"", line);
    *dot = '\0';
    return (kiln_setting){section, dot + 1, line + length + 1};
}

const kiln_setting *settings_of(const options *given, const kiln_setting *last) {
    kiln_setting *settings = lasting((size_t)given->sets.count + 3, sizeof *settings), *next = settings;
    for (int32_t i = 0; i < given->sets.count; i++)
        *next++ = parse_setting(given->sets.items[i]);
    if (given->device)
        *next++ = (kiln_setting){"kiln", "device", given->device};
    if (last)
        *next = *last;
    return settings;
}

static void print_warning(void *user, int32_t level, const char *message) {
    (void)user;
    if (level == KILN_WARNING)
        warn("warning: %s", message);
}

static kiln_options options_for(const options *given, const kiln_setting *last) {
    return (kiln_options){
        .size = sizeof(kiln_options), .config = given->config, .settings = settings_of(given, last)};
}

engine open_session(const options *given) {
    if (session.runtime)
        return session;
    kiln_options wanted = options_for(given, NULL);
    wanted.message = print_warning;
    has_device_option = given->device != NULL;
    const path core =
        path_join(path_parent(os_library_path((os_function)close_session).text).text, KILN_LIBRARY);
    session.api = core.text[0] ? kiln_load(core.text) : NULL;
    if (!session.api && core.text[0] && !os_library_open(core.text))
        fail("cannot load %s, which must lie beside this program: %s", core.text, os_error().text);
    if (!session.api)
        fail("cannot load %s, which must lie beside this program and be of its release",
             core.text[0] ? core.text : KILN_LIBRARY);
    require_api(session.api->open(&wanted, &session.runtime));
    return session;
}

void close_session(void) {
    if (session.runtime)
        session.api->close(session.runtime);
}

kiln_status open_variant(const options *given, const kiln_setting *setting, engine *variant) {
    const kiln_options wanted = options_for(given, setting);
    variant->api = session.api;
    return session.api->open(&wanted, &variant->runtime);
}

const char *in_callers_words(const char *message) {
    return take(&message, "host: ")
               ? formatted("%s: %s",
                           has_device_option && starts_with(message, "device ") ? "--device" : "--set",
                           message)
               : message;
}

void require_api(kiln_status status) {
    if (status != KILN_OK)
        require(status, in_callers_words(session.api->error()));
}

kiln_device default_device(engine kiln) {
    kiln_device device;
    require_api(kiln.api->default_device(kiln.runtime, &device));
    return device;
}

const kiln_gpu *gpu_of(engine kiln, kiln_device device) {
    const kiln_gpu *gpu = NULL;
    if (device.type != KILN_CPU)
        require_api(kiln.api->gpu(kiln.runtime, device, &gpu));
    return gpu;
}

const char *device_name(kiln_device device) {
    return device.type == KILN_CPU ? "cpu" : formatted("cuda:%d", (int)device.index);
}

kiln_device device_to_time(engine kiln, const options *given) {
    const kiln_device device = default_device(kiln);
    if (device.type == KILN_CPU && !(given->device && strcmp(lowered(given->device), "cpu") == 0))
        fail("no GPU is in use; `kiln doctor` says why, and --device cpu times the CPU's slow providers");
    return device;
}

int32_t architecture_in_use(engine kiln) {
    const kiln_gpu *gpu = gpu_of(kiln, default_device(kiln));
    if (!gpu)
        fail_usage("no GPU is in use, so name an architecture, such as --arch sm_120");
    return gpu->architecture;
}

const char *section_for(const char *op, const kiln_gpu *gpu) {
    return gpu ? formatted("%s @ sm_%d", op, (int)gpu->architecture) : op;
}
