/* A manifest is taken, or refused by name. Its cases are then prepared, which works out its formulas. */
#include "fuzz.h"

#include "arena.h"
#include "cases.h"

#include <kiln/plugin.h>

/* The headers of these two use names that cases.h does. */
kiln_status read_manifest(const char *file, arena *memory, const kiln_plugin **plugin, text *why);
const kiln_api *kiln_get_api(uint32_t abi);

/* A case that names a file draws on the working directory alone, and preparing allocates no tensor. */
static void prepare_cases(engine kiln) {
    const kiln_frame frame = {sizeof frame, KILN_PREPARE, .architecture = 80};
    const kiln_case *each;
    for (int32_t i = 0; (each = kiln.api->case_at(kiln.runtime, i)) != NULL; i++) {
        text why = TEXT_OF(4096);
        sample call;
        if (sample_of_case(&call, kiln, each, &why) != KILN_OK ||
            sample_prepare(&call, (kiln_device){KILN_CUDA, 0}, &frame, &why) != KILN_OK)
            ENSURE(why.length);
        sample_close(&call);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const path file = save_input("input.plugin.ini", data, size);
    const kiln_plugin *plugin;
    text why = TEXT_OF(8192);
    arena memory = {0};
    if (read_manifest(file.text, &memory, &plugin, &why) == KILN_OK) {
        const engine kiln = {kiln_get_api(KILN_ABI), bare_runtime("none")};
        if (kiln.api->add_plugin(kiln.runtime, plugin) == KILN_OK)
            prepare_cases(kiln);
        kiln.api->close(kiln.runtime);
    } else {
        ENSURE(strstr(why.start, "input.plugin.ini"));
    }
    arena_free(&memory);
    return 0;
}
