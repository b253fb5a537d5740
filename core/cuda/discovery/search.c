#include "cuda/discovery/search.h"

#include "base/error.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "cuda/discovery/header_folders.h"
#include "files.h"

#include <stdlib.h>

/* Folders under an installation's root. A part that ends in * matches every name with that start. */
#ifdef _WIN32
#define BY_SYSTEM(posix, windows) windows
static const char *const library_folders[] = {"", "bin/x64", "bin", "Library/bin/x64", "Library/bin", NULL};
static const char *const package_folders[] = {"", "Lib/site-packages", NULL};
static const char *const wheel_folders[] = {"torch/lib", "nvidia/*/bin/x86_64", "nvidia/*/bin", NULL};
#else
#define BY_SYSTEM(posix, windows) posix
static const char *const library_folders[] = {
    "", "lib64", "lib", "targets/*/lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", NULL};
static const char *const package_folders[] = {"", "lib/python3*/site-packages", "lib/python3*/dist-packages",
                                              NULL};
static const char *const wheel_folders[] = {"torch/lib", "nvidia/*/lib", NULL};
#endif

static const char *const header_folders[] = {
    "", "include", "targets/*/include", "Library/include", "Library/include/targets/*", NULL};
static const char *const wheel_header_folders[] = {"nvidia/*/include", NULL};

#define BUILTINS_PREFIX BY_SYSTEM("libnvrtc-builtins.so.", "nvrtc-builtins64_")

const library_kind library_kinds[LIBRARY_COUNT] = {
    {"nvrtc", "NVRTC", "nvrtc", BY_SYSTEM("libnvrtc.so.", "nvrtc64_"), "nvidia-cuda-nvrtc", 12010,
     "nvidia-cuda-nvrtc"},
    {"nvJitLink", "nvJitLink", "nvjitlink", BY_SYSTEM("libnvJitLink.so.", "nvJitLink_"), "nvidia-nvjitlink",
     12000, "nvidia-nvjitlink"},
    {"cublasLt", "cuBLASLt", "cublaslt", BY_SYSTEM("libcublasLt.so.", "cublasLt64_"), "nvidia-cublas", 12000,
     "nvidia-cublas"},
    {"cublas", "cuBLAS", "cublas", BY_SYSTEM("libcublas.so.", "cublas64_"), "nvidia-cublas", 12000,
     "nvidia-cublas"},
    {"runtime headers", "CUDA's runtime headers", "headers", "cuda_fp16.hpp", "nvidia-cuda-runtime", 12000,
     "nvidia-cuda-runtime"},
    {"cccl headers", "CCCL's headers", "headers", "cub/version.cuh", "nvidia-cuda-cccl", 12000,
     "nvidia-cuda-cccl"},
    {"crt headers", "CUDA's crt headers", "headers", "crt/mma.h", "nvidia-cuda-crt", 12000,
     "nvidia-cuda-nvcc"},
};

/* ---- Names ---- */

/* The name by which the loader knows every release of one major version. */
static path loader_name(library_id library, int32_t major) {
    path name;
    const char *ending = BY_SYSTEM("", library == NVRTC || library == NVJITLINK ? "0_0.dll" : ".dll");
    snprintf(name.text, sizeof name.text, "%s%d%s", library_kinds[library].prefix, major, ending);
    return name;
}

path candidate_dependency_name(const library_candidate *candidate) {
    path name = candidate->library == CUBLAS ? loader_name(CUBLASLT, candidate->major) : path_of("");
    if (candidate->library == NVRTC)
        snprintf(name.text, sizeof name.text, BUILTINS_PREFIX BY_SYSTEM("%d.%d", "%d%d.dll"),
                 candidate->major, candidate->minor);
    return name;
}

/* Reads "12", "12.8" and "12.8.93" on Linux, and "12.dll", "128.dll" and "120_0.dll" on Windows. The last
 * stands for every 12.x. */
static bool read_version(const char *name, const char *prefix, int32_t *major, int32_t *minor) {
    if (!starts_with(name, prefix))
        return false;
    const char *digits = name + strlen(prefix);
    size_t count = strspn(digits, "0123456789");
    const char *rest = digits + count;
    if (count < 1 || count > 4)
        return false;
    int32_t number = (int32_t)strtol(digits, NULL, 10);
#ifdef _WIN32
    bool names_minor = strcmp(rest, ".dll") == 0;
    if (!names_minor && strcmp(rest, "_0.dll") != 0)
        return false;
    int32_t scale = count == 4 ? 100 : number >= 50 ? 10 : 1;
    *major = number / scale;
    *minor = names_minor && scale > 1 ? number % scale : -1;
#else
    if (rest[strspn(rest, "0123456789.")])
        return false;
    *major = number;
    *minor = rest[0] && strspn(rest + 1, "0123456789") <= 2 ? (int32_t)strtol(rest + 1, NULL, 10) : -1;
#endif
    return true;
}

/* NVRTC's own name may hide its minor version, but that of its builtins never does. */
static void note_builtins(void *user, const char *name) {
    library_candidate *candidate = user;
    int32_t major, minor;
    if (read_version(name, BUILTINS_PREFIX, &major, &minor) && major == candidate->major &&
        minor > candidate->minor)
        candidate->minor = minor;
}

/* ---- Walking folders ---- */

typedef struct search {
    kiln_runtime *runtime;
    library_id library;
    const char *source;
    bool is_bound, out_of_memory;
} search;

static void add_file(search *state, const char *file) {
    path real = os_real_path(file);
    os_file_info info;
    if (!os_file_info_of(real.text, &info) || info.is_folder != is_headers(state->library))
        return;
    library_candidate **end = &state->runtime->libraries->candidates;
    for (; *end; end = &(*end)->next)
        if ((*end)->library == state->library && strcmp((*end)->real_file, real.text) == 0)
            return;

    arena *memory = &state->runtime->memory;
    library_candidate *added = arena_take(memory, sizeof *added);
    const char *file_copy = arena_copy(memory, file), *real_copy = arena_copy(memory, real.text);
    if (!added || !file_copy || !real_copy) {
        state->out_of_memory = true;
        return;
    }
    *added = (library_candidate){.library = state->library,
                                 .file = file_copy,
                                 .real_file = real_copy,
                                 .source = state->source,
                                 .is_bound = state->is_bound,
                                 .major = -1,
                                 .minor = -1};
    const char *prefix = library_kinds[state->library].prefix;
    if (is_headers(state->library))
        headers_read_version(added);
    else if (!read_version(path_name(real.text), prefix, &added->major, &added->minor))
        read_version(path_name(file), prefix, &added->major, &added->minor);
    if (state->library == NVRTC && (added->minor < 0 || added->major == 11)) /* 11.2 to 11.8 share a name */
        os_list(path_parent(real.text).text, note_builtins, added);
    *end = added;
}

typedef struct name_list {
    search *state;
    word prefix;
    char **names;
    size_t count;
} name_list;

static void keep_name(void *user, const char *name) {
    name_list *list = user;
    if (strncmp(name, list->prefix.start, (size_t)list->prefix.length) != 0)
        return;
    char **longer = realloc(list->names, (list->count + 1) * sizeof *longer);
    char *copy = longer ? malloc(strlen(name) + 1) : NULL;
    list->names = longer ? longer : list->names;
    if (copy)
        list->names[list->count++] = memcpy(copy, name, strlen(name) + 1);
    else
        list->state->out_of_memory = true;
}

static int descending(const void *left, const void *right) {
    return strcmp(*(char *const *)right, *(char *const *)left);
}

typedef void (*path_visitor)(search *state, const char *found);

/* Visits what `pattern` matches under `root`. Matches come in descending order, which is the same on every
 * run and puts cuda-12.8 before cuda-12.4. */
static void expand(search *state, const char *root, const char *pattern, path_visitor visit) {
    if (!pattern[0]) {
        visit(state, root);
        return;
    }
    size_t length = strcspn(pattern, "/");
    const char *rest = pattern + length + (pattern[length] == '/');
    if (pattern[length - 1] != '*') {
        char part[64];
        snprintf(part, sizeof part, "%.*s", (int)length, pattern);
        path next = path_join(root, part);
        if (file_exists(next.text))
            expand(state, next.text, rest, visit);
        return;
    }
    name_list list = {state, {pattern, (int)length - 1}, NULL, 0};
    os_list(root, keep_name, &list);
    if (!list.names)
        return;
    qsort(list.names, list.count, sizeof *list.names, descending);
    for (size_t i = 0; i < list.count; i++) {
        expand(state, path_join(root, list.names[i]).text, rest, visit);
        free(list.names[i]);
    }
    free(list.names);
}

static void expand_each(search *state, const char *root, const char *const *patterns, path_visitor visit) {
    for (; *patterns; patterns++)
        expand(state, root, *patterns, visit);
}

static void add_if_versioned(search *state, const char *file) {
    int32_t major, minor;
    if (read_version(path_name(file), library_kinds[state->library].prefix, &major, &minor))
        add_file(state, file);
}

static void add_if_marked(search *state, const char *folder) {
    if (file_exists(path_join(folder, library_kinds[state->library].prefix).text))
        add_file(state, folder);
}

/* The Toolkit's stubs are for linking, and do nothing. From CUDA 13, CCCL has a folder of its own. */
static void search_folder(search *state, const char *folder) {
    char pattern[32];
    snprintf(pattern, sizeof pattern, "%s*", library_kinds[state->library].prefix);
    if (!os_is_absolute(folder) || strcmp(path_name(folder), "stubs") == 0)
        return;
    if (is_headers(state->library))
        expand_each(state, folder, (const char *const[]){"", "cccl", NULL}, add_if_marked);
    else
        expand(state, folder, pattern, add_if_versioned);
}

static void search_packages(search *state, const char *folder) {
    expand_each(state, folder, is_headers(state->library) ? wheel_header_folders : wheel_folders,
                search_folder);
}

/* A Toolkit, an environment, site-packages, or a folder of libraries. A relative name would lead into the
 * working directory, which may hold anyone's files. */
static void search_root(search *state, const char *root) {
    if (!os_is_absolute(root) || !file_exists(root))
        return;
    expand_each(state, root, package_folders, search_packages);
    expand_each(state, root, is_headers(state->library) ? header_folders : library_folders, search_folder);
}

/* ---- The places, nearest first ---- */

static search *from(search *state, const char *source) {
    state->source = source;
    return state;
}

static void search_process(search *state) {
    enum { FIRST_MAJOR = 12, LAST_MAJOR = 19 };
    for (int32_t major = LAST_MAJOR; major >= FIRST_MAJOR; major--) {
        add_file(from(state, "already loaded"),
                 os_library_loaded_path(loader_name(state->library, major).text).text);
        if (state->library == CUBLAS)
            search_folder(from(state, "beside the loaded cuBLASLt"),
                          path_parent(os_library_loaded_path(loader_name(CUBLASLT, major).text).text).text);
    }
}

/* An NVRTC lies at most this far inside its Toolkit or its site-packages: nvidia/cu13/bin/x86_64/FILE. */
static void search_around_nvrtc(search *state) {
    enum { MAX_DEPTH = 5 };
    for (const library_candidate *each = state->runtime->libraries->candidates; each; each = each->next) {
        path folder = path_of(each->library == NVRTC ? each->file : "");
        for (int32_t depth = 0; depth < MAX_DEPTH; depth++) {
            folder = path_parent(folder.text);
            search_root(from(state, "beside an NVRTC"), folder.text);
        }
    }
}

static void search_around_kiln(search *state) {
    path folder = path_parent(os_library_path((os_function)candidates_search).text);
    search_folder(from(state, "beside Kiln"), folder.text);
    for (; path_name(folder.text)[0]; folder = path_parent(folder.text))
        if (ends_with(folder.text, "site-packages") || ends_with(folder.text, "dist-packages"))
            search_packages(from(state, "Kiln's Python environment"), folder.text);
}

static void search_library_path_entry(void *state, const char *folder) {
    search_folder(state, folder);
}

/* PATH leads to Toolkits and to Pythons, and on Windows to the libraries themselves. */
static void search_path_entry(void *state, const char *folder) {
#ifdef _WIN32
    search_root(state, folder);
#else
    if (strcmp(path_name(folder), "bin") == 0)
        search_root(state, path_parent(folder).text);
#endif
}

static void search_standard_folders(search *state) {
#ifdef _WIN32
    expand(state, os_environment("ProgramFiles").text, "NVIDIA GPU Computing Toolkit/CUDA/v*", search_root);
    expand(state, os_environment("APPDATA").text, "Python/Python3*/site-packages", search_packages);
#else
    static const char *const roots[] = {
        "usr/local/cuda", "usr/local/cuda-*", "opt/cuda*", "usr/local", "usr", NULL};
    expand_each(state, "/", roots, search_root);
    expand(state, os_environment("HOME").text, ".local", search_root);
#endif
}

static void search_everywhere(search *state) {
    static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"};
    if (!is_headers(state->library))
        search_process(state);
    const setting *line;
    for (int32_t i = 0; (line = settings_each(state->runtime, "libraries", "search", i)) != NULL; i++)
        search_root(from(state, "[libraries] search"), line->value);
    search_around_kiln(state);
    for (int32_t i = 0; i < COUNT_OF(variables); i++)
        search_root(from(state, variables[i]), os_environment(variables[i]).text);
    os_environment_folders("LD_LIBRARY_PATH", search_library_path_entry, from(state, "LD_LIBRARY_PATH"));
    search_standard_folders(from(state, "a standard folder"));
    os_environment_folders("PATH", search_path_entry, from(state, "PATH"));
    if (is_headers(state->library))
        search_around_nvrtc(state);
}

kiln_status candidates_search(kiln_runtime *runtime, library_id library) {
    const setting *binding = settings_find(runtime, "libraries", library_kinds[library].key);
    search state = {runtime, library, binding ? binding->origin : NULL, binding != NULL, false};
    if (!binding) {
        search_everywhere(&state);
    } else if (strcmp(binding->value, "none") != 0) {
        if (!is_headers(library))
            add_file(&state, binding->value);
        search_root(&state, binding->value);
    }
    return state.out_of_memory ? OUT_OF_MEMORY() : KILN_OK;
}
