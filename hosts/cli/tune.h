/* `kiln tune`. The search goes in rounds, each with one race for every op that is not settled, so that all
 * processors have kernels to compile. tune.c runs the rounds and reports. */
#ifndef KILN_CLI_TUNE_H
#define KILN_CLI_TUNE_H

#include "output.h"

/* A key of an op's section. The first is `provider`, and the others are "PROVIDER.KEY". */
typedef struct knob {
    const char *key, *provider, *fallback, *candidates;
} knob;

/* A value for every knob, and how they fared. */
typedef struct plan {
    const char **values;
    int32_t changed; /* in a plan of the first race, the one knob that it tries; otherwise -1 */
    const char *failure;
    bool is_checked;
    double ratio, worst_ratio; /* to the defaults' time: the geometric mean over the cases, and the max */
} plan;

typedef struct plans {
    plan **items;
    int32_t count;
} plans;

/* The work on one op. */
typedef struct tuning {
    const options *given;
    engine kiln;
    kiln_device device;
    const kiln_gpu *gpu;
    const char *op, *section;
    selection cases; /* to time; one that does not fit moves to `skipped` */
    table skipped;
    knob *knobs;
    int32_t knob_count;
    plans tried;    /* the defaults come first */
    plans entrants; /* of the next race, likewise; none once the op is settled */
    plan *finalist; /* the entrant that must pass the small cases first, if any */
    const plan *winner;
    double race_seconds;
} tuning;

typedef struct tunings {
    tuning *items;
    int32_t count;
} tunings;

/* ---- tune_search.c ---- */

/* False if there is nothing to choose. */
bool find_knobs(tuning *tuner);
/* "KEY=VALUE KEY=VALUE" for the values that differ from `others`. */
const char *differences(const tuning *tuner, const char **values, const char **others);
/* Enters the defaults alone, as the finalist. */
void enter_defaults(tuning *tuner, table shipped);
/* Enters the first race's plans. This compiles, in the runtime given. */
void enter_candidates(tuning *tuner, engine kiln, table configured);
/* After a race, enters the next one's plans, or settles the op: with no winner if its defaults have failed,
 * or no case is left. */
void enter_next_race(tuning *tuner);
/* Whether the plan has lost on some case, and so cannot win. */
bool has_lost(const plan *mine);
void reject(plan *mine, const kiln_case *subject, const char *why);

/* ---- tune_compile.c ---- */

/* Who would run a case if `first` were asked first; "" if nobody. */
const char *provider_for(const tuning *tuner, engine kiln, const char *first, const kiln_case *subject);
void apply_plan(const tuning *tuner, engine kiln, const plan *mine, const kiln_case *subject);
/* Takes back what those two have configured. */
void withdraw_plans(const tuning *tuner, engine kiln);
/* Runs jobs as run_jobs does. A setting holds for a whole runtime, so each job is lent one of its own. */
void run_jobs_in_runtimes(const options *given, int32_t count,
                          void (*job)(void *user, engine kiln, int32_t index), void *user);
/* Compiles the entrants' kernels into the cache, and checks the finalists as `kiln selftest` would. */
void prepare_races(tunings all);

/* ---- tune_race.c ---- */

/* Compares the entrants' results with those of the defaults, and times them. */
void race(tuning *tuner);

/* ---- tune_file.c ---- */

path tuned_file(const kiln_gpu *gpu);
/* The row of a "settings" report that decides a knob, or an empty one. */
row line_for_knob(const tuning *tuner, table settings, const knob *wanted);
/* Replaces the op's section with the values that differ from the defaults. */
void save_plan(const tuning *tuner, const plan *winner);

#endif
