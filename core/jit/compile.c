#include "jit/compile.h"

#include "base/error.h"
#include "base/log.h"
#include "base/sized.h"
#include "formats.h"
#include "jit/dump.h"
#include "jit/headers.h"
#include "jit/link.h"
#include "jit/nvrtc.h"
#include "jit/object_scan.h"
#include "jit/targets.h"

#include <stdlib.h>

/* The making of one image. */
typedef struct build {
    kiln_runtime *runtime;
    const cache_key *key;
    const compiler *with;
    target to;
    int32_t driver_version;
    const char *dump_folder, *title;
    const char *options[MAX_OPTIONS + 1]; /* for NVRTC: the constants, then the kernel's own */
    arena memory;
    kiln_linker *linker;
    kiln_part code;
    bytes ptx;     /* beside a cubin */
    bytes lowered; /* the kernel's names */
    const char *log;
} build;

/* The target has been chosen already. */
static kiln_status append_options(const char **list, int32_t count, const char *const *more) {
    for (; more && *more; more++) {
        if (count == MAX_OPTIONS)
            return FAIL(KILN_UNSUPPORTED, "a kernel may have at most %d options and constants", MAX_OPTIONS);
        if (!target_in_option(*more))
            list[count++] = *more;
    }
    return KILN_OK;
}

static kiln_status list_options(build *job) {
    const char *cursor = job->key->kernel->constants;
    int32_t count = 0;
    for (word name; next_word(&cursor, &name); count++) {
        const size_t size = (size_t)name.length + 24;
        char *option = arena_take(&job->memory, size);
        if ((job->options[count] = option) == NULL)
            return OUT_OF_MEMORY();
        snprintf(option, size, "-DK_%.*s=%d", name.length, name.start, job->key->constants[count]);
    }
    if (job->key->has_line_info)
        job->options[count++] = "-lineinfo";
    return append_options(job->options, count, job->key->kernel->options);
}

static kiln_status main_source(const build *job, kiln_part *found) {
    const kiln_kernel *kernel = job->key->kernel;
    const kiln_source *const lists[] = {kernel->sources, kiln_sources};
    for (int32_t i = 0; i < 2; i++) {
        for (const kiln_source *each = lists[i]; each && each->name; each++) {
            *found = (kiln_part)KILN_PART(KILN_CUDA_SOURCE, each->name, each->text, 0, kernel->sources,
                                          job->options);
            if (strcmp(each->name, kernel->file) == 0)
                return KILN_OK;
        }
    }
    return FAIL(KILN_INVALID, "the kernel %s has no source named %s", kernel->entry, kernel->file);
}

static kiln_status compile_file(build *job) {
    text architecture = TEXT_OF(16);
    text_add(&architecture, "%d%s", job->to.architecture, job->to.suffix);
    nvrtc_job only = {.architecture = architecture.start,
                      .format = job->code.format,
                      .title = job->title,
                      .names = job->key->kernel->names};
    const header_set *headers;
    KILN_TRY(main_source(job, &only.source));
    KILN_TRY(headers_for(job->runtime, &only.source, job->key->architecture, job->driver_version, &headers));
    KILN_TRY(nvrtc_compile(job->with, headers, &only, &job->memory));
    job->code.data = only.code.start;
    job->code.bytes = only.code.size;
    job->ptx = only.ptx;
    job->lowered = only.lowered;
    job->log = only.log;
    return KILN_OK;
}

static kiln_status open_linker(build *job) {
    const kiln_kernel *kernel = job->key->kernel;
    bool uses_lto = kernel->file || job->to.is_ptx;
    FOR_EACH_SIZED (kiln_part, part, kernel->parts) {
        const int32_t format =
            part->format || !part->data ? part->format : format_of(part->data, size_of_part(part));
        uses_lto |= format == KILN_CUDA_SOURCE || format == KILN_LTOIR;
    }
    text architecture = TEXT_OF(32);
    text_add(&architecture, "-arch=");
    text_add_target(&architecture, job->to);
    const char *options[MAX_OPTIONS + 1] = {architecture.start, uses_lto ? "-lto" : NULL,
                                            job->to.is_ptx ? "-ptx" : NULL};
    int32_t count = 1 + uses_lto + job->to.is_ptx;
    if (job->key->has_line_info)
        options[count++] = "-lineinfo";
    KILN_TRY(append_options(options, count, kernel->link_options));
    return linker_open_for_kernel(job->runtime, options, job->driver_version, &job->linker);
}

static kiln_status link_parts(build *job) {
    const kiln_kernel *kernel = job->key->kernel;
    kiln_part part;
    KILN_TRY(open_linker(job));
    if (kernel->file) {
        KILN_TRY(main_source(job, &part));
        KILN_TRY(linker_add_named(job->linker, &part, kernel->names, &job->lowered));
    }
    FOR_EACH_SIZED (kiln_part, given, kernel->parts) {
        copy_sized(&part, sizeof part, given);
        part.sources = kernel->sources;
        part.options = job->options;
        KILN_TRY(linker_add(job->linker, &part));
    }
    KILN_TRY(linker_link(job->linker));
    job->code.data = job->linker->code;
    job->code.bytes = job->linker->bytes + job->to.is_ptx;
    job->log = job->linker->info_log;
    return KILN_OK;
}

/* The N of "N registers" before `end`, or 0. */
static int32_t number_before(const char *start, const char *end, const char *unit) {
    const char *at = strstr(start, unit);
    while (at && at > start && at[-1] >= '0' && at[-1] <= '9')
        at--;
    return at && (!end || at < end) ? (int32_t)strtol(at, NULL, 10) : 0;
}

static void read_usage(const char *log, const char *entry, image *into) {
    text heading = TEXT_OF(4096);
    text_add(&heading, "entry function '%s'", entry);
    const char *start = strstr(log, heading.start), *end = start ? strstr(start + 1, "entry function") : NULL;
    if (!start)
        return;
    into->registers = number_before(start, end, " registers");
    into->local_bytes = number_before(start, end, " bytes stack frame");
    into->spill_bytes = number_before(start, end, " bytes spill stores");
    into->static_shared = number_before(start, end, " bytes smem");
}

static kiln_status stop_at_entry(void *entry, word name) {
    return word_is(name, entry) ? KILN_FAILED : KILN_OK;
}

/* The driver would say so too, but `kiln compile` has no driver. */
static kiln_status require_entry(const build *job) {
    const char *entry = job->key->kernel->entry;
    if (job->lowered.size || format_of(job->code.data, (size_t)job->code.bytes) != job->code.format ||
        part_definitions(&job->code, stop_at_entry, (void *)entry) != KILN_OK)
        return KILN_OK;
    return FAIL(KILN_INVALID, "the source defines no extern \"C\" kernel named %s", entry);
}

/* The assembler moves loads that go through the read-only cache above a PDL wait, since their data are said
 * never to change. `const __restrict__` and __ldg make such loads. Linked machine code does not show them. */
static bool may_load_early(const build *job) {
    const char *ptx = job->to.is_ptx ? job->code.data : job->ptx.start;
    return !ptx || strstr(ptx, ".nc.") || strstr(ptx, "ldu.global");
}

static kiln_status make_image(build *job, image **result) {
    const double started = os_seconds();
    KILN_TRY(list_options(job));
    if (!job->key->kernel->parts) {
        KILN_TRY(compile_file(job));
    } else {
        const kiln_status status = link_parts(job);
        KILN_TRY(status == KILN_OK ? status : FAIL(status, "%s: %s", job->title, error_text()));
    }
    KILN_TRY(require_entry(job));
    if (job->dump_folder)
        KILN_TRY(dump_variant(job->dump_folder, job->key, &job->code, job->ptx));
    image *made = *result = calloc(1, sizeof *made + (size_t)job->code.bytes + job->lowered.size);
    if (!made)
        return OUT_OF_MEMORY();
    made->architecture = job->to.architecture;
    made->is_ptx = job->to.is_ptx;
    made->suffix = job->to.suffix[0];
    made->may_load_early = may_load_early(job);
    made->compiler_version =
        job->linker && job->linker->version > job->with->version ? job->linker->version : job->with->version;
    made->name_bytes = (uint32_t)job->lowered.size;
    made->code_bytes = job->code.bytes + job->lowered.size;
    memcpy(made->code, job->code.data, (size_t)job->code.bytes);
    if (job->lowered.size)
        memcpy(made->code + job->code.bytes, job->lowered.start, job->lowered.size);
    read_usage(job->log, job->lowered.size ? job->lowered.start : job->key->kernel->entry, made);
    log_message(job->runtime, KILN_INFO, "compiled %s in %.2f s", job->title, os_seconds() - started);
    if (strstr(job->log, "warning"))
        log_message(job->runtime, strstr(job->log, "is not relocatable") ? KILN_WARNING : KILN_INFO, "%s",
                    job->log);
    return KILN_OK;
}

kiln_status compile(kiln_runtime *runtime, const cache_key *key, const compiler *with, target to,
                    int32_t driver_version, const char *dump_folder, image **result) {
    text title = TEXT_OF(4096);
    cache_key_add_name(key, &title);
    text_add(&title, " for ");
    text_add_target(&title, to);
    build job = {runtime,        key,         with,        to,
                 driver_version, dump_folder, title.start, .code.format = to.is_ptx ? KILN_PTX : KILN_CUBIN};
    *result = NULL;
    const kiln_status status = make_image(&job, result);
    linker_close(job.linker);
    arena_free(&job.memory);
    return status;
}
