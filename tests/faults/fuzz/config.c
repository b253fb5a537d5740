/* A configuration file is taken, or refused with a reason. It is read as `open` reads it, except that the
 * plugins and libraries that it names are not loaded. */
#include "fuzz.h"

#include "api.h"
#include "base/error.h"
#include "base/runtime.h"
#include "ops/route.h"

static kiln_status run(const kiln_call *call) {
    ENSURE(call->tuning[0] == 8 || call->tuning[0] == 16 || call->tuning[0] == 32);
    return KILN_OK;
}

static const kiln_param params[] = {KILN_PARAM("number", KILN_INT), {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("fuzz.run", .params = params), {0}};
static const kiln_tuning keys[] = {KILN_TUNING("tile", 8, "8 16 32"), {0}};
static const kiln_provider providers[] = {KILN_PROVIDER("fuzz.run", "fuzz.cpu", KILN_CPU, run, keys), {0}};
static const kiln_plugin fuzz_plugin = KILN_PLUGIN("fuzz", ops, providers);

static kiln_status use_settings(kiln_runtime *runtime, const char *file) {
    const kiln_value number = kiln_int(1);
    kiln_op *op;
    KILN_TRY(settings_load(runtime, &(kiln_options){sizeof(kiln_options), KILN_ISOLATED, file}));
    KILN_TRY(api_table.add_plugin(runtime, &fuzz_plugin));
    for (const setting *line = runtime->settings; line; line = line->next)
        if (setting_is_for_op(line))
            KILN_TRY(route_check_setting(runtime, line));
    KILN_TRY(api_table.find_op(runtime, "fuzz.run", &op));
    return api_table.call(op, &number, 1, &(kiln_frame){sizeof(kiln_frame), .device = {KILN_CPU, 0}});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const path file = save_input("input.ini", data, size);
    kiln_runtime *runtime = runtime_create();
    ENSURE(runtime);
    error_set("%s", "");
    ENSURE(use_settings(runtime, file.text) == KILN_OK || strstr(error_text(), "input.ini"));
    api_table.close(runtime);
    return 0;
}
