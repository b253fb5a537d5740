#include "includes.h"

#include "formats.h"

#include <stdlib.h>

/* NVRTC looks for a quoted name beside the file that includes it. This folder does not exist, so nothing
 * comes from the working directory. */
#define OWN_FOLDER "kiln-files/"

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

bool visit_includes(const char *content, bool (*visit)(void *user, word name), void *user) {
    word name;
    for (const char *line = content; *line; line = next_line(line))
        for (const char *cursor = line; next_named(line, &cursor, &name);)
            if (!visit(user, name))
                return false;
    return true;
}

int32_t sources_index(word included) {
    const int skipped = (int)strlen(OWN_FOLDER);
    int64_t index;
    return included.length > skipped && starts_with(included.start, OWN_FOLDER) &&
                   word_to_integer((word){included.start + skipped, included.length - skipped}, &index) &&
                   index >= 0 && index < MAX_INCLUDED
               ? (int32_t)index
               : -1;
}

/* Without "./" and "folder/../", and with slashes. */
static path simplified(const char *name) {
    path simple;
    size_t length = 0, climbed = 0; /* the second is the length of the leading "../" */
    for (size_t size; *name && length + (size = strcspn(name, "/\\")) + 1 < sizeof simple.text;
         name += size + (name[size] != 0)) {
        const word part = {name, (int)size};
        if (word_is(part, "..") && length > climbed) {
            for (length--; length && simple.text[length - 1] != '/';)
                length--;
        } else if (size && !word_is(part, ".")) {
            memcpy(simple.text + length, name, size);
            simple.text[length + size] = '/';
            length += size + 1;
            climbed = word_is(part, "..") ? length : climbed;
        }
    }
    simple.text[length - (length > 0)] = '\0';
    return simple;
}

const kiln_source *sources_in_memory(const source_set *set, const char *name) {
    for (const kiln_source *each = set->in_memory; each && each->name; each++)
        if (!os_is_absolute(name) && strcmp(simplified(each->name).text, simplified(name).text) == 0)
            return each;
    return NULL;
}

/* `start` ends with its separator, if it has one. The name is kept as written, so that the text is the same
 * on every system. Empty if there is no such file. */
static path file_under(const source_set *set, word start, word name) {
    path found;
    text into = {found.text, sizeof found.text, 0, false};
    os_file_info info;
    text_add(&into, "%.*s%.*s", os_is_absolute(name.start) ? 0 : start.length, start.start, name.length,
             name.start);
    return !into.cut && (sources_in_memory(set, found.text) ||
                         (os_file_info_of(path_join(set->folder, found.text).text, &info) && !info.is_folder))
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
    const path real =
        sources_in_memory(set, name) ? simplified(name) : os_real_path(path_join(set->folder, name).text);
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
    snprintf(own_name, NAME_BYTES, OWN_FOLDER "%d", (int)set->count);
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

/* Drops a byte order mark and ends lines with LF, so that every checkout gives the same cache keys. */
static void normalize(char *content) {
    char *to = content;
    for (const char *from = content + (starts_with(content, "\xef\xbb\xbf") ? 3 : 0); *from;) {
        const size_t returns = strspn(from, "\r"), lines = from[returns] == '\n' ? 0 : returns;
        to = (char *)memset(to, '\n', lines) + lines;
        from += returns;
        if (*from)
            *to++ = *from++;
    }
    *to = '\0';
}

/* In Shift-JIS, GBK and Big5, a character's second byte can be that of a backslash. At the end of a comment,
 * it would hide the next line from the compiler. Gives the number of the first such line, or 0. */
static int32_t false_splice(const char *content) {
    int32_t number = 1;
    for (const char *line = content[utf8_length(content)] ? content : ""; *line;
         line = next_line(line), number++) {
        const char *end = line + strcspn(line, "\n"), *comment = line;
        while (end > line && strchr(" \t", end[-1]))
            end--;
        while (comment < end && !starts_with(comment, "//"))
            comment++;
        if (end - comment > 3 && end[-1] == '\\' && end[-2] & 0x80)
            return number;
    }
    return 0;
}

static bool read_text(const source_set *set, const char *name, bytes *content, text *why) {
    const kiln_source *given = sources_in_memory(set, name);
    const path file = path_join(set->folder, name);
    text cause = TEXT_OF(256);
    *content = (bytes){NULL, given ? strlen(given->text) : 0};
    if (content->size > MAX_SOURCE_BYTES)
        text_add(&cause, "it is larger than %d MiB", MAX_SOURCE_BYTES >> 20);
    else if (given && (content->start = malloc(content->size + 1)) != NULL)
        memcpy(content->start, given->text, content->size + 1);
    else if (given || !file.text[0])
        text_add(&cause, given ? "out of memory" : "it is not among the files that were passed");
    else if (read_file(file.text, MAX_SOURCE_BYTES, content, &cause) &&
             strlen(content->start) != content->size)
        text_add(&cause, "it is not UTF-8 text");
    if (cause.length || !content->start) {
        text_add(why, "cannot read %s: %s", given || !file.text[0] ? name : file.text, cause.start);
        return false;
    }
    normalize(content->start);
    const int32_t line = false_splice(content->start);
    if (line)
        text_add(why,
                 "%s:%d: this comment is not UTF-8, and its last byte reads as a \\, which would hide the "
                 "next line. Save the file as UTF-8",
                 name, (int)line);
    return !line;
}

/* Includes wait their turn in the set, so that a long chain of them takes no stack. */
kiln_source *sources_add(source_set *set, const char *name, text *why) {
    int32_t next = set->count;
    kiln_source *added = enlist(set, name, why);
    for (; added && next < set->count; next++) {
        bytes content;
        if (!read_text(set, set->names[next], &content, why) ||
            !rewrite(set, set->names[next], content.start, &set->sources[next], why))
            added = NULL;
        free(content.start);
    }
    return added;
}
