#include "includes.h"

#include "formats.h"

#include <stdlib.h>

enum { NAME_BYTES = 24, MOST_ADDED = 4 * PATH_BYTES + 16 };

void text_add_literal(text *to, const char *string) {
    text_add(to, "\"");
    for (; *string; string++)
        text_add(to, *string == '"' || *string == '\\' ? "\\%c" : "%c",
                 (unsigned char)*string < ' ' ? '?' : *string);
    text_add(to, "\"");
}

/* The name between the quotes, if this line is an #include with them. */
static bool included_by(const char *line, word *name) {
    const char *end = line + strcspn(line, "\n"), *at = skip_comments(line, end);
    if (at == end || *at != '#' || !starts_with(at = skip_comments(at + 1, end), "include"))
        return false;
    at = skip_comments(at + strlen("include"), end);
    const char *close = *at == '"' ? memchr(at + 1, '"', (size_t)(end - at - 1)) : NULL;
    *name = (word){at + 1, close ? (int)(close - at - 1) : 0};
    return name->length > 0 && name->length < PATH_BYTES;
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line != '\0');
}

/* With forward slashes, so that the text is the same on every system. */
static path beside(const char *file, word name) {
    path found;
    text into = {found.text, sizeof found.text, 0, false};
    text_add(&into, "%.*s%.*s", os_is_absolute(name.start) ? 0 : (int)(path_name(file) - file), file,
             name.length, name.start);
    return into.cut ? path_of("") : found;
}

static bool is_file(const char *folder, const char *name) {
    os_file_info info;
    return name[0] && os_file_info_of(path_join(folder, name).text, &info) && !info.is_folder;
}

/* A new entry has no text yet. */
static kiln_source *enlist(source_set *set, const char *name, text *why) {
    const path real = os_real_path(path_join(set->folder, name).text);
    for (int32_t i = 0; real.text[0] && i < set->count; i++)
        if (strcmp(set->real_paths[i], real.text) == 0)
            return &set->sources[i];
    if (set->count == MOST_INCLUDED) {
        text_add(why, "with %s, there are more than %d source files", name, MOST_INCLUDED);
        return NULL;
    }
    char *own_name = arena_take(set->memory, NAME_BYTES);
    set->names[set->count] = arena_copy(set->memory, name);
    set->real_paths[set->count] = arena_copy(set->memory, real.text);
    if (!own_name || !set->names[set->count] || !set->real_paths[set->count]) {
        text_add(why, "out of memory");
        return NULL;
    }
    snprintf(own_name, NAME_BYTES, "kiln-file-%d", (int)set->count);
    set->sources[set->count].name = own_name;
    return &set->sources[set->count++];
}

static bool rewrite(source_set *set, const char *name, const char *content, kiln_source *into, text *why) {
    size_t room = strlen(content) + MOST_ADDED;
    word included;
    for (const char *line = content; *line; line = next_line(line))
        room += included_by(line, &included) ? NAME_BYTES : 0;
    text made = {arena_take(set->memory, room), room, 0, false};
    if ((into->text = made.start) == NULL) {
        text_add(why, "out of memory");
        return false;
    }
    text_add(&made, "#line 1 ");
    text_add_literal(&made, name);
    text_add(&made, "\n");
    const char *copied = content;
    for (const char *line = content; *line; line = next_line(line)) {
        if (!included_by(line, &included))
            continue;
        const path other = beside(name, included);
        if (!is_file(set->folder, other.text))
            continue;
        const kiln_source *header = enlist(set, other.text, why);
        if (!header)
            return false;
        text_add(&made, "%.*s%s", (int)(included.start - copied), copied, header->name);
        copied = included.start + included.length;
    }
    text_add(&made, "%s\n", copied);
    return true;
}

/* Drops a byte order mark and carriage returns, so that every checkout gives the same cache keys. */
static bool read_text(const char *file, bytes *content, text *why) {
    text cause = TEXT_OF(256);
    if (!read_file(file, LARGEST_SOURCE, content, &cause) || strlen(content->start) != content->size) {
        text_add(why, "cannot read %s: %s", file, cause.length ? cause.start : "it is not UTF-8 text");
        return false;
    }
    char *to = content->start;
    for (const char *from = to + (starts_with(to, "\xef\xbb\xbf") ? 3 : 0); *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *to++ = *from;
    *to = '\0';
    return true;
}

/* Includes wait their turn in the set, so that a long chain of them takes no stack. */
kiln_source *sources_add(source_set *set, const char *name, text *why) {
    int32_t next = set->count;
    kiln_source *added = enlist(set, name, why);
    for (; added && next < set->count; next++) {
        bytes content;
        if (!read_text(path_join(set->folder, set->names[next]).text, &content, why) ||
            !rewrite(set, set->names[next], content.start, &set->sources[next], why))
            added = NULL;
        free(content.start);
    }
    return added;
}
