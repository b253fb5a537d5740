/* `kiln tune` */
#include "tune.h"

#include "tuned.h"

/* Times closer than this share count as equal. */
static const double NOISE = 0.02;

/* ---- Plans ---- */

static void add_knob(tuning *of, knob added) {
    of->knobs = grown(of->knobs, of->knob_count, sizeof added);
    of->knobs[of->knob_count++] = added;
}

/* False if there is nothing to choose. */
static bool find_knobs(tuning *of) {
    const table providers = rows_where(rows_where(report_of(of->kiln, "providers"), "op", of->op), "device",
                                       of->gpu ? "cuda" : "cpu");
    const table keys = rows_where(report_of(of->kiln, "tuning"), "op", of->op);
    add_knob(of, (knob){"provider", NULL, "auto", "auto"});
    for (int32_t i = 0; i < providers.count; i++) {
        const char *name = string_of(providers.rows[i], "name");
        const table own = rows_where(keys, "provider", name);
        of->knobs[0].candidates = formatted("%s %s", of->knobs[0].candidates, name);
        for (int32_t j = 0; j < own.count; j++)
            add_knob(of, (knob){formatted("%s.%s", name, string_of(own.rows[j], "key")), name,
                                formatted("%d", (int)integer_of(own.rows[j], "fallback")),
                                string_of(own.rows[j], "candidates")});
    }
    return providers.count > 1 || of->knob_count > 1;
}

static const char **values_in(const tuning *of, table settings) {
    const char **values = (const char **)lasting((size_t)of->knob_count, sizeof(char *));
    for (int32_t i = 0; i < of->knob_count; i++) {
        const row line = line_for_knob(of, settings, &of->knobs[i]);
        values[i] = line.count ? string_of(line, "value") : of->knobs[i].fallback;
    }
    return values;
}

static const char **values_with(const tuning *of, const char **values, int32_t changed, const char *value) {
    const char **copy = (const char **)lasting((size_t)of->knob_count, sizeof(char *));
    for (int32_t i = 0; i < of->knob_count; i++)
        copy[i] = i == changed ? value : values[i];
    return copy;
}

/* "KEY=VALUE KEY=VALUE" for the values that differ from `others`. */
static const char *differences(const tuning *of, const char **values, const char **others) {
    const char *found = "";
    for (int32_t i = 0; i < of->knob_count; i++)
        if (strcmp(values[i], others[i]) != 0)
            found = formatted("%s%s%s=%s", found, found[0] ? " " : "", of->knobs[i].key, values[i]);
    return found;
}

static void add_plan(plans *list, plan *added) {
    list->items = (plan **)grown((void *)list->items, list->count, sizeof(void *));
    list->items[list->count++] = added;
}

/* Unless these values have been tried. */
static void enter(tuning *of, plans *entrants, const char **values, int32_t changed) {
    for (int32_t i = 0; i < of->tried.count; i++)
        if (!differences(of, values, of->tried.items[i]->values)[0])
            return;
    plan *added = lasting(1, sizeof *added);
    *added = (plan){.values = values, .changed = changed};
    add_plan(&of->tried, added);
    add_plan(entrants, added);
}

/* ---- The search ---- */

/* The provider of each case. */
static const char *providers_with(const tuning *of, const char *first) {
    const char *names = "";
    for (int32_t i = 0; i < of->cases.count; i++)
        names = formatted("%s %s", names, provider_for(of, first, &of->cases.cases[i]));
    return names;
}

/* Every provider, and every value of each key that then takes part, one key at a time. */
static void enter_each_value(tuning *of, plans *entrants) {
    const char **defaults = of->tried.items[0]->values, *usual = providers_with(of, defaults[0]);
    const char *firsts = of->knobs[0].candidates;
    for (word each; next_word(&firsts, &each);) {
        const char *first = formatted("%.*s", each.length, each.start), *used = providers_with(of, first);
        if (strcmp(used, usual) == 0 && strcmp(first, defaults[0]) != 0)
            continue;
        const char **base = values_with(of, defaults, 0, first);
        enter(of, entrants, base, -1);
        for (int32_t i = 1; i < of->knob_count; i++) {
            const char *candidates = has_word(used, of->knobs[i].provider) ? of->knobs[i].candidates : NULL;
            for (word value; next_word(&candidates, &value);)
                enter(of, entrants, values_with(of, base, i, formatted("%.*s", value.length, value.start)),
                      i);
        }
    }
}

static bool gains(const plan *mine) {
    return !mine->failure && mine->ratio < 1 - NOISE && mine->worst_ratio < 1 + NOISE;
}

/* The defaults, if no other gains. */
static plan *fastest(const tuning *of) {
    plan *best = of->tried.items[0];
    for (int32_t i = 1; i < of->tried.count; i++)
        if (gains(of->tried.items[i]) && of->tried.items[i]->ratio < best->ratio)
            best = of->tried.items[i];
    return best;
}

/* Adds to the fastest plan each change that gained by itself. False once all those have been tried. */
static bool race_combinations(tuning *of) {
    const plan *best = fastest(of);
    plans entrants = {0};
    add_plan(&entrants, of->tried.items[0]);
    for (int32_t i = 1; i < of->tried.count; i++) {
        const plan *other = of->tried.items[i];
        if (other->changed > 0 && gains(other) && strcmp(other->values[0], best->values[0]) == 0)
            enter(of, &entrants, values_with(of, best->values, other->changed, other->values[other->changed]),
                  -1);
    }
    if (entrants.count > 1)
        race(of, entrants);
    return entrants.count > 1;
}

/* The least of many times flatters its plan, so a winner must gain twice. NULL if the defaults fail. */
static const plan *search(tuning *of, table shipped, table configured) {
    plans entrants = {0};
    enter(of, &entrants, values_in(of, shipped), -1);
    plan *defaults = of->tried.items[0];
    check_plan(of, defaults);
    if (defaults->failure)
        return NULL;
    enter_each_value(of, &entrants);
    enter(of, &entrants, values_in(of, configured), -1);
    if (entrants.count == 1)
        return defaults;
    race(of, entrants);
    while (!defaults->failure) {
        if (race_combinations(of))
            continue;
        plan *best = fastest(of);
        if (best == defaults)
            return defaults;
        check_plan(of, best);
        if (!best->failure)
            race(of, (plans){(plan *[]){defaults, best}, 2});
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

static void report_candidates(const tuning *of, outcome *all) {
    for (int32_t i = 1; i < of->tried.count; i++) {
        const plan *mine = of->tried.items[i];
        const char *settings = differences(of, mine->values, of->tried.items[0]->values);
        ADD_ROW(&all->candidates, {"op", kiln_string(of->op)}, {"settings", kiln_string(settings)},
                {"ratio", mine->failure ? kiln_none() : kiln_float(mine->ratio)},
                {"worst_ratio", mine->failure ? kiln_none() : kiln_float(mine->worst_ratio)},
                {"failure", kiln_string(mine->failure)});
        if (!of->given->json && mine->failure)
            printf("  refused %s: %s\n", settings, mine->failure);
        else if (!of->given->json && of->given->verbose)
            printf("  %+6.1f%% %s\n", 100 * (mine->ratio - 1), settings);
    }
}

static void report(const tuning *of, const plan *winner, outcome *all) {
    const plan *defaults = of->tried.items[0];
    const char *settings = winner ? differences(of, winner->values, defaults->values) : NULL;
    ADD_ROW(&all->ops, {"op", kiln_string(of->op)}, {"settings", kiln_string(settings)},
            {"ratio", winner ? kiln_float(winner == defaults ? 1 : winner->ratio) : kiln_none()},
            {"failure", kiln_string(defaults->failure)});
    all->has_failed |= !winner;
    progress_hide();
    if (!of->given->json) {
        if (!winner)
            printf("%s: FAILED with the defaults: %s\n", of->op, defaults->failure);
        else if (winner == defaults)
            printf("%s: nothing beats the defaults\n", of->op);
        else
            printf("%s: %.1f%% less time with %s\n", of->op, 100 * (1 - winner->ratio), settings);
    }
    if (winner)
        report_candidates(of, all);
    fflush(stdout);
}

static void warn_of_overrides(const tuning *of, const plan *winner, const outcome *all) {
    for (int32_t i = 0; i < of->knob_count; i++) {
        const row line = line_for_knob(of, all->configured, &of->knobs[i]);
        const char *origin = string_of(line, "origin"), *value = string_of(line, "value");
        if (line.count && !string_of(line, "tuned")[0] && !rows_where(all->shipped, "origin", origin).count &&
            strcmp(value, winner->values[i]) != 0)
            warn("warning: %s: %s = %s in [%s] overrides the tuned value, %s", origin, string_of(line, "key"),
                 value, of->op, winner->values[i]);
    }
}

/* ---- The command ---- */

static void tune_op(tuning of, selection chosen, outcome *all) {
    of.section = section_for(of.op, of.gpu);
    of.cases.cases = lasting((size_t)chosen.count, sizeof(kiln_case));
    for (int32_t i = 0; i < chosen.count; i++)
        if (strcmp(chosen.cases[i].op, of.op) == 0)
            of.cases.cases[of.cases.count++] = chosen.cases[i];
    if (!find_knobs(&of))
        return;
    if (!of.cases.count) {
        if (is_asked_for(of.given, of.op))
            ADD_ROW(&all->skipped, {"op", kiln_string(of.op)});
        return;
    }
    const plan *winner = search(&of, all->shipped, all->configured);
    withdraw_plans(&of);
    if (winner)
        save_plan(&of, winner);
    report(&of, winner, all);
    if (winner)
        warn_of_overrides(&of, winner, all);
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
    tuning of = {.given = given, .kiln = open_session(given)};
    const selection chosen = select_cases(of.kiln, given, BENCHMARK_CASES);
    of.device = device_to_time(of.kiln, given);
    of.gpu = gpu_of(of.kiln, of.device);
    const path file = tuned_file(of.gpu);
    if (!file.text[0])
        fail("there is no folder for this user's settings; set APPDATA on Windows, or HOME on Linux");
    if (!make_folders(tuned_folder().text, OS_PRIVATE))
        fail("cannot make %s: %s", tuned_folder().text, os_error().text);
    if (!given->json)
        printf("Tuning %s into %s\n", of.gpu ? of.gpu->name : "the CPU", file.text);
    fflush(stdout);

    outcome all = {.shipped = shipped_settings(of.kiln.api), .configured = report_of(of.kiln, "settings")};
    const kiln_op *each;
    for (int32_t i = 0; (each = of.kiln.api->op_at(of.kiln.runtime, i)) != NULL; i++) {
        of.op = of.kiln.api->schema(each)->name;
        tune_op(of, chosen, &all);
    }
    if (given->json) {
        json_open(NULL, '{');
        json_value("device", kiln_string(device_name(of.device)));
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
