/* `kiln tune`: tune.c searches, tune_race.c measures, and tune_file.c reads and writes settings. */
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
    selection cases;
    knob *knobs;
    int32_t knob_count;
    plans tried; /* the defaults come first */
} tuning;

/* ---- tune_race.c ---- */

/* Who would run a case if `first` were asked first; "" if nobody. */
const char *provider_for(const tuning *tuner, const char *first, const kiln_case *subject);
/* Checks and times the plans. The first must be the defaults, which the others are compared with. */
void race(const tuning *tuner, plans entrants);
/* Runs the op's small cases, as `kiln selftest` does. */
void check_plan(const tuning *tuner, plan *mine);
/* Takes back what the functions above have configured. */
void withdraw_plans(const tuning *tuner);

/* ---- tune_file.c ---- */

path tuned_file(const kiln_gpu *gpu);
/* The row of a "settings" report that decides a knob, or an empty one. */
row line_for_knob(const tuning *tuner, table settings, const knob *wanted);
/* Replaces the op's section with the values that differ from the defaults. */
void save_plan(const tuning *tuner, const plan *winner);

#endif
