/* `kiln compile` */
#include "output.h"

/* One case for one architecture. */
typedef struct task {
    const kiln_case *subject;
    int32_t architecture;
    table trace;
    kiln_status status;
    const char *why;
} task;

typedef struct compilation {
    engine kiln;
    kiln_device device;
    bool is_for_this_gpu; /* and so with what `kiln tune` chose for it */
    task *tasks;
    int32_t count;
} compilation;

typedef struct architectures {
    int32_t *items;
    int32_t count;
} architectures;

static void add_architecture(architectures *list, int32_t architecture) {
    for (int32_t i = 0; i < list->count; i++)
        if (list->items[i] == architecture)
            return;
    list->items = grown(list->items, list->count, sizeof architecture);
    list->items[list->count++] = architecture;
}

static row own_setting(engine kiln, const char *key) {
    return rows_where(rows_where(report_of(kiln, "settings"), "section", "kiln"), "key", key).rows[0];
}

/* The core would compile for [kiln] target, whatever the frame says. */
static void require_unforced(engine kiln, int64_t architecture) {
    const row forced = own_setting(kiln, "target");
    const char *value = string_of(forced, "value"), *number = strchr(value, '_');
    if (number && strcmp(number + 1, formatted("%d", (int)architecture)) != 0)
        fail("--arch names sm_%d, but %s", (int)architecture,
             in_callers_words(formatted("%s: target = %s. Add --set kiln.target=auto",
                                        string_of(forced, "origin"), value)));
}

static architectures architectures_of(engine kiln, strings names) {
    architectures list = {0};
    for (int32_t i = 0; i < names.count; i++) {
        const char *cursor = names.items[i];
        do {
            int64_t number;
            if (!take(&cursor, "sm_") || !take_integer(&cursor, &number) || number < 50 || number > 999 ||
                (*cursor && *cursor != ','))
                fail_usage("expected an architecture such as sm_120, not \"%s\"%s", names.items[i],
                           *cursor == 'a' || *cursor == 'f'
                               ? ". Name the GPU without the letter; a kernel asks for that with its own "
                                 "option, as in nvrtc = -arch=sm_90a"
                               : "");
            require_unforced(kiln, number);
            add_architecture(&list, (int32_t)number);
        } while (take(&cursor, ","));
    }
    if (!list.count)
        add_architecture(&list, architecture_in_use(kiln));
    return list;
}

static void compile_one(void *user, int32_t index) {
    const compilation *all = user;
    task *mine = &all->tasks[index];
    const kiln_frame frame = {.architecture = all->is_for_this_gpu ? 0 : mine->architecture,
                              .trace = table_add,
                              .tracer = &mine->trace};
    text why = TEXT_OF(16384);
    if (has_provider(all->kiln, mine->subject->op, KILN_CUDA))
        mine->status = prepare_case(all->kiln, mine->subject, all->device, &frame, &why);
    mine->why = formatted("%s", why.start);
    progress_step();
}

/* ---- The report ---- */

typedef struct variant {
    row kernel;
    const task *first; /* that needed it */
    bool is_new, is_in_benchmark;
} variant;

typedef struct variants {
    variant *items;
    int32_t count;
} variants;

static bool same(row first, row second, const char *name) {
    return strcmp(string_of(first, name), string_of(second, name)) == 0;
}

static bool same_kernel(const variant *first, const variant *second) {
    return first->first->architecture == second->first->architecture &&
           same(first->kernel, second->kernel, "kernel");
}

/* Two plugins may give their kernels one name, and neither must hide the other's spills. */
static bool same_code(row first, row second) {
    return same(first, second, "constants") &&
           integer_of(first, "registers") == integer_of(second, "registers") &&
           integer_of(first, "spill_bytes") == integer_of(second, "spill_bytes");
}

/* A variant is reported under a benchmark case if any uses it, since a spill matters there. */
static void add_variant(variants *found, const task *user, row kernel) {
    const variant added = {kernel, user, strcmp(string_of(kernel, "origin"), "compiled") == 0,
                           user->subject->flags & KILN_BENCHMARK};
    for (variant *each = found->items; each && each < found->items + found->count; each++) {
        if (same_kernel(each, &added) && same_code(each->kernel, kernel)) {
            const bool is_new = each->is_new || added.is_new;
            if (added.is_in_benchmark && !each->is_in_benchmark)
                *each = added;
            each->is_new = is_new;
            return;
        }
    }
    found->items = grown(found->items, found->count, sizeof added);
    found->items[found->count++] = added;
}

static kiln_value architecture_of(const task *done) {
    return kiln_string(formatted("sm_%d", (int)done->architecture));
}

static void add_row(table *rows, const variant *each) {
    const row kernel = each->kernel;
    ADD_ROW(rows, {"architecture", architecture_of(each->first)}, {"target", field_of(kernel, "target")},
            {"kernel", field_of(kernel, "kernel")}, {"constants", field_of(kernel, "constants")},
            {"registers", field_of(kernel, "registers")}, {"spill_bytes", field_of(kernel, "spill_bytes")},
            {"local_bytes", field_of(kernel, "local_bytes")}, {"early", field_of(kernel, "early")},
            {"compiled", kiln_bool(each->is_new)}, {"benchmark", kiln_bool(each->is_in_benchmark)},
            {"case", kiln_string(case_title(each->first->subject))});
}

/* A row for each kernel and architecture, with the worst of its variants. */
static table summarise(variants found) {
    table rows = {0};
    bool *is_counted = lasting((size_t)found.count, sizeof(bool));
    for (int32_t i = 0; i < found.count; i++) {
        static const char *const measures[] = {"registers", "spill_bytes", "local_bytes"};
        int64_t count = 0, worst[COUNT_OF(measures)] = {0};
        for (int32_t j = i; j < found.count && (count || !is_counted[i]); j++) {
            if (!same_kernel(&found.items[i], &found.items[j]))
                continue;
            is_counted[j] = true;
            count++;
            for (int32_t k = 0; k < COUNT_OF(measures); k++)
                if (integer_of(found.items[j].kernel, measures[k]) > worst[k])
                    worst[k] = integer_of(found.items[j].kernel, measures[k]);
        }
        if (count)
            ADD_ROW(&rows, {"kernel", field_of(found.items[i].kernel, "kernel")},
                    {"target", field_of(found.items[i].kernel, "target")}, {"variants", kiln_int(count)},
                    {measures[0], kiln_int(worst[0])}, {measures[1], kiln_int(worst[1])},
                    {measures[2], kiln_int(worst[2])});
    }
    return rows;
}

/* Hundreds of cases can fail for one cause, such as a missing compiler, so the first stands for all. */
static void print_failures(table failures, bool shows_all) {
    for (int32_t i = 0; i < failures.count && (i == 0 || shows_all); i++)
        fprintf(stderr, "kiln: %s for %s%s: %s\n", string_of(failures.rows[i], "case"),
                string_of(failures.rows[i], "architecture"),
                failures.count > 1 && !shows_all
                    ? formatted(" (and %d more, which --verbose shows)", (int)failures.count - 1)
                    : "",
                string_of(failures.rows[i], "reason"));
}

static void require_no_spill(table kernels, table spills) {
    if (spills.count)
        fail("benchmark cases spill registers, in %d of the kernels", (int)spills.count);
    for (int32_t i = 0; i < kernels.count; i++)
        if (starts_with(string_of(kernels.rows[i], "target"), "compute_"))
            fail("spills cannot be checked for %s, since the target is PTX",
                 string_of(kernels.rows[i], "architecture"));
}

/* To a program, a kernel that is not kept is only slower. Here it is the job left undone. */
static void check_kept(engine kiln, variants found, table *failures) {
    const char *folder = string_of(own_setting(kiln, "cache"), "value");
    const char *limit = string_of(own_setting(kiln, "cache_size"), "value");
    for (int32_t i = 0; strcmp(folder, "none") != 0 && i < found.count; i++) {
        const char *file = string_of(found.items[i].kernel, "file");
        if (file[0] && file_exists(file))
            continue;
        ADD_ROW(failures, {"architecture", architecture_of(found.items[i].first)},
                {"case", kiln_string(case_title(found.items[i].first->subject))},
                {"reason",
                 kiln_string(formatted(
                     "%s is not kept, since %s", string_of(found.items[i].kernel, "kernel"),
                     file[0] ? formatted("the cache has too little room: cache_size = %s megabytes", limit)
                             : formatted("the cache %s cannot be written", folder)))});
    }
}

static int report(const compilation *all, const options *given) {
    variants found = {0};
    table kernels = {0}, spills = {0}, failures = {0};
    for (const task *done = all->tasks; done < all->tasks + all->count; done++) {
        const table launched = rows_where(done->trace, "kernel", NULL);
        for (int32_t i = 0; i < launched.count; i++)
            add_variant(&found, done, launched.rows[i]);
        if (done->status)
            ADD_ROW(&failures, {"architecture", architecture_of(done)},
                    {"case", kiln_string(case_title(done->subject))}, {"reason", kiln_string(done->why)});
    }
    check_kept(all->kiln, found, &failures);
    int compiled = 0;
    for (int32_t i = 0; i < found.count; i++) {
        add_row(&kernels, &found.items[i]);
        compiled += found.items[i].is_new;
        if (found.items[i].is_in_benchmark && integer_of(found.items[i].kernel, "spill_bytes"))
            add_row(&spills, &found.items[i]);
    }

    if (given->json) {
        json_open(NULL, '{');
        json_table("kernels", kernels);
        json_table("spills", spills);
        json_table("failures", failures);
        json_close('}');
    } else if (kernels.count || !failures.count) {
        print_table(given->verbose ? kernels : summarise(found),
                    "kernel target variants registers spill_bytes local_bytes constants case");
        if (spills.count) {
            printf("Spills in benchmark cases\n");
            print_table(spills, "kernel target registers spill_bytes constants case");
        }
        printf("%d compiled, %d already in the cache\n", compiled, (int)kernels.count - compiled);
    }
    fflush(stdout);
    print_failures(failures, given->verbose);
    if (given->fail_on_spill)
        require_no_spill(kernels, spills);
    return failures.count ? EXIT_PROBLEM : 0;
}

int run_compile(const options *given) {
    compilation all = {.kiln = open_session(given)};
    const architectures targets = architectures_of(all.kiln, given->architectures);
    const selection chosen =
        select_cases(all.kiln, given, BENCHMARK_CASES | (given->benchmarks ? 0 : SMALL_CASES));
    all.is_for_this_gpu = !given->architectures.count;
    all.device = all.is_for_this_gpu ? default_device(all.kiln) : (kiln_device){KILN_CUDA, 0};
    all.count = chosen.count * targets.count;
    all.tasks = lasting((size_t)all.count, sizeof(task));
    for (int32_t i = 0; i < all.count; i++)
        all.tasks[i] = (task){.subject = &chosen.cases[i / targets.count],
                              .architecture = targets.items[i % targets.count]};
    progress_start("Compiling", all.count);
    run_jobs(all.count, given->jobs, compile_one, &all);
    return report(&all, given);
}
