/* The little that the plugin must understand of users' text: the captures, and the names of the globals. */
#include "program.h"

#include "formats.h"
#include "text.h"

const char *const type_names[TYPES] = {"real", "float", "double", "int", "int64_t"};
static const char *const kind_names[KINDS] = {"sum", "min", "max",   "all",  "any",
                                              "in",  "out", "inout", "value"};

/* A name, a number or one other character. It is empty at the end. */
static word next_token(word *rest) {
    const char *end = rest->start + rest->length, *start = skip_comments(rest->start, end);
    const size_t length = strspn(start, NAME_LETTERS);
    const word token = {start, length ? (int)length : start < end};
    *rest = (word){start + token.length, (int)(end - start) - token.length};
    return token;
}

static word next_past_punctuation(word *rest) {
    word token = next_token(rest);
    while (token.length && strchr("(),;", *token.start))
        token = next_token(rest);
    return token;
}

static bool is_name(word token) {
    return token.length && token.length < NAME_BYTES &&
           strspn(token.start, NAME_LETTERS) == (size_t)token.length &&
           (*token.start < '0' || *token.start > '9');
}

static int32_t place_among(const char *const *names, int32_t count, word token) {
    while (count-- && !word_is(token, names[count])) {
    }
    return count;
}

static kiln_status expected(const kiln_call *call, const program *in, const char *what, word found) {
    return fail_in(call, in, KILN_INVALID, "expected %s, but found \"%.*s\"", what, found.length,
                   found.start);
}

static kiln_status parse_captures(const kiln_call *call, program *into) {
    word rest = whole(into->key.captures);
    for (word kind; (kind = next_past_punctuation(&rest)).length;) {
        const word type = next_past_punctuation(&rest), name = next_past_punctuation(&rest);
        loop_capture capture = {place_among(kind_names, KINDS, kind), place_among(type_names, TYPES, type),
                                ""};
        if (capture.kind < 0)
            return expected(call, into, "a capture's kind (in, out, inout, value, sum, min, max, all or any)",
                            kind);
        if (capture.type < 0)
            return expected(call, into, "a capture's type (real, float, double, int or int64_t)", type);
        if (!is_name(name))
            return expected(call, into, "a capture's name, of at most 63 letters", name);
        if (into->capture_count == MAX_CAPTURES)
            return fail_in(call, into, KILN_UNSUPPORTED, "a loop may have at most %d captures", MAX_CAPTURES);
        memcpy(capture.name, name.start, (size_t)name.length);
        into->captures[into->capture_count++] = capture;
        into->reduction_count += is_reduction(&capture);
    }
    return KILN_OK;
}

static kiln_status parse_globals(const kiln_call *call, program *into) {
    word rest = whole(into->key.text.text);
    for (word token; (token = next_token(&rest)).length;) {
        if (!word_is(token, "KILN_GLOBAL") && !word_is(token, "KILN_GLOBAL_ARRAY"))
            continue;
        while (token.length && !word_is(token, ","))
            token = next_token(&rest);
        const word name = next_token(&rest);
        if (!is_name(name))
            return expected(call, into, "a global's name, of at most 63 letters", name);
        if (into->global_count == MAX_GLOBALS)
            return fail_in(call, into, KILN_UNSUPPORTED, "a text may have at most %d globals", MAX_GLOBALS);
        snprintf(into->globals[into->global_count++], sizeof *into->globals, GLOBAL_PREFIX "%.*s",
                 name.length, name.start);
    }
    return KILN_OK;
}

kiln_status parse_program(const kiln_call *call, program *into) {
    if (!is_name(whole(into->key.name)))
        return expected(call, into, "a loop's name, of at most 63 letters", whole(into->key.name));
    return into->key.shared ? parse_captures(call, into) : parse_globals(call, into);
}
