/* A driver that is absent, old or failing. The fake one serves for nothing else. */
#include "probe.h"

#include "../fixtures/fake_driver.h"
#include "cuda/cuda_api.h"

#define FIXTURE(name) built_file("tests/fixtures/" name OS_LIBRARY_SUFFIX).text

static fake_state *fake_driver(void) {
    void *library = os_library_open(FIXTURE("fake_driver"));
    REQUIRE(library);
    test_defer(os_library_close, library);
    fake_state *state = ((fake_state_fn)os_library_function(library, "fake_driver_state"))();
    *state = (fake_state){0};
    return state;
}

static kiln_status use_every_service(const kiln_call *call, void *user) {
    const fill_job *job = user;
    const kiln_launch shape = KILN_LAUNCH(.block = {FILL_COUNT}, .cluster = 2);
    void *memory;
    uint64_t size;
    int32_t blocks;
    KILN_TRY(call->host->scratch(call, 64, &memory));
    KILN_TRY(call->host->zero(call, memory, 64));
    KILN_TRY(call->host->copy(call, memory, (char *)memory + 32, 32));
    KILN_TRY(call->host->resident_blocks(call, &fill_kernel, &job->value, &shape, &blocks));
    KILN_TRY(call->host->resident_clusters(call, &fill_kernel, &job->value, &shape, &blocks));
    KILN_TRY(call->host->global(call, &fill_kernel, &job->value, "any", &memory, &size));
    return launch_fill(call, user);
}

static kiln_status run_on_stream(void *runtime, void *stream) {
    return run_script((engine){api, runtime}, FRAME(.device = FIRST_GPU, .stream = stream), use_every_service,
                      &(fill_job){0});
}

static kiln_status do_a_days_work(kiln_runtime *runtime, void **memory, void **stream) {
    double microseconds;
    KILN_TRY(api->allocate(runtime, FIRST_GPU, 8, memory));
    KILN_TRY(api->create_stream(runtime, FIRST_GPU, stream));
    KILN_TRY(run_on_stream(runtime, *stream));
    KILN_TRY(api->copy(runtime, FIRST_GPU, *stream, &microseconds, *memory, 8));
    return api->measure(runtime, FIRST_GPU, run_on_stream, runtime, &microseconds);
}

/* Nothing can be done about a failure in these, so it may pass without a word. */
static bool is_tidying(const fake_state *driver) {
    return strstr(driver->failed, "Destroy") || strstr(driver->failed, "Free") ||
           strstr(driver->failed, "Pop") ||
           (driver->lacks_pools && strcmp(driver->failed, "cuStreamSynchronize") == 0);
}

static void check_outcome(engine kiln, const fake_state *driver, kiln_status status) {
    if (!driver->failed) {
        REQUIRE_OK(status);
    } else if (status == KILN_OK) {
        if (!is_tidying(driver))
            FAIL_TEST("the failure of %s went unnoticed", driver->failed);
    } else {
        const bool is_init = strcmp(driver->failed, "cuInit") == 0;
        CHECK_FAILS(status, is_init ? KILN_MISSING : KILN_FAILED,
                    "failed: an injected fault (FAKE_ERROR, 999)");
        CHECK_CONTAINS(api->error(), driver->failed);
        if (!is_init)
            REQUIRE_OK(run_on_stream(kiln.runtime, NULL));
    }
}

/* Gives false once `failing_call` is past the last call. */
static bool survives(const kiln_options *options, fake_state *driver, fake_state plan) {
    engine kiln = {api, NULL};
    void *memory = NULL, *stream = NULL;
    *driver = plan;
    REQUIRE_OK(api->open(options, &kiln.runtime));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &probe_plugin));
    check_outcome(kiln, driver, do_a_days_work(kiln.runtime, &memory, &stream));
    CHECK(!driver->pushed && !driver->captures && !driver->capture_mode);
    const int remaining = driver->failing_call - driver->calls;
    driver->failing_call = 0;
    CHECK(api->release(kiln.runtime, FIRST_GPU, memory) == KILN_OK);
    CHECK(api->destroy_stream(kiln.runtime, FIRST_GPU, stream) == KILN_OK);
    driver->failing_call = driver->calls + remaining;
    api->close(kiln.runtime);
    /* Where closing cannot reach the context, what is left goes with its release. */
    if (driver->pushed || driver->retained || (driver->objects && (remaining <= 0 || !driver->failed)))
        FAIL_TEST("something leaks after call %d, to %s", plan.failing_call,
                  driver->failed ? driver->failed : "nothing");
    return driver->failed != NULL;
}

static void each_call_fails_in_turn(void) {
    if (!can_compile())
        return;
    fake_state *driver = fake_driver();
    const char *file = formatted("%s", FIXTURE("fake_driver"));
    const kiln_options options = test_options(SETTINGS({"libraries", "driver", file}));
    for (int lacks_pools = 0; lacks_pools < 2; lacks_pools++) {
        int call = 1;
        while (survives(&options, driver,
                        (fake_state){.failing_call = call, .major = 9, .lacks_pools = lacks_pools}))
            call++;
        CHECK(call > 50);
    }
}

/* `warnings` is how often the host should hear that its GPU goes unused. */
static void check_has_no_gpu(const char *driver, const char *reason, int32_t warnings) {
    const engine kiln = fresh_engine(SETTINGS({"libraries", "driver", driver}));
    kiln_device device;
    void *memory;
    REQUIRE_OK(api->default_device(kiln.runtime, &device));
    CHECK(device.type == KILN_CPU && !report_of(kiln, "devices")[0]);
    CHECK_FAILS(api->allocate(kiln.runtime, FIRST_GPU, 8, &memory), KILN_MISSING, reason);
    REQUIRE_OK(api->configure(kiln.runtime, "kiln", "device", "cuda:0"));
    CHECK_FAILS(api->default_device(kiln.runtime, &device), KILN_MISSING, "host: device = cuda:0, but ");
    CHECK(occurrences(test_messages(), reason) == warnings);
}

static void does_without_a_gpu(void) {
    check_has_no_gpu("none", "sets the driver to none", 0);
    fake_driver()->init_result = CUDA_NO_DEVICE;
    check_has_no_gpu(formatted("%s", FIXTURE("fake_driver")), "the NVIDIA driver offers no GPU", 0);
}

static void warns_once_of_a_driver_that_does_not_work(void) {
    check_has_no_gpu(formatted("%s", FIXTURE("absent")), "does not load", 1);
    check_has_no_gpu(formatted("%s", FIXTURE("future_plugin")), "too old: it lacks cuInit. Install", 1);
    fake_driver()->init_result = 803;
    check_has_no_gpu(formatted("%s", FIXTURE("fake_driver")), "cuInit failed", 1);
}

static void starts_the_driver_only_for_a_gpu(void) {
    const fake_state *driver = fake_driver();
    const engine kiln =
        fresh_engine(SETTINGS({"libraries", "driver", formatted("%s", FIXTURE("fake_driver"))}));
    run_case_on(kiln, CPU_DEVICE, NULL, "conv1d.forward x=f32[1,2,3] weight=f32[2,4]");
    CHECK(driver->calls == 0);
}

static kiln_status read_parameter_limit(const kiln_call *call, void *limit) {
    *(int32_t *)limit = call->host->parameter_limit(call);
    return KILN_OK;
}

static void prepares_what_an_old_driver_can_load(void) {
    int32_t ours, anothers;
    fake_driver()->version = 12000;
    const engine kiln = probe_engine(SETTINGS(
        {"libraries", "driver", formatted("%s", FIXTURE("fake_driver"))}, {"libraries", "nvrtc", "none"}));
    CHECK_CONTAINS(report_of(kiln, "devices"), "architecture=80");
    REQUIRE_OK(run_script(kiln, PREPARING(80), read_parameter_limit, &ours));
    REQUIRE_OK(run_script(kiln, PREPARING(90), read_parameter_limit, &anothers));
    CHECK(ours == 4096 && anothers == 32764);
}

/* Takes the size of a cluster, and leaves their number in its place. */
static kiln_status count_clusters(const kiln_call *call, void *user) {
    int32_t *number = user;
    const kiln_launch shape = KILN_LAUNCH(.block = {1024}, .cluster = *number);
    return call->host->resident_clusters(call, &fill_kernel, &(int32_t){0}, &shape, number);
}

static void counts_resident_clusters(void) {
    if (!can_compile())
        return;
    fake_state *driver = fake_driver();
    driver->major = 9;
    const engine kiln =
        probe_engine(SETTINGS({"libraries", "driver", formatted("%s", FIXTURE("fake_driver"))}));
    const kiln_frame *on_gpu = FRAME(.device = FIRST_GPU);
    const struct {
        const kiln_frame *frame;
        int32_t size, expected;
    } rows[] = {{on_gpu, 0, 4 * 2},
                {on_gpu, 2, 3},
                {on_gpu, 8, 0},
                {PREPARING(90), 1, 132 * 2},
                {PREPARING(90), 8, 33}};
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        int32_t number = rows[i].size;
        REQUIRE_OK(run_script(kiln, rows[i].frame, count_clusters, &number));
        CHECK(number == rows[i].expected);
    }
    CHECK_FAILS(run_script(kiln, PREPARING(86), count_clusters, &(int32_t){2}), KILN_UNSUPPORTED,
                "needs clusters");
    int32_t number = 2;
    driver->cluster_result = CUDA_INVALID_CLUSTER_SIZE;
    REQUIRE_OK(run_script(kiln, on_gpu, count_clusters, &number));
    CHECK(number == 0);
}

/* Before the runtime's first call and after it, with that context current and with none. */
static void starts_a_primary_context_that_was_reset(void) {
    if (!can_compile())
        return;
    fake_state *driver = fake_driver();
    const kiln_options options =
        test_options(SETTINGS({"libraries", "driver", formatted("%s", FIXTURE("fake_driver"))}));
    engine kiln = {api, NULL};
    REQUIRE_OK(api->open(&options, &kiln.runtime));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &probe_plugin));
    for (int round = 1; round <= 3; round++) {
        driver->pushed = round % 2;
        driver->resets = round;
        driver->is_inactive = true;
        REQUIRE_OK(run_script(kiln, FRAME(.device = FIRST_GPU), launch_fill, &(fill_job){0}));
        CHECK(!driver->is_inactive && driver->pushed == round % 2 && driver->objects == round);
    }
    api->close(kiln.runtime);
    CHECK(!driver->retained);
}

static void says_that_an_entry_is_too_new_for_the_driver(void) {
    const path folder = test_folder();
    if (!can_compile())
        return;
    prepare_fill(probe_engine(SETTINGS({"kiln", "cache", folder.text})), 1);
    fake_driver()->version = 11080;
    const engine kiln =
        probe_engine(SETTINGS({"libraries", "driver", formatted("%s", FIXTURE("fake_driver"))},
                              {"libraries", "nvrtc", "none"}, {"kiln", "cache", folder.text}));
    CHECK_FAILS(run_script(kiln, FRAME(.device = FIRST_GPU), launch_fill, &(fill_job){1, NULL}), KILN_MISSING,
                "made it, which is too new for the driver");
}

const test driver_faults_tests[] = {TEST(counts_resident_clusters),
                                    TEST(starts_a_primary_context_that_was_reset),
                                    TEST(says_that_an_entry_is_too_new_for_the_driver),
                                    TEST(prepares_what_an_old_driver_can_load),
                                    TEST(each_call_fails_in_turn),
                                    TEST(does_without_a_gpu),
                                    TEST(warns_once_of_a_driver_that_does_not_work),
                                    TEST(starts_the_driver_only_for_a_gpu),
                                    {0}};
