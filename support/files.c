#include "files.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_separator(char character) {
    return character == '/' || character == OS_SEPARATOR[0];
}

static path joined(const char *first, const char *between, const char *last) {
    path result;
    text into = {result.text, sizeof result.text, 0, false};
    text_add(&into, "%s%s%s", first, between, last);
    if (into.cut)
        result.text[0] = '\0';
    return result;
}

path path_of(const char *string) {
    return joined(string, "", "");
}

path path_join(const char *folder, const char *name) {
    if (os_is_absolute(name))
        return path_of(name);
    if (!folder[0])
        return path_of("");
    return joined(folder, is_separator(folder[strlen(folder) - 1]) ? "" : OS_SEPARATOR, name);
}

const char *path_name(const char *file) {
    const char *name = file + strlen(file);
    while (name > file && !is_separator(name[-1]))
        name--;
    return name;
}

path path_parent(const char *file) {
    path parent = path_of(file);
    size_t end = (size_t)(path_name(parent.text) - parent.text);
    /* A root, "/" or "C:\", keeps its separator. */
    if (end > 1 && parent.text[end - 2] != ':')
        end--;
    parent.text[end] = '\0';
    return parent;
}

bool file_exists(const char *file) {
    os_file_info info;
    return os_file_info_of(file, &info);
}

bool make_folders(const char *folder, os_access access) {
    path partial = path_of(folder);
    for (char *at = partial.text; *at; at++) {
        if (at == partial.text || !is_separator(*at))
            continue;
        char separator = *at;
        *at = '\0';
        os_make_folder(partial.text, access); /* if this matters, the last one fails too */
        *at = separator;
    }
    return os_make_folder(partial.text, access);
}

static bool because(text *why, const char *cause) {
    text_add(why, "%s", cause);
    return false;
}

/* The size is only a first guess: a pipe has none, and a file can grow. */
static bool read_stream(FILE *stream, int64_t expected, int64_t limit, bytes *content, text *why) {
    for (size_t room = (size_t)expected + 1;; room = room * 2 + 4096) {
        char *larger = realloc(content->start, room + 1);
        if (!larger)
            return because(why, "out of memory");
        content->start = larger;
        content->size += fread(larger + content->size, 1, room - content->size, stream);
        larger[content->size] = '\0';
        if (ferror(stream))
            return because(why, os_error().text);
        if (content->size < room || (int64_t)content->size > limit)
            return true;
    }
}

bool read_file(const char *file, int64_t limit, bytes *content, text *why) {
    os_file_info info;
    *content = (bytes){0};
    if (!os_file_info_of(file, &info))
        return because(why, os_error().text);
    if (info.is_folder)
        return because(why, "it is a folder");
    bool read = true;
    if (info.bytes <= limit) {
        FILE *stream = os_open(file, "rb");
        if (!stream)
            return because(why, os_error().text);
        read = read_stream(stream, info.bytes, limit, content, why);
        fclose(stream);
    }
    if (read && (info.bytes > limit || (int64_t)content->size > limit)) {
        text_add(why, "it is larger than the limit of %" PRId64 " bytes", limit);
        read = false;
    }
    if (!read) {
        free(content->start);
        *content = (bytes){0};
    }
    return read;
}

bool write_file(const char *file, const bytes *parts, int32_t count, text *why) {
    char name[48];
    snprintf(name, sizeof name, "%016" PRIx64 TEMPORARY_SUFFIX, os_random());
    path temporary = path_join(path_parent(os_absolute(file).text).text, name);
    FILE *stream = os_open(temporary.text, "wbx");
    if (!stream)
        return because(why, os_error().text);
    bool written = true;
    for (int32_t i = 0; i < count && written; i++)
        written = !parts[i].size || fwrite(parts[i].start, parts[i].size, 1, stream) == 1;
    written = fclose(stream) == 0 && written && os_rename(temporary.text, file);
    if (!written) {
        because(why, os_error().text);
        os_remove(temporary.text);
    }
    return written;
}

/* The array doubles whenever its count is a power of two. */
static void add_name(void *user, const char *name) {
    folder_names *found = user;
    char **names = found->count & (found->count - 1)
                       ? found->names
                       : realloc(found->names, (2 * found->count + 1) * sizeof *names);
    char *copy = names ? malloc(strlen(name) + 1) : NULL;
    found->names = names ? names : found->names;
    found->lacks_memory |= !copy;
    if (copy)
        names[found->count++] = memcpy(copy, name, strlen(name) + 1);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool list_sorted(const char *folder, folder_names *found) {
    *found = (folder_names){0};
    if (!os_list(folder, add_name, found))
        return false;
    if (found->count)
        qsort(found->names, found->count, sizeof *found->names, by_name);
    return true;
}

void free_names(const folder_names *found) {
    for (size_t i = 0; i < found->count; i++)
        free(found->names[i]);
    free(found->names);
}
