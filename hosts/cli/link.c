/* `kiln link` */
#include "formats.h"
#include "includes.h"
#include "output.h"

#include <kiln/plugin.h>
#include <stdlib.h>

typedef struct link_job {
    const options *given;
    engine kiln;
    arena memory;
    kiln_part *parts;
    const char *architecture;
    int32_t format; /* of the output */
    bool uses_lto;
    kiln_linker *linker;
} link_job;

/* `first`, which ends with NULL, then the user's. */
static const char *const *option_list(const char *const *first, strings more) {
    int32_t count = 0;
    while (first[count])
        count++;
    const char **all = (const char **)lasting((size_t)count + (size_t)more.count + 1, sizeof *all);
    for (int32_t i = 0; i < count + more.count; i++)
        all[i] = i < count ? first[i] : more.items[i - count];
    return all;
}

static const char *architecture_of(engine kiln, strings names) {
    if (!names.count)
        return formatted("sm_%d", (int)architecture_in_use(kiln));
    const char *cursor = names.items[0];
    int64_t number;
    if (names.count > 1 || !(take(&cursor, "sm_") || take(&cursor, "compute_")) ||
        !take_integer(&cursor, &number) || number < 50 || number > 999 ||
        (*cursor && strcmp(cursor, "a") != 0 && strcmp(cursor, "f") != 0))
        fail_usage("expected one architecture such as sm_120, not \"%s\"", names.items[names.count - 1]);
    return names.items[0];
}

static int32_t format_wanted(const options *given) {
    static const char *const other_endings[] = {".ltoir", ".fatbin", ".o", ".obj", ".a", ".lib", ".cu"};
    const char *out = lowered(given->out);
    bool wants_ptx = given->ptx || ends_with(out, ".ptx");
    for (int32_t i = 0; i < given->nvjitlink.count; i++)
        wants_ptx |= strcmp(given->nvjitlink.items[i], "-ptx") == 0;
    if (given->compile_only && !wants_ptx && ends_with(out, ".ltoir"))
        return KILN_LTOIR;
    if (given->compile_only && !wants_ptx && !ends_with(out, ".cubin"))
        fail_usage("with -c, the output's name must end in .ltoir, .ptx or .cubin");
    for (int32_t i = 0; i < COUNT_OF(other_endings); i++)
        if (ends_with(out, other_endings[i]))
            fail_usage("this would write %s, which %s is no name for. For a part of a later link, use -c",
                       wants_ptx ? "PTX" : "a cubin", given->out);
    return wants_ptx ? KILN_PTX : KILN_CUBIN;
}

static void require_spared(const char *input, const char *out) {
    const path real = os_real_path(input);
    if (real.text[0] && strcmp(real.text, os_real_path(out).text) == 0)
        fail("the output would replace the input %s", input);
}

static void read_source(link_job *job, const char *file, kiln_part *part) {
    source_set *set = lasting(1, sizeof *set);
    text why = TEXT_OF(2 * PATH_BYTES);
    set->memory = &job->memory;
    set->folder = formatted("%s", os_absolute(".").text);
    const kiln_source *first = sources_add(set, file, &why);
    if (!first)
        fail("%s", why.start);
    for (int32_t i = 0; i < set->count; i++)
        require_spared(set->real_paths[i], job->given->out);
    part->data = formatted("#include <%s>\n", first->name);
    part->bytes = 0;
    part->sources = set->sources;
    part->options = option_list((const char *[]){NULL}, job->given->nvrtc);
}

static kiln_part read_part(link_job *job, const char *file) {
    text why = TEXT_OF(256);
    bytes content;
    require_spared(file, job->given->out);
    if (!read_file(file, MAX_PART_BYTES, &content, &why))
        fail("cannot read %s: %s", file, why.start);
    kiln_part part = KILN_PART(format_of(content.start, content.size), file,
                               kept(content.start, content.size), content.size);
    free(content.start);
    if (part.format == KILN_CUDA_SOURCE)
        read_source(job, file, &part);
    return part;
}

static kiln_status make_code(link_job *job) {
    const kiln_api *api = job->kiln.api;
    const char *own[] = {formatted("-arch=%s", job->architecture), job->uses_lto ? "-lto" : NULL,
                         job->format == KILN_PTX ? "-ptx" : NULL, NULL};
    strings more = job->given->nvjitlink;
    if (job->given->verbose) {
        more.items = (const char **)option_list((const char *[]){"-verbose", NULL}, more);
        more.count++;
    }
    KILN_TRY(api->open_linker(job->kiln.runtime, option_list(own, more), &job->linker));
    if (job->given->compile_only)
        return api->compile_part(job->linker, job->parts, job->format);
    for (int32_t i = 0; i < job->given->words.count; i++)
        KILN_TRY(api->add_part(job->linker, &job->parts[i]));
    return api->link(job->linker);
}

static void report(const link_job *job, const char *error) {
    const kiln_linker *linker = job->linker;
    if (job->given->json) {
        json_open(NULL, '{');
        json_value("file", kiln_string(error ? NULL : job->given->out));
        json_value("format", kiln_string(job->format == KILN_PTX     ? "ptx"
                                         : job->format == KILN_LTOIR ? "ltoir"
                                                                     : "cubin"));
        json_value("architecture", kiln_string(job->architecture));
        json_value("lto", kiln_bool(job->uses_lto));
        json_value("bytes", error ? kiln_none() : kiln_int((int64_t)linker->bytes));
        json_value("info_log", kiln_string(linker ? linker->info_log : ""));
        json_value("error_log", kiln_string(linker ? linker->error_log : ""));
        json_value("error", kiln_string(error));
        json_close('}');
    } else if (!error) {
        fprintf(stderr, "%s%s", linker->error_log, linker->info_log);
        printf("Wrote %s: %s for %s, %s\n", job->given->out, format_name(job->format), job->architecture,
               size_text((double)linker->bytes));
    }
}

int run_link(const options *given) {
    if (!given->words.count || !given->out)
        fail_usage("expected `kiln link --arch sm_XX FILE... -o OUT`");
    if (given->compile_only && given->words.count > 1)
        fail_usage("-c takes one source file");
    link_job job = {.given = given, .format = format_wanted(given)};
    const bool needs_lto = given->lto || (job.format == KILN_PTX && !given->compile_only);
    if (needs_lto && given->no_lto)
        fail_usage("--no-lto cannot go with --lto, or with linking to PTX");
    job.kiln = open_session(given);
    job.architecture = architecture_of(job.kiln, given->architectures);
    if (starts_with(job.architecture, "compute_") && job.format == KILN_CUBIN)
        fail_usage("%s has no machine code. Add --ptx, or name an sm_ architecture", job.architecture);
    job.parts = lasting((size_t)given->words.count, sizeof *job.parts);
    job.uses_lto = needs_lto;
    for (int32_t i = 0; i < given->words.count; i++) {
        job.parts[i] = read_part(&job, given->words.items[i]);
        job.uses_lto |= !given->no_lto && !given->compile_only &&
                        (job.parts[i].format == KILN_CUDA_SOURCE || job.parts[i].format == KILN_LTOIR);
    }

    text why = TEXT_OF(256);
    const char *error = make_code(&job) ? formatted("%s", job.kiln.api->error()) : NULL;
    if (!error &&
        !write_file(given->out, &(bytes){(char *)job.linker->code, (size_t)job.linker->bytes}, 1, &why))
        error = formatted("cannot write %s: %s", given->out, why.start);
    report(&job, error);
    job.kiln.api->close_linker(job.linker);
    arena_free(&job.memory);
    require(error ? KILN_FAILED : KILN_OK, error);
    return 0;
}
