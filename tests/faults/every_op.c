/* What must hold for the GPU providers of all the bundled plugins, tried on their cases. */
#include "faults.h"

typedef void (*case_check)(host *user, sample *call, const kiln_case *subject);

static void for_each_case(host *user, case_check check) {
    const kiln_case *each;
    for (int32_t i = 0; (each = api->case_at(user->kiln.runtime, i)) != NULL; i++) {
        text why = TEXT_OF(4096);
        sample call;
        ENSURE(sample_of_case(&call, user->kiln, each, &why) == KILN_OK, why.start);
        check(user, &call, each);
        sample_close(&call);
    }
}

static kiln_status call_placed(host *user, sample *call, task run, text *why) {
    instance placed;
    ENSURE(instance_open(&placed, call, FAKE_GPU, FOR_TIMING, why) == KILN_OK, why->start);
    const kiln_status status = run(user, &placed, why);
    instance_close(&placed);
    return status;
}

/* ---- Each driver call of a warm call fails in turn, and the call then fails with its name ---- */

static int32_t injected;

static kiln_status fail_each_driver_call(host *user, task work, const void *detail, text *why) {
    KILN_TRY(work(user, detail, why));
    const int objects = driver->objects;
    for (int number = 1;; number++, injected++) {
        text message = TEXT_OF(4096);
        driver->failed = NULL;
        driver->failing_call = driver->calls + number;
        const kiln_status status = work(user, detail, &message);
        driver->failing_call = 0;
        ENSURE(driver->objects == objects && !driver->pushed, "the driver's objects leak");
        if (!driver->failed)
            return status;
        const bool is_tidying = strstr(driver->failed, "Free") || strstr(driver->failed, "Pop");
        ENSURE(is_tidying || (status == KILN_FAILED && strstr(message.start, driver->failed)), message.start);
    }
}

static kiln_status fail_in_instance(host *user, const void *placed, text *why) {
    return fail_each_driver_call(user, call_instance, placed, why);
}

static void survive_the_driver(host *user, sample *call, const kiln_case *subject) {
    text why = TEXT_OF(4096);
    if (!(subject->flags & KILN_BENCHMARK))
        ENSURE(call_placed(user, call, fail_in_instance, &why) == KILN_OK, why.start);
}

void failing_driver_in_ops(void) {
    text why = TEXT_OF(4096);
    host user;
    load_core();
    driver->major = 9;
    ENSURE_OK(host_open(&user, NULL));
    for_each_case(&user, survive_the_driver);
    ENSURE(fail_each_driver_call(&user, simulate, &FAKE_GPU, &why) == KILN_OK, why.start);
    host_close(&user);
    ENSURE(injected > 1000 && !driver->objects, "");
}

/* ---- A cache that was filled with no GPU serves one with few multiprocessors, and no NVRTC ---- */

static void prepare_elsewhere(host *user, sample *call, const kiln_case *subject) {
    const kiln_frame frame = {sizeof frame, KILN_PREPARE, .architecture = driver->major * 10};
    text why = TEXT_OF(4096);
    (void)user, (void)subject;
    ENSURE(sample_prepare(call, FAKE_GPU, &frame, &why) == KILN_OK, why.start);
}

static void find_prepared(host *user, sample *call, const kiln_case *subject) {
    text why = TEXT_OF(4096);
    text_add(&why, "%s: ", subject->name);
    const kiln_status status = subject->flags & KILN_BENCHMARK ? sample_prepare(call, FAKE_GPU, NULL, &why)
                                                               : call_placed(user, call, call_instance, &why);
    ENSURE(status == KILN_OK, why.start);
}

static void visit_cases_with(path nvrtc, case_check check) {
    host user;
    nvrtc_file = nvrtc;
    ENSURE_OK(host_open(&user, "cache"));
    for_each_case(&user, check);
    host_close(&user);
}

void prepared_ops(void) {
    const path nvrtc = nvrtc_file;
    load_core();
    for (driver->major = 8; driver->major <= 9; driver->major++) {
        visit_cases_with(nvrtc, prepare_elsewhere);
        visit_cases_with(path_of("none"), find_prepared);
    }
}
