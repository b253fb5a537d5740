/* Source plugins from strings in memory, and arguments by name. docs/hosting.md has a whole program. */
#ifndef KILN_SOURCE_H
#define KILN_SOURCE_H

#include "kiln.h"

/* Adds the plugin that `manifest` describes, as if it were the file NAME.plugin.ini. `files` ends with {0},
 * and holds what the manifest and the #include lines name; NULL stands for none. Everything is copied. It
 * needs the bundled plugin `source`. */
static inline kiln_status kiln_add_source(const kiln_api *api, kiln_runtime *runtime, const char *name,
                                          const char *manifest, const kiln_source *files) {
    size_t size = 0, filled = 0;
    void *packed = NULL;
    kiln_op *add;
    kiln_frame frame;
    KILN_TRY(api->find_op(runtime, "source.add", &add));
    for (const kiln_source *each = files; each && each->name; each++)
        size += strlen(each->name) + strlen(each->text) + 2;
    memset(&frame, 0, sizeof frame);
    frame.size = sizeof frame;
    frame.device.type = KILN_CPU;
    if (size < UINT32_MAX)
        KILN_TRY(api->allocate(runtime, frame.device, size + 1, &packed));
    for (size_t i = 0; packed && filled < size; i++) {
        const char *string = i % 2 ? files[i / 2].text : files[i / 2].name;
        memcpy((char *)packed + filled, string, strlen(string) + 1);
        filled += strlen(string) + 1;
    }
    /* Past 4 GB, the core refuses a null pointer, so there is a message. */
    kiln_value args[] = {kiln_string(name), kiln_string(manifest),
                         kiln_tagged(KILN_BYTES, packed ? (uint32_t)size : 1, 0)};
    args[2].as.bytes = packed;
    const kiln_status status = api->call(add, args, 3, &frame);
    api->release(runtime, frame.device, packed);
    return status;
}

/* The position of an op's parameter among a call's arguments, or -1. */
static inline int32_t kiln_find_param(const kiln_api *api, const kiln_op *op, const char *name) {
    return kiln_param_named(api->schema(op), name, strlen(name));
}

#endif
