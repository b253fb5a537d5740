/* The options of every subcommand. */
#include "cli.h"

#include <math.h>

enum { MAX_JOBS = 256 };

typedef enum option_kind { FLAG, STRING, STRINGS, JOB_COUNT, TOLERANCE } option_kind;

typedef struct option {
    const char *name, *value;
    option_kind kind;
    size_t member;
    const char *doc;
} option;

#define AT(member) offsetof(options, member)
#define COMMON_OPTIONS "config set device json"

static const option all_options[] = {
    {"out", "PATH", STRING, AT(out), "Where the results go"},
    {"explain", "", FLAG, AT(explain), "Say which provider was chosen, why others declined, and what ran"},
    {"origin", "", FLAG, AT(origin), "Add where each setting came from"},
    {"all", "", FLAG, AT(all), "Include the benchmark cases, which are large"},
    {"benchmarks", "", FLAG, AT(benchmarks), "Leave out the small cases"},
    {"arch", "sm_XX", STRINGS, AT(architectures), "By default the GPU's; compile takes several, with commas"},
    {"source", "", FLAG, AT(source), "A source plugin: a .cu file and a manifest, with nothing to build"},
    {"lto", "", FLAG, AT(lto), "Optimise across files; the default if any is source or LTO-IR"},
    {"no-lto", "", FLAG, AT(no_lto), "Compile each source file by itself"},
    {"ptx", "", FLAG, AT(ptx), "Write PTX; the default if OUT ends in .ptx"},
    {"compile-only", "", FLAG, AT(compile_only),
     "Turn one source file into a part: OUT.ltoir, .ptx or .cubin"},
    {"nvrtc", "OPTION", STRINGS, AT(nvrtc), "For the compiler, such as --nvrtc=-DN=4; repeatable"},
    {"nvjitlink", "OPTION", STRINGS, AT(nvjitlink),
     "For the linker, such as --nvjitlink=-lineinfo; repeatable"},
    {"fail-on-spill", "", FLAG, AT(fail_on_spill), "Fail if a benchmark case's kernel spills registers"},
    {"sweep", "", FLAG, AT(sweep), "Also time every candidate of each tuning key, one key at a time"},
    {"first", "", FLAG, AT(first_only), "Only the first case of each op"},
    {"case", "'OP ARGUMENTS'", STRINGS, AT(cases), "A case of your own; repeatable"},
    {"cases", "FILE", STRINGS, AT(case_files), "A file of such cases, one to a line"},
    {"tolerance", "ERROR", TOLERANCE, AT(tolerance), "For your own cases; 1e-5 by default"},
    {"jobs", "N", JOB_COUNT, AT(jobs), "Threads to use; by default one for each processor"},
    {"verbose", "", FLAG, AT(verbose), "Print a line for everything, not only a summary"},
    {"config", "FILE", STRING, AT(config), "Read this INI file last"},
    {"set", "SECTION.KEY=VALUE", STRINGS, AT(sets), "Override a setting; repeatable"},
    {"device", "DEVICE", STRING, AT(device), "auto, cpu or cuda:N"},
    {"json", "", FLAG, AT(json), "Print the report as JSON"}};

bool has_word(const char *names, const char *name) {
    for (word each; next_word(&names, &each);)
        if (word_is(each, name))
            return true;
    return false;
}

static bool takes(const command *chosen, const option *candidate) {
    return has_word(COMMON_OPTIONS, candidate->name) || has_word(chosen->options, candidate->name);
}

void print_options(const command *chosen) {
    for (const option *each = all_options; each < all_options + COUNT_OF(all_options); each++)
        if (takes(chosen, each))
            printf("  %-26s%s\n", formatted("--%s %s", each->name, each->value), each->doc);
}

static const option *find_option(const command *chosen, const char *name) {
    const char *meant = strcmp(name, "-o") == 0 ? "--out" : strcmp(name, "-c") == 0 ? "--compile-only" : name;
    guess search = {.misspelt = name};
    for (const option *each = all_options; each < all_options + COUNT_OF(all_options); each++) {
        const char *spelling = formatted("--%s", each->name);
        if (!takes(chosen, each))
            continue;
        if (strcmp(spelling, meant) == 0)
            return each;
        guess_offer(&search, spelling);
    }
    text hint = TEXT_OF(128);
    text_add_guess(&hint, &search);
    fail_usage("%s has no option %s.%s", chosen->name, name, hint.start);
}

static void append(strings *list, const char *item) {
    list->items = (const char **)grown((void *)list->items, list->count, sizeof item);
    list->items[list->count++] = item;
}

static void store(const option *known, const char *value, void *member) {
    const char *cursor = value;
    int64_t count;
    switch (known->kind) {
    case STRINGS:
        append(member, value);
        break;
    case JOB_COUNT:
        if (!word_to_integer(whole(value), &count) || count < 1 || count > MAX_JOBS)
            fail_usage("--jobs must be 1 to %d, not \"%s\"", MAX_JOBS, value);
        *(int32_t *)member = (int32_t)count;
        break;
    case TOLERANCE:
        if (!take_real(&cursor, member) || *cursor || !isfinite(*(double *)member) || *(double *)member < 0)
            fail_usage("--tolerance must be a number of 0 or more, not \"%s\"", value);
        break;
    default:
        if (*(const char **)member)
            fail_usage("--%s is given twice", known->name);
        *(const char **)member = value;
    }
}

bool parse_options(const command *chosen, int count, char **arguments, options *given) {
    *given = (options){.jobs = os_processors(), .tolerance = 1e-5};
    for (int i = 0; i < count; i++) {
        const char *argument = arguments[i];
        if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
            return false;
        if (argument[0] != '-') {
            if (!chosen->operands[0])
                fail_usage("%s takes no arguments, but was given \"%s\"", chosen->name, argument);
            append(&given->words, argument);
            continue;
        }
        const int length = (int)strcspn(argument, "=");
        const option *known = find_option(chosen, formatted("%.*s", length, argument));
        void *member = (char *)given + known->member;
        if (known->kind == FLAG) {
            if (argument[length])
                fail_usage("--%s takes no value", known->name);
            *(bool *)member = true;
            continue;
        }
        const char *value = argument[length] ? argument + length + 1 : ++i < count ? arguments[i] : "";
        if (!value[0] || (!argument[length] && starts_with(value, "--")))
            fail_usage("expected --%s %s", known->name, known->value);
        store(known, value, member);
    }
    return true;
}
