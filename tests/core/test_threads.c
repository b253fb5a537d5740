/* Many threads on one runtime. They only count failures, since checks belong to the test's thread. */
#include "probe.h"

#include <stdlib.h>

enum { THREADS = 8, ROUNDS = 200, VARIANTS = 3 };

typedef struct crowd {
    engine kiln;
    kiln_plugin plugins[THREADS];
    int32_t failures[THREADS];
} crowd;

static void run_crowd(crowd *all, void (*work)(void *user, int32_t index)) {
    os_run_threads(THREADS, work, all);
    for (int32_t i = 0; i < THREADS; i++)
        CHECK(all->failures[i] == 0);
}

static void count_row(void *count, const kiln_field *fields, int32_t field_count) {
    *(int32_t *)count += fields && field_count;
}

static kiln_status create_slot(const kiln_call *call, void **slot) {
    *slot = malloc(sizeof(int32_t));
    return *slot ? KILN_OK : kiln_fail(call, KILN_FAILED, "out of memory");
}

/* The message shows whether the resource and the error were this thread's alone. */
static kiln_status fail_with_own_index(const kiln_call *call, void *index) {
    static const kiln_resource type = KILN_RESOURCE(create_slot, free);
    void *slot;
    KILN_TRY(call->host->resource(call, &type, &slot));
    *(int32_t *)slot = *(int32_t *)index;
    KILN_TRY(api->report(call->runtime, "settings", count_row, &(int32_t){0}));
    return kiln_fail(call, KILN_UNSUPPORTED, "%d", *(int32_t *)slot);
}

static void do_everything(void *user, int32_t index) {
    crowd *all = user;
    kiln_runtime *runtime = all->kiln.runtime;
    text expected = TEXT_OF(32);
    text_add(&expected, "probe.run: %d", index);
    for (int32_t round = 0; round < ROUNDS; round++) {
        bool is_right =
            api->configure(runtime, "probe.run", "provider", round % 2 ? "probe.cpu" : NULL) == KILN_OK;
        if (round == 10 * index)
            is_right &= api->add_plugin(runtime, &all->plugins[index]) == KILN_OK;
        is_right &= run_script(all->kiln, NULL, fail_with_own_index, &index) == KILN_UNSUPPORTED;
        is_right &= api->report(runtime, "plugins", count_row, &(int32_t){0}) == KILN_OK;
        all->failures[index] += !is_right || strcmp(api->error(), expected.start) != 0;
    }
}

static void calls_while_the_runtime_changes(void) {
    crowd *all = test_memory(sizeof *all);
    for (int32_t i = 0; i < THREADS; i++)
        all->plugins[i] = (kiln_plugin)KILN_PLUGIN(.name = formatted("late-%d", i));
    all->kiln = probe_engine(SETTINGS({"kiln", "device", "cpu"}));
    run_crowd(all, do_everything);
    CHECK(occurrences(report_of(all->kiln, "plugins"), "name=late-") == THREADS);
}

static kiln_status fill_and_compare(engine kiln, void *stream, fill_job job) {
    int32_t last;
    KILN_TRY(run_script(kiln, FRAME(.device = test_device, .stream = stream), launch_fill, &job));
    KILN_TRY(api->copy(kiln.runtime, test_device, stream, &last, (int32_t *)job.out + FILL_COUNT - 1,
                       sizeof last));
    return last == job.value + FILL_COUNT - 1 ? KILN_OK : KILN_FAILED;
}

/* With no GPU, the kernels are only prepared. */
static void use_variants(void *user, int32_t index) {
    crowd *all = user;
    kiln_runtime *runtime = all->kiln.runtime;
    void *out = NULL, *stream = NULL;
    kiln_status status = api->allocate(runtime, test_device, 4 * FILL_COUNT, &out);
    if (status == KILN_OK)
        status = api->create_stream(runtime, test_device, &stream);
    for (int32_t round = 0; round < 5 * VARIANTS && status == KILN_OK; round++) {
        fill_job job = {(index + round) % VARIANTS, out};
        status = stream ? fill_and_compare(all->kiln, stream, job)
                        : run_script(all->kiln, PREPARING(80), launch_fill, &job);
    }
    all->failures[index] = status || api->destroy_stream(runtime, test_device, stream) ||
                           api->release(runtime, test_device, out);
}

static void compiles_a_variant_once_for_all(void) {
    if (!can_compile())
        return;
    crowd all = {.kiln = probe_engine(SETTINGS({"kiln", "cache", "none"}))};
    const size_t earlier = strlen(test_messages());
    run_crowd(&all, use_variants);
    CHECK(occurrences(test_messages() + earlier, "compiled fill") == VARIANTS);
}

/* ---- A callback may wait for another thread that is calling Kiln, as one in Python does ---- */

static void use_the_runtime(void *user, int32_t index) {
    crowd *all = user;
    if (index == 0)
        all->failures[0] += run_script(all->kiln, PREPARING(80), launch_fill, &(fill_job){0}) != KILN_OK;
}

static int32_t waits;

static void wait_in_message(void *user, int32_t level, const char *message) {
    (void)level;
    waits += message != NULL;
    os_run_threads(2, use_the_runtime, user);
}

static void wait_in_row(void *user, const kiln_field *fields, int32_t count) {
    wait_in_message(user, count, fields->name);
}

static void holds_no_lock_during_a_callback(void) {
    if (!can_compile())
        return;
    crowd *all = test_memory(sizeof *all);
    kiln_options options = test_options(NULL);
    options.message = wait_in_message;
    options.listener = all;
    all->kiln = opened(&options);
    waits = all->failures[0] = 0; /* `open` may have had a warning */
    REQUIRE_OK(api->add_plugin(all->kiln.runtime, &probe_plugin));
    prepare_fill(all->kiln, 0);
    REQUIRE_OK(api->configure(all->kiln.runtime, "elsewhere.work", "tile", "1"));
    CHECK(waits == 2);
    const char *const topics[] = {"settings", "plugins", "providers", "tuning", "cache"};
    for (int32_t i = 0; i < COUNT_OF(topics); i++)
        REQUIRE_OK(api->report(all->kiln.runtime, topics[i], wait_in_row, all));
    CHECK(all->failures[0] == 0);
}

const test threads_tests[] = {TEST(calls_while_the_runtime_changes),
                              DEVICE_TEST(compiles_a_variant_once_for_all),
                              TEST(holds_no_lock_during_a_callback),
                              {0}};
