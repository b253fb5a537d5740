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

/* With float atomics, the two runs need only be as close as the tolerance asks. */
static kiln_status run_twice(const kiln_case *subject, sample *call, kiln_device device, instance *result,
                             text *why) {
    instance again;
    double error;
    KILN_TRY(sample_run(call, device, NULL, result, why));
    kiln_status status = sample_run(call, device, NULL, &again, why);
    if (!status && !(subject->flags & KILN_FLOAT_ATOMICS))
        status = check_same_bits(result, &again, why);
    else if (!status && (status = check_close(&again, result, subject->tolerance, &error, why)) != KILN_OK)
        text_add(why, ", if the second run is compared with the first");
    instance_close(&again);
    return status;
}

/* Whether another op, or the case itself, says what to expect. */
static bool brings_answers(const kiln_case *subject) {
    return subject->expected || subject->reference;
}

/* One case on its way through the checks. */
typedef struct trial {
    const kiln_case *subject;
    kiln_device device;
    sample call;
    answers known;
    instance result;
} trial;

static kiln_status run_on_device(trial *running, text *why) {
    if (running->subject->reference)
        KILN_TRY(
            answers_from_reference(&running->known, &running->call, running->subject, running->device, why));
    const kiln_status status =
        run_twice(running->subject, &running->call, running->device, &running->result, why);
    if (status)
        instance_close(&running->result);
    return status;
}

/* The answers come first because they draw the inputs, which other threads need not wait for. */
static kiln_status run_checks(trial *running, os_mutex *turn, text *why) {
    const bool is_on_gpu = running->device.type != KILN_CPU;
    if (is_on_gpu)
        KILN_TRY(sample_prepare(&running->call, running->device, NULL, why));
    if (is_on_gpu && !brings_answers(running->subject) &&
        has_provider(running->call.kiln, running->subject->op, KILN_CPU))
        KILN_TRY(answers_from_cpu(&running->known, &running->call, why));
    if (is_on_gpu)
        os_lock(turn);
    const kiln_status status = run_on_device(running, why);
    if (is_on_gpu)
        os_unlock(turn);
    return status ? status : check_footprint(&running->result, why);
}

static kiln_status reach_verdict(trial *running, engine kiln, os_mutex *turn, verdict *found, text *why) {
    const kiln_case *subject = running->subject;
    const operand *unchecked = NULL;
    KILN_TRY(sample_of_case(&running->call, kiln, subject, why));
    if (subject->expected)
        KILN_TRY(answers_from_expected(&running->known, &running->call, subject, why));
    const bool can_run = has_provider(kiln, subject->op, running->device.type);
    if (can_run)
        KILN_TRY(run_checks(running, turn, why));
    if (!brings_answers(subject) && !has_provider(kiln, subject->op, KILN_CPU)) {
        found->result = CASE_UNCHECKED;
        return explain(why, KILN_OK,
                       "it names no expected results or reference op, and the op has no CPU provider");
    }
    if (!can_run) {
        found->result = CASE_SKIPPED;
        return explain(why, KILN_OK, "the op has no %s provider",
                       running->device.type == KILN_CPU ? "CPU" : "CUDA");
    }
    found->is_compared = brings_answers(subject) || running->device.type != KILN_CPU;
    if (found->is_compared)
        KILN_TRY(check_answers(&running->result, &running->known, subject->tolerance, &found->error,
                               &unchecked, why));
    found->result = unchecked ? CASE_UNCHECKED : CASE_PASSED;
    if (unchecked) {
        text_add(why, "nothing says what to expect of ");
        text_add_operand(why, &running->call, unchecked);
    }
    return KILN_OK;
}

verdict check_case(engine kiln, const kiln_case *subject, kiln_device device, os_mutex *turn) {
    verdict found = {0};
    text why = {found.why, sizeof found.why, 0, false};
    trial running = {.subject = subject, .device = device};
    if (reach_verdict(&running, kiln, turn, &found, &why))
        found.result = CASE_FAILED;
    instance_close(&running.result);
    instance_close(&running.known.tensors);
    sample_close(&running.call);
    return found;
}
