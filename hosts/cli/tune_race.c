/* Checks and times the plans of `kiln tune`. */
#include "comparison.h"
#include "timing.h"
#include "tune.h"

#include <math.h>

/* Plans take turns, and each keeps its best time, so that a change of clock favours none. */
enum { PASSES = 3 };

/* A plan this much slower than the defaults needs no further turn. */
static const double HOPELESS = 1.25;

/* ---- Checking. The CPU providers would take minutes over cases of this size, so the defaults' results are
 * the reference. Two results may lie a tolerance from the truth on either side of it. ---- */

static bool needs_check(const plan *mine) {
    return !mine->failure && !mine->is_checked;
}

static kiln_status check_on_gpu(const tuning *tuner, rotation *turns, const kiln_case *subject, text *why) {
    comparison check;
    kiln_status status = comparison_open(&check, &turns->copies[0], why);
    if (!status)
        status = rotation_call(turns, why);
    if (!status)
        status = comparison_keep_reference(&check, 2 * subject->tolerance, why);
    for (int32_t i = 1; i < tuner->entrants.count && !status; i++) {
        plan *mine = tuner->entrants.items[i];
        text cause = TEXT_OF(16384);
        if (!needs_check(mine))
            continue;
        apply_plan(tuner, tuner->kiln, mine, subject);
        if (rotation_call(turns, &cause) || comparison_check(&check, &cause)) {
            reject(mine, subject, cause.start);
            turns->lacks_memory = false;
            status = comparison_restore(&check, why);
        }
    }
    comparison_close(&check);
    return status;
}

static kiln_status check_on_cpu(const tuning *tuner, sample *call, const kiln_case *subject, text *why) {
    instance usual;
    const kiln_status status = sample_run(call, tuner->device, NULL, &usual, why);
    for (int32_t i = 1; i < tuner->entrants.count && !status; i++) {
        plan *mine = tuner->entrants.items[i];
        text cause = TEXT_OF(16384);
        instance result;
        double error;
        if (!needs_check(mine))
            continue;
        apply_plan(tuner, tuner->kiln, mine, subject);
        if (sample_run(call, tuner->device, NULL, &result, &cause) || check_footprint(&result, &cause) ||
            check_close(&result, &usual, 2 * subject->tolerance, &error, &cause))
            reject(mine, subject, cause.start);
        instance_close(&result);
    }
    instance_close(&usual);
    return status;
}

/* ---- Timing ---- */

static kiln_status time_plans(const tuning *tuner, rotation *turns, const kiln_case *subject, text *why) {
    const plans entrants = tuner->entrants;
    double *min_us = lasting((size_t)entrants.count, sizeof(double));
    for (int32_t turn = 0; turn < PASSES * entrants.count; turn++) {
        const int32_t i = turn % entrants.count;
        plan *mine = entrants.items[i];
        text cause = TEXT_OF(2048);
        timing measured;
        if (mine->failure || (turn > i && (has_lost(mine) || min_us[i] > HOPELESS * min_us[0])))
            continue;
        apply_plan(tuner, tuner->kiln, mine, subject);
        turns->lacks_memory = false;
        const kiln_status status = rotation_time(turns, &measured, i ? &cause : why);
        if (status && !i)
            return status;
        if (status)
            reject(mine, subject, cause.start);
        else if (turn == i || measured.microseconds < min_us[i])
            min_us[i] = measured.microseconds;
    }
    for (int32_t i = 0; i < entrants.count && min_us[0] > 0; i++) {
        plan *mine = entrants.items[i];
        mine->ratio *= min_us[i] / min_us[0];
        mine->worst_ratio = fmax(mine->worst_ratio, min_us[i] / min_us[0]);
    }
    return KILN_OK;
}

/* ---- Races ---- */

/* False if the case does not fit. Only one is in memory at a time. */
static bool race_on(tuning *tuner, const kiln_case *subject) {
    plan *defaults = tuner->entrants.items[0];
    text why = TEXT_OF(16384);
    rotation turns;
    bool has_newcomer = false;
    for (int32_t i = 1; i < tuner->entrants.count; i++)
        has_newcomer |= needs_check(tuner->entrants.items[i]);
    apply_plan(tuner, tuner->kiln, defaults, subject);
    kiln_status status = rotation_open(&turns, tuner->kiln, subject, tuner->device, COMPARISON_COPIES, &why);
    if (!status && has_newcomer)
        status = tuner->gpu ? check_on_gpu(tuner, &turns, subject, &why)
                            : check_on_cpu(tuner, &turns.call, subject, &why);
    if (!status)
        status = time_plans(tuner, &turns, subject, &why);
    const bool fits = !status || !turns.lacks_memory;
    if (!fits)
        ADD_ROW(&tuner->skipped, {"op", kiln_string(tuner->op)}, {"case", kiln_string(case_title(subject))},
                {"reason", kiln_string(turns.copy_count ? "its scratch does not fit in the GPU's free memory"
                                                        : why.start)});
    else if (status)
        reject(defaults, subject, why.start);
    rotation_close(&turns);
    return fits;
}

void race(tuning *tuner) {
    const plans entrants = tuner->entrants;
    const selection listed = tuner->cases;
    const double started = os_seconds();
    for (int32_t i = 0; i < entrants.count; i++) {
        entrants.items[i]->ratio = 1;
        entrants.items[i]->worst_ratio = 0;
    }
    progress_start(formatted("Timing %s", tuner->op), listed.count);
    tuner->cases.count = 0;
    for (int32_t i = 0; i < listed.count; i++) {
        if (entrants.items[0]->failure || race_on(tuner, &listed.cases[i]))
            tuner->cases.cases[tuner->cases.count++] = listed.cases[i];
        progress_step();
    }
    for (int32_t i = 0; i < entrants.count; i++) {
        entrants.items[i]->ratio = pow(entrants.items[i]->ratio, 1 / fmax(1, tuner->cases.count));
        entrants.items[i]->is_checked = true;
    }
    withdraw_plans(tuner, tuner->kiln);
    tuner->race_seconds += os_seconds() - started;
}
