#include "ini_file.h"

#include "files.h"

#include <ini.h>
#include <stdlib.h>

/* inih cuts longer section names without a word. */
enum { LONGEST_SECTION = 49 };

#define REFUSE(why, status, ...) ((why)->length = 0, text_add(why, __VA_ARGS__), (status))

static size_t put_utf8(char *to, uint32_t code) {
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    const size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    to[0] = (char)(lead[more] | code >> 6 * more);
    for (size_t i = 1; i <= more; i++)
        to[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    return more + 1;
}

/* UTF-16 shows itself by its mark, or by the zero half of a first character in ASCII. */
static kiln_status decode(const char *file, bytes *content, text *why) {
    const unsigned char *raw = (const unsigned char *)content->start;
    const bool big = content->size > 1 && ((raw[0] == 0xfe && raw[1] == 0xff) || raw[0] == 0);
    const bool little = content->size > 1 && ((raw[0] == 0xff && raw[1] == 0xfe) || raw[1] == 0);
    if (big || little) {
        bytes utf8 = {malloc(content->size * 2 + 1), 0};
        if (!utf8.start)
            return REFUSE(why, KILN_FAILED, "out of memory");
        uint32_t high = 0;
        for (size_t at = 0; at + 1 < content->size; at += 2) {
            const uint32_t unit = (uint32_t)raw[at + !big] << 8 | raw[at + big];
            const bool is_high = unit >> 10 == 0x36, is_low = unit >> 10 == 0x37;
            if (is_low != (high != 0))
                utf8.start[utf8.size++] = '\0';
            else if (!is_high)
                utf8.size += put_utf8(utf8.start + utf8.size,
                                      is_low ? 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)) : unit);
            high = is_high ? unit : 0;
        }
        utf8.start[utf8.size] = '\0';
        utf8.size += content->size % 2 || high;
        free(content->start);
        *content = utf8;
    }
    if (strlen(content->start) != content->size)
        return REFUSE(why, KILN_INVALID, "%s is not UTF-8 or UTF-16 text. Save it as UTF-8", file);
    return KILN_OK;
}

typedef struct parser {
    const char *file;
    kiln_status (*visit)(void *user, const ini_line *line);
    void *user;
    text *why;
    char *rest, *line;
    int number;
    kiln_status status;
} parser;

#define BLANKS " \t\f\v"
#define MALFORMED "expected [section] or key = value"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int refuse(parser *state, const char *problem) {
    state->status = REFUSE(state->why, KILN_INVALID, "%s:%d: %s", state->file, state->number, problem);
    return 0;
}

static bool is_blank_or_comment(const char *rest) {
    return strchr(";#", rest[strspn(rest, BLANKS)]) != NULL;
}

static bool pass_on(parser *state, const char *section, const char *key, const char *value) {
    text origin = TEXT_OF(PATH_BYTES + 16);
    text_add(&origin, "%s:%d", state->file, state->number);
    state->status = state->visit(state->user, &(ini_line){state->file, origin.start, section, key, value});
    return state->status == KILN_OK;
}

/* inih says nothing of a section until it has a key. */
static void pass_on_section(parser *state, const char *close) {
    text name = TEXT_OF(LONGEST_SECTION + 1);
    text_add(&name, "%.*s", (int)(close - state->line - 1), state->line + 1);
    pass_on(state, name.start, NULL, NULL);
}

/* inih would cut a long line in two, and join an indented one to the line before. So it gets each line's
 * start, without indentation, and the value is then taken from the whole line. */
static char *next_line(char *buffer, int capacity, void *user) {
    parser *state = user;
    if (!*state->rest || state->status != KILN_OK)
        return NULL;
    char *end = state->rest + strcspn(state->rest, "\r\n");
    state->line = state->rest + (starts_with(state->rest, BYTE_ORDER_MARK) ? 3 : 0);
    state->line += strspn(state->line, BLANKS);
    state->rest = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
    state->number++;
    *end = '\0';
    const char *close = state->line[0] == '[' ? strchr(state->line, ']') : NULL;
    if (close && close - state->line > LONGEST_SECTION + 1)
        refuse(state, "a section's name may have at most 49 characters");
    else if (close && !is_blank_or_comment(close + 1))
        refuse(state, "a [section] must be alone on its line");
    else if (close)
        pass_on_section(state, close);
    snprintf(buffer, (size_t)capacity, "%.*s\n", capacity - 4, state->line);
    return state->status == KILN_OK ? buffer : NULL;
}

static bool is_blank(char character) {
    return character && strchr(BLANKS, character);
}

/* A # needs a blank on both sides, since "Project #2" is a common name for a folder. */
static bool starts_comment(const char *at) {
    return is_blank(at[-1]) && (at[0] == ';' || (at[0] == '#' && (!at[1] || is_blank(at[1]))));
}

static bool is_utf8(const char *string) {
    return !string[utf8_length(string)];
}

/* Ends the value in place. NULL if its quotes are wrong. */
static char *value_after(char *separator) {
    char *value = separator + 1 + strspn(separator + 1, BLANKS), *end = value;
    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        if (!end || !is_blank_or_comment(end + 1))
            return NULL;
        value++;
    } else {
        while (*end && !starts_comment(end))
            end++;
        while (end > value && is_blank(end[-1]))
            end--;
    }
    *end = '\0';
    return value;
}

static int take_line(void *user, const char *section, const char *key, const char *cut_value) {
    parser *state = user;
    char *separator = strpbrk(state->line, "=:");
    if (!separator || !cut_value)
        return refuse(state, MALFORMED);
    const char *value = value_after(separator);
    if (!value)
        return refuse(state, "a quoted value must end with its quote");
    if (!is_utf8(section) || !is_utf8(key) || !is_utf8(value))
        return refuse(state, "this is not UTF-8. Save the file as UTF-8");
    if (starts_with(value, "\xe2\x80\x9c") || starts_with(value, "\xe2\x80\x98"))
        return refuse(state, "use straight quotes, not curly ones");
    if (starts_with(value, NO_BREAK_SPACE) || ends_with(value, NO_BREAK_SPACE) || strstr(key, NO_BREAK_SPACE))
        return refuse(state, "use plain spaces, not no-break ones");
    return pass_on(state, section, key, value);
}

/* Frees the content. */
static kiln_status parse(const char *file, bytes content,
                         kiln_status (*visit)(void *user, const ini_line *line), void *user, text *why) {
    parser state = {file, visit, user, why, .status = decode(file, &content, why)};
    state.rest = content.start;
    const int first_error = ini_parse_stream(next_line, &state, take_line, &state);
    if (first_error < 0) {
        state.status = REFUSE(why, KILN_FAILED, "out of memory");
    } else if (first_error && (state.status == KILN_OK || first_error < state.number)) {
        state.number = first_error;
        refuse(&state, MALFORMED);
    }
    free(content.start);
    return state.status;
}

kiln_status ini_file_read(const char *file, kiln_status (*visit)(void *user, const ini_line *line),
                          void *user, text *why) {
    bytes content;
    text cause = TEXT_OF(256);
    if (!read_file(file, INI_FILE_BYTES, &content, &cause))
        return REFUSE(why, file_exists(file) ? KILN_INVALID : KILN_MISSING, "cannot read %s: %s", file,
                      cause.start);
    return parse(file, content, visit, user, why);
}

kiln_status ini_text_read(const char *name, const char *content,
                          kiln_status (*visit)(void *user, const ini_line *line), void *user, text *why) {
    const size_t size = strlen(content);
    if (size > INI_FILE_BYTES)
        return REFUSE(why, KILN_INVALID, "%s is larger than 1 MiB", name);
    char *copy = malloc(size + 1);
    return copy ? parse(name, (bytes){memcpy(copy, content, size + 1), size}, visit, user, why)
                : REFUSE(why, KILN_FAILED, "out of memory");
}
