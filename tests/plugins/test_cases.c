/* Every small case of every plugin: on the CPU alone, and on the GPU against the CPU. */
#include "harness.h"

typedef struct trial {
    verdict *verdicts;
    os_mutex turn;
} trial;

static const kiln_case *case_at(int32_t index) {
    return api->case_at(shared_engine().runtime, index);
}

static int32_t count_cases(void) {
    int32_t count = 0;
    while (case_at(count))
        count++;
    return count;
}

static void check_if_small(void *user, int32_t index) {
    trial *all = user;
    if (!(case_at(index)->flags & KILN_BENCHMARK))
        all->verdicts[index] = check_case(shared_engine(), case_at(index), test_device, &all->turn);
}

static void small_cases_pass(void) {
    const int32_t count = count_cases();
    trial all = {.verdicts = test_memory((size_t)count * sizeof(verdict))};
    REQUIRE(count > 0);
    run_jobs(count, os_processors(), check_if_small, &all);
    for (int32_t i = 0; i < count; i++)
        if (all.verdicts[i].result == CASE_FAILED)
            FAIL_TEST("%s/%s: %s", case_at(i)->op, case_at(i)->name, all.verdicts[i].why);
}

static void cases_parse_and_have_distinct_names(void) {
    for (int32_t i = 0; case_at(i); i++) {
        const kiln_case *subject = case_at(i);
        text why = TEXT_OF(1024);
        sample call;
        if (sample_parse(&call, shared_engine(), subject->op, subject->arguments, &why))
            FAIL_TEST("%s/%s: %s", subject->op, subject->name, why.start);
        sample_close(&call);
        for (int32_t j = 0; j < i; j++)
            if (strcmp(case_at(j)->op, subject->op) == 0 && strcmp(case_at(j)->name, subject->name) == 0)
                FAIL_TEST("%s has two cases named %s", subject->op, subject->name);
    }
}

const test cases_tests[] = {DEVICE_TEST(small_cases_pass), TEST(cases_parse_and_have_distinct_names), {0}};
