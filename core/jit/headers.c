#include "jit/headers.h"

#include "base/error.h"
#include "base/sized.h"
#include "formats.h"
#include "includes.h"
#include "jit/cache_key.h"
#include "jit/nvrtc.h"

/* ---- Who needs them ---- */

static bool has_source(const kiln_source *sources, word name) {
    for (; sources && sources->name; sources++)
        if (word_is(name, sources->name))
            return true;
    return false;
}

static bool is_own(void *sources, word name) {
    return has_source(sources, name) || has_source(kiln_sources, name);
}

static bool visit_all_includes(const kiln_source *sources, bool (*visit)(void *user, word name), void *user) {
    for (; sources && sources->name; sources++)
        if (!visit_includes(sources->text, visit, user))
            return false;
    return true;
}

/* A part need not end with a NUL, so any directive in it counts. */
static bool may_include(const kiln_part *part) {
    const size_t size = size_of_part(part);
    return part->data && format_of(part->data, size) == KILN_CUDA_SOURCE && memchr(part->data, '#', size);
}

bool kernel_needs_headers(const kiln_kernel *kernel) {
    void *sources = (void *)kernel->sources;
    FOR_EACH_SIZED (kiln_part, part, kernel->parts)
        if (may_include(part) && (part->bytes || !visit_includes(part->data, is_own, sources)))
            return true;
    return !visit_all_includes(sources, is_own, sources);
}

kiln_status headers_for(kiln_runtime *runtime, const kiln_part *source, int32_t architecture,
                        int32_t driver_version, const header_set **found) {
    void *sources = (void *)source->sources;
    *found = NULL;
    return visit_includes(source->data, is_own, sources) && visit_all_includes(sources, is_own, sources)
               ? KILN_OK
               : libraries_headers(runtime, architecture, driver_version, found);
}

/* ---- Stand-ins ---- */

typedef struct offer {
    const kiln_part *source;
    arena *memory;
    file_receiver *receive;
    void *user;
    const char *content;
    word prefix;
    kiln_status status;
} offer;

static bool is_in_own_folder(const char *const *options, const char *name) {
    static const char *const flags[] = {"-I=", "-I", "--include-path="};
    for (; options && *options; options++)
        for (int32_t i = 0; i < COUNT_OF(flags); i++)
            if (starts_with(*options, flags[i]) &&
                file_exists(path_join(*options + strlen(flags[i]), name).text))
                return true;
    return false;
}

static bool offer_as(void *user, word name) {
    offer *state = user;
    if (name.length < state->prefix.length ||
        memcmp(name.start, state->prefix.start, (size_t)state->prefix.length) != 0)
        return true;
    char *kept = arena_take(state->memory, (size_t)name.length + 1);
    if (!kept)
        state->status = OUT_OF_MEMORY();
    else if (!is_in_own_folder(state->source->options, memcpy(kept, name.start, (size_t)name.length)))
        state->status = state->receive(state->user, kept, state->content);
    return state->status == KILN_OK;
}

/* NVIDIA's headers include standard ones too, so whole names are offered whether or not the source has them.
 * They come before the patterns, which thereby take only what is left. */
kiln_status stand_ins_offer(const kiln_part *source, arena *memory, file_receiver *receive, void *user) {
    offer state = {source, memory, receive, user, .status = KILN_OK};
    for (int wants_patterns = 0; wants_patterns < 2; wants_patterns++) {
        for (const kiln_source *each = stand_ins_sources; each->name; each++) {
            const char *cursor = strstr(each->text, "Serves:") + strlen("Serves:");
            state.content = each->text;
            for (word name; state.status == KILN_OK && next_word(&cursor, &name) && !word_is(name, "*/");) {
                const bool is_pattern = name.length > 3 && starts_with(name.start + name.length - 3, "...");
                state.prefix = (word){name.start, name.length - 3 * is_pattern};
                if (!wants_patterns && !is_pattern && !word_is(name, "*"))
                    offer_as(&state, name);
                else if (wants_patterns && is_pattern && visit_includes(source->data, offer_as, &state))
                    visit_all_includes(source->sources, offer_as, &state);
            }
        }
    }
    return state.status;
}

/* ---- Errors ---- */

const char *advice_for(const char *log, const header_set *headers) {
    const bool lacks_file = strstr(log, "open source file") != NULL;
    if (headers->advice[0] && (lacks_file || strstr(log, "is undefined") || strstr(log, "has no member")))
        return headers->advice;
    return lacks_file
               ? "Name the header's folder with -I. If only host code needs it, an empty file will do\n"
               : "";
}
