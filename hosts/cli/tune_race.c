/* Checks and times the plans of `kiln tune`. */
#include "timing.h"
#include "tune.h"

#include <math.h>

/* Plans take turns, and each keeps its best time, so that a change of clock favours none. */
enum { PASSES = 3 };

/* Who takes the call if `only`, or else the configuration, chooses. */
static const char *taker(const tuning *tuner, engine kiln, const char *only, const kiln_case *subject) {
    table trace = {0};
    const kiln_frame frame = {.provider = only, .trace = table_add, .tracer = &trace};
    prepare_case(kiln, subject, tuner->device, &frame, &TEXT_OF(8));
    const table asked = rows_where(trace, "op", tuner->op);
    for (int32_t i = 0; i < asked.count; i++)
        if (integer_of(asked.rows[i], "chosen"))
            return string_of(asked.rows[i], "provider");
    return "";
}

static void configure(const tuning *tuner, engine kiln, const char *key, const char *value) {
    require_api(kiln.api->configure(kiln.runtime, tuner->section, key, value));
}

const char *provider_for(const tuning *tuner, const char *first, const kiln_case *subject) {
    const char *found = strcmp(first, "auto") == 0 ? "" : taker(tuner, tuner->kiln, first, subject);
    configure(tuner, tuner->kiln, "provider", "auto");
    return found[0] ? found : taker(tuner, tuner->kiln, NULL, subject);
}

/* The host's `provider` binds, where the tuned file's only comes first, so one that declines is left out. */
static void apply(const tuning *tuner, engine kiln, const plan *mine, const kiln_case *subject) {
    const char *first = mine->values[0];
    for (int32_t i = 1; i < tuner->knob_count; i++)
        configure(tuner, kiln, tuner->knobs[i].key, mine->values[i]);
    configure(tuner, kiln, "provider",
              strcmp(first, "auto") != 0 && taker(tuner, kiln, first, subject)[0] ? first : "auto");
}

void withdraw_plans(const tuning *tuner) {
    for (int32_t i = 0; i < tuner->knob_count; i++)
        configure(tuner, tuner->kiln, tuner->knobs[i].key, NULL);
}

static void reject(plan *mine, const kiln_case *subject, const char *why) {
    if (!mine->failure)
        mine->failure = formatted("%s: %s", case_title(subject), why);
}

/* ---- Compiling ---- */

typedef struct batch {
    const tuning *tuner;
    const plan *const *plans;
    selection cases;
} batch;

/* A setting holds for a whole runtime, so each job has its own, and leaves its kernels on disk. A failure
 * shows again when the case runs. */
static void compile_one(void *user, int32_t index) {
    const batch *work = user;
    const kiln_case *subject = &work->cases.cases[index % work->cases.count];
    engine variant;
    if (open_variant(work->tuner->given, NULL, &variant) == KILN_OK) {
        apply(work->tuner, variant, work->plans[index / work->cases.count], subject);
        prepare_case(variant, subject, work->tuner->device, NULL, &TEXT_OF(8));
        variant.api->close(variant.runtime);
    }
    progress_step();
}

static void compile_all(const tuning *tuner, plans all, selection cases) {
    const int32_t count = tuner->gpu ? all.count * cases.count : 0;
    progress_start(formatted("Compiling %s", tuner->op), count);
    run_jobs(count, tuner->given->jobs, compile_one, &(batch){tuner, (const plan *const *)all.items, cases});
}

/* ---- Checking ---- */

/* Results may lie a tolerance from the truth on either side of it. */
static kiln_status check_result(const instance *result, const instance *usual, const kiln_case *subject,
                                text *why) {
    double error;
    if (check_same_bits(result, usual, &TEXT_OF(8)) == KILN_OK)
        return KILN_OK;
    KILN_TRY(check_footprint(result, why));
    return check_close(result, usual, 2 * subject->tolerance, &error, why);
}

/* The CPU would take minutes over cases of this size, so they are compared with the defaults' results. */
static void check_plans(const tuning *tuner, plans entrants, const kiln_case *subject) {
    text why = TEXT_OF(16384);
    sample call;
    instance usual = {0};
    plan *defaults = entrants.items[0];
    apply(tuner, tuner->kiln, defaults, subject);
    if (sample_of_case(&call, tuner->kiln, subject, &why) ||
        sample_run(&call, tuner->device, NULL, &usual, &why))
        reject(defaults, subject, why.start);
    for (int32_t i = 1; i < entrants.count && !defaults->failure; i++) {
        plan *mine = entrants.items[i];
        text cause = TEXT_OF(16384);
        instance result;
        if (mine->failure || mine->is_checked)
            continue;
        apply(tuner, tuner->kiln, mine, subject);
        if (sample_run(&call, tuner->device, NULL, &result, &cause) ||
            check_result(&result, &usual, subject, &cause))
            reject(mine, subject, cause.start);
        instance_close(&result);
    }
    instance_close(&usual);
    sample_close(&call);
}

void check_plan(const tuning *tuner, plan *mine) {
    selection lesser = {0};
    os_mutex turn = {0};
    const kiln_case *each;
    for (int32_t i = 0; (each = tuner->kiln.api->case_at(tuner->kiln.runtime, i)) != NULL; i++) {
        if (strcmp(each->op, tuner->op) != 0 || each->flags & KILN_BENCHMARK)
            continue;
        lesser.cases = grown(lesser.cases, lesser.count, sizeof *each);
        lesser.cases[lesser.count++] = *each;
    }
    compile_all(tuner, (plans){&mine, 1}, lesser);
    for (int32_t i = 0; i < lesser.count && !mine->failure; i++) {
        apply(tuner, tuner->kiln, mine, &lesser.cases[i]);
        const verdict found = check_case(tuner->kiln, &lesser.cases[i], tuner->device, &turn);
        if (found.result == CASE_FAILED)
            reject(mine, &lesser.cases[i], found.why);
    }
}

/* ---- Timing ---- */

static void time_case(const tuning *tuner, plans entrants, const kiln_case *subject) {
    double *min_us = lasting((size_t)entrants.count, sizeof(double));
    text why = TEXT_OF(2048);
    rotation turns;
    if (rotation_open(&turns, tuner->kiln, subject, tuner->device, &why))
        reject(entrants.items[0], subject, why.start);
    for (int32_t turn = 0; turn < PASSES * entrants.count && !entrants.items[0]->failure; turn++) {
        const int32_t i = turn % entrants.count;
        text cause = TEXT_OF(2048);
        timing measured;
        if (entrants.items[i]->failure)
            continue;
        apply(tuner, tuner->kiln, entrants.items[i], subject);
        if (rotation_time(&turns, &measured, &cause))
            reject(entrants.items[i], subject, cause.start);
        else if (turn == i || measured.microseconds < min_us[i])
            min_us[i] = measured.microseconds;
    }
    rotation_close(&turns);
    for (int32_t i = 0; i < entrants.count && min_us[0] > 0; i++) {
        plan *mine = entrants.items[i];
        mine->ratio *= pow(min_us[i] / min_us[0], 1.0 / tuner->cases.count);
        mine->worst_ratio = fmax(mine->worst_ratio, min_us[i] / min_us[0]);
    }
}

/* One case is in memory at a time. */
void race(const tuning *tuner, plans entrants) {
    bool has_newcomer = false;
    for (int32_t i = 0; i < entrants.count; i++) {
        entrants.items[i]->ratio = 1;
        entrants.items[i]->worst_ratio = 0;
        has_newcomer |= !entrants.items[i]->is_checked;
    }
    if (has_newcomer)
        compile_all(tuner, entrants, tuner->cases);
    progress_start(formatted("Timing %s", tuner->op), tuner->cases.count);
    for (int32_t i = 0; i < tuner->cases.count; i++) {
        if (has_newcomer && !entrants.items[0]->failure)
            check_plans(tuner, entrants, &tuner->cases.cases[i]);
        if (!entrants.items[0]->failure)
            time_case(tuner, entrants, &tuner->cases.cases[i]);
        progress_step();
    }
    for (int32_t i = 0; i < entrants.count; i++)
        entrants.items[i]->is_checked = true;
}
