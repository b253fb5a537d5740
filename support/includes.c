#include "includes.h"

#include "formats.h"

#include <stdlib.h>

enum { NAME_BYTES = 24, MAX_ADDED = 4 * PATH_BYTES + 16 };

void text_add_literal(text *to, const char *string) {
    text_add(to, "\"");
    for (; *string; string++)
        text_add(to, *string == '"' || *string == '\\' ? "\\%c" : "%c",
                 (unsigned char)*string < ' ' ? '?' : *string);
    text_add(to, "\"");
}

/* The next file that a directive names, after `include` or `__has_include(`. The cursor starts at the line's
 * start, which is `line`. */
static bool next_named(const char *line, const char **cursor, word *name) {
    const char *end = line + strcspn(line, "\n"), *first = skip_comments(line, end);
    if (first == end || *first != '#')
        return false;
    for (; *cursor < end; ++*cursor) {
        if (!starts_with(*cursor, "include"))
            continue;
        const char *open = skip_comments(*cursor + strlen("include"), end);
        open = *open == '(' ? skip_comments(open + 1, end) : open;
        const char *close = *open == '"' || *open == '<'
                                ? memchr(open + 1, *open == '<' ? '>' : '"', (size_t)(end - open - 1))
                                : NULL;
        if (close && close > open + 1 && close - open < PATH_BYTES) {
            *name = (word){open + 1, (int)(close - open - 1)};
            *cursor = close;
            return true;
        }
    }
    return false;
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line != '\0');
}

/* `start` ends with its separator, if it has one. The name is kept as written, so that the text is the same
 * on every system. Empty if there is no such file. */
static path file_under(const source_set *set, word start, word name) {
    path found;
    text into = {found.text, sizeof found.text, 0, false};
    os_file_info info;
    text_add(&into, "%.*s%.*s", os_is_absolute(name.start) ? 0 : start.length, start.start, name.length,
             name.start);
    return !into.cut && os_file_info_of(path_join(set->folder, found.text).text, &info) && !info.is_folder
               ? found
               : path_of("");
}

static path find_included(const source_set *set, const char *includer, word name) {
    path found = name.start[-1] == '"'
                     ? file_under(set, (word){includer, (int)(path_name(includer) - includer)}, name)
                     : path_of("");
    for (int32_t i = 0; !found.text[0] && i < set->search_count; i++)
        found = file_under(set, whole(set->search[i]), name);
    return found;
}

/* A new entry has no text yet. */
static kiln_source *enlist(source_set *set, const char *name, text *why) {
    const path real = os_real_path(path_join(set->folder, name).text);
    for (int32_t i = 0; real.text[0] && i < set->count; i++)
        if (strcmp(set->real_paths[i], real.text) == 0)
            return &set->sources[i];
    if (set->count == MAX_INCLUDED) {
        text_add(why, "with %s, there are more than %d source files", name, MAX_INCLUDED);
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
    size_t room = strlen(content) + MAX_ADDED;
    word included;
    for (const char *line = content; *line; line = next_line(line))
        for (const char *cursor = line; next_named(line, &cursor, &included);)
            room += NAME_BYTES;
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
        for (const char *cursor = line; next_named(line, &cursor, &included);) {
            const path other = find_included(set, name, included);
            if (!other.text[0])
                continue;
            const kiln_source *header = enlist(set, other.text, why);
            if (!header)
                return false;
            text_add(&made, "%.*s%s", (int)(included.start - copied), copied, header->name);
            copied = included.start + included.length;
        }
    }
    text_add(&made, "%s\n", copied);
    return true;
}

/* Drops a byte order mark and carriage returns, so that every checkout gives the same cache keys. */
static bool read_text(const char *file, bytes *content, text *why) {
    text cause = TEXT_OF(256);
    if (!read_file(file, MAX_SOURCE_BYTES, content, &cause) || strlen(content->start) != content->size) {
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
