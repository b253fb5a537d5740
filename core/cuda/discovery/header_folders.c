#include "cuda/discovery/header_folders.h"

#include "base/error.h"
#include "base/sha256.h"
#include "files.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_HEADER_BYTES = 16 << 20 };

static bytes content_of(const char *folder, const char *name) {
    bytes content = {0};
    return read_file(path_join(folder, name).text, MAX_HEADER_BYTES, &content, &TEXT_OF(8)) ? content
                                                                                            : (bytes){0};
}

/* The number that follows `definition`, or 0. */
static int32_t defined_in(const char *folder, const char *name, const char *definition) {
    const bytes content = content_of(folder, name);
    const char *found = content.start ? strstr(content.start, definition) : NULL;
    const int32_t value = found ? (int32_t)strtol(found + strlen(definition), NULL, 10) : 0;
    free(content.start);
    return value;
}

/* A wheel may stand alone, with no runtime header beside it. Then its folder's name tells the major release.
 */
void headers_read_version(library_candidate *folder) {
    const bool is_nested = strcmp(path_name(folder->real_file), "cccl") == 0;
    const path include = is_nested ? path_parent(folder->real_file) : path_of(folder->real_file);
    const path package = path_parent(include.text);
    const char *name = path_name(package.text);
    const int32_t version = defined_in(include.text, "cuda_runtime_api.h", "#define CUDART_VERSION");
    int64_t major;
    if (version > 0) {
        folder->major = version / 1000;
        folder->minor = version % 1000 / 10;
    } else if (starts_with(name, "cuda_")) {
        folder->major = 12;
    } else if (starts_with(name, "cu") && word_to_integer(whole(name + 2), &major) && major > 0 &&
               major < 100) {
        folder->major = (int32_t)major;
    }
}

static uint32_t hash_of(const void *data, size_t size, int64_t more) {
    sha256 hash = sha256_start();
    uint32_t start;
    sha256_add(&hash, data, size);
    sha256_add(&hash, &more, sizeof more);
    memcpy(&start, sha256_finish(&hash).bytes, sizeof start);
    return start;
}

typedef struct folder_sum {
    const char *folder;
    uint32_t sum; /* which does not depend on the order of the files */
} folder_sum;

static void add_name_and_size(void *user, const char *name) {
    folder_sum *files = user;
    os_file_info info;
    if (os_file_info_of(path_join(files->folder, name).text, &info) && !info.is_folder)
        files->sum += hash_of(name, strlen(name), info.bytes);
}

/* The marking header's text, and the names and sizes of the files beside it. Reading all of the thousands of
 * files would slow every start, and paths and dates would tie a cache to one machine. */
static uint32_t identity_of(const library_candidate *folder) {
    const char *marker = library_kinds[folder->library].prefix;
    const path beside = path_parent(path_join(folder->file, marker).text);
    const bytes content = content_of(folder->file, marker);
    folder_sum files = {beside.text, hash_of(content.start ? content.start : "", content.size, 0)};
    free(content.start);
    os_list(beside.text, add_name_and_size, &files);
    return files.sum;
}

static bool add_option(arena *memory, const char *folder, header_set *set) {
    text option = TEXT_OF(PATH_BYTES + 2);
    text_add(&option, "-I%s", os_narrow_path(folder).text);
    for (int32_t i = 0; i < set->option_count; i++)
        if (strcmp(set->options[i], option.start) == 0)
            return true;
    return (set->options[set->option_count++] = arena_copy(memory, option.start)) != NULL;
}

kiln_status headers_add(arena *memory, const library_candidate *folder, header_set *set) {
    set->identity += identity_of(folder);
    return add_option(memory, folder->file, set) ? KILN_OK : OUT_OF_MEMORY();
}

typedef nvrtc_result installer(const char *folder, unsigned int flags, const char **log);

static installer *installer_of(const compiler *nvrtc) {
    return nvrtc->library ? (installer *)os_library_function(nvrtc->library, "nvrtcInstallBundledHeaders")
                          : NULL;
}

bool has_bundled_headers(const compiler *nvrtc) {
    return installer_of(nvrtc) != NULL;
}

/* They stay out of Kiln's cache, which may be shipped. NVRTC's own identity stands for them. */
bool headers_unpack_bundled(arena *memory, const compiler *nvrtc, header_set *set) {
    installer *install = installer_of(nvrtc);
    text name = TEXT_OF(64);
    header_set bundled = {0};
    text_add(&name, "kiln-headers/%d-%08" PRIx32 "/include", nvrtc->version, nvrtc->identity);
    const path folder = path_join(os_cache_home().text, name.start);
    if (!install || !folder.text[0] || !make_folders(folder.text, OS_PRIVATE) ||
        install(folder.text, 0, NULL) || !add_option(memory, folder.text, &bundled) ||
        !add_option(memory, path_join(folder.text, "cccl").text, &bundled))
        return false;
    *set = bundled;
    return true;
}
