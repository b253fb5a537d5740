#include "jit/link.h"

#include "base/error.h"
#include "base/runtime.h"
#include "base/sized.h"
#include "cuda/driver.h"
#include "cuda/nvjitlink_api.h"
#include "formats.h"
#include "jit/headers.h"
#include "jit/nvrtc.h"
#include "jit/object_scan.h"

#include <stdlib.h>

enum { DEFINITION_BUCKETS = 1024, MAX_LINK_OPTIONS = 1024 };

typedef struct definition {
    struct definition *next;
    word name;
    const char *part;
} definition;

typedef struct linker {
    kiln_linker shown; /* first, so that the host's pointer leads back here */
    kiln_runtime *runtime;
    arena memory;
    nvjitlink_api api;
    nvjitlink_handle handle;
    int32_t architecture, driver_version;
    const char *architecture_option; /* "-arch=sm_90a" */
    bool uses_lto, wants_ptx, is_finished;
    const char *own_info, *own_errors; /* what NVRTC and we have said */
    bytes linked;                      /* NULL after a link that failed */
    bool has_lost_log;                 /* for want of memory */
    const char *adding;                /* the name of the part in hand */
    const char *const *names;          /* that its source should lower */
    bytes lowered;
    definition *pending; /* its definitions */
    definition *definitions[DEFINITION_BUCKETS];
} linker;

/* ---- Logs and errors ---- */

static const char *joined(linker *session, const char *first, const char *second) {
    const size_t size = strlen(first) + strlen(second) + 1;
    char *both = first[0] && second[0] ? arena_take(&session->memory, size) : NULL;
    if (both)
        snprintf(both, size, "%s%s", first, second);
    session->has_lost_log |= !both && first[0] && second[0];
    return both ? both : first[0] ? first : second;
}

static const char *log_of(linker *session, nvjitlink_result (*measure)(nvjitlink_handle, size_t *),
                          nvjitlink_result (*fetch)(nvjitlink_handle, char *)) {
    size_t size = 0;
    if (!session->handle)
        return "";
    char *log = measure(session->handle, &size) ? NULL : arena_take(&session->memory, size + 1);
    if (log && (!size || !fetch(session->handle, log)))
        return log;
    session->has_lost_log = true;
    return "";
}

static kiln_status with_logs(linker *session, kiln_status status) {
    const nvjitlink_api *api = &session->api;
    session->shown.info_log = joined(session, session->own_info,
                                     log_of(session, api->nvJitLinkGetInfoLogSize, api->nvJitLinkGetInfoLog));
    session->shown.error_log =
        joined(session, session->own_errors,
               log_of(session, api->nvJitLinkGetErrorLogSize, api->nvJitLinkGetErrorLog));
    return status;
}

static kiln_status check(linker *session, const char *step, const char *name, nvjitlink_result result) {
#define X(name, number) [number] = #name,
    static const char *const names[] = {NVJITLINK_ERRORS(X)};
#undef X
    if (!result)
        return KILN_OK;
    with_logs(session, KILN_FAILED);
    return FAIL(KILN_FAILED, "cannot %s%s: NVJITLINK_ERROR_%s error%s%s", step, name,
                result < (nvjitlink_result)COUNT_OF(names) ? names[result] : "UNKNOWN",
                session->shown.error_log[0] ? "\n" : "", session->shown.error_log);
}

/* ---- Opening ---- */

static kiln_status find_function(linker *session, const char *name, os_function *found) {
    return libraries_function(session->runtime, session->architecture, session->driver_version, "nvJitLink",
                              name, found);
}

static kiln_status load_library(linker *session) {
    os_function found;
#define X(name, parameters)                                                                                  \
    KILN_TRY(find_function(session, #name, &found));                                                         \
    memcpy(&session->api.name, &found, sizeof found);
    NVJITLINK_FUNCTIONS(X)
#undef X
    unsigned int major, minor;
    if (find_function(session, "nvJitLinkVersion", &found) == KILN_OK &&
        !((nvjitlink_result(*)(unsigned int *, unsigned int *))found)(&major, &minor))
        session->shown.version = (int32_t)(major * 1000 + minor * 10);
    return KILN_OK;
}

static kiln_status start(linker *session, const char *const *given, bool is_for_kernel) {
    const char *options[MAX_LINK_OPTIONS + 2];
    uint32_t count = 0;
    for (; given && given[count]; count++) {
        if (count == MAX_LINK_OPTIONS)
            return FAIL(KILN_INVALID, "a link may have at most %d options", MAX_LINK_OPTIONS);
        if ((options[count] = arena_copy(&session->memory, given[count])) == NULL)
            return OUT_OF_MEMORY();
        session->uses_lto |= strcmp(given[count], "-lto") == 0;
        session->wants_ptx |= strcmp(given[count], "-ptx") == 0;
        if (starts_with(given[count], "-arch=") && strchr(given[count], '_')) {
            session->architecture_option = options[count];
            session->architecture = (int32_t)strtol(strchr(given[count], '_') + 1, NULL, 10);
        }
    }
    KILN_TRY(load_library(session));
    if (is_for_kernel)
        options[count++] = "-Xptxas=-v";
    if (is_for_kernel && session->shown.version >= 12080)
        options[count++] = "-no-cache"; /* its own cache would hide the log */
    KILN_TRY(
        check(session, "start a link", "", session->api.nvJitLinkCreate(&session->handle, count, options)));
    session->shown.handle = session->handle;
    return session->architecture > 0 ? KILN_OK
                                     : FAIL(KILN_INVALID, "a link needs an option such as -arch=sm_90");
}

static kiln_status open_linker(kiln_runtime *runtime, const char *const *options, int32_t driver_version,
                               bool is_for_kernel, kiln_linker **opened) {
    linker *made = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    made->shown.size = sizeof made->shown;
    made->runtime = runtime;
    made->driver_version = driver_version;
    made->own_info = made->own_errors = made->shown.info_log = made->shown.error_log = "";
    const kiln_status status = start(made, options, is_for_kernel);
    if (status == KILN_OK)
        *opened = &made->shown;
    else
        linker_close(&made->shown);
    return status;
}

kiln_status linker_open(kiln_runtime *runtime, const char *const *options, kiln_linker **opened) {
    if (!runtime || !opened)
        return FAIL(KILN_INVALID, "open_linker needs a runtime and a place for the linker");
    *opened = NULL;
    return open_linker(runtime, options,
                       os_load_acquire(&runtime->driver->ready) ? runtime->driver->version : 0, false,
                       opened);
}

kiln_status linker_open_for_kernel(kiln_runtime *runtime, const char *const *options, int32_t driver_version,
                                   kiln_linker **opened) {
    return open_linker(runtime, options, driver_version, true, opened);
}

void linker_close(kiln_linker *shown) {
    linker *session = (linker *)shown;
    if (!session)
        return;
    if (session->handle)
        session->api.nvJitLinkDestroy(&session->handle);
    arena_free(&session->memory);
    free(session);
}

/* ---- Parts ---- */

/* The copy is aligned, and ends with a NUL. */
static kiln_status copy_part(linker *session, const kiln_part *given, kiln_part *part) {
    copy_sized(part, sizeof *part, given);
    if (!part->data)
        return FAIL(KILN_INVALID, "a part needs its size set, and its data");
    part->name = arena_copy(&session->memory, part->name ? part->name : "unnamed");
    part->bytes = part->bytes ? part->bytes : strlen(part->data);
    if (part->name && part->bytes > MAX_PART_BYTES)
        return FAIL(KILN_UNSUPPORTED, "%s is larger than the limit of 2 GiB", part->name);
    char *copy = arena_take(&session->memory, (size_t)part->bytes + 1);
    if (!copy || !part->name)
        return OUT_OF_MEMORY();
    part->data = memcpy(copy, part->data, (size_t)part->bytes);

    const int32_t seen = format_of(copy, (size_t)part->bytes);
    if (!part->bytes)
        return FAIL(KILN_INVALID, "%s is empty", part->name);
    if (part->format && !format_name(part->format))
        return FAIL(KILN_INVALID, "%s has a format unknown to Kiln " KILN_VERSION, part->name);
    if (!seen && part->format != KILN_LTOIR) /* whose form is NVIDIA's to change */
        return FAIL(KILN_INVALID,
                    "%s is not UTF-8 source, PTX, a cubin, a fatbin, an object, a library or LTO-IR",
                    part->name);
    if (part->format == KILN_PTX && seen == KILN_CUDA_SOURCE)
        return FAIL(KILN_INVALID, "%s is not PTX, which starts with .version", part->name);
    if (seen && part->format && part->format != seen && !(part->format == KILN_LTOIR && seen == KILN_FATBIN))
        return FAIL(KILN_INVALID, "%s is %s, not %s", part->name, format_name(seen),
                    format_name(part->format));
    part->format = seen ? seen : part->format;
    return KILN_OK;
}

/* Replaces source by its code. Format 0 asks for the one that suits this link. */
static kiln_status compile_source(linker *session, kiln_part *part, int32_t format) {
    const char *number = strchr(session->architecture_option, '_') + 1;
    text older = TEXT_OF(16);
    const compiler *with;
    target best;
    KILN_TRY(
        libraries_compiler(session->runtime, session->architecture, session->driver_version, &with, &best));
    text_add(&older, "%d", best.architecture);
    nvrtc_job job = {*part,
                     best.architecture == session->architecture ? number : older.start,
                     format              ? format
                     : session->uses_lto ? KILN_LTOIR
                     : best.is_ptx       ? KILN_PTX
                                         : KILN_CUBIN,
                     .is_part = true,
                     .title = part->name,
                     .names = session->names};
    const header_set *headers;
    KILN_TRY(headers_for(session->runtime, part, session->architecture, session->driver_version, &headers));
    const kiln_status status = nvrtc_compile(with, headers, &job, &session->memory);
    session->lowered = job.lowered;
    const char **log = status == KILN_OK ? &session->own_info : &session->own_errors;
    *log = joined(session, *log, job.log);
    part->format = job.format;
    part->data = job.code.start;
    part->bytes = job.code.size;
    return status;
}

static definition **bucket_of(linker *session, word name) {
    return &session->definitions[word_hash(name) % DEFINITION_BUCKETS];
}

/* nvJitLink would print a line, keep one of the two, and report success. */
static kiln_status note_definition(void *user, word name) {
    linker *session = user;
    for (const definition *each = *bucket_of(session, name); each; each = each->next)
        if (is_same_word(each->name, name))
            return FAIL(KILN_INVALID, "%s defines %.*s, which %s has defined already", session->adding,
                        name.length, name.start, each->part);
    definition *added = arena_take(&session->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    *added = (definition){session->pending, name, session->adding};
    session->pending = added;
    return KILN_OK;
}

/* Once nvJitLink has the part, nothing may fail. */
static void keep_definitions(linker *session) {
    while (session->pending) {
        definition *kept = session->pending, **bucket = bucket_of(session, kept->name);
        session->pending = kept->next;
        kept->next = *bucket;
        *bucket = kept;
    }
}

/* The size of a cubin linked from this part alone, or from nothing. It is 0 if that link fails. */
static size_t size_alone(const linker *session, const kiln_part *part) {
    const nvjitlink_api *api = &session->api;
    const char *option = session->architecture_option;
    nvjitlink_handle trial = NULL;
    size_t size = 0;
    if (api->nvJitLinkCreate(&trial, 1, &option) ||
        (part &&
         api->nvJitLinkAddData(trial, (unsigned)part->format, part->data, (size_t)part->bytes, part->name)) ||
        api->nvJitLinkComplete(trial) || api->nvJitLinkGetLinkedCubinSize(trial, &size))
        size = 0;
    if (trial)
        api->nvJitLinkDestroy(&trial);
    return size;
}

static bool would_be_dropped(const linker *session, const kiln_part *part) {
    const size_t size = size_alone(session, part);
    return size && size == size_alone(session, NULL);
}

/* nvJitLink's own words for the commonest mistake are "bad input". */
static kiln_status hand_over(linker *session, const kiln_part *part) {
    const nvjitlink_result result = session->api.nvJitLinkAddData(
        session->handle, (unsigned)part->format, part->data, (size_t)part->bytes, part->name);
    text what = TEXT_OF(PATH_BYTES + 128);
    text_add(&what, "%s", part->name);
    if (part->format != KILN_PTX && part->format != KILN_LTOIR)
        text_add(&what, " (does it hold code for %s?)", strchr(session->architecture_option, '=') + 1);
    return check(session, "add ", what.start, result);
}

static kiln_status add(linker *session, const kiln_part *given) {
    text warning = TEXT_OF(2048);
    kiln_part part;
    if (session->is_finished)
        return FAIL(KILN_INVALID, "the link is complete, so nothing can be added to it");
    KILN_TRY(copy_part(session, given, &part));
    if (part.format == KILN_CUDA_SOURCE)
        KILN_TRY(compile_source(session, &part, 0));
    KILN_TRY(part_check(&part, &warning));
    if ((part.format == KILN_FATBIN || part.format == KILN_OBJECT) && would_be_dropped(session, &part))
        return part_refuse_unrelocatable(&part);
    const char *kept = warning.length ? arena_copy(&session->memory, warning.start) : "";
    if (!kept)
        return OUT_OF_MEMORY();
    session->own_info = joined(session, session->own_info, kept);
    session->adding = part.name;
    session->pending = NULL;
    KILN_TRY(part_definitions(&part, note_definition, session));
    KILN_TRY(hand_over(session, &part));
    keep_definitions(session);
    return KILN_OK;
}

kiln_status linker_add(kiln_linker *shown, const kiln_part *given) {
    if (!shown)
        return FAIL(KILN_INVALID, "add_part needs a linker");
    const kiln_status status = add((linker *)shown, given);
    return status == KILN_OK ? status : with_logs((linker *)shown, status);
}

kiln_status linker_add_named(kiln_linker *shown, const kiln_part *source, const char *const *names,
                             bytes *lowered) {
    linker *session = (linker *)shown;
    session->names = names;
    const kiln_status status = linker_add(shown, source);
    session->names = NULL;
    *lowered = session->lowered;
    return status;
}

/* ---- Results ---- */

static void show(linker *session, const void *code, uint64_t size, int32_t format) {
    session->shown.code = code;
    session->shown.bytes = format == KILN_PTX ? strlen(code) : size;
    session->shown.format = format;
}

static kiln_status finish(linker *session) {
    const nvjitlink_api *api = &session->api;
    size_t size;
    session->is_finished = true;
    KILN_TRY(check(session, "link", "", api->nvJitLinkComplete(session->handle)));
    session->has_lost_log = false;
    with_logs(session, KILN_OK);
    if (session->has_lost_log)
        return FAIL(KILN_FAILED, "cannot check the link: there is no memory for its log");
    if (strstr(session->shown.error_log, "Multiple definition")) /* which it counts as a success */
        return FAIL(KILN_INVALID, "cannot link:\n%s", session->shown.error_log);
    KILN_TRY(check(session, "link", "",
                   (session->wants_ptx ? api->nvJitLinkGetLinkedPtxSize
                                       : api->nvJitLinkGetLinkedCubinSize)(session->handle, &size)));
    char *code = arena_take(&session->memory, size + 1);
    if (!code)
        return OUT_OF_MEMORY();
    KILN_TRY(check(session, "link", "",
                   session->wants_ptx ? api->nvJitLinkGetLinkedPtx(session->handle, code)
                                      : api->nvJitLinkGetLinkedCubin(session->handle, code)));
    session->linked = (bytes){code, size};
    return KILN_OK;
}

kiln_status linker_link(kiln_linker *shown) {
    linker *session = (linker *)shown;
    if (!session)
        return FAIL(KILN_INVALID, "link needs a linker");
    if (!session->is_finished)
        KILN_TRY(finish(session));
    if (!session->linked.start)
        return FAIL(KILN_FAILED, "the link has failed already\n%s", shown->error_log);
    show(session, session->linked.start, session->linked.size, session->wants_ptx ? KILN_PTX : KILN_CUBIN);
    return KILN_OK;
}

kiln_status linker_compile(kiln_linker *shown, const kiln_part *given, int32_t format) {
    linker *session = (linker *)shown;
    kiln_part part;
    if (!session || format < KILN_CUBIN || format > KILN_LTOIR)
        return FAIL(KILN_INVALID, "compile_part needs a linker, and KILN_CUBIN, KILN_PTX or KILN_LTOIR");
    KILN_TRY(copy_part(session, given, &part));
    if (part.format != KILN_CUDA_SOURCE)
        return FAIL(KILN_INVALID, "%s is %s, not CUDA source", part.name, format_name(part.format));
    KILN_TRY(with_logs(session, compile_source(session, &part, format)));
    show(session, part.data, part.bytes, format);
    return KILN_OK;
}
