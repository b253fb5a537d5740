/* `kiln tune` */
#include "tune.h"

#include "tuned.h"

/* Times closer than this share count as equal. */
static const double NOISE = 0.02;

/* ---- Plans ---- */

static void add_knob(tuning *tuner, knob added) {
    tuner->knobs = grown(tuner->knobs, tuner->knob_count, sizeof added);
    tuner->knobs[tuner->knob_count++] = added;
}

/* False if there is nothing to choose. */
static bool find_knobs(tuning *tuner) {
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

/* "KEY=VALUE KEY=VALUE" for the values that differ from `others`. */
static const char *differences(const tuning *tuner, const char **values, const char **others) {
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
static void enter(tuning *tuner, plans *entrants, const char **values, int32_t changed) {
    for (int32_t i = 0; i < tuner->tried.count; i++)
        if (!differences(tuner, values, tuner->tried.items[i]->values)[0])
            return;
    plan *added = lasting(1, sizeof *added);
    *added = (plan){.values = values, .changed = changed};
    add_plan(&tuner->tried, added);
    add_plan(entrants, added);
}

/* ---- The search ---- */

/* The provider of each case. */
static const char *providers_with(const tuning *tuner, const char *first) {
    const char *names = "";
    for (int32_t i = 0; i < tuner->cases.count; i++)
        names = formatted("%s %s", names, provider_for(tuner, first, &tuner->cases.cases[i]));
    return names;
}

/* Every provider, and every value of each key that then takes part, one key at a time. */
static void enter_each_value(tuning *tuner, plans *entrants) {
    const char **defaults = tuner->tried.items[0]->values, *usual = providers_with(tuner, defaults[0]);
    const char *firsts = tuner->knobs[0].candidates;
    for (word each; next_word(&firsts, &each);) {
        const char *first = formatted("%.*s", each.length, each.start), *used = providers_with(tuner, first);
        if (strcmp(used, usual) == 0 && strcmp(first, defaults[0]) != 0)
            continue;
        const char **base = values_with(tuner, defaults, 0, first);
        enter(tuner, entrants, base, -1);
        for (int32_t i = 1; i < tuner->knob_count; i++) {
            const char *candidates =
                has_word(used, tuner->knobs[i].provider) ? tuner->knobs[i].candidates : NULL;
            for (word value; next_word(&candidates, &value);)
                enter(tuner, entrants,
                      values_with(tuner, base, i, formatted("%.*s", value.length, value.start)), i);
        }
    }
}

static bool gains(const plan *mine) {
    return !mine->failure && mine->ratio < 1 - NOISE && mine->worst_ratio < 1 + NOISE;
}

/* The defaults, if no other gains. */
static plan *fastest(const tuning *tuner) {
    plan *best = tuner->tried.items[0];
    for (int32_t i = 1; i < tuner->tried.count; i++)
        if (gains(tuner->tried.items[i]) && tuner->tried.items[i]->ratio < best->ratio)
            best = tuner->tried.items[i];
    return best;
}

/* Adds to the fastest plan each change that gained by itself. False once all those have been tried. */
static bool race_combinations(tuning *tuner) {
    const plan *best = fastest(tuner);
    plans entrants = {0};
    add_plan(&entrants, tuner->tried.items[0]);
    for (int32_t i = 1; i < tuner->tried.count; i++) {
        const plan *other = tuner->tried.items[i];
        if (other->changed > 0 && gains(other) && strcmp(other->values[0], best->values[0]) == 0)
            enter(tuner, &entrants,
                  values_with(tuner, best->values, other->changed, other->values[other->changed]), -1);
    }
    if (entrants.count > 1)
        race(tuner, entrants);
    return entrants.count > 1;
}

/* The minimum of many times flatters its plan, so a winner must gain twice. NULL if the defaults fail. */
static const plan *search(tuning *tuner, table shipped, table configured) {
    plans entrants = {0};
    enter(tuner, &entrants, values_in(tuner, shipped), -1);
    plan *defaults = tuner->tried.items[0];
    check_plan(tuner, defaults);
    if (defaults->failure)
        return NULL;
    enter_each_value(tuner, &entrants);
    enter(tuner, &entrants, values_in(tuner, configured), -1);
    if (entrants.count == 1)
        return defaults;
    race(tuner, entrants);
    while (!defaults->failure) {
        if (race_combinations(tuner))
            continue;
        plan *best = fastest(tuner);
        if (best == defaults)
            return defaults;
        check_plan(tuner, best);
        if (!best->failure)
            race(tuner, (plans){(plan *[]){defaults, best}, 2});
        if (!defaults->failure && gains(best))
            return best;
    }
    return NULL;
}

/* ---- The report ---- */

typedef struct outcome {
    table shipped, configured; /* the settings that come with Kiln, and those in effect at the start */
    table ops, candidates, skipped;
    bool has_failed;
} outcome;

static void report_candidates(const tuning *tuner, outcome *all) {
    for (int32_t i = 1; i < tuner->tried.count; i++) {
        const plan *mine = tuner->tried.items[i];
        const char *settings = differences(tuner, mine->values, tuner->tried.items[0]->values);
        ADD_ROW(&all->candidates, {"op", kiln_string(tuner->op)}, {"settings", kiln_string(settings)},
                {"ratio", mine->failure ? kiln_none() : kiln_float(mine->ratio)},
                {"worst_ratio", mine->failure ? kiln_none() : kiln_float(mine->worst_ratio)},
                {"failure", kiln_string(mine->failure)});
        if (!tuner->given->json && mine->failure)
            printf("  refused %s: %s\n", settings, mine->failure);
        else if (!tuner->given->json && tuner->given->verbose)
            printf("  %+6.1f%% %s\n", 100 * (mine->ratio - 1), settings);
    }
}

static void report(const tuning *tuner, const plan *winner, outcome *all) {
    const plan *defaults = tuner->tried.items[0];
    const char *settings = winner ? differences(tuner, winner->values, defaults->values) : NULL;
    ADD_ROW(&all->ops, {"op", kiln_string(tuner->op)}, {"settings", kiln_string(settings)},
            {"ratio", winner ? kiln_float(winner == defaults ? 1 : winner->ratio) : kiln_none()},
            {"failure", kiln_string(defaults->failure)});
    all->has_failed |= !winner;
    progress_hide();
    if (!tuner->given->json) {
        if (!winner)
            printf("%s: FAILED with the defaults: %s\n", tuner->op, defaults->failure);
        else if (winner == defaults)
            printf("%s: nothing beats the defaults\n", tuner->op);
        else
            printf("%s: %.1f%% less time with %s\n", tuner->op, 100 * (1 - winner->ratio), settings);
    }
    if (winner)
        report_candidates(tuner, all);
    fflush(stdout);
}

static void warn_of_overrides(const tuning *tuner, const plan *winner, const outcome *all) {
    for (int32_t i = 0; i < tuner->knob_count; i++) {
        const row line = line_for_knob(tuner, all->configured, &tuner->knobs[i]);
        const char *origin = string_of(line, "origin"), *value = string_of(line, "value");
        if (line.count && !string_of(line, "tuned")[0] && !rows_where(all->shipped, "origin", origin).count &&
            strcmp(value, winner->values[i]) != 0)
            warn("warning: %s: %s = %s in [%s] overrides the tuned value, %s", origin, string_of(line, "key"),
                 value, tuner->op, winner->values[i]);
    }
}

/* ---- The command ---- */

static void tune_op(tuning tuner, selection chosen, outcome *all) {
    tuner.section = section_for(tuner.op, tuner.gpu);
    tuner.cases.cases = lasting((size_t)chosen.count, sizeof(kiln_case));
    for (int32_t i = 0; i < chosen.count; i++)
        if (strcmp(chosen.cases[i].op, tuner.op) == 0)
            tuner.cases.cases[tuner.cases.count++] = chosen.cases[i];
    if (!find_knobs(&tuner))
        return;
    if (!tuner.cases.count) {
        if (is_asked_for(tuner.given, tuner.op))
            ADD_ROW(&all->skipped, {"op", kiln_string(tuner.op)});
        return;
    }
    const plan *winner = search(&tuner, all->shipped, all->configured);
    withdraw_plans(&tuner);
    if (winner)
        save_plan(&tuner, winner);
    report(&tuner, winner, all);
    if (winner)
        warn_of_overrides(&tuner, winner, all);
}

static table shipped_settings(const kiln_api *api) {
    const kiln_options wanted = {.size = sizeof wanted, .flags = KILN_ISOLATED};
    engine bare = {.api = api};
    require_api(api->open(&wanted, &bare.runtime));
    const table settings = report_of(bare, "settings");
    api->close(bare.runtime);
    return settings;
}

static void print_ending(const outcome *all) {
    for (int32_t i = 0; i < all->skipped.count; i++)
        printf("%s: not tuned, as it has no benchmark case; --case takes one of your own\n",
               string_of(all->skipped.rows[i], "op"));
    if (!all->ops.count && !all->skipped.count)
        printf("These ops have one provider here, and no tuning keys\n");
}

int run_tune(const options *given) {
    tuning tuner = {.given = given, .kiln = open_session(given)};
    const selection chosen = select_cases(tuner.kiln, given, BENCHMARK_CASES);
    tuner.device = device_to_time(tuner.kiln, given);
    tuner.gpu = gpu_of(tuner.kiln, tuner.device);
    const path file = tuned_file(tuner.gpu);
    if (!file.text[0])
        fail("there is no folder for this user's settings; set APPDATA on Windows, or HOME on Linux");
    if (!make_folders(tuned_folder().text, OS_PRIVATE))
        fail("cannot make %s: %s", tuned_folder().text, os_error().text);
    if (!given->json)
        printf("Tuning %s into %s\n", tuner.gpu ? tuner.gpu->name : "the CPU", file.text);
    fflush(stdout);

    outcome all = {.shipped = shipped_settings(tuner.kiln.api),
                   .configured = report_of(tuner.kiln, "settings")};
    const kiln_op *each;
    for (int32_t i = 0; (each = tuner.kiln.api->op_at(tuner.kiln.runtime, i)) != NULL; i++) {
        tuner.op = tuner.kiln.api->schema(each)->name;
        tune_op(tuner, chosen, &all);
    }
    if (given->json) {
        json_open(NULL, '{');
        json_value("device", kiln_string(device_name(tuner.device)));
        json_value("file", kiln_string(file.text));
        json_table("ops", all.ops);
        json_table("candidates", all.candidates);
        json_table("skipped", all.skipped);
        json_close('}');
    } else {
        print_ending(&all);
    }
    return all.has_failed ? EXIT_PROBLEM : 0;
}
