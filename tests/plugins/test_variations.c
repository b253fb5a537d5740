/* Seeded variations on the small cases of every op, with other lengths, dtypes and strides. A variation is
 * refused with a reason, or it touches only its outputs, and gives the same values whatever its layouts. Each
 * GPU provider takes what the CPU provider takes, and agrees with it. */
#include "harness.h"
#include "rng.h"

#include <kiln/elements.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { MAX_REPEATS = 8, MAX_CASES = 256, MAX_PROVIDERS = 4, TEXT_BYTES = 16384 };
/* The length is within every op's limits. */
enum { MAX_EMPTIED = 8, HUGE_LENGTH = 90000000 };

static const int64_t lengths[] = {0, 1, 2, 3, 5, 8, 17, 33, 16, 64, 130, 264, 1031};

/* How many variations each op gets, how many of the lengths they use, and the most elements in a tensor. */
typedef struct scope {
    int32_t variations, lengths;
    int64_t elements;
} scope;

/* On a GPU nearly every variation compiles a kernel, and it takes longer axes to fill several blocks. */
static const scope on_cpu = {24, 8, 2048}, on_gpu = {12, COUNT_OF(lengths), 65536},
                   emulated = {3, COUNT_OF(lengths), 8192};

/* Of a case's distinct lengths, one becomes HUGE_LENGTH and some become 0. */
typedef struct emptying {
    int64_t lengths[MAX_EMPTIED];
    int32_t count, huge;
    uint32_t zeros; /* a bit for each */
} emptying;

typedef struct variation {
    const kiln_case *subject;
    const scope *within;
    uint64_t seed;
    const struct emptying *empty; /* if set, it alone changes lengths */
} variation;

/* A length or a dtype changes in the same way wherever it stands, which keeps most calls valid. */
static int64_t other_length(variation varied, int64_t length) {
    uint64_t rng = varied.seed * 7919 + (uint64_t)length;
    for (int32_t i = 0; varied.empty && i < varied.empty->count; i++)
        if (length == varied.empty->lengths[i] && (i == varied.empty->huge || varied.empty->zeros >> i & 1))
            return i == varied.empty->huge ? HUGE_LENGTH : 0;
    if (varied.empty)
        return length;
    rng_below(&rng, 1);
    return length > 1 && (length > 64 || !rng_below(&rng, 3))
               ? lengths[rng_below(&rng, varied.within->lengths)]
               : length;
}

static kiln_dtype other_dtype(uint64_t seed, kiln_dtype dtype) {
    static const kiln_dtype floats[] = {KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    uint64_t rng = seed * 7919 + dtype;
    rng_below(&rng, 1);
    return is_floating(dtype) && !rng_below(&rng, 3) ? floats[rng_below(&rng, COUNT_OF(floats))] : dtype;
}

/* The axes in any order, with gaps, and some of them reversed. */
static void add_strides(text *to, uint64_t *rng, const int64_t *shape, int32_t ndim) {
    int64_t strides[KILN_MAX_DIMS] = {0}, step = 1 + !rng_below(rng, 4);
    for (int32_t placed = 0; placed < ndim; placed++) {
        int32_t axis = rng_below(rng, ndim);
        while (strides[axis])
            axis = (axis + 1) % ndim;
        strides[axis] = rng_below(rng, 4) ? step : -step;
        step = step * (shape[axis] ? shape[axis] : 1) + rng_below(rng, 2);
    }
    for (int32_t axis = 0; axis < ndim; axis++)
        text_add(to, "%s%" PRId64 "%s", axis ? "," : ":strides(", strides[axis], axis + 1 < ndim ? "" : ")");
    text_add(to, ":offset(%d)", rng_below(rng, 4));
}

/* A longer vector would repeat the values listed for it, and bounds must rise and indices differ. */
static bool repeats_indices(kiln_dtype dtype, int32_t ndim, const char *modifiers) {
    return !is_floating(dtype) && ndim == 1 && starts_with(modifiers, ":values(");
}

/* Rewrites a case's tensors. They are row-major unless there are rng. False if one is too large to be quick,
 * or would hold indices for which the op promises nothing. */
static bool vary(text *to, variation varied, uint64_t *rng) {
    const char *at = varied.subject->arguments;
    while (*at) {
        const size_t name = strcspn(at, "[ ");
        const kiln_dtype dtype = at[name] == '[' ? kiln_dtype_named(at, name) : 0;
        int64_t shape[KILN_MAX_DIMS], repeats;
        double elements = 1;
        int32_t ndim;
        if (take(&at, ":strides(") || take(&at, ":order(") || take(&at, ":offset(")) {
            at += strcspn(at, ")") + 1;
        } else if (take(&at, "*")) {
            REQUIRE(take_integer(&at, &repeats));
            text_add(to, "*%" PRId64, repeats > MAX_REPEATS ? 2 : repeats);
        } else if (dtype) {
            at += name;
            REQUIRE(take_integers(&at, "[]", shape, KILN_MAX_DIMS, &ndim));
            text_add(to, "%s[", kiln_dtype_name(other_dtype(varied.seed, dtype)));
            for (int32_t axis = 0; axis < ndim; axis++) {
                const int64_t length = other_length(varied, shape[axis]);
                if (length > shape[axis] && repeats_indices(dtype, ndim, at))
                    return false;
                shape[axis] = length;
                elements *= (double)length;
                text_add(to, "%s%" PRId64, axis ? "," : "", shape[axis]);
            }
            text_add(to, "]");
            if (elements > (double)varied.within->elements)
                return false;
            if (rng && rng_below(rng, 2))
                add_strides(to, rng, shape, ndim);
        } else {
            text_add(to, "%c", *at++);
        }
    }
    return !to->cut;
}

typedef struct attempt {
    char arguments[TEXT_BYTES];
    sample call;
    instance result; /* from the CPU */
} attempt;

static void close_attempt(void *user) {
    attempt *made = user;
    instance_close(&made->result);
    sample_close(&made->call);
}

/* False if the call is too large, or is refused. */
static bool try_variation(attempt *made, variation varied, uint64_t *rng) {
    const char *op = varied.subject->op;
    text arguments = {made->arguments, TEXT_BYTES, 0, false}, why = TEXT_OF(1024);
    if (!vary(&arguments, varied, rng))
        return false;
    kiln_status status = sample_parse(&made->call, shared_engine(), op, made->arguments, &why);
    if (status == KILN_OK)
        status = sample_run(&made->call, CPU_DEVICE, NULL, &made->result, &why);
    if (status == KILN_OK)
        status = check_footprint(&made->result, &why);
    if (status != KILN_OK && (status == KILN_FAILED || !why.length))
        FAIL_TEST("%s %s: %s", op, made->arguments, why.start);
    return status == KILN_OK;
}

/* ---- Layouts ---- */

static bool have_same_values(const kiln_tensor *one, const kiln_tensor *other) {
    for (int64_t i = 0; i < kiln_elements(one); i++) {
        const double first = kiln_get(one, kiln_offset(one, i)),
                     second = kiln_get(other, kiln_offset(other, i));
        if (first != second && !(isnan(first) && isnan(second)))
            return false;
    }
    return true;
}

static bool compare_layouts(variation varied, void *user) {
    attempt plain = {0}, strided = {0};
    uint64_t rng = varied.seed;
    const bool have_run = try_variation(&plain, varied, NULL) && try_variation(&strided, varied, &rng);
    (void)user;
    for (int32_t i = 0; have_run && i < plain.result.tensor_count; i++)
        if (!have_same_values(&plain.result.tensors[i], &strided.result.tensors[i]))
            FAIL_TEST("%s %s: tensor %d depends on the layouts", varied.subject->op, strided.arguments, i);
    close_attempt(&plain);
    close_attempt(&strided);
    return have_run;
}

/* ---- Empty tensors with a huge axis ---- */

/* The distinct numbers above 1 in a case's shapes. */
static int32_t lengths_in(const char *arguments, int64_t *found) {
    int32_t count = 0, ndim;
    int64_t shape[KILN_MAX_DIMS];
    while ((arguments = strchr(arguments, '[')) != NULL) {
        REQUIRE(take_integers(&arguments, "[]", shape, KILN_MAX_DIMS, &ndim));
        for (int32_t axis = 0; axis < ndim && count < MAX_EMPTIED; axis++) {
            int32_t known = 0;
            for (found[count] = shape[axis]; found[known] != shape[axis];)
                known++;
            count += known == count && shape[axis] > 1;
        }
    }
    return count;
}

static bool run_if_small(variation varied) {
    attempt made = {0};
    text arguments = {made.arguments, TEXT_BYTES, 0, false}, why = TEXT_OF(1024);
    kiln_status status = vary(&arguments, varied, NULL) ? KILN_OK : KILN_INVALID;
    if (status == KILN_OK)
        status = sample_parse(&made.call, shared_engine(), varied.subject->op, made.arguments, &why);
    if (status == KILN_OK && sample_traffic(&made.call) > 1e5)
        status = KILN_INVALID;
    if (status == KILN_OK)
        status = sample_run(&made.call, CPU_DEVICE, NULL, &made.result, &why);
    if (status == KILN_OK)
        status = check_footprint(&made.result, &why);
    if (status == KILN_FAILED)
        FAIL_TEST("%s %s: %s", varied.subject->op, made.arguments, why.start);
    close_attempt(&made);
    return status == KILN_OK;
}

/* A provider that walks the huge axis, or makes room for it, would take many minutes over these. */
static void empty_tensors_cost_nothing(void) {
    const kiln_case *each;
    int32_t run_count = 0;
    for (int32_t index = 0; (each = api->case_at(shared_engine().runtime, index)) != NULL; index++) {
        emptying empty = {0};
        /* A loop's indices are not checked. */
        if (!(each->flags & KILN_BENCHMARK) && !starts_with(each->op, "grid."))
            empty.count = lengths_in(each->arguments, empty.lengths);
        for (; empty.huge < empty.count; empty.huge++)
            for (empty.zeros = 1; empty.zeros < 1u << empty.count; empty.zeros++)
                run_count +=
                    !(empty.zeros >> empty.huge & 1) && run_if_small((variation){each, &on_cpu, 1, &empty});
    }
    CHECK(run_count > 500);
}

/* ---- Providers ---- */

/* A variation that the CPU took, and what the GPU providers make of it. */
typedef struct comparison {
    attempt expected;
    double tolerance;
    const char *providers[MAX_PROVIDERS];
    int32_t provider_count;
    char why[1024]; /* empty if all agree */
} comparison;

typedef struct comparisons {
    comparison **each;
    int32_t count;
    os_mutex turn;
} comparisons;

/* Whether a result that was rounded to 16 bits goes into another. */
static bool carries_rounding(const char *op, const char *arguments) {
    if (strcmp(op, "delta_rule.forward") == 0 || strcmp(op, "delta_rule.backward") == 0)
        return true;
    if (starts_with(op, "dense."))
        return strstr(arguments, "f16[") != NULL;
    return (strstr(arguments, "params={f16") || strstr(arguments, "params={bf16")) &&
           (strstr(arguments, "copies=") || strcmp(op, "multi_tensor.lamb") == 0);
}

/* A case's tolerance is meant for its own dtypes. A call in narrower ones gets that of the dense cases in
 * those.
 */
static double tolerance_for(const kiln_case *subject, const char *arguments) {
    if (carries_rounding(subject->op, arguments))
        return fmax(subject->tolerance, strstr(arguments, "bf16[") ? 3e-2 : 4e-3);
    const bool was_for_f64 = subject->tolerance > 0 && subject->tolerance < FLT_EPSILON;
    return was_for_f64 && (strstr(arguments, "f16[") || strstr(arguments, "f32[")) ? 2e-5
                                                                                   : subject->tolerance;
}

static void note_provider(void *user, const kiln_field *fields, int32_t count) {
    comparison *current = user;
    if (strcmp(kiln_field_named(fields, count, "op").as.string, current->expected.call.schema->name) != 0 ||
        strcmp(kiln_field_named(fields, count, "device").as.string, "cuda") != 0)
        return;
    const char *name = kiln_field_named(fields, count, "name").as.string;
    if (current->provider_count < MAX_PROVIDERS)
        current->providers[current->provider_count] =
            memcpy(test_memory(strlen(name) + 1), name, strlen(name));
    current->provider_count++;
}

/* One in three stays row-major, as the fastest kernels need. */
static bool add_comparison(variation varied, void *user) {
    comparisons *all = user;
    comparison *next = all->each[all->count];
    uint64_t rng = varied.seed;
    if (!next) {
        next = all->each[all->count] = test_memory(sizeof *next);
        test_defer(close_attempt, &next->expected);
    }
    if (!try_variation(&next->expected, varied, rng_below(&rng, 3) ? &rng : NULL)) {
        close_attempt(&next->expected);
        return false;
    }
    next->tolerance = tolerance_for(varied.subject, next->expected.arguments);
    REQUIRE_OK(api->report(shared_engine().runtime, "providers", note_provider, next));
    REQUIRE(next->provider_count >= 1 && next->provider_count <= MAX_PROVIDERS);
    all->count++;
    return true;
}

/* Threads compile at once, but use the GPU in turn, so that a fault shows first in the call that caused it.
 */
static kiln_status compare_provider(comparison *current, const char *provider, os_mutex *turn, text *why) {
    const kiln_frame frame = {.provider = provider};
    instance result;
    double error;
    KILN_TRY(sample_prepare(&current->expected.call, test_device, &frame, why));
    os_lock(turn);
    kiln_status status = sample_run(&current->expected.call, test_device, &frame, &result, why);
    os_unlock(turn);
    if (status == KILN_OK)
        status = check_footprint(&result, why);
    if (status == KILN_OK)
        status = check_close(&result, &current->expected.result, current->tolerance, &error, why);
    instance_close(&result);
    return status;
}

static void compare_providers(void *user, int32_t index) {
    comparisons *all = user;
    comparison *current = all->each[index];
    text why = {current->why, sizeof current->why, 0, false};
    for (int32_t i = 0; i < current->provider_count; i++)
        if (compare_provider(current, current->providers[i], &all->turn, &why) != KILN_OK)
            text_add(&why, " (%s). ", current->providers[i]);
}

/* ---- Tests ---- */

/* For ops whose own cases hold lengths that follow from others. */
static const kiln_case more_cases[] = {
    KILN_CASE("dense.mlp_backward", "",
              "x=f32[6,7] weights={f32[4,7]} activation=1 out=f32[6,4] dout=f32[6,4] hidden=f32[0] dx=auto "
              "dweights=auto",
              2e-5),
    KILN_CASE("multi_tensor.lamb_update", "",
              "grads={f16[6,7]} params={f32[6,7]} exp_avg={f32[6,7]} exp_avg_sq={f32[6,7]:uniform(0.01,1)} "
              "weight_decays=f32[1] step=4",
              2e-6)};

/* By name, so that a new op leaves the variations of the others alone. */
static uint64_t seed_of(const char *name) {
    uint64_t seed = 0;
    for (; *name; name++)
        seed = seed * 131 + (unsigned char)*name;
    return seed;
}

/* `try_one` says whether it took a variation. The grid's ops take host functions and tables that no case can
 * vary. They have random tests of their own. Those that handle source take no tensors. */
static void vary_every_op(const scope *within, bool (*try_one)(variation varied, void *user), void *user) {
    kiln_runtime *runtime = shared_engine().runtime;
    const kiln_op *op;
    for (int32_t n = 0; (op = api->op_at(runtime, n)) != NULL; n++) {
        const char *name = api->schema(op)->name;
        const kiln_case *cases[MAX_CASES], *each;
        int32_t count = 0, taken = 0;
        for (int32_t i = 0; count < MAX_CASES && (each = api->case_at(runtime, i)) != NULL; i++)
            if (!(each->flags & KILN_BENCHMARK) && strcmp(each->op, name) == 0)
                cases[count++] = each;
        for (int32_t i = 0; count < MAX_CASES && i < COUNT_OF(more_cases); i++)
            if (strcmp(more_cases[i].op, name) == 0)
                cases[count++] = &more_cases[i];
        if (starts_with(name, "grid.") || starts_with(name, "source.") || starts_with(name, "extension."))
            continue;
        for (int32_t i = 0; count && taken < within->variations && i < 40 * within->variations; i++)
            taken += try_one((variation){cases[i % count], within, seed_of(name) + (uint64_t)i, NULL}, user);
        if (taken < within->variations)
            FAIL_TEST("%s took only %d variations", name, taken);
    }
}

static void every_op_takes_variations(void) {
    vary_every_op(&on_cpu, compare_layouts, NULL);
}

static void gpu_providers_agree_with_the_cpu(void) {
    size_t ops = 0;
    while (api->op_at(shared_engine().runtime, (int32_t)ops))
        ops++;
    comparisons all = {
        .each = (comparison **)test_memory((ops * (size_t)on_gpu.variations + 1) * sizeof(void *))};
    vary_every_op(is_emulated() ? &emulated : &on_gpu, add_comparison, &all);
    run_jobs(all.count, os_processors(), compare_providers, &all);
    for (int32_t i = 0; i < all.count; i++) {
        const attempt *made = &all.each[i]->expected;
        if (*all.each[i]->why)
            FAIL_TEST("%s%s %s", all.each[i]->why, made->call.schema->name, made->arguments);
    }
}

const test variations_tests[] = {TEST(empty_tensors_cost_nothing),
                                 TEST(every_op_takes_variations),
                                 GPU_TEST(gpu_providers_agree_with_the_cpu),
                                 {0}};
