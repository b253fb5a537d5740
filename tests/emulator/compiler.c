/* NVRTC and nvJitLink, which both run compile.py. A cubin, PTX and LTO-IR are all host code here. */
#include "library.h"

#include "cuda/nvjitlink_api.h"
#include "cuda/nvrtc_api.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define DECLARE_NVRTC(result, name, parameters) KILN_EXPORT result name parameters;
#define DECLARE_NVJITLINK(name, parameters) KILN_EXPORT nvjitlink_result name parameters;
NVRTC_FUNCTIONS(DECLARE_NVRTC)
NVJITLINK_FUNCTIONS(DECLARE_NVJITLINK)

enum { MAX_ARGUMENTS = 256, MAX_NAMES = 16, COMPILE_ERROR = 6, MAX_FILE_BYTES = 1 << 28 };

typedef struct build {
    bytes code, log;
} build;

static int new_file(void) {
    const int file = memfd_create("compiler", MFD_CLOEXEC);
    if (file < 0)
        abort();
    return file;
}

static void append(int file, const void *data, size_t size) {
    if (write(file, data, size) != (ssize_t)size)
        abort();
}

/* A name by which a child can open it too. */
static path path_to(int file) {
    path name;
    snprintf(name.text, sizeof name.text, "/proc/%d/fd/%d", getpid(), file);
    return name;
}

static bytes content_of(const char *file) {
    bytes content;
    if (!read_file(file, MAX_FILE_BYTES, &content, &TEXT_OF(256)))
        abort();
    return content;
}

/* The script gets an environment of its own, without the sanitizer and this library. */
static unsigned run_script(int count, const char *const *given, int input, build *result) {
    const path python = os_environment("KILN_EMULATOR_PYTHON"),
               script = os_environment("KILN_EMULATOR_SCRIPT");
    text search = TEXT_OF(PATH_BYTES * 4), cache = TEXT_OF(PATH_BYTES * 2);
    text_add(&search, "PATH=%s", os_environment("PATH").text);
    text_add(&cache, "KILN_EMULATOR_CACHE=%s", os_environment("KILN_EMULATOR_CACHE").text);
    const char *arguments[MAX_ARGUMENTS + 4] = {python.text, "-IS", script.text};
    char *environment[] = {search.start, cache.start, NULL};
    const int output = new_file(), log = new_file(), streams[] = {input, output, log};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status = -1;
    if (count > MAX_ARGUMENTS)
        abort();
    memcpy(arguments + 3, given, (size_t)count * sizeof *given);
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < COUNT_OF(streams); i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (posix_spawn(&child, python.text, &actions, NULL, (char **)arguments, environment) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    const bytes made = content_of(path_to(output).text);
    *result = (build){status ? (bytes){0} : content_of(made.start), content_of(path_to(log).text)};
    free(made.start);
    close(output);
    close(log);
    return status ? COMPILE_ERROR : 0;
}

static void free_build(const build *done) {
    free(done->code.start);
    free(done->log.start);
}

#define GIVES_CODE(measure, fetch, Handle, Buffer)                                                           \
    SUCCEEDS(measure, (Handle handle, size_t * size), *size = handle->result.code.size)                      \
    SUCCEEDS(fetch, (Handle handle, Buffer code),                                                            \
             memcpy(code, handle->result.code.start, handle->result.code.size))
#define GIVES_LOG(measure, fetch, Handle)                                                                    \
    SUCCEEDS(measure, (Handle handle, size_t * size), *size = handle->result.log.size + 1)                   \
    SUCCEEDS(fetch, (Handle handle, char *log),                                                              \
             snprintf(log, handle->result.log.size + 1, "%s",                                                \
                      handle->result.log.size ? handle->result.log.start : ""))

/* ---- NVRTC ---- */

struct _nvrtcProgram { /* NOLINT: the Toolkit's tag */
    int files, name_count;
    char *names[MAX_NAMES]; /* as options for the script */
    build result;
};

static const int architectures[] = {75, 80, 86, 89, 90, 100, 120, 121};

SUCCEEDS(nvrtcVersion, (int *major, int *minor), *major = 13, *minor = 0)
SUCCEEDS(nvrtcGetNumSupportedArchs, (int *count), *count = COUNT_OF(architectures))
SUCCEEDS(nvrtcGetSupportedArchs, (int *all), memcpy(all, architectures, sizeof architectures))

const char *nvrtcGetErrorString(nvrtc_result result) {
    return "g++ cannot build it for the emulator";
}

nvrtc_result nvrtcCreateProgram(nvrtc_program *program, const char *source, const char *name, int count,
                                const char *const *headers, const char *const *names) {
    *program = zeroed(sizeof **program);
    const int files = (*program)->files = new_file();
    for (int i = -1; i < count; i++) {
        append(files, i < 0 ? name : names[i], strlen(i < 0 ? name : names[i]) + 1);
        append(files, i < 0 ? source : headers[i], strlen(i < 0 ? source : headers[i]) + 1);
    }
    return 0;
}

#define NAME_OPTION "--name="

nvrtc_result nvrtcAddNameExpression(nvrtc_program program, const char *expression) {
    if (program->name_count == MAX_NAMES)
        return COMPILE_ERROR;
    const size_t size = strlen(NAME_OPTION) + strlen(expression) + 1;
    snprintf(program->names[program->name_count++] = zeroed(size), size, NAME_OPTION "%s", expression);
    return 0;
}

static const char *find_symbol(nvrtc_program program, const text *name, bool is_whole) {
    return memmem(program->result.code.start, program->result.code.size, name->start,
                  name->length + is_whole);
}

/* compile.py makes a symbol with each mangled name inside it. The first name is a kernel's, which it
 * describes under a name of its own unless the kernel is extern "C". */
nvrtc_result nvrtcGetLoweredName(nvrtc_program program, const char *expression, const char **lowered) {
    text symbol = TEXT_OF(32), described = TEXT_OF(1024);
    int index = 0;
    while (index < program->name_count &&
           strcmp(program->names[index] + strlen(NAME_OPTION), expression) != 0)
        index++;
    text_add(&symbol, "lowered_name_%dIXadL_Z", index);
    if ((*lowered = find_symbol(program, &symbol, false)) == NULL || index)
        return *lowered ? 0 : COMPILE_ERROR;
    char *name;
    const int length = (int)strtol(*lowered + symbol.length, &name, 10);
    text_add(&described, "emulated_%.*s", length, name);
    const char *own = name[length] == 'E' ? find_symbol(program, &described, true) : NULL;
    *lowered = own ? own + strlen("emulated_") : "named_kernel";
    return 0;
}

nvrtc_result nvrtcCompileProgram(nvrtc_program program, int count, const char *const *given) {
    const char *options[MAX_ARGUMENTS + MAX_NAMES];
    if (count > MAX_ARGUMENTS)
        abort();
    memcpy(options, given, (size_t)count * sizeof *given);
    for (int i = 0; i < program->name_count; i++)
        options[count++] = program->names[i];
    lseek(program->files, 0, SEEK_SET);
    return run_script(count, options, program->files, &program->result);
}

static void free_program(nvrtc_program program) {
    for (int i = 0; i < program->name_count; i++)
        free(program->names[i]);
    close(program->files);
    free_build(&program->result);
    free(program);
}

SUCCEEDS(nvrtcDestroyProgram, (nvrtc_program * program), free_program(*program))
GIVES_LOG(nvrtcGetProgramLogSize, nvrtcGetProgramLog, nvrtc_program)
GIVES_CODE(nvrtcGetCUBINSize, nvrtcGetCUBIN, nvrtc_program, char *)
GIVES_CODE(nvrtcGetPTXSize, nvrtcGetPTX, nvrtc_program, char *)
GIVES_CODE(nvrtcGetLTOIRSize, nvrtcGetLTOIR, nvrtc_program, char *)

/* ---- nvJitLink ---- */

struct nvJitLink {
    int count, objects[MAX_ARGUMENTS - 1];
    build result;
};

SUCCEEDS(nvJitLinkVersion, (unsigned *major, unsigned *minor), *major = 13, *minor = 0)
SUCCEEDS(nvJitLinkCreate, (nvjitlink_handle * link, uint32_t count, const char **options),
         *link = zeroed(sizeof **link))

nvjitlink_result nvJitLinkAddData(nvjitlink_handle link, unsigned format, const void *data, size_t size,
                                  const char *name) {
    if (link->count == COUNT_OF(link->objects))
        return COMPILE_ERROR;
    append(link->objects[link->count++] = new_file(), data, size);
    return 0;
}

nvjitlink_result nvJitLinkComplete(nvjitlink_handle link) {
    path *names = zeroed(sizeof *names * (size_t)(link->count + 1));
    const char *arguments[MAX_ARGUMENTS] = {"--link"};
    for (int i = 0; i < link->count; i++) {
        names[i] = path_to(link->objects[i]);
        arguments[i + 1] = names[i].text;
    }
    const nvjitlink_result result = run_script(link->count + 1, arguments, STDIN_FILENO, &link->result);
    free(names);
    return result;
}

nvjitlink_result nvJitLinkDestroy(nvjitlink_handle *link) {
    for (int i = 0; i < (*link)->count; i++)
        close((*link)->objects[i]);
    free_build(&(*link)->result);
    free(*link);
    return 0;
}

GIVES_CODE(nvJitLinkGetLinkedCubinSize, nvJitLinkGetLinkedCubin, nvjitlink_handle, void *)
GIVES_CODE(nvJitLinkGetLinkedPtxSize, nvJitLinkGetLinkedPtx, nvjitlink_handle, char *)
GIVES_LOG(nvJitLinkGetErrorLogSize, nvJitLinkGetErrorLog, nvjitlink_handle)
SUCCEEDS(nvJitLinkGetInfoLogSize, (nvjitlink_handle link, size_t *size), *size = 0)
SUCCEEDS(nvJitLinkGetInfoLog, (nvjitlink_handle link, char *log), )
