/* Which cases a command works on. */
#include "cli.h"

#include <stdlib.h>

enum { MAX_CASE_FILE_BYTES = 16 << 20 };

static bool fits(const char *pattern, const char *string) {
    const char *after_star = NULL, *retry = NULL;
    while (*string) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = string;
        } else if (*pattern == *string) {
            pattern++;
            string++;
        } else if (after_star) {
            pattern = after_star;
            string = ++retry;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

bool names_op(const char *filter, const char *op) {
    return fits(filter, op) || (take(&op, filter) && *op == '.');
}

static bool takes_all(const options *given) {
    return !given->words.count && !given->cases.count && !given->case_files.count;
}

bool is_asked_for(const options *given, const char *op) {
    for (int32_t i = 0; i < given->words.count; i++)
        if (names_op(given->words.items[i], op))
            return true;
    return takes_all(given);
}

const char *case_title(const kiln_case *subject) {
    return subject->name ? formatted("%s/%s", subject->op, subject->name)
                         : formatted("%s %s", subject->op, subject->arguments);
}

static bool names_case(const char *filter, const kiln_case *subject) {
    return names_op(filter, subject->op) || fits(filter, subject->name) || fits(filter, case_title(subject));
}

static int size_of(const kiln_case *subject) {
    return subject->flags & KILN_BENCHMARK ? BENCHMARK_CASES : SMALL_CASES;
}

static void require_match(engine kiln, const char *filter, int sizes) {
    guess search = {.misspelt = filter};
    int found = 0;
    const kiln_case *each;
    for (int32_t i = 0; (each = kiln.api->case_at(kiln.runtime, i)) != NULL; i++) {
        found |= names_case(filter, each) ? size_of(each) : 0;
        guess_offer(&search, each->op);
        guess_offer(&search, each->name);
        guess_offer(&search, case_title(each));
    }
    if (found & sizes)
        return;
    if (found == BENCHMARK_CASES)
        fail("\"%s\" names only benchmark cases; add --all to run them", filter);
    if (found)
        fail("\"%s\" names no benchmark case; --case takes one of your own", filter);
    text hint = TEXT_OF(256);
    text_add_guess(&hint, &search);
    fail("no case, and no op or family with cases, is named \"%s\".%s", filter, hint.start);
}

static void add_case(selection *chosen, kiln_case added) {
    chosen->cases = grown(chosen->cases, chosen->count, sizeof added);
    chosen->cases[chosen->count++] = added;
}

/* Parses it now, so that a slip is reported before any long work. */
static void add_own_case(selection *chosen, engine kiln, const options *given, const char *line,
                         const char *origin) {
    text why = TEXT_OF(2048);
    sample call;
    const kiln_status status = sample_parse(&call, kiln, line, NULL, &why);
    const char *op = status ? NULL : call.schema->name;
    sample_close(&call);
    if (status)
        fail("%s: %s", origin, why.start);
    word first;
    next_word(&line, &first);
    add_case(chosen, (kiln_case){.size = sizeof(kiln_case),
                                 .op = op,
                                 .arguments = line + strspn(line, " \t"),
                                 .tolerance = given->tolerance,
                                 .flags = KILN_BENCHMARK});
}

static void add_file(selection *chosen, engine kiln, const options *given, const char *file) {
    text why = TEXT_OF(512);
    bytes content;
    if (!read_file(file, MAX_CASE_FILE_BYTES, &content, &why))
        fail("cannot read %s: %s", file, why.start);
    const char *cursor = formatted("%s", content.start);
    free(content.start);
    if (strlen(cursor) != content.size)
        fail("%s is not UTF-8 text. Save it as UTF-8", file);
    take(&cursor, "\xef\xbb\xbf");
    for (int number = 1; *cursor; number++) {
        const char *start = cursor + strspn(cursor, " \t");
        const int length = (int)strcspn(start, "\r\n");
        if (length && *start != '#')
            add_own_case(chosen, kiln, given, formatted("%.*s", length, start),
                         formatted("%s:%d", file, number));
        cursor = start + length;
        take(&cursor, "\r");
        take(&cursor, "\n");
    }
}

static bool has_op(selection chosen, const char *op) {
    for (int32_t i = 0; i < chosen.count; i++)
        if (strcmp(chosen.cases[i].op, op) == 0)
            return true;
    return false;
}

selection select_cases(engine kiln, const options *given, int sizes) {
    selection chosen = {0};
    if (!kiln.api->op_at(kiln.runtime, 0))
        fail("no plugin is loaded; `kiln doctor` says why");
    for (int32_t i = 0; i < given->words.count; i++)
        require_match(kiln, given->words.items[i], sizes);
    const kiln_case *each;
    for (int32_t i = 0; (each = kiln.api->case_at(kiln.runtime, i)) != NULL; i++) {
        bool is_named = takes_all(given);
        for (int32_t j = 0; j < given->words.count && !is_named; j++)
            is_named = names_case(given->words.items[j], each);
        if (is_named && size_of(each) & sizes && !(given->first_only && has_op(chosen, each->op)))
            add_case(&chosen, *each);
    }
    for (int32_t i = 0; i < given->cases.count; i++)
        add_own_case(&chosen, kiln, given, given->cases.items[i], "--case");
    for (int32_t i = 0; i < given->case_files.count; i++)
        add_file(&chosen, kiln, given, given->case_files.items[i]);
    if (!chosen.count)
        fail("there are no cases to run%s",
             takes_all(given) ? "; `kiln doctor` shows which plugins loaded" : "");
    return chosen;
}

kiln_status prepare_case(engine kiln, const kiln_case *subject, kiln_device device, const kiln_frame *frame,
                         text *why) {
    sample call;
    kiln_status status = sample_of_case(&call, kiln, subject, why);
    if (!status)
        status = sample_prepare(&call, device, frame, why);
    sample_close(&call);
    return status;
}
