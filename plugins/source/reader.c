/* The words of a manifest's line, and its errors. */
#include "source.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

void complain(const reader *line, const char *format, ...) {
    va_list values;
    text_add(line->why, "%s: ", line->origin);
    va_start(values, format);
    text_add_list(line->why, format, values);
    va_end(values);
}

void complain_expected(reader *line, const char *what) {
    if (is_at_end(line))
        complain(line, "expected %s at the end of the line", what);
    else
        complain(line, "expected %s at \"%s\"", what, line->at);
}

bool is_at_end(reader *line) {
    line->at += strspn(line->at, " \t");
    return !*line->at;
}

bool accept(reader *line, const char *symbol) {
    if (is_at_end(line) || !starts_with(line->at, symbol))
        return false;
    line->at += strlen(symbol);
    return true;
}

bool accept_name(reader *line, word *name) {
    if (is_at_end(line) || strchr(DIGITS, *line->at))
        return false;
    *name = (word){line->at, (int)strspn(line->at, NAME_LETTERS)};
    line->at += name->length;
    return name->length > 0;
}

bool accept_integer(reader *line, int64_t *integer) {
    if (is_at_end(line))
        return false;
    const int sign = *line->at == '-' || *line->at == '+';
    if (starts_with(line->at, "0x") && strspn(line->at + 2, HEX_DIGITS) - 1 < 15) {
        char *end;
        *integer = strtoll(line->at, &end, 16);
        line->at = end;
        return true;
    }
    const word digits = {line->at, sign + (int)strspn(line->at + sign, DIGITS)};
    if (!word_to_integer(digits, integer))
        return false;
    line->at += digits.length;
    return true;
}

word lowered(word found, text *buffer) {
    text_add(buffer, "%.*s", found.length, found.start);
    lower_case(buffer->start);
    return whole(buffer->start);
}

char *keep_word(const reader *line, word found) {
    char *copy = arena_take(line->memory, (size_t)found.length + 1);
    return copy ? memcpy(copy, found.start, (size_t)found.length) : NULL;
}

int32_t find_name(const char *const *names, int32_t count, word name) {
    while (count-- > 0)
        if (word_is(name, names[count]))
            return count;
    return -1;
}

int32_t find_param(const source_op *op, word name) {
    int32_t slot = next_slot(op, -1);
    while (slot >= 0 && !word_is(name, op->params[slot].name))
        slot = next_slot(op, slot);
    return slot;
}

int32_t find_tuning(const source_op *op, word name) {
    for (int32_t i = 0; i < op->tuning_count; i++)
        if (word_is(name, op->tuning[i].key))
            return i;
    return -1;
}
