#include "jit/nvrtc.h"

#include "base/error.h"

/* The second limit leaves room for kernels/kiln/, whose growth must not refuse a plugin that compiled before.
 */
enum { MAX_SOURCES = 256, MAX_WITH_OURS = 2 * MAX_SOURCES, OWN_OPTIONS = 6 };

static kiln_status check(const compiler *with, nvrtc_result result) {
    return result ? FAIL(KILN_FAILED, "NVRTC (%s) failed: %s", with->location,
                         with->api.nvrtcGetErrorString(result))
                  : KILN_OK;
}

/* NVRTC refuses a byte order mark. */
static const char *without_mark(const char *source) {
    return source + (starts_with(source, "\xef\xbb\xbf") ? 3 : 0);
}

static kiln_status create_program(const compiler *with, const kiln_part *source, nvrtc_program *program) {
    const kiln_source *const lists[] = {source->sources, kiln_sources};
    const char *names[MAX_WITH_OURS], *texts[MAX_WITH_OURS];
    int count = 0;
    for (int32_t i = 0; i < 2; i++) {
        for (const kiln_source *each = lists[i]; each && each->name; each++) {
            if (count == (i ? MAX_WITH_OURS : MAX_SOURCES))
                return FAIL(KILN_UNSUPPORTED, "a kernel may have at most %d source files", MAX_SOURCES);
            if (strcmp(each->name, source->name) != 0) {
                names[count] = each->name;
                texts[count++] = without_mark(each->text);
            }
        }
    }
    /* On Windows, NVRTC loses a program whose name is not ASCII. */
    path name = path_of(source->name);
    for (char *at = name.text; *at; at++)
        if (*at & 0x80)
            *at = '_';
    return check(with, with->api.nvrtcCreateProgram(program, without_mark(source->data), name.text, count,
                                                    texts, names));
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

static kiln_status run_compiler(const compiler *with, nvrtc_job *job, nvrtc_program program, arena *memory) {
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
        if (count == COUNT_OF(options))
            return FAIL(KILN_UNSUPPORTED, "%s has too many options", job->title);
        options[count++] = *option;
    }

    const nvrtc_result outcome = api->nvrtcCompileProgram(program, count, options);
    bytes log;
    KILN_TRY(take(with, program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, memory, &log));
    job->log = log.start;
    if (outcome)
        return FAIL(KILN_FAILED, "cannot compile %s: %s\n%s", job->title, api->nvrtcGetErrorString(outcome),
                    job->log);
    if (job->format == KILN_LTOIR)
        return take_ltoir(with, program, memory, &job->code);
    if (job->keeps_ptx && job->format == KILN_CUBIN)
        KILN_TRY(take(with, program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, memory, &job->ptx));
    return job->format == KILN_PTX
               ? take(with, program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, memory, &job->code)
               : take(with, program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, memory, &job->code);
}

kiln_status nvrtc_compile(const compiler *with, nvrtc_job *job, arena *memory) {
    nvrtc_program program;
    job->log = "";
    KILN_TRY(create_program(with, &job->source, &program));
    const kiln_status status = run_compiler(with, job, program, memory);
    with->api.nvrtcDestroyProgram(&program);
    return status;
}
