/* Bounded strings. Nothing here allocates, so nothing here can fail for want of memory. */
#ifndef KILN_SUPPORT_TEXT_H
#define KILN_SUPPORT_TEXT_H

#include <kiln/kiln.h>

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Has the compiler check the format at this position against the arguments after it. */
#if defined(__GNUC__) && !defined(_WIN32)
#define PRINTF_FORMAT(position) __attribute__((format(printf, position, (position) + 1)))
#else
#define PRINTF_FORMAT(position)
#endif

#define COUNT_OF(array) ((int32_t)(sizeof(array) / sizeof *(array)))

/* A string that grows inside a fixed buffer. What does not fit is dropped, and sets `cut`. */
typedef struct text {
    char *start;
    size_t capacity, length;
    bool cut;
} text;

/* An empty text whose buffer lasts to the end of the enclosing block. */
#define TEXT_OF(bytes) ((text){(char[bytes]){0}, bytes, 0, false})

PRINTF_FORMAT(2) void text_add(text *to, const char *format, ...);
void text_add_list(text *to, const char *format, va_list values);
/* Adds "(2, 8, 5)". */
void text_add_shape(text *to, const int64_t *shape, int32_t ndim);
/* With every digit, and a point whatever the host's locale. */
void text_add_real(text *to, double real);

typedef struct word {
    const char *start;
    int length;
} word;

/* Takes the next run of characters between blanks from *cursor, which may be NULL. */
bool next_word(const char **cursor, word *found);
bool word_is(word found, const char *string);
static inline bool is_same_word(word a, word b) {
    return a.length == b.length && memcmp(a.start, b.start, (size_t)a.length) == 0;
}
/* What the identifiers of C are made of. */
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
/* A lower-case letter, then those, digits and the characters of `also`; at most 40. */
bool is_lower_name(word name, const char *also);
/* A whole decimal number, with nothing after it. */
bool word_to_integer(word found, int64_t *integer);
/* All of a string as strtod reads it, but with a point whatever the host's locale. */
bool parse_real(const char *number, double *real);
word whole(const char *string);
/* For hash tables. */
uint32_t word_hash(word name);

bool starts_with(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);
/* How many bytes at its start are UTF-8. */
size_t utf8_length(const char *string);
/* Lowers ASCII letters alone, whatever the locale. */
void lower_case(char *string);

/* Finds the name that a misspelt one was meant to be: start from {misspelt}, and offer each name. */
typedef struct guess {
    const char *misspelt, *best;
    int distance;
} guess;

void guess_offer(guess *search, const char *name);
/* Adds ` Did you mean "NAME"?` if a name came close. */
void text_add_guess(text *to, const guess *search);

#endif
