/* Seeded variations on the small cases of every op, with other lengths, dtypes and strides. A variation is
 * refused with a reason, or it touches only its outputs, and gives the same values whatever its layouts. */
#include "dice.h"
#include "harness.h"

#include <kiln/elements.h>

#include <inttypes.h>
#include <math.h>

enum { VARIATIONS = 24, MOST_ELEMENTS = 2048, MOST_REPEATS = 8, MOST_CASES = 256, TEXT_BYTES = 16384 };

/* A length or a dtype changes in the same way wherever it stands, which keeps most calls valid. */
static int64_t other_length(uint64_t seed, int64_t length) {
    static const int64_t lengths[] = {0, 1, 2, 3, 5, 8, 17, 33};
    uint64_t dice = seed * 7919 + (uint64_t)length;
    roll(&dice, 1);
    return length > 1 && (length > 64 || !roll(&dice, 3)) ? lengths[roll(&dice, COUNT_OF(lengths))] : length;
}

static kiln_dtype other_dtype(uint64_t seed, kiln_dtype dtype) {
    static const kiln_dtype floats[] = {KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    uint64_t dice = seed * 7919 + dtype;
    roll(&dice, 1);
    return is_floating(dtype) && !roll(&dice, 3) ? floats[roll(&dice, COUNT_OF(floats))] : dtype;
}

/* The axes in any order, with gaps, and some of them reversed. */
static void add_strides(text *to, uint64_t *dice, const int64_t *shape, int32_t ndim) {
    int64_t strides[KILN_MAX_DIMS] = {0}, step = 1 + !roll(dice, 4);
    for (int32_t placed = 0; placed < ndim; placed++) {
        int32_t axis = roll(dice, ndim);
        while (strides[axis])
            axis = (axis + 1) % ndim;
        strides[axis] = roll(dice, 4) ? step : -step;
        step = step * (shape[axis] ? shape[axis] : 1) + roll(dice, 2);
    }
    for (int32_t axis = 0; axis < ndim; axis++)
        text_add(to, "%s%" PRId64 "%s", axis ? "," : ":strides(", strides[axis], axis + 1 < ndim ? "" : ")");
    text_add(to, ":offset(%d)", roll(dice, 4));
}

/* Rewrites a case's tensors. They are row-major unless there are dice. False if one is too large to be quick.
 */
static bool vary(text *to, const char *at, uint64_t seed, uint64_t *dice) {
    while (*at) {
        const size_t name = strcspn(at, "[ ");
        const kiln_dtype dtype = at[name] == '[' ? kiln_dtype_named(at, name) : 0;
        int64_t shape[KILN_MAX_DIMS], elements = 1;
        int32_t ndim;
        if (take(&at, ":strides(") || take(&at, ":order(") || take(&at, ":offset(")) {
            at += strcspn(at, ")") + 1;
        } else if (take(&at, "*")) {
            REQUIRE(take_integer(&at, &elements));
            text_add(to, "*%" PRId64, elements > MOST_REPEATS ? 2 : elements);
        } else if (dtype) {
            at += name;
            REQUIRE(take_integers(&at, "[]", shape, KILN_MAX_DIMS, &ndim));
            text_add(to, "%s[", kiln_dtype_name(other_dtype(seed, dtype)));
            for (int32_t axis = 0; axis < ndim; axis++) {
                elements *= shape[axis] = other_length(seed, shape[axis]);
                text_add(to, "%s%" PRId64, axis ? "," : "", shape[axis]);
            }
            text_add(to, "]");
            if (elements > MOST_ELEMENTS)
                return false;
            if (dice && roll(dice, 2))
                add_strides(to, dice, shape, ndim);
        } else {
            text_add(to, "%c", *at++);
        }
    }
    return !to->cut;
}

typedef struct attempt {
    char arguments[TEXT_BYTES];
    sample call;
    instance result;
} attempt;

/* False if the call is too large, or is refused. */
static bool try_variation(attempt *made, const kiln_case *subject, uint64_t seed, uint64_t *dice) {
    text arguments = {made->arguments, TEXT_BYTES, 0, false}, why = TEXT_OF(1024);
    if (!vary(&arguments, subject->arguments, seed, dice))
        return false;
    kiln_status status = sample_parse(&made->call, shared_engine(), subject->op, made->arguments, &why);
    if (status == KILN_OK)
        status = sample_run(&made->call, test_device, NULL, &made->result, &why);
    if (status == KILN_OK)
        status = check_footprint(&made->result, &why);
    if (status != KILN_OK && (status == KILN_FAILED || !why.length))
        FAIL_TEST("%s %s: %s", subject->op, made->arguments, why.start);
    return status == KILN_OK;
}

static bool have_same_values(const kiln_tensor *one, const kiln_tensor *other) {
    for (int64_t i = 0; i < kiln_elements(one); i++) {
        const double first = kiln_get(one, kiln_offset(one, i)),
                     second = kiln_get(other, kiln_offset(other, i));
        if (first != second && !(isnan(first) && isnan(second)))
            return false;
    }
    return true;
}

static bool compare_layouts(const kiln_case *subject, uint64_t seed) {
    attempt plain = {0}, strided = {0};
    uint64_t dice = seed;
    const bool have_run =
        try_variation(&plain, subject, seed, NULL) && try_variation(&strided, subject, seed, &dice);
    for (int32_t i = 0; have_run && i < plain.result.tensor_count; i++)
        if (!have_same_values(&plain.result.tensors[i], &strided.result.tensors[i]))
            FAIL_TEST("%s %s: tensor %d depends on the layouts", subject->op, strided.arguments, i);
    instance_close(&plain.result);
    instance_close(&strided.result);
    sample_close(&plain.call);
    sample_close(&strided.call);
    return have_run;
}

/* For ops whose own cases hold lengths that follow from others. */
static const kiln_case more_cases[] = {
    KILN_CASE("dense.mlp_backward", "",
              "x=f32[6,7] weights={f32[4,7]} activation=1 out=f32[6,4] dout=f32[6,4] hidden=f32[0] dx=auto "
              "dweights=auto"),
    KILN_CASE("multi_tensor.lamb_update", "",
              "grads={f16[6,7]} params={f32[6,7]} exp_avg={f32[6,7]} exp_avg_sq={f32[6,7]:uniform(0.01,1)} "
              "weight_decays=f32[1] step=4")};

/* The grid's ops take host functions and tables that no case can vary. They have random tests of their own.
 */
static void every_op_takes_variations(void) {
    kiln_runtime *runtime = shared_engine().runtime;
    const kiln_op *op;
    for (int32_t n = 0; (op = api->op_at(runtime, n)) != NULL; n++) {
        const char *name = api->schema(op)->name;
        const kiln_case *cases[MOST_CASES], *each;
        int32_t count = 0, compared = 0;
        for (int32_t i = 0; count < MOST_CASES && (each = api->case_at(runtime, i)) != NULL; i++)
            if (!(each->flags & KILN_BENCHMARK) && strcmp(each->op, name) == 0)
                cases[count++] = each;
        for (int32_t i = 0; count < MOST_CASES && i < COUNT_OF(more_cases); i++)
            if (strcmp(more_cases[i].op, name) == 0)
                cases[count++] = &more_cases[i];
        if (starts_with(name, "grid."))
            continue;
        for (int32_t i = 0; count && compared < VARIATIONS && i < 40 * VARIATIONS; i++)
            compared += compare_layouts(cases[i % count], (uint64_t)n * 1000 + (uint64_t)i);
        if (compared < VARIATIONS)
            FAIL_TEST("%s took only %d variations", name, compared);
    }
}

const test variations_tests[] = {TEST(every_op_takes_variations), {0}};
