#include "ini_file.h"

#include "error.h"
#include "files.h"

#include <ini.h>
#include <stdlib.h>

/* inih cuts longer section names without a word. */
enum { LONGEST_SECTION = 49 };

static size_t put_utf8(char *to, uint32_t code) {
    static const unsigned char lead[] = {0, 0xc0, 0xe0, 0xf0};
    const size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    to[0] = (char)(lead[more] | code >> 6 * more);
    for (size_t i = 1; i <= more; i++)
        to[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    return more + 1;
}

/* UTF-16 shows itself by its mark, or by the zero half of a first character in ASCII. */
static kiln_status decode(const char *file, bytes *content) {
    const unsigned char *raw = (const unsigned char *)content->start;
    const bool big = content->size > 1 && ((raw[0] == 0xfe && raw[1] == 0xff) || raw[0] == 0);
    const bool little = content->size > 1 && ((raw[0] == 0xff && raw[1] == 0xfe) || raw[1] == 0);
    if (big || little) {
        bytes utf8 = {malloc(content->size * 2 + 1), 0};
        if (!utf8.start)
            return OUT_OF_MEMORY();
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
        return FAIL(KILN_INVALID, "%s is not UTF-8 or UTF-16 text. Save it as UTF-8", file);
    return KILN_OK;
}

typedef struct parser {
    const char *file;
    kiln_status (*visit)(void *user, const ini_line *line);
    void *user;
    char *rest, *line;
    int number;
    kiln_status status;
} parser;

static int refuse(parser *state, const char *problem) {
    state->status = FAIL(KILN_INVALID, "%s:%d: %s", state->file, state->number, problem);
    return 0;
}

static bool is_blank_or_comment(const char *rest) {
    return strchr(";#", rest[strspn(rest, " \t")]) != NULL;
}

/* inih would cut a long line in two, and join an indented one to the line before. So it gets each line's
 * start, without indentation, and the value is then taken from the whole line. */
static char *next_line(char *buffer, int capacity, void *user) {
    parser *state = user;
    if (!*state->rest || state->status != KILN_OK)
        return NULL;
    char *end = state->rest + strcspn(state->rest, "\r\n");
    state->line = state->rest + strspn(state->rest, " \t");
    state->rest = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
    state->number++;
    *end = '\0';
    const char *close = state->line[0] == '[' ? strchr(state->line, ']') : NULL;
    if (close && close - state->line > LONGEST_SECTION + 1)
        refuse(state, "a section's name may have at most 49 characters");
    else if (close && !is_blank_or_comment(close + 1))
        refuse(state, "a [section] must be alone on its line");
    snprintf(buffer, (size_t)capacity, "%.*s\n", capacity - 4, state->line);
    return state->status == KILN_OK ? buffer : NULL;
}

/* Ends the value in place. NULL if its quotes are wrong. */
static char *value_in(char *line) {
    char *separator = strpbrk(line, "=:"), *value = separator + 1 + strspn(separator + 1, " \t"),
         *end = value;
    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        if (!end || !is_blank_or_comment(end + 1))
            return NULL;
        value++;
    } else {
        while (*end && !(*end == ';' && (end[-1] == ' ' || end[-1] == '\t')))
            end++;
        while (end > value && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
    }
    *end = '\0';
    return value;
}

static int take_line(void *user, const char *section, const char *key, const char *cut_value) {
    parser *state = user;
    const char *value = cut_value ? value_in(state->line) : NULL;
    if (!value)
        return refuse(state, "a quoted value must end with its quote");
    text origin = TEXT_OF(PATH_BYTES + 16);
    text_add(&origin, "%s:%d", state->file, state->number);
    state->status = state->visit(state->user, &(ini_line){state->file, origin.start, section, key, value});
    return state->status == KILN_OK;
}

kiln_status ini_file_read(const char *file, kiln_status (*visit)(void *user, const ini_line *line),
                          void *user) {
    bytes content;
    text why = TEXT_OF(256);
    if (!read_file(file, INI_FILE_BYTES, &content, &why))
        return FAIL(file_exists(file) ? KILN_INVALID : KILN_MISSING, "cannot read %s: %s", file, why.start);
    parser state = {file, visit, user, .status = decode(file, &content)};
    state.rest = content.start + (starts_with(content.start, "\xef\xbb\xbf") ? 3 : 0);
    const int first_error = ini_parse_stream(next_line, &state, take_line, &state);
    if (first_error < 0) {
        state.status = OUT_OF_MEMORY();
    } else if (first_error && (state.status == KILN_OK || first_error < state.number)) {
        state.number = first_error;
        refuse(&state, "expected [section] or key = value");
    }
    free(content.start);
    return state.status;
}
