/* Every value that `kiln tune` may choose gives right results. */
#include "harness.h"

#include <stdlib.h>

enum { MAX_KEYS = 1024, TRACE_BYTES = 1 << 14 };

typedef struct tuning_key {
    const char *op, *provider, *name, *candidates;
    int64_t fallback;
} tuning_key;

/* The keys of one op take turns, since a setting holds for all of its calls. */
typedef struct sweep {
    engine kiln;
    tuning_key keys[MAX_KEYS];
    int32_t key_count;
    os_mutex turn;
    char (*failures)[4096]; /* one for each op */
} sweep;

/* A copy of a field's text, after `prefix`. */
static const char *kept(const char *prefix, const kiln_field *fields, int32_t count, const char *name) {
    const kiln_value value = kiln_field_named(fields, count, name);
    text copy = {test_memory(256), 256, 0, false};
    text_add(&copy, "%s%s%s", prefix, *prefix ? "." : "", value.kind ? value.as.string : "");
    return copy.start;
}

static void add_key(void *user, const kiln_field *fields, int32_t count) {
    sweep *all = user;
    const char *provider = kept("", fields, count, "provider");
    if (all->key_count == MAX_KEYS)
        abort();
    all->keys[all->key_count++] = (tuning_key){
        kept("", fields, count, "op"), provider, kept(provider, fields, count, "key"),
        kept("", fields, count, "candidates"), kiln_field_named(fields, count, "fallback").as.integer};
}

static void add_launch(void *user, const kiln_field *fields, int32_t count) {
    if (kiln_field_named(fields, count, "kernel").kind)
        text_add(user, "%s %s %d %d; ", kiln_field_named(fields, count, "kernel").as.string,
                 kiln_field_named(fields, count, "constants").as.string,
                 (int)kiln_field_named(fields, count, "blocks").as.integer,
                 (int)kiln_field_named(fields, count, "threads").as.integer);
}

static void trace_launches(engine kiln, const tuning_key *key, const char *value, const kiln_case *subject,
                           text *launches) {
    const kiln_frame frame = {.size = sizeof frame, .trace = add_launch, .tracer = launches};
    sample call;
    if (api->configure(kiln.runtime, key->op, key->name, value))
        abort();
    if (!sample_of_case(&call, kiln, subject, launches))
        sample_prepare(&call, test_device, &frame, launches);
    sample_close(&call);
}

/* The first small case whose launches the value changes, or else the last. The value is left in effect. */
static const kiln_case *case_for(engine kiln, const tuning_key *key, const char *value) {
    const kiln_case *each, *chosen = NULL;
    for (int32_t i = 0; (each = api->case_at(kiln.runtime, i)) != NULL; i++) {
        if (each->flags & KILN_BENCHMARK || strcmp(each->op, key->op) != 0)
            continue;
        text usual = TEXT_OF(TRACE_BYTES), tuned = TEXT_OF(TRACE_BYTES);
        chosen = each;
        trace_launches(kiln, key, NULL, chosen, &usual);
        trace_launches(kiln, key, value, chosen, &tuned);
        if (strcmp(usual.start, tuned.start) != 0)
            break;
    }
    return chosen;
}

static void check_key(sweep *all, const tuning_key *key, text *failures) {
    const char *candidates = key->candidates;
    if (api->configure(all->kiln.runtime, key->op, "provider", key->provider))
        abort();
    for (word each; next_word(&candidates, &each);) {
        int64_t number;
        if (word_to_integer(each, &number) && number == key->fallback)
            continue;
        text value = TEXT_OF(32);
        text_add(&value, "%.*s", each.length, each.start);
        const kiln_case *subject = case_for(all->kiln, key, value.start);
        const verdict found = subject ? check_case(all->kiln, subject, test_device, &all->turn)
                                      : (verdict){CASE_FAILED, .why = "the op has no small case"};
        if (found.result != CASE_PASSED)
            text_add(failures, "%s/%s with %s=%s: %s. ", key->op, subject ? subject->name : "", key->name,
                     value.start, found.why);
    }
    api->configure(all->kiln.runtime, key->op, key->name, NULL);
}

static void check_op(void *user, int32_t index) {
    sweep *all = user;
    const char *op = api->schema(api->op_at(all->kiln.runtime, index))->name;
    text failures = {all->failures[index], sizeof *all->failures, 0, false};
    for (const tuning_key *key = all->keys; key < all->keys + all->key_count; key++)
        if (strcmp(key->op, op) == 0)
            check_key(all, key, &failures);
}

static void every_candidate_passes_a_case(void) {
    sweep *all = test_memory(sizeof *all);
    int32_t ops = 0;
    all->kiln = fresh_engine(NULL);
    while (api->op_at(all->kiln.runtime, ops))
        ops++;
    all->failures = test_memory((size_t)ops * sizeof *all->failures);
    REQUIRE_OK(api->report(all->kiln.runtime, "tuning", add_key, all));
    run_jobs(ops, os_processors(), check_op, all);
    CHECK(all->key_count > 0);
    for (int32_t i = 0; i < ops; i++)
        if (*all->failures[i])
            FAIL_TEST("%s", all->failures[i]);
}

const test tuning_tests[] = {GPU_TEST(every_candidate_passes_a_case), {0}};
