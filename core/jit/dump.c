#include "jit/dump.h"

#include "base/error.h"
#include "jit/nvrtc.h"

/* A plugin chooses the names of its sources, and none may lead out of the folder. */
static path confined(const char *name) {
    path safe = path_of(name);
    for (char *at = safe.text; *at; at++) {
        const bool starts_part = at == safe.text || at[-1] == '/';
        if (strchr("\\:*?\"<>|", *at) || (starts_part && strchr("./", *at)))
            *at = '_';
    }
    return safe;
}

static kiln_status write_into(const char *folder, const char *name, const void *data, size_t size) {
    const path file = path_join(folder, confined(name).text);
    text why = TEXT_OF(256);
    if (!make_folders(path_parent(file.text).text, OS_USUAL))
        text_add(&why, "%s", os_error().text);
    else if (write_file(file.text, &(bytes){(char *)data, size}, 1, &why))
        return KILN_OK;
    return FAIL(KILN_FAILED, "cannot dump %s into %s: %s", name, folder, why.start);
}

static kiln_status write_text(const char *folder, const char *name, const char *content) {
    return write_into(folder, name, content, strlen(content));
}

kiln_status dump_variant(const char *folder, const cache_key *key, const kiln_part *code, bytes ptx) {
    enum { LISTS = 2 };
    const kiln_source *const lists[LISTS] = {kiln_sources, key->kernel->sources};
    const digest hash = cache_key_digest(key);
    text stem = TEXT_OF(128), constants = TEXT_OF(2048);
    cache_key_add_stem(key, &hash, &stem);
    cache_key_add_name(key, &constants);
    text_add(&constants, "\n");
    const path own = path_join(folder, stem.start);
    KILN_TRY(write_text(own.text, "constants.txt", constants.start));
    if (code->format == KILN_CUBIN)
        KILN_TRY(write_into(own.text, "kernel.cubin", code->data, (size_t)code->bytes));
    if (code->format == KILN_PTX || ptx.start)
        KILN_TRY(write_text(own.text, "kernel.ptx", ptx.start ? ptx.start : code->data));
    for (int32_t i = 0; i < LISTS; i++)
        for (const kiln_source *each = lists[i]; each && each->name; each++)
            KILN_TRY(write_text(own.text, each->name, each->text));
    return KILN_OK;
}
