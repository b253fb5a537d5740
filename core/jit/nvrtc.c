#include "jit/nvrtc.h"

#include "base/error.h"
#include "jit/headers.h"
#include "jit/targets.h"

/* The second limit leaves room for our own headers, whose growth must not refuse a plugin that compiled
 * before. */
enum { MAX_SOURCES = 1024, MAX_WITH_OURS = 2 * MAX_SOURCES, OWN_OPTIONS = 6 + MAX_HEADER_FOLDERS };

static kiln_status check(const compiler *with, nvrtc_result result) {
    return result ? FAIL(KILN_FAILED, "NVRTC (%s) failed: %s", with->location,
                         with->api.nvrtcGetErrorString(result))
                  : KILN_OK;
}

/* NVRTC refuses a byte order mark. */
static const char *without_mark(const char *source) {
    return source + (starts_with(source, "\xef\xbb\xbf") ? 3 : 0);
}

typedef struct file_list {
    const char *main_name;
    int count;
    const char *names[MAX_WITH_OURS], *texts[MAX_WITH_OURS];
} file_list;

/* The first file of a name wins. */
static kiln_status add_file(void *user, const char *name, const char *content) {
    file_list *files = user;
    for (int i = 0; i < files->count; i++)
        if (strcmp(files->names[i], name) == 0)
            return KILN_OK;
    if (files->count == MAX_WITH_OURS)
        return FAIL(KILN_UNSUPPORTED, "a kernel may include at most %d headers", MAX_WITH_OURS);
    if (strcmp(name, files->main_name) != 0) {
        files->names[files->count] = name;
        files->texts[files->count++] = without_mark(content);
    }
    return KILN_OK;
}

static kiln_status create_program(const compiler *with, const kiln_part *source, bool has_stand_ins,
                                  arena *memory, nvrtc_program *program) {
    file_list *files = arena_take(memory, sizeof *files);
    if (!files)
        return OUT_OF_MEMORY();
    files->main_name = source->name;
    for (const kiln_source *each = source->sources; each && each->name; each++) {
        if (files->count == MAX_SOURCES)
            return FAIL(KILN_UNSUPPORTED, "a kernel may have at most %d source files", MAX_SOURCES);
        KILN_TRY(add_file(files, each->name, each->text));
    }
    for (const kiln_source *each = kiln_sources; each->name; each++)
        KILN_TRY(add_file(files, each->name, each->text));
    if (has_stand_ins)
        KILN_TRY(stand_ins_offer(source, memory, add_file, files));
    /* On Windows, NVRTC loses a program whose name is not ASCII. */
    path name = path_of(source->name);
    for (char *at = name.text; *at; at++)
        if (*at & 0x80)
            *at = '_';
    return check(with, with->api.nvrtcCreateProgram(program, without_mark(source->data), name.text,
                                                    files->count, files->texts, files->names));
}

static kiln_status take(const compiler *with, nvrtc_program program, nvrtc_measure *measure,
                        nvrtc_fetch *fetch, arena *memory, bytes *result) {
    KILN_TRY(check(with, measure(program, &result->size)));
    if ((result->start = arena_take(memory, result->size + 1)) == NULL)
        return OUT_OF_MEMORY();
    return check(with, fetch(program, result->start));
}

/* Only linking needs these two functions, so they are looked up here. */
static kiln_status take_ltoir(const compiler *with, nvrtc_program program, arena *memory, bytes *result) {
    const os_function measure = os_library_function(with->library, "nvrtcGetLTOIRSize");
    const os_function fetch = os_library_function(with->library, "nvrtcGetLTOIR");
    return measure && fetch
               ? take(with, program, (nvrtc_measure *)measure, (nvrtc_fetch *)fetch, memory, result)
               : FAIL(KILN_UNSUPPORTED, "NVRTC (%s) cannot make LTO-IR", with->location);
}

static kiln_status take_lowered(const compiler *with, nvrtc_job *job, nvrtc_program program, arena *memory) {
    for (const char *const *name = job->names; name && *name; name++) {
        const char *lowered;
        KILN_TRY(check(with, with->api.nvrtcGetLoweredName(program, *name, &lowered)));
        const bytes longer = {arena_take(memory, job->lowered.size + strlen(lowered) + 1),
                              job->lowered.size + strlen(lowered) + 1};
        if (!longer.start)
            return OUT_OF_MEMORY();
        if (job->lowered.size)
            memcpy(longer.start, job->lowered.start, job->lowered.size);
        memcpy(longer.start + job->lowered.size, lowered, longer.size - job->lowered.size);
        job->lowered = longer;
    }
    return KILN_OK;
}

/* The log quotes lines of source, whose comments may be in any encoding. */
static const char *as_utf8(char *log) {
    for (char *at = log; *(at += utf8_length(at));)
        *at = '?';
    return log;
}

/* A message has limited room, which warnings could fill. */
static const char *from_first_error(const char *log) {
    const char *start = strstr(log, "error");
    while (start && start > log && start[-1] != '\n')
        start--;
    return start ? start : log;
}

static kiln_status run_compiler(const compiler *with, const header_set *headers, nvrtc_job *job,
                                nvrtc_program program, arena *memory) {
    const nvrtc_api *api = &with->api;
    text architecture = TEXT_OF(64);
    text_add(&architecture, "--gpu-architecture=%s_%s", job->format == KILN_CUBIN ? "sm" : "compute",
             job->architecture);
    const char *options[OWN_OPTIONS + MAX_OPTIONS] = {architecture.start, LANGUAGE};
    int count = 2;
    if (job->is_part)
        options[count++] = "--relocatable-device-code=true";
    if (job->format == KILN_LTOIR)
        options[count++] = "-dlto";
    if (job->format == KILN_CUBIN && !job->is_part)
        options[count++] = "--ptxas-options=-v";
    if (with->version >= 12090)
        options[count++] = "--no-cache"; /* its own cache would start the driver, and hide the log */
    for (const char *const *option = job->source.options; option && *option; option++) {
        if (count == COUNT_OF(options) - MAX_HEADER_FOLDERS)
            return FAIL(KILN_UNSUPPORTED, "%s has too many options", job->title);
        const char *named = target_in_option(*option), *number = named ? strchr(named, '_') : NULL;
        if (named && (!number || strcmp(number + 1, job->architecture) != 0))
            return FAIL(KILN_INVALID, "%s is being compiled for sm_%s, so it cannot have the option %s",
                        job->title, job->architecture, *option);
        if (!named)
            options[count++] = *option;
    }
    for (int32_t i = 0; headers && i < headers->option_count; i++)
        options[count++] = headers->options[i];
    for (const char *const *name = job->names; name && *name; name++)
        KILN_TRY(check(with, api->nvrtcAddNameExpression(program, *name)));

    const nvrtc_result outcome = api->nvrtcCompileProgram(program, count, options);
    bytes log;
    KILN_TRY(take(with, program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, memory, &log));
    job->log = as_utf8(log.start);
    if (outcome)
        return FAIL(KILN_FAILED, "cannot compile %s: %s\n%s%s", job->title, api->nvrtcGetErrorString(outcome),
                    headers ? advice_for(job->log, headers) : "", from_first_error(job->log));
    KILN_TRY(take_lowered(with, job, program, memory));
    if (job->format == KILN_LTOIR)
        return take_ltoir(with, program, memory, &job->code);
    if (!job->is_part && job->format == KILN_CUBIN)
        KILN_TRY(take(with, program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, memory, &job->ptx));
    return job->format == KILN_PTX
               ? take(with, program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, memory, &job->code)
               : take(with, program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, memory, &job->code);
}

kiln_status nvrtc_compile(const compiler *with, const header_set *headers, nvrtc_job *job, arena *memory) {
    nvrtc_program program;
    job->log = "";
    KILN_TRY(create_program(with, &job->source, headers != NULL, memory, &program));
    const kiln_status status = run_compiler(with, headers, job, program, memory);
    with->api.nvrtcDestroyProgram(&program);
    return status;
}
