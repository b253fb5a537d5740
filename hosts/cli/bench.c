/* `kiln bench` */
#include "output.h"
#include "timing.h"

/* A case to time: as configured, or with one tuning key changed. */
typedef struct trial {
    const kiln_case *subject;
    kiln_setting change;
    const char *changed_op;
    table trace;
    const char *failure;
    bool lacks_memory; /* a failure for this reason is reported as a skip */
    timing measured;
} trial;

typedef struct trials {
    trial *items;
    int32_t count;
} trials;

typedef struct bench {
    const options *given;
    engine kiln;
    kiln_device device;
    const kiln_gpu *gpu;
    trials plain, swept; /* the swept ones are in the order of their cases */
    double copy_limit;
    table results;
    bool has_failed;
} bench;

/* ---- Compiling ---- */

static void prepare_on(const bench *run, engine kiln, trial *mine) {
    const kiln_frame frame = {.trace = table_add, .tracer = &mine->trace};
    text why = TEXT_OF(16384);
    if (prepare_case(kiln, mine->subject, run->device, &frame, &why))
        mine->failure = formatted("%s", why.start);
}

static void prepare_plain(void *user, int32_t index) {
    bench *run = user;
    prepare_on(run, run->kiln, &run->plain.items[index]);
    progress_step();
}

/* A setting holds for a whole runtime, so each candidate is compiled in one of its own. The runtime that is
 * timed then finds the kernels on disk. */
static void prepare_swept(void *user, int32_t index) {
    bench *run = user;
    trial *mine = &run->swept.items[index];
    engine variant;
    if (open_variant(run->given, &mine->change, &variant)) {
        mine->failure = formatted("%s", run->kiln.api->error());
    } else {
        prepare_on(run, variant, mine);
        variant.api->close(variant.runtime);
    }
    progress_step();
}

static void add_candidates(bench *run, const kiln_case *subject, row key) {
    const char *op = string_of(key, "op"), *candidates = string_of(key, "candidates");
    for (word each; next_word(&candidates, &each);) {
        const kiln_setting change = {section_for(op, run->gpu), string_of(key, "key"),
                                     formatted("%.*s", each.length, each.start)};
        run->swept.items = grown(run->swept.items, run->swept.count, sizeof(trial));
        run->swept.items[run->swept.count++] =
            (trial){.subject = subject, .change = change, .changed_op = op};
    }
}

/* The keys of every provider that took part, including those of ops that the case's op calls. */
static void plan_sweep(bench *run) {
    const table keys = report_of(run->kiln, "tuning");
    for (const trial *base = run->plain.items; base < run->plain.items + run->plain.count; base++) {
        for (int32_t i = 0; i < keys.count && !base->failure; i++) {
            const table asked = rows_where(rows_where(base->trace, "op", string_of(keys.rows[i], "op")),
                                           "provider", string_of(keys.rows[i], "provider"));
            bool took_part = false;
            for (int32_t j = 0; j < asked.count; j++)
                took_part |= integer_of(asked.rows[j], "chosen") != 0;
            if (took_part)
                add_candidates(run, base->subject, keys.rows[i]);
        }
    }
}

/* ---- Timing ---- */

/* Withdraws the change, and with it any like setting of the command line, which is therefore given again. */
static void restore(const bench *run, const kiln_setting *change) {
    const engine kiln = run->kiln;
    require_api(kiln.api->configure(kiln.runtime, change->section, change->key, NULL));
    for (const kiln_setting *own = settings_of(run->given, NULL); own->section; own++)
        if (strcmp(own->key, change->key) == 0)
            require_api(kiln.api->configure(kiln.runtime, own->section, own->key, own->value));
}

/* Preparing also lists the kernels that only a smaller GPU would launch. */
static kiln_status trace_one_call(const bench *run, const rotation *turns, trial *mine, text *why) {
    const kiln_frame frame = {.trace = table_add, .tracer = &mine->trace};
    mine->trace = (table){0};
    KILN_TRY(instance_call(&turns->copies[0], &frame, why));
    return relay(run->kiln, run->kiln.api->synchronize(run->kiln.runtime, run->device, NULL), why);
}

static void note_failure(trial *mine, const rotation *turns, const char *why) {
    mine->failure = formatted("%s", why);
    mine->lacks_memory = turns->lacks_memory;
}

static void time_trial(const bench *run, rotation *turns, trial *mine) {
    const engine kiln = run->kiln;
    const kiln_setting *change = &mine->change;
    text why = TEXT_OF(16384);
    if (mine->failure)
        return;
    if (change->key)
        require_api(kiln.api->configure(kiln.runtime, change->section, change->key, change->value));
    turns->lacks_memory = false;
    if (rotation_time(turns, &mine->measured, &why) || trace_one_call(run, turns, mine, &why))
        note_failure(mine, turns, why.start);
    if (change->key)
        restore(run, change);
}

/* ---- The report. Lines appear as they are measured. ---- */

static const char *setting_text(const trial *done) {
    return done->change.key ? formatted("%s.%s=%s", done->changed_op, done->change.key, done->change.value)
                            : NULL;
}

static void print_heading(const bench *run) {
    printf("%s on %s: the copy limit is %.0f GB/s\n", run->gpu ? run->gpu->name : "The reference providers",
           device_name(run->device), run->copy_limit / 1e9);
    printf("%10s %8s %6s %10s %8s %5s %6s  %s\n", "us", "GB/s", "limit", "scratch", "launches", "regs",
           "spill", "case");
}

static void record(bench *run, const trial *done, const trial *base, double traffic) {
    const table kernels = rows_where(done->trace, "kernel", NULL);
    const double microseconds = done->measured.microseconds, rate = traffic / microseconds * 1e6;
    const double flops = done->subject->flops / microseconds * 1e6;
    int64_t registers = 0, spill = 0;
    for (int32_t i = 0; i < kernels.count; i++) {
        if (integer_of(kernels.rows[i], "registers") > registers)
            registers = integer_of(kernels.rows[i], "registers");
        if (integer_of(kernels.rows[i], "spill_bytes") > spill)
            spill = integer_of(kernels.rows[i], "spill_bytes");
    }
#define MEASURED(value) (done->failure ? kiln_none() : (value))
    ADD_ROW(&run->results, {"op", kiln_string(done->subject->op)}, {"name", kiln_string(done->subject->name)},
            {"arguments", kiln_string(done->subject->arguments)},
            {"setting", kiln_string(setting_text(done))},
            {"microseconds", MEASURED(kiln_float(microseconds))}, {"bytes", MEASURED(kiln_float(traffic))},
            {"share", MEASURED(kiln_float(rate / run->copy_limit))},
            {"flops_per_second", MEASURED(flops > 0 ? kiln_float(flops) : kiln_none())},
            {"scratch_bytes", MEASURED(kiln_int(done->measured.scratch_bytes))},
            {"launches", MEASURED(kiln_int(kernels.count))}, {"registers", MEASURED(kiln_int(registers))},
            {"spill_bytes", MEASURED(kiln_int(spill))}, {"failure", kiln_string(done->failure)},
            {"skipped", kiln_bool(done->lacks_memory)});
    run->has_failed |= done->failure && !done->lacks_memory;

    if (!run->given->json) {
        const char *title = done == base ? case_title(done->subject) : formatted("  %s", setting_text(done));
        progress_hide();
        if (done->failure)
            printf("%10s %48s  %s: %s", done->lacks_memory ? "skipped" : "FAILED", "", title, done->failure);
        else
            printf("%10.2f %8.1f %5.1f%% %10s %8d %5d %6d  %s", microseconds, rate / 1e9,
                   100 * rate / run->copy_limit, size_text((double)done->measured.scratch_bytes),
                   (int)kernels.count, (int)registers, (int)spill, title);
        if (!done->failure && done != base)
            printf(" (%+.1f%%)", 100 * (microseconds / base->measured.microseconds - 1));
        else if (!done->failure && flops > 0)
            printf(" (%.1f TFLOP/s)", flops / 1e12);
        printf("\n");
        fflush(stdout);
    }
    progress_step();
}

static void time_all(bench *run) {
    int32_t next = 0;
    progress_start("Timing", run->plain.count + run->swept.count);
    for (trial *base = run->plain.items; base < run->plain.items + run->plain.count; base++) {
        rotation turns = {0};
        text why = TEXT_OF(2048);
        if (!base->failure && rotation_open(&turns, run->kiln, base->subject, run->device, 0, &why))
            note_failure(base, &turns, why.start);
        time_trial(run, &turns, base);
        record(run, base, base, turns.bytes);
        for (; next < run->swept.count && run->swept.items[next].subject == base->subject; next++) {
            if (base->failure) {
                progress_step();
                continue;
            }
            time_trial(run, &turns, &run->swept.items[next]);
            record(run, &run->swept.items[next], base, turns.bytes);
        }
        rotation_close(&turns);
    }
}

int run_bench(const options *given) {
    bench run = {.given = given, .kiln = open_session(given)};
    const selection chosen = select_cases(run.kiln, given, BENCHMARK_CASES);
    run.device = device_to_time(run.kiln, given);
    run.gpu = gpu_of(run.kiln, run.device);
    run.plain = (trials){lasting((size_t)chosen.count, sizeof(trial)), chosen.count};
    for (int32_t i = 0; i < chosen.count; i++)
        run.plain.items[i].subject = &chosen.cases[i];

    progress_start("Compiling", run.plain.count);
    run_jobs(run.plain.count, given->jobs, prepare_plain, &run);
    if (given->sweep)
        plan_sweep(&run);
    progress_start("Compiling candidates", run.swept.count);
    run_jobs(run.swept.count, given->jobs, prepare_swept, &run);

    text why = TEXT_OF(16384);
    require(measure_copy_limit(run.kiln, run.device, &run.copy_limit, &why), why.start);
    if (!given->json)
        print_heading(&run);
    time_all(&run);
    if (given->json) {
        json_open(NULL, '{');
        json_value("device", kiln_string(device_name(run.device)));
        json_value("gpu", kiln_string(run.gpu ? run.gpu->name : NULL));
        json_value("copy_bytes_per_second", kiln_float(run.copy_limit));
        json_table("results", run.results);
        json_close('}');
    }
    return run.has_failed ? EXIT_PROBLEM : 0;
}
