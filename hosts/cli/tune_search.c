/* Decides which plans `kiln tune` tries, and which wins. */
#include "tune.h"

/* Times closer than this share count as equal. */
static const double NOISE = 0.02;

/* ---- Plans ---- */

static void add_knob(tuning *tuner, knob added) {
    tuner->knobs = grown(tuner->knobs, tuner->knob_count, sizeof added);
    tuner->knobs[tuner->knob_count++] = added;
}

bool find_knobs(tuning *tuner) {
    const table providers = rows_where(rows_where(report_of(tuner->kiln, "providers"), "op", tuner->op),
                                       "device", tuner->gpu ? "cuda" : "cpu");
    const table keys = rows_where(report_of(tuner->kiln, "tuning"), "op", tuner->op);
    add_knob(tuner, (knob){"provider", NULL, "auto", "auto"});
    for (int32_t i = 0; i < providers.count; i++) {
        const char *name = string_of(providers.rows[i], "name");
        const table own = rows_where(keys, "provider", name);
        tuner->knobs[0].candidates = formatted("%s %s", tuner->knobs[0].candidates, name);
        for (int32_t j = 0; j < own.count; j++)
            add_knob(tuner, (knob){formatted("%s.%s", name, string_of(own.rows[j], "key")), name,
                                   formatted("%d", (int)integer_of(own.rows[j], "fallback")),
                                   string_of(own.rows[j], "candidates")});
    }
    return providers.count > 1 || tuner->knob_count > 1;
}

static const char **values_in(const tuning *tuner, table settings) {
    const char **values = (const char **)lasting((size_t)tuner->knob_count, sizeof(char *));
    for (int32_t i = 0; i < tuner->knob_count; i++) {
        const row line = line_for_knob(tuner, settings, &tuner->knobs[i]);
        values[i] = line.count ? string_of(line, "value") : tuner->knobs[i].fallback;
    }
    return values;
}

static const char **values_with(const tuning *tuner, const char **values, int32_t changed,
                                const char *value) {
    const char **copy = (const char **)lasting((size_t)tuner->knob_count, sizeof(char *));
    for (int32_t i = 0; i < tuner->knob_count; i++)
        copy[i] = i == changed ? value : values[i];
    return copy;
}

const char *differences(const tuning *tuner, const char **values, const char **others) {
    const char *found = "";
    for (int32_t i = 0; i < tuner->knob_count; i++)
        if (strcmp(values[i], others[i]) != 0)
            found = formatted("%s%s%s=%s", found, found[0] ? " " : "", tuner->knobs[i].key, values[i]);
    return found;
}

static void add_plan(plans *list, plan *added) {
    list->items = (plan **)grown((void *)list->items, list->count, sizeof(void *));
    list->items[list->count++] = added;
}

/* Unless these values have been tried. */
static void enter(tuning *tuner, const char **values, int32_t changed) {
    for (int32_t i = 0; i < tuner->tried.count; i++)
        if (!differences(tuner, values, tuner->tried.items[i]->values)[0])
            return;
    plan *added = lasting(1, sizeof *added);
    *added = (plan){.values = values, .changed = changed};
    add_plan(&tuner->tried, added);
    add_plan(&tuner->entrants, added);
}

void reject(plan *mine, const kiln_case *subject, const char *why) {
    if (!mine->failure)
        mine->failure = formatted("%s: %s", case_title(subject), why);
}

/* ---- The first race ---- */

void enter_defaults(tuning *tuner, table shipped) {
    enter(tuner, values_in(tuner, shipped), -1);
    tuner->finalist = tuner->tried.items[0];
}

/* The provider of each case. */
static const char *providers_with(const tuning *tuner, engine kiln, const char *first) {
    const char *names = "";
    for (int32_t i = 0; i < tuner->cases.count; i++)
        names = formatted("%s %s", names, provider_for(tuner, kiln, first, &tuner->cases.cases[i]));
    return names;
}

/* Every provider, and every value of each key that then takes part, one key at a time. */
static void enter_each_value(tuning *tuner, engine kiln) {
    const char **defaults = tuner->tried.items[0]->values, *usual = providers_with(tuner, kiln, defaults[0]);
    const char *firsts = tuner->knobs[0].candidates;
    for (word each; next_word(&firsts, &each);) {
        const char *first = formatted("%.*s", each.length, each.start),
                   *used = providers_with(tuner, kiln, first);
        if (strcmp(used, usual) == 0 && strcmp(first, defaults[0]) != 0)
            continue;
        const char **base = values_with(tuner, defaults, 0, first);
        enter(tuner, base, -1);
        for (int32_t i = 1; i < tuner->knob_count; i++) {
            const char *candidates =
                has_word(used, tuner->knobs[i].provider) ? tuner->knobs[i].candidates : NULL;
            for (word value; next_word(&candidates, &value);)
                enter(tuner, values_with(tuner, base, i, formatted("%.*s", value.length, value.start)), i);
        }
    }
}

void enter_candidates(tuning *tuner, engine kiln, table configured) {
    tuner->finalist = NULL;
    if (tuner->tried.items[0]->failure)
        return;
    enter_each_value(tuner, kiln);
    enter(tuner, values_in(tuner, configured), -1);
    withdraw_plans(tuner, kiln);
}

/* ---- Later races ---- */

bool has_lost(const plan *mine) {
    return mine->failure || mine->worst_ratio >= 1 + NOISE;
}

static bool gains(const plan *mine) {
    return !has_lost(mine) && mine->ratio < 1 - NOISE;
}

/* The defaults, if no other gains. */
static plan *fastest(const tuning *tuner) {
    plan *best = tuner->tried.items[0];
    for (int32_t i = 1; i < tuner->tried.count; i++)
        if (gains(tuner->tried.items[i]) && tuner->tried.items[i]->ratio < best->ratio)
            best = tuner->tried.items[i];
    return best;
}

/* Adds to `best` each change that gained by itself. */
static void enter_combinations(tuning *tuner, const plan *best) {
    for (int32_t i = 1; i < tuner->tried.count; i++) {
        const plan *other = tuner->tried.items[i];
        if (other->changed > 0 && gains(other) && strcmp(other->values[0], best->values[0]) == 0)
            enter(tuner, values_with(tuner, best->values, other->changed, other->values[other->changed]), -1);
    }
}

/* The minimum of many times flatters its plan, so a winner must gain twice: the second time as a finalist. */
void enter_next_race(tuning *tuner) {
    plan *defaults = tuner->tried.items[0], *best = fastest(tuner), *finalist = tuner->finalist;
    tuner->entrants = (plans){0};
    tuner->finalist = NULL;
    if (defaults->failure || !tuner->cases.count)
        return;
    if (finalist && gains(finalist)) {
        tuner->winner = finalist;
    } else if (best == defaults) {
        tuner->winner = defaults;
    } else {
        add_plan(&tuner->entrants, defaults);
        enter_combinations(tuner, best);
        if (tuner->entrants.count == 1)
            add_plan(&tuner->entrants, tuner->finalist = best);
    }
}
