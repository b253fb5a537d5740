#include "fuzz.h"

#include "api.h"

path save_input(const char *name, const void *data, size_t size) {
    os_remove(name); /* ext4 waits for the disk when a file is overwritten */
    FILE *stream = os_open(name, "wb");
    ENSURE(stream && (!size || fwrite(data, size, 1, stream) == 1) && fclose(stream) == 0);
    return os_absolute(name);
}

kiln_runtime *bare_runtime(const char *cache) {
    const kiln_setting settings[] = {{"kiln", "cache", cache},
                                     {"libraries", "driver", "none"},
                                     {"libraries", "nvrtc", "none"},
                                     {"libraries", "nvjitlink", "none"},
                                     {0}};
    kiln_runtime *runtime;
    ENSURE(api_table.open(&(kiln_options){sizeof(kiln_options), KILN_ISOLATED, .settings = settings},
                          &runtime) == KILN_OK);
    return runtime;
}

/* An input can name other files. The linker sends read_file here, which keeps it to the working directory. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
bool __real_read_file(const char *file, int64_t limit, bytes *content, text *why);

bool __wrap_read_file(const char *file, int64_t limit, bytes *content, text *why) {
    if (starts_with(os_real_path(file).text, path_join(os_real_path(".").text, "").text))
        return __real_read_file(file, limit, content, why);
    *content = (bytes){0};
    text_add(why, "it is out of reach");
    return false;
}
/* NOLINTEND(bugprone-reserved-identifier) */
