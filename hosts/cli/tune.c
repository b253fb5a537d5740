/* `kiln tune` */
#include "tune.h"

#include "comparison.h"
#include "tuned.h"

/* ---- The report ---- */

typedef struct outcome {
    table shipped, configured; /* the settings that come with Kiln, and those in effect at the start */
    table ops, candidates, skipped;
    double compile_seconds;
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

static void report_skipped(const tuning *tuner, outcome *all) {
    progress_hide();
    for (int32_t i = 0; i < tuner->skipped.count; i++) {
        const row each = tuner->skipped.rows[i];
        table_add(&all->skipped, each.fields, each.count);
        if (!tuner->given->json)
            printf("%s: skipped, as %s\n", string_of(each, "case"), string_of(each, "reason"));
    }
}

static void report(const tuning *tuner, const plan *winner, outcome *all) {
    const plan *defaults = tuner->tried.items[0];
    const char *settings = winner ? differences(tuner, winner->values, defaults->values) : NULL;
    ADD_ROW(&all->ops, {"op", kiln_string(tuner->op)}, {"settings", kiln_string(settings)},
            {"ratio", winner ? kiln_float(winner == defaults ? 1 : winner->ratio) : kiln_none()},
            {"failure", kiln_string(defaults->failure)}, {"seconds", kiln_float(tuner->race_seconds)});
    all->has_failed |= !winner;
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

static const char NO_CASE[] = "it has no benchmark case; --case takes one of your own";

static void add_op(tunings *ops, tuning tuner, selection chosen, outcome *all) {
    tuner.section = section_for(tuner.op, tuner.gpu);
    tuner.cases.cases = lasting((size_t)chosen.count, sizeof(kiln_case));
    for (int32_t i = 0; i < chosen.count; i++)
        if (strcmp(chosen.cases[i].op, tuner.op) == 0)
            tuner.cases.cases[tuner.cases.count++] = chosen.cases[i];
    if (!find_knobs(&tuner))
        return;
    if (tuner.cases.count) {
        enter_defaults(&tuner, all->shipped);
        ops->items = grown(ops->items, ops->count, sizeof tuner);
        ops->items[ops->count++] = tuner;
    } else if (is_asked_for(tuner.given, tuner.op)) {
        ADD_ROW(&all->skipped, {"op", kiln_string(tuner.op)}, {"case", kiln_none()},
                {"reason", kiln_string(NO_CASE)});
        if (!tuner.given->json)
            printf("%s: not tuned, as %s\n", tuner.op, NO_CASE);
    }
}

static void settle(const tuning *tuner, outcome *all) {
    report_skipped(tuner, all);
    if (tuner->winner)
        save_plan(tuner, tuner->winner);
    if (tuner->cases.count)
        report(tuner, tuner->winner, all);
    if (tuner->winner)
        warn_of_overrides(tuner, tuner->winner, all);
}

/* False if every op was settled already. */
static bool run_round(tunings ops, outcome *all) {
    bool has_raced = false;
    const double started = os_seconds();
    prepare_races(ops);
    all->compile_seconds += os_seconds() - started;
    for (tuning *tuner = ops.items; tuner < ops.items + ops.count; tuner++) {
        if (!tuner->entrants.count)
            continue;
        has_raced = true;
        if (tuner->entrants.count > 1)
            race(tuner);
        enter_next_race(tuner);
        if (!tuner->entrants.count)
            settle(tuner, all);
    }
    return has_raced;
}

typedef struct entry_list {
    tunings ops;
    table configured;
} entry_list;

static void enter_op(void *user, engine kiln, int32_t index) {
    const entry_list *list = user;
    enter_candidates(&list->ops.items[index], kiln, list->configured);
}

/* The defaults compile first: choosing the candidates needs their kernels, and many candidates share them. */
static void search(const options *given, tunings ops, outcome *all) {
    const double started = os_seconds();
    prepare_races(ops);
    run_jobs_in_runtimes(given, ops.count, enter_op, &(entry_list){ops, all->configured});
    all->compile_seconds = os_seconds() - started;
    while (run_round(ops, all))
        continue;
}

static table shipped_settings(const kiln_api *api) {
    const kiln_options wanted = {.size = sizeof wanted, .flags = KILN_ISOLATED};
    engine bare = {.api = api};
    require_api(api->open(&wanted, &bare.runtime));
    const table settings = report_of(bare, "settings");
    api->close(bare.runtime);
    return settings;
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
    tunings ops = {0};
    const kiln_op *each;
    for (int32_t i = 0; (each = tuner.kiln.api->op_at(tuner.kiln.runtime, i)) != NULL; i++) {
        tuner.op = tuner.kiln.api->schema(each)->name;
        add_op(&ops, tuner, chosen, &all);
    }
    if (tuner.gpu)
        add_comparison_op(tuner.kiln);
    search(given, ops, &all);
    if (given->json) {
        json_open(NULL, '{');
        json_value("device", kiln_string(device_name(tuner.device)));
        json_value("file", kiln_string(file.text));
        json_value("compile_seconds", kiln_float(all.compile_seconds));
        json_table("ops", all.ops);
        json_table("candidates", all.candidates);
        json_table("skipped", all.skipped);
        json_close('}');
    } else if (!all.ops.count && !all.skipped.count) {
        printf("These ops have one provider here, and no tuning keys\n");
    }
    return all.has_failed ? EXIT_PROBLEM : 0;
}
