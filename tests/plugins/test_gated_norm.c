#include "harness.h"
#include "rng.h"

#include <math.h>

#define FORWARD "norm.gated_forward "
#define BACKWARD "norm.gated_backward "

/* ---- Values worked out by hand ---- */

/* z is ln 3, 0, -ln 3 and 0, so sigmoid(z) is 3/4, 1/2, 1/4 and 1/2. */
#define GATE "z=f32[1,4]:values(1.0986122887,0,-1.0986122887,0) "
#define AFFINE "weight=f32[4]:values(1,2,3,4) bias=f32[4]:values(10) eps=0 "

/* Each group normalizes to -1 and 1, so the norm gives 9, 12, 7 and 14. */
static void gates_the_result(void) {
    const char *const inputs = "x=f32[1,4]:values(2,6,-1,1) group_size=2 " GATE AFFINE;
    const instance *result = run_case(FORWARD "%s sigmoid_gate=true mean=auto rstd=auto", inputs);
    CHECK_VALUES(result, "out", 1e-6, 6.75, 6, 1.75, 7);
    CHECK_VALUES(result, "mean", 0, 4, 0);
    CHECK_VALUES(result, "rstd", 1e-6, 0.5, 1);
    CHECK_VALUES(run_case(FORWARD "%s", inputs), "out", 1e-6, 6.75 * log(3), 0, -1.75 * log(3), 0);
}

/* The gated groups are (3, 3) and (-2, 2). */
static void gates_the_input(void) {
    const instance *result = run_case(FORWARD "x=f32[1,4]:values(4,6,-8,4) group_size=2 " GATE AFFINE
                                              "rms=true sigmoid_gate=true norm_before_gate=false rstd=auto");
    CHECK_VALUES(result, "out", 1e-6, 11, 12, 7, 14);
    CHECK_VALUES(result, "rstd", 1e-6, 1.0 / 3, 0.5);
}

static void takes_no_gate(void) {
    CHECK_VALUES(run_case(FORWARD "x=f32[1,4]:values(2,6,-1,1) group_size=2 norm_before_gate=false " AFFINE),
                 "out", 1e-6, 9, 12, 7, 14);
}

/* exp(-z) overflows at the first z, and vanishes at the second. */
static void survives_a_saturated_gate(void) {
    const instance *result =
        run_case(BACKWARD "x=f32[2]:values(1) z=f32[2]:values(-1000,1000) dout=f32[2]:values(1) rms=true "
                          "rstd=f32[1]:values(1) dz=auto out=auto");
    CHECK_VALUES(result, "out", 1e-6, 0, 1000);
    CHECK_VALUES(result, "dz", 1e-6, 0, 1);
}

static void sums_no_rows_to_zero(void) {
    const instance *result = run_case(
        BACKWARD "x=f32[0,4] z=f32[0,4] dout=f32[0,4] group_size=2 rstd=f32[0] rms=true dweight=auto");
    CHECK_VALUES(result, "dweight", 0, 0, 0, 0, 0);
}

/* ---- Gradients, against central differences of the forward op ---- */

enum { ROWS = 2, WIDTH = 6, GROUP = 3, ELEMENTS = ROWS * WIDTH, GROUPS = ELEMENTS / GROUP, INPUTS = 4 };

static const struct {
    const char *name, *gradient, *shape;
    int count;
} inputs[INPUTS] = {{"x", "dx", "2,6", ELEMENTS},
                    {"z", "dz", "2,6", ELEMENTS},
                    {"weight", "dweight", "6", WIDTH},
                    {"bias", "dbias", "6", WIDTH}};

typedef struct point {
    double values[INPUTS][ELEMENTS], dout[ELEMENTS];
    int options; /* a bit for each of three switches */
} point;

static void add_tensor(text *to, const char *name, const char *shape, const double *values, int count) {
    text_add(to, " %s=f64[%s]", name, shape);
    for (int i = 0; i < count; i++)
        text_add(to, "%s%.17g", i ? "," : ":values(", values[i]);
    text_add(to, ")");
}

static void add_inputs(text *to, const point *at) {
    text_add(to, "group_size=%d rms=%d norm_before_gate=%d sigmoid_gate=%d", GROUP, at->options & 1,
             at->options >> 1 & 1, at->options >> 2);
    for (int i = 0; i < INPUTS; i++)
        add_tensor(to, inputs[i].name, inputs[i].shape, at->values[i], inputs[i].count);
}

static const instance *forward_at(const point *at) {
    text arguments = TEXT_OF(4096);
    add_inputs(&arguments, at);
    return run_case(FORWARD "%s mean=auto rstd=auto", arguments.start);
}

/* The sum of out times dout, with one input moved by `step`. */
static double loss_near(point at, int input, int index, double step) {
    at.values[input][index] += step;
    const double *out = values_named(forward_at(&at), "out");
    double loss = 0;
    for (int i = 0; i < ELEMENTS; i++)
        loss += out[i] * at.dout[i];
    return loss;
}

static void check_gradients(const point *at) {
    const double step = 1e-5;
    const instance *forward = forward_at(at);
    text arguments = TEXT_OF(4096);
    add_inputs(&arguments, at);
    add_tensor(&arguments, "dout", "2,6", at->dout, ELEMENTS);
    add_tensor(&arguments, "mean", "4", values_named(forward, "mean"), GROUPS);
    add_tensor(&arguments, "rstd", "4", values_named(forward, "rstd"), GROUPS);
    const instance *backward =
        run_case(BACKWARD "%s dz=auto dweight=auto dbias=auto out=auto", arguments.start);
    for (int i = 0; i < ELEMENTS; i++)
        CHECK_NEAR(values_named(backward, "out")[i], values_named(forward, "out")[i], 1e-12);
    for (int input = 0; input < INPUTS; input++)
        for (int i = 0; i < inputs[input].count; i++)
            CHECK_NEAR(values_named(backward, inputs[input].gradient)[i],
                       (loss_near(*at, input, i, step) - loss_near(*at, input, i, -step)) / (2 * step), 1e-5);
}

static void differentiates_every_form(void) {
    uint64_t rng = 5;
    for (point at = {.options = 0}; at.options < 8; at.options++) {
        for (int i = 0; i < ELEMENTS; i++) {
            at.dout[i] = rng_below(&rng, 400) / 100.0 - 2;
            for (int input = 0; input < INPUTS; input++)
                at.values[input][i] = rng_below(&rng, 400) / 100.0 - 2;
        }
        check_gradients(&at);
    }
}

/* ---- Seeded calls on the GPU, against the CPU ---- */

enum { CALLS = 96, EMULATED_CALLS = 4, MAX_ROWS = 700 };

typedef struct trial {
    os_mutex turn;
    struct {
        char arguments[512];
        verdict outcome;
    } calls[CALLS];
} trial;

/* A slice of wider rows, as a projection's output is. */
static void add_slice(text *to, const char *name, const char *dtype, int rows, int width, int gap) {
    text_add(to, " %s=%s[%d,%d]:strides(%d,1):offset(%d)", name, dtype, rows, width, width + gap, gap);
}

/* Groups that fit a few lanes, a warp, a block, a cluster, and none of them. */
static void add_random_call(text *to, bool is_backward, uint64_t *rng) {
    static const char *const dtypes[] = {"bf16", "f16", "f32"};
    static const int sizes[] = {1, 24, 64, 333, 1024, 1280, 5120, 20000, 140008},
                     gaps[] = {0, 0, 8, 24, 4, 1};
    const char *dtype = dtypes[rng_below(rng, 3)];
    const int size = sizes[rng_below(rng, is_emulated() ? 6 : COUNT_OF(sizes))];
    const int groups = 1 + rng_below(rng, size > 5120 ? 2 : 8), width = size * groups;
    const int max_rows = (is_emulated() ? 30000 : 1500000) / width;
    const int rows = 1 + rng_below(rng, max_rows < MAX_ROWS ? max_rows : MAX_ROWS);
    const int options = rng_below(rng, 64), gap = gaps[rng_below(rng, COUNT_OF(gaps))];
    text_add(to, "group_size=%d rms=%d norm_before_gate=%d sigmoid_gate=%d eps=0.01 weight=%s[%d]", size,
             options & 1, options >> 1 & 1, options >> 2 & 1, options & 8 ? "f32" : dtype, width);
    if (options & 16)
        text_add(to, " bias=%s[%d]%s", dtype, width, is_backward ? " dbias=auto" : "");
    add_slice(to, "x", dtype, rows, width, options & 32 ? gap : 0);
    add_slice(to, "z", dtype, rows, width, gap);
    if (!is_backward) {
        text_add(to, " mean=auto rstd=auto");
        return;
    }
    add_slice(to, "dz", dtype, rows, width, gap);
    text_add(to, " dout=%s[%d,%d] mean=f32[%d] rstd=f32[%d]:uniform(0.5,2) dweight=auto%s", dtype, rows,
             width, rows * groups, rows * groups, rng_below(rng, 2) ? " out=auto" : "");
}

static void try_call(void *user, int32_t index) {
    trial *all = user;
    text arguments = {all->calls[index].arguments, sizeof all->calls[index].arguments, 0, false};
    uint64_t rng = (uint64_t)index * 7919;
    add_random_call(&arguments, index % 2, &rng);
    const kiln_case subject =
        KILN_CASE(index % 2 ? "norm.gated_backward" : "norm.gated_forward", "seeded", arguments.start, 1e-5);
    all->calls[index].outcome = check_case(shared_engine(), &subject, test_device, &all->turn);
}

static void seeded_calls_agree_with_the_cpu(void) {
    trial *all = test_memory(sizeof *all);
    const int32_t calls = is_emulated() ? EMULATED_CALLS : CALLS;
    run_jobs(calls, os_processors(), try_call, all);
    for (int32_t i = 0; i < calls; i++)
        if (all->calls[i].outcome.result != CASE_PASSED)
            FAIL_TEST("%s: %s", all->calls[i].arguments, all->calls[i].outcome.why);
}

static void refuses_what_does_not_fit(void) {
    CHECK_REFUSED(KILN_INVALID, "group_size is 3, but must divide x's 4 columns",
                  FORWARD "x=f32[2,4] group_size=3");
    CHECK_REFUSED(KILN_INVALID, "group_size is -2", FORWARD "x=f32[2,4] group_size=-2");
    CHECK_REFUSED(KILN_UNSUPPORTED, "65536 groups", FORWARD "x=f32[65536] group_size=1");
    CHECK_REFUSED(KILN_INVALID, "weight has shape (2)", FORWARD "x=f32[2,4] group_size=2 weight=f32[2]");
    CHECK_REFUSED(KILN_INVALID, "z has shape (2, 2)", FORWARD "x=f32[2,4] z=f32[2,2]");
    CHECK_REFUSED(KILN_INVALID, "x has shape ()", FORWARD "x=f32[]");
    CHECK_REFUSED(KILN_INVALID, "rstd has 2 elements, but x has 4 groups",
                  FORWARD "x=f32[2,4] group_size=2 rstd=f32[2]");
    CHECK_REFUSED(KILN_INVALID, "mean is required, unless rms is set",
                  BACKWARD "x=f32[4] dout=f32[4] rstd=f32[1]");
    CHECK_REFUSED(KILN_INVALID, "dz needs z", BACKWARD "x=f32[4] dout=f32[4] rstd=f32[1] rms=true dz=f32[4]");
}

const test gated_norm_tests[] = {DEVICE_TEST(gates_the_result),
                                 DEVICE_TEST(gates_the_input),
                                 DEVICE_TEST(takes_no_gate),
                                 DEVICE_TEST(survives_a_saturated_gate),
                                 DEVICE_TEST(sums_no_rows_to_zero),
                                 TEST(differentiates_every_form),
                                 GPU_TEST(seeded_calls_agree_with_the_cpu),
                                 TEST(refuses_what_does_not_fit),
                                 {0}};
