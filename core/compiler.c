#include "image.h"
#include "runtime.h"

#include <stdlib.h>

/* kernels/kiln/, which every kernel can include. */
extern const kiln_source kiln_sources[];

enum { MOST_SOURCES = 256, MOST_OPTIONS = KILN_MAX_CONSTANTS + 64 };

#define LANGUAGE "--std=c++17"

void recipe_add_constants(const recipe *of, text *to) {
    const char *cursor = of->kernel->constants;
    word name;
    for (int32_t i = 0; next_word(&cursor, &name); i++)
        text_add(to, "%s%.*s=%d", i ? " " : "", name.length, name.start, of->constants[i]);
}

void recipe_add_name(const recipe *of, text *to) {
    text constants = TEXT_OF(2048);
    recipe_add_constants(of, &constants);
    text_add(to, constants.length ? "%s (%s)" : "%s%s", of->kernel->entry, constants.start);
}

static void hash_string(sha256 *hash, const char *string) {
    sha256_add(hash, string, strlen(string) + 1);
}

static void hash_sources(sha256 *hash, const kiln_source *sources) {
    for (; sources && sources->name; sources++) {
        hash_string(hash, sources->name);
        hash_string(hash, sources->text);
    }
    hash_string(hash, "");
}

digest recipe_key(const recipe *of) {
    sha256 hash = sha256_start();
    text variant = TEXT_OF(4096);
    text_add(&variant, LANGUAGE " %d %d ", of->architecture, of->wants_ptx);
    recipe_add_constants(of, &variant);
    hash_string(&hash, variant.start);
    hash_string(&hash, of->kernel->entry);
    hash_string(&hash, of->kernel->file);
    hash_sources(&hash, kiln_sources);
    hash_sources(&hash, of->kernel->sources);
    for (const char *const *option = of->kernel->options; option && *option; option++)
        hash_string(&hash, *option);
    return sha256_finish(&hash);
}

static kiln_status check(const compiler *with, nvrtc_result result) {
    return result ? FAIL(KILN_FAILED, "NVRTC (%s) failed: %s", with->location,
                         with->api.nvrtcGetErrorString(result))
                  : KILN_OK;
}

static kiln_status create_program(const kiln_kernel *kernel, const compiler *with, nvrtc_program *program) {
    const kiln_source *const lists[2] = {kernel->sources, kiln_sources};
    const char *names[MOST_SOURCES], *texts[MOST_SOURCES], *main_text = NULL;
    int count = 0;
    for (int32_t i = 0; i < 2; i++) {
        for (const kiln_source *source = lists[i]; source && source->name; source++) {
            /* NVRTC refuses a byte order mark. */
            const char *content = source->text + (starts_with(source->text, "\xef\xbb\xbf") ? 3 : 0);
            if (count == MOST_SOURCES)
                return FAIL(KILN_UNSUPPORTED, "a kernel may have at most %d source files", MOST_SOURCES);
            if (strcmp(source->name, kernel->file) == 0) {
                main_text = content;
            } else {
                names[count] = source->name;
                texts[count++] = content;
            }
        }
    }
    if (!main_text)
        return FAIL(KILN_INVALID, "the kernel %s has no source named %s", kernel->entry, kernel->file);
    return check(with, with->api.nvrtcCreateProgram(program, main_text, kernel->file, count, texts, names));
}

/* `made` holds the text of the options that are made here, each with its NUL. */
static kiln_status list_options(const recipe *of, const compiler *with, target to, text *made,
                                const char **options, int *count) {
    const char *cursor = of->kernel->constants;
    word name;
    text_add(made, "--gpu-architecture=%s_%d%c", to.is_ptx ? "compute" : "sm", to.architecture, '\0');
    for (int32_t i = 0; next_word(&cursor, &name); i++)
        text_add(made, "-DK_%.*s=%d%c", name.length, name.start, of->constants[i], '\0');
    for (const char *option = made->start; option < made->start + made->length; option += strlen(option) + 1)
        options[(*count)++] = option;
    options[(*count)++] = LANGUAGE;
    if (!to.is_ptx)
        options[(*count)++] = "--ptxas-options=-v";
    if (with->version >= 12090)
        options[(*count)++] = "--no-cache"; /* its own cache would start the driver, and hide the log */
    for (const char *const *option = of->kernel->options; option && *option; option++) {
        if (*count == MOST_OPTIONS)
            return FAIL(KILN_UNSUPPORTED, "the kernel %s has too many options", of->kernel->entry);
        options[(*count)++] = *option;
    }
    return made->cut ? FAIL(KILN_UNSUPPORTED, "the constants of %s have overlong names", of->kernel->entry)
                     : KILN_OK;
}

/* The N of "N registers", or 0. */
static int32_t number_before(const char *log, const char *unit) {
    const char *at = strstr(log, unit);
    while (at && at > log && at[-1] >= '0' && at[-1] <= '9')
        at--;
    return at ? (int32_t)strtol(at, NULL, 10) : 0;
}

static void read_usage(char *log, const char *entry, image *into) {
    text heading = TEXT_OF(512);
    text_add(&heading, "entry function '%s'", entry);
    char *start = strstr(log, heading.start), *end = start ? strstr(start + 1, "entry function") : NULL;
    if (!start)
        return;
    if (end)
        *end = '\0';
    into->registers = number_before(start, " registers");
    into->local_bytes = number_before(start, " bytes stack frame");
    into->spill_bytes = number_before(start, " bytes spill stores");
    into->static_shared = number_before(start, " bytes smem");
}

static kiln_status take_code(const compiler *with, nvrtc_program program, target to, image **result) {
    size_t size;
    KILN_TRY(
        check(with, (to.is_ptx ? with->api.nvrtcGetPTXSize : with->api.nvrtcGetCUBINSize)(program, &size)));
    image *made = *result = calloc(1, sizeof *made + size);
    if (!made)
        return OUT_OF_MEMORY();
    made->architecture = to.architecture;
    made->is_ptx = to.is_ptx;
    made->compiler_version = with->version;
    made->code_bytes = size;
    return check(with, (to.is_ptx ? with->api.nvrtcGetPTX : with->api.nvrtcGetCUBIN)(program, made->code));
}

static kiln_status run_compiler(kiln_runtime *runtime, const recipe *of, const compiler *with, target to,
                                nvrtc_program program, image **result) {
    const char *options[MOST_OPTIONS];
    text made = TEXT_OF(4096), variant = TEXT_OF(4096);
    int count = 0;
    size_t log_size;
    KILN_TRY(list_options(of, with, to, &made, options, &count));
    recipe_add_name(of, &variant);
    text_add(&variant, " for %s_%d", to.is_ptx ? "compute" : "sm", to.architecture);
    const double started = os_seconds();
    const nvrtc_result outcome = with->api.nvrtcCompileProgram(program, count, options);
    KILN_TRY(check(with, with->api.nvrtcGetProgramLogSize(program, &log_size)));
    char *log = calloc(1, log_size + 1);
    if (!log)
        return OUT_OF_MEMORY();
    kiln_status status = check(with, with->api.nvrtcGetProgramLog(program, log));
    if (outcome)
        status = FAIL(KILN_FAILED, "cannot compile %s: %s\n%s", variant.start,
                      with->api.nvrtcGetErrorString(outcome), log);
    if (status == KILN_OK)
        status = take_code(with, program, to, result);
    if (status == KILN_OK) {
        tell(runtime, KILN_INFO, "compiled %s in %.2f s", variant.start, os_seconds() - started);
        if (strstr(log, "warning"))
            tell(runtime, KILN_INFO, "%s", log);
        read_usage(log, of->kernel->entry, *result);
    }
    free(log);
    return status;
}

kiln_status compile(kiln_runtime *runtime, const recipe *of, const compiler *with, target to,
                    image **result) {
    nvrtc_program program;
    *result = NULL;
    KILN_TRY(create_program(of->kernel, with, &program));
    const kiln_status status = run_compiler(runtime, of, with, to, program, result);
    with->api.nvrtcDestroyProgram(&program);
    if (status != KILN_OK) {
        free(*result);
        *result = NULL;
    }
    return status;
}
