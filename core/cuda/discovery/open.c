#include "cuda/discovery/open.h"

#include "base/runtime.h"
#include "cuda/discovery/search.h"
#include "files.h"

PRINTF_FORMAT(3)
static void set_fault(kiln_runtime *runtime, library_candidate *candidate, const char *format, ...) {
    text fault = TEXT_OF(1024);
    va_list values;
    va_start(values, format);
    text_add_list(&fault, format, values);
    va_end(values);
    const char *copy = arena_copy(&runtime->memory, fault.start);
    candidate->fault = copy ? copy : "it does not load";
}

/* These give the name of a function that is missing or fails, or NULL. */

static const char *inspect_nvrtc(library_candidate *candidate) {
    nvrtc_api *api = &candidate->nvrtc.api;
    os_function function;
#define X(result, name, parameters)                                                                          \
    function = os_library_function(candidate->handle, #name);                                                \
    if (!function)                                                                                           \
        return #name;                                                                                        \
    memcpy(&api->name, &function, sizeof function);
    NVRTC_FUNCTIONS(X)
#undef X
    int major = 0, minor = 0, count = 0;
    if (api->nvrtcVersion(&major, &minor))
        return "nvrtcVersion";
    candidate->major = major;
    candidate->minor = minor;
    if (api->nvrtcGetNumSupportedArchs(&count) || count > MAX_ARCHITECTURES ||
        api->nvrtcGetSupportedArchs(candidate->architectures))
        return "nvrtcGetSupportedArchs";
    candidate->architecture_count = count;
    return NULL;
}

static const char *inspect_nvjitlink(library_candidate *candidate) {
    typedef int (*version_function)(unsigned int *, unsigned int *);
    version_function version = (version_function)os_library_function(candidate->handle, "nvJitLinkVersion");
    unsigned int major = 12, minor = 0;
    if (version ? version(&major, &minor) != 0
                : !os_library_function(candidate->handle, "__nvJitLinkCreate_12_0"))
        return "nvJitLinkVersion";
    /* The first releases cannot be asked, but each added its own names. */
    if (!version)
        minor = os_library_function(candidate->handle, "__nvJitLinkCreate_12_2")   ? 2
                : os_library_function(candidate->handle, "__nvJitLinkCreate_12_1") ? 1
                                                                                   : 0;
    candidate->major = (int32_t)major;
    candidate->minor = (int32_t)minor;
    return NULL;
}

static const char *inspect_cublas(library_candidate *candidate) {
    enum { MAJOR_VERSION, MINOR_VERSION };
    typedef int (*property_function)(int, int *);
    const char *name = candidate->library == CUBLAS ? "cublasGetProperty" : "cublasLtGetProperty";
    property_function property = (property_function)os_library_function(candidate->handle, name);
    int major = 0, minor = 0;
    if (!property || property(MAJOR_VERSION, &major) || property(MINOR_VERSION, &minor))
        return name;
    candidate->major = major;
    candidate->minor = minor;
    return NULL;
}

/* The loader would not look beside the library for it, but it does take a loaded one of that name. */
static bool preload_dependency(const library_candidate *candidate) {
    path name = candidate_dependency_name(candidate);
    return os_library_loaded(name.text) ||
           os_library_open(path_join(path_parent(candidate->real_file).text, name.text).text) ||
           os_library_open(path_join(path_parent(candidate->file).text, name.text).text);
}

void candidate_open(kiln_runtime *runtime, library_candidate *candidate) {
    candidate->handle = os_library_open(candidate->file);
    if (!candidate->handle) {
        path cause = os_error();
        if (candidate->library == CUBLAS && preload_dependency(candidate))
            candidate->handle = os_library_open(candidate->file);
        if (!candidate->handle) {
            set_fault(runtime, candidate, "it does not load: %s", cause.text);
            return;
        }
    }
    const char *missing = candidate->library == NVRTC       ? inspect_nvrtc(candidate)
                          : candidate->library == NVJITLINK ? inspect_nvjitlink(candidate)
                                                            : inspect_cublas(candidate);
    if (missing)
        set_fault(runtime, candidate, "it has no working %s", missing);
}

/* A library's first page holds its build id or its time stamp. The path and the date are left out, so that
 * a cache can move to another machine. */
static uint32_t identity_of(const library_candidate *candidate) {
    const uint32_t prime = 16777619U; /* FNV-1a's */
    uint32_t hash = (uint32_t)candidate_version(candidate) * prime;
    os_file_info info;
    if (os_file_info_of(candidate->real_file, &info))
        hash = (hash ^ (uint32_t)info.bytes) * prime;
    FILE *stream = os_open(candidate->real_file, "rb");
    if (stream) {
        for (int i = 0; i < 4096; i++)
            hash = (hash ^ (uint32_t)fgetc(stream)) * prime;
        fclose(stream);
    }
    return hash;
}

void candidate_adopt(kiln_runtime *runtime, library_candidate *candidate) {
    if (candidate->library == NVRTC) {
        if (!preload_dependency(candidate)) {
            set_fault(runtime, candidate, "it needs %s beside it, which is missing or does not load",
                      candidate_dependency_name(candidate).text);
            return;
        }
        candidate->nvrtc.library = candidate->handle;
        candidate->nvrtc.version = candidate_version(candidate);
        candidate->nvrtc.identity = identity_of(candidate);
        candidate->nvrtc.location = candidate->file;
    }
    candidate->in_use = true;
}

void candidate_close(library_candidate *candidate) {
    if (candidate->handle && !candidate->in_use) {
        os_library_close(candidate->handle);
        candidate->handle = NULL;
    }
}
