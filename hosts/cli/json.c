/* Writes JSON to standard output. It is ASCII throughout, so no console's code page can damage it. */
#include "output.h"

#include <inttypes.h>
#include <math.h>

enum { REPLACEMENT = 0xfffd };

static int depth;
static bool needs_comma;

/* File names need not be UTF-8. A byte that starts no character reads as U+FFFD. */
static uint32_t take_character(const unsigned char **cursor) {
    static const uint32_t min_code[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (*cursor)++;
    if (*at < 0x80)
        return *at;
    const int more = *at >= 0xf0 ? 3 : *at >= 0xe0 ? 2 : 1;
    uint32_t code = *at & (0x3fu >> more);
    for (int i = 1; i <= more; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return REPLACEMENT;
        code = code << 6 | (at[i] & 0x3fu);
    }
    if (*at < 0xc0 || *at > 0xf4 || code < min_code[more] || code > 0x10ffff || code >> 11 == 0xd800 >> 11)
        return REPLACEMENT;
    *cursor += more;
    return code;
}

static void write_string(const char *string) {
    putchar('"');
    for (const unsigned char *cursor = (const unsigned char *)string; *cursor;) {
        const unsigned code = take_character(&cursor);
        if (code == '"' || code == '\\')
            printf("\\%c", (char)code);
        else if (code >= ' ' && code <= '~')
            putchar((int)code);
        else if (code <= 0xffff)
            printf("\\u%04x", code);
        else
            printf("\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
    }
    putchar('"');
}

static void start_member(const char *name) {
    if (depth)
        printf("%s\n%*s", needs_comma ? "," : "", 2 * depth, "");
    if (name) {
        write_string(name);
        printf(": ");
    }
    needs_comma = true;
}

void json_open(const char *name, char bracket) {
    start_member(name);
    putchar(bracket);
    depth++;
    needs_comma = false;
}

void json_close(char bracket) {
    depth--;
    if (needs_comma)
        printf("\n%*s", 2 * depth, "");
    printf("%c%s", bracket, depth ? "" : "\n");
    needs_comma = true;
}

static void write_integers(kiln_value list) {
    putchar('[');
    for (uint32_t i = 0; i < list.count; i++)
        printf("%s%" PRId64, i ? ", " : "", list.as.ints[i]);
    putchar(']');
}

void json_value(const char *name, kiln_value value) {
    start_member(name);
    if (value.kind == KILN_STRING)
        write_string(value.as.string);
    else if (value.kind == KILN_BOOL)
        printf("%s", value.as.integer ? "true" : "false");
    else if (value.kind == KILN_INT)
        printf("%" PRId64, value.as.integer);
    else if (value.kind == KILN_INTS)
        write_integers(value);
    else if (value.kind == KILN_FLOAT && isfinite(value.as.real))
        printf("%.15g", value.as.real);
    else
        printf("null");
}

void json_fields(row from) {
    for (int32_t i = 0; i < from.count; i++)
        json_value(from.fields[i].name, from.fields[i].value);
}

void json_table(const char *name, table rows) {
    json_open(name, '[');
    for (int32_t i = 0; i < rows.count; i++) {
        json_open(NULL, '{');
        json_fields(rows.rows[i]);
        json_close('}');
    }
    json_close(']');
}
