/* Runs one case through every check. */
#include "cases.h"

typedef struct search {
    const char *op, *device;
    bool found;
} search;

static void match_provider(void *user, const kiln_field *fields, int32_t count) {
    search *wanted = user;
    wanted->found |= strcmp(kiln_field_named(fields, count, "op").as.string, wanted->op) == 0 &&
                     strcmp(kiln_field_named(fields, count, "device").as.string, wanted->device) == 0;
}

bool has_provider(engine kiln, const char *op, int32_t device_type) {
    search wanted = {op, device_type == KILN_CPU ? "cpu" : "cuda", false};
    kiln.api->report(kiln.runtime, "providers", match_provider, &wanted);
    return wanted.found;
}

static kiln_status run_twice(sample *call, kiln_device device, instance *result, text *why) {
    instance again;
    KILN_TRY(sample_run(call, device, NULL, result, why));
    kiln_status status = sample_run(call, device, NULL, &again, why);
    if (!status)
        status = check_same_bits(result, &again, why);
    instance_close(&again);
    return status;
}

static kiln_status check_on_cpu(sample *call, instance *result, text *why) {
    KILN_TRY(run_twice(call, CPU_DEVICE, result, why));
    return check_footprint(result, why);
}

/* The reference comes first because it draws the inputs, which other threads need not wait for. */
static kiln_status check_on_gpu(sample *call, kiln_device device, os_mutex *turn, instance *reference,
                                instance *result, text *why) {
    KILN_TRY(sample_prepare(call, device, NULL, why));
    KILN_TRY(sample_run(call, CPU_DEVICE, NULL, reference, why));
    os_lock(turn);
    const kiln_status status = run_twice(call, device, result, why);
    if (status)
        instance_close(result);
    os_unlock(turn);
    return status ? status : check_footprint(result, why);
}

verdict judge(engine kiln, const kiln_case *subject, kiln_device device, os_mutex *turn) {
    verdict found = {.result = CASE_SKIPPED};
    text why = {found.why, sizeof found.why, 0, false};
    sample call;
    instance reference = {0}, result = {0};
    kiln_status status = sample_parse(&call, kiln, subject->op, subject->arguments, &why);
    if (status) {
        found.result = CASE_FAILED;
    } else if (!has_provider(kiln, subject->op, KILN_CPU)) {
        text_add(&why, "the op has no CPU provider");
    } else if (!has_provider(kiln, subject->op, device.type)) {
        text_add(&why, "the op has no CUDA provider");
    } else {
        status = device.type == KILN_CPU ? check_on_cpu(&call, &result, &why)
                                         : check_on_gpu(&call, device, turn, &reference, &result, &why);
        if (!status && device.type != KILN_CPU)
            status = check_close(&result, &reference, subject->tolerance, &found.error, &why);
        found.result = status ? CASE_FAILED : CASE_PASSED;
    }
    instance_close(&result);
    instance_close(&reference);
    sample_close(&call);
    return found;
}
