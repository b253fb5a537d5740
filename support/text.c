#include "text.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>

void text_add_list(text *to, const char *format, va_list values) {
    size_t room = to->capacity - to->length;
    int wanted = vsnprintf(to->start + to->length, room, format, values);
    if (wanted >= 0 && (size_t)wanted < room) {
        to->length += (size_t)wanted;
        return;
    }
    /* Drop the last character whole, so that what remains is still UTF-8. */
    size_t end = wanted < 0 ? to->length : to->capacity - 1;
    while (end > to->length && (to->start[end - 1] & 0xc0) == 0x80)
        end--;
    if (end > to->length && (to->start[end - 1] & 0x80))
        end--;
    to->start[end] = '\0';
    to->length = end;
    to->cut = true;
}

void text_add(text *to, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_add_list(to, format, values);
    va_end(values);
}

void text_add_shape(text *to, const int64_t *shape, int32_t ndim) {
    text_add(to, "(");
    for (int32_t axis = 0; axis < ndim; axis++)
        text_add(to, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    text_add(to, ")");
}

void text_add_real(text *to, double real) {
    char digits[48];
    const char *separator = localeconv()->decimal_point;
    snprintf(digits, sizeof digits, "%.17g", real);
    const char *found = strstr(digits, separator);
    if (found)
        text_add(to, "%.*s.%s", (int)(found - digits), digits, found + strlen(separator));
    else
        text_add(to, "%s", digits);
}

bool next_word(const char **cursor, word *found) {
    static const char blanks[] = " \t\r\n";
    if (!*cursor)
        return false;
    found->start = *cursor + strspn(*cursor, blanks);
    found->length = (int)strcspn(found->start, blanks);
    *cursor = found->start + found->length;
    return found->length > 0;
}

bool word_is(word found, const char *string) {
    return is_same_word(found, whole(string));
}

bool is_lower_name(word name, const char *also) {
    for (int i = 0; i < name.length; i++) {
        const char letter = name.start[i];
        const bool may_follow = (letter >= '0' && letter <= '9') || strchr(also, letter);
        if ((letter < 'a' || letter > 'z') && !(i && may_follow))
            return false;
    }
    return name.length > 0 && name.length <= 40;
}

bool word_to_integer(word found, int64_t *integer) {
    int at = found.length > 0 && (found.start[0] == '-' || found.start[0] == '+');
    if (at == found.length)
        return false;
    /* It counts down, since INT64_MIN has no positive twin. */
    const int64_t min = found.start[0] == '-' ? INT64_MIN : -INT64_MAX;
    int64_t negated = 0;
    for (; at < found.length; at++) {
        int digit = found.start[at] - '0';
        if (digit < 0 || digit > 9 || negated < (min + digit) / 10)
            return false;
        negated = negated * 10 - digit;
    }
    *integer = found.start[0] == '-' ? negated : -negated;
    return true;
}

bool parse_real(const char *number, double *real) {
    text local = TEXT_OF(64);
    char *end;
    const int whole_digits = (int)strcspn(number, ".");
    text_add(&local, "%.*s", whole_digits, number);
    if (number[whole_digits])
        text_add(&local, "%s%s", localeconv()->decimal_point, number + whole_digits + 1);
    *real = strtod(local.start, &end);
    return local.length && !local.cut && !*end;
}

word whole(const char *string) {
    return (word){string, (int)strlen(string)};
}

bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), tail = strlen(suffix);
    return length >= tail && strcmp(string + length - tail, suffix) == 0;
}

uint32_t word_hash(word name) {
    uint32_t hash = 0;
    for (int i = 0; i < name.length; i++)
        hash = hash * 33 + (unsigned char)name.start[i];
    return hash;
}

size_t utf8_length(const char *string) {
    const unsigned char *start = (const unsigned char *)string, *whole_end = start;
    for (const unsigned char *at = start; *at; whole_end = at) {
        const unsigned char lead = *at++;
        int missing = (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
        for (; missing && *at >> 6 == 2; at++)
            missing--;
        if (missing || (lead >= 0x80 && (lead < 0xc2 || lead > 0xf4)))
            break;
    }
    return (size_t)(whole_end - start);
}

void lower_case(char *string) {
    for (; *string; string++)
        if (*string >= 'A' && *string <= 'Z')
            *string = (char)(*string - 'A' + 'a');
}

enum { LONGEST_GUESS = 64 };

static int edit_distance(const char *from, const char *to, int to_length) {
    int row[LONGEST_GUESS + 1];
    for (int j = 0; j <= to_length; j++)
        row[j] = j;
    for (; *from; from++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= to_length; j++) {
            int replaced = diagonal + (*from != to[j - 1]);
            int added = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < added ? replaced : added;
        }
    }
    return row[to_length];
}

void guess_offer(guess *search, const char *name) {
    size_t length = strlen(name);
    if (length > LONGEST_GUESS || strlen(search->misspelt) > LONGEST_GUESS)
        return;
    int distance = edit_distance(search->misspelt, name, (int)length);
    if (distance <= 1 + (int)length / 4 && (!search->best || distance < search->distance)) {
        search->best = name;
        search->distance = distance;
    }
}

void text_add_guess(text *to, const guess *search) {
    if (search->best)
        text_add(to, " Did you mean \"%s\"?", search->best);
}
