/* Puts the plans of `kiln tune` into effect, and compiles their kernels side by side. */
#include "tune.h"

/* ---- Plans as settings ---- */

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

static void configure_keys(const tuning *tuner, engine kiln, const plan *mine) {
    for (int32_t i = 1; i < tuner->knob_count; i++)
        configure(tuner, kiln, tuner->knobs[i].key, mine->values[i]);
}

const char *provider_for(const tuning *tuner, engine kiln, const char *first, const kiln_case *subject) {
    configure_keys(tuner, kiln, tuner->tried.items[0]);
    configure(tuner, kiln, "provider", "auto");
    const char *found = strcmp(first, "auto") == 0 ? "" : taker(tuner, kiln, first, subject);
    return found[0] ? found : taker(tuner, kiln, NULL, subject);
}

/* The host's `provider` binds, where the tuned file's only comes first, so one that declines is left out. */
void apply_plan(const tuning *tuner, engine kiln, const plan *mine, const kiln_case *subject) {
    const char *first = mine->values[0];
    configure_keys(tuner, kiln, mine);
    configure(tuner, kiln, "provider",
              strcmp(first, "auto") != 0 && taker(tuner, kiln, first, subject)[0] ? first : "auto");
}

void withdraw_plans(const tuning *tuner, engine kiln) {
    for (int32_t i = 0; i < tuner->knob_count; i++)
        configure(tuner, kiln, tuner->knobs[i].key, NULL);
}

/* ---- A runtime for each thread ---- */

typedef struct runtime_pool {
    const options *given;
    void (*job)(void *user, engine kiln, int32_t index);
    void *user;
    os_mutex mutex;
    engine *idle;
    int32_t idle_count;
} runtime_pool;

static void run_in_runtime(void *user, int32_t index) {
    runtime_pool *pool = user;
    os_lock(&pool->mutex);
    engine kiln = pool->idle_count ? pool->idle[--pool->idle_count] : (engine){0};
    os_unlock(&pool->mutex);
    if (!kiln.runtime)
        require_api(open_variant(pool->given, NULL, &kiln));
    pool->job(pool->user, kiln, index);
    os_lock(&pool->mutex);
    pool->idle[pool->idle_count++] = kiln;
    os_unlock(&pool->mutex);
}

void run_jobs_in_runtimes(const options *given, int32_t count,
                          void (*job)(void *user, engine kiln, int32_t index), void *user) {
    runtime_pool pool = {given, job, user, .idle = lasting((size_t)given->jobs, sizeof(engine))};
    run_jobs(count, given->jobs, run_in_runtime, &pool);
    for (int32_t i = 0; i < pool.idle_count; i++)
        pool.idle[i].api->close(pool.idle[i].runtime);
}

/* ---- Compiling and checking ---- */

/* A plan on a case: a benchmark case is compiled, and a small one also run and checked. */
typedef struct task {
    const tuning *tuner;
    plan *mine;
    kiln_case subject;
    const char *failure;
} task;

typedef struct tasks {
    task *items;
    int32_t count;
    os_mutex turn;
} tasks;

/* The kernels stay on disk. A failure to compile shows again in the race. */
static void run_task(void *user, engine kiln, int32_t index) {
    tasks *work = user;
    task *own = &work->items[index];
    apply_plan(own->tuner, kiln, own->mine, &own->subject);
    if (own->subject.flags & KILN_BENCHMARK) {
        prepare_case(kiln, &own->subject, own->tuner->device, NULL, &TEXT_OF(8));
    } else {
        const verdict found = check_case(kiln, &own->subject, own->tuner->device, &work->turn);
        own->failure = found.result == CASE_FAILED ? formatted("%s", found.why) : NULL;
    }
    withdraw_plans(own->tuner, kiln);
    progress_step();
}

static void add_task(tasks *work, const tuning *tuner, plan *mine, kiln_case subject) {
    work->items = grown(work->items, work->count, sizeof(task));
    work->items[work->count++] = (task){tuner, mine, subject, NULL};
}

/* Adds the tasks for case `index` of an op. False if it has no such case. */
static bool add_tasks(tasks *work, const tuning *tuner, int32_t index) {
    const kiln_case *each;
    if (index < tuner->cases.count) {
        for (int32_t i = 0; i < tuner->entrants.count && tuner->gpu; i++)
            if (!tuner->entrants.items[i]->is_checked)
                add_task(work, tuner, tuner->entrants.items[i], tuner->cases.cases[index]);
        return true;
    }
    index -= tuner->cases.count;
    for (int32_t i = 0; tuner->finalist && (each = tuner->kiln.api->case_at(tuner->kiln.runtime, i)) != NULL;
         i++) {
        if (strcmp(each->op, tuner->op) == 0 && !(each->flags & KILN_BENCHMARK) && index-- == 0) {
            add_task(work, tuner, tuner->finalist, *each);
            return true;
        }
    }
    return false;
}

/* An op's cases often share a kernel, which two runtimes would both compile. So they lie far apart. */
void prepare_races(tunings all) {
    tasks work = {0};
    bool has_more = true;
    for (int32_t index = 0; has_more; index++) {
        has_more = false;
        for (int32_t i = 0; i < all.count; i++)
            has_more |= add_tasks(&work, &all.items[i], index);
    }
    if (!work.count)
        return;
    progress_start("Compiling", work.count);
    run_jobs_in_runtimes(all.items[0].given, work.count, run_task, &work);
    for (const task *done = work.items; done < work.items + work.count; done++)
        if (done->failure)
            reject(done->mine, &done->subject, done->failure);
}
