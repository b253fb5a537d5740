#include "formats.h"

#define HAS_MAGIC(data, size, at, magic)                                                                     \
    ((size) >= (at) + sizeof(magic) - 1 && memcmp((data) + (at), magic, sizeof(magic) - 1) == 0)

const char *skip_comments(const char *at, const char *end) {
    while (at < end) {
        if (HAS_MAGIC(at, (size_t)(end - at), 0, "//")) {
            while (at < end && *at != '\n')
                at++;
        } else if (HAS_MAGIC(at, (size_t)(end - at), 0, "/*")) {
            for (at += 2; at < end && !HAS_MAGIC(at, (size_t)(end - at), 0, "*/");)
                at++;
            at = at < end ? at + 2 : end;
        } else if (*at && strchr(" \t\r\n", *at)) {
            at++;
        } else {
            break;
        }
    }
    return at;
}

int32_t format_of(const void *data, size_t size) {
    const char *start = data;
    if (HAS_MAGIC(start, size, 0, "\177ELF")) /* machine 190 is CUDA */
        return HAS_MAGIC(start, size, 18, "\xbe\0") ? KILN_CUBIN : KILN_OBJECT;
    if (HAS_MAGIC(start, size, 0, "\x64\x86") ||
        HAS_MAGIC(start, size, 0, "\0\0\xff\xff")) /* COFF, and /bigobj */
        return KILN_OBJECT;
    if (HAS_MAGIC(start, size, 0, "!<arch>\n"))
        return KILN_ARCHIVE;
    if (HAS_MAGIC(start, size, 0, "\x50\xed\x55\xba"))
        return KILN_FATBIN;
    if (HAS_MAGIC(start, size, 0, "\xed\x43\x4e\x7f") || HAS_MAGIC(start, size, 0, "BC\xc0\xde") ||
        HAS_MAGIC(start, size, 0, "\xde\xc0\x17\x0b"))
        return KILN_LTOIR;
    while (size && !start[size - 1])
        size--;
    if (!size || memchr(start, 0, size))
        return 0;
    const char *first = skip_comments(start, start + size);
    return HAS_MAGIC(first, (size_t)(start + size - first), 0, ".version") ? KILN_PTX : KILN_CUDA_SOURCE;
}

const char *format_name(int32_t format) {
    static const char *const names[] = {NULL,       "a cubin",        "PTX",      "LTO-IR",
                                        "a fatbin", "an object file", "a library"};
    return format == KILN_CUDA_SOURCE               ? "CUDA source"
           : format > 0 && format < COUNT_OF(names) ? names[format]
                                                    : NULL;
}
