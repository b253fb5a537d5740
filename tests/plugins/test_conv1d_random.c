/* Seeded random calls, over shapes, strides, dtypes and features. The GPU must agree with the CPU, and on
 * either, nothing but the outputs may change. */
#include "harness.h"
#include "rng.h"

enum { CALLS = 144 };

#define PICK(rng, ...) ((const int[]){__VA_ARGS__})[rng_below(rng, COUNT_OF(((const int[]){__VA_ARGS__})))]

typedef struct plan {
    const char *dtype;
    int batch, dim;
    bool is_channel_last, is_aligned;
    bool is_dense; /* aligned and without gaps, but of any length */
} plan;

/* Now and then, a tensor has the other layout. */
static void add_tensor(text *to, uint64_t *rng, const plan *layout, const char *name, int rows, int steps) {
    const bool is_channel_last =
        layout->is_channel_last != !rng_below(rng, layout->is_dense && layout->is_channel_last ? 2 : 8);
    const int gap = layout->is_dense     ? 0
                    : layout->is_aligned ? PICK(rng, 0, 0, 8)
                                         : PICK(rng, 0, 0, 1, 3),
              unit = layout->is_aligned ? 1 : PICK(rng, 1, 1, 1, -1, 2);
    const int line = (is_channel_last ? layout->dim : steps) * (unit < 0 ? 1 : unit) + gap;
    text_add(to, " %s=%s[%d,%d,%d]:strides(%d,%d,%d):offset(%d)", name, layout->dtype, rows, layout->dim,
             steps, line * (is_channel_last ? steps : layout->dim), is_channel_last ? unit : line,
             is_channel_last ? line : unit, layout->is_aligned ? 0 : rng_below(rng, 8));
}

static void add_update(text *to, uint64_t *rng, const plan *layout, int width) {
    const bool has_pool = rng_below(rng, 2);
    add_tensor(to, rng, layout, "x", layout->batch, PICK(rng, 1, 1, 2, 13));
    add_tensor(to, rng, layout, "state", layout->batch + has_pool, width + PICK(rng, -1, 0, 9));
    if (has_pool)
        text_add(to, " state_indices=i32[%d]:ramp(%d,-1)", layout->batch,
                 layout->batch + rng_below(rng, 3) - 1);
    if (rng_below(rng, 2))
        text_add(to, " cache_seqlens=i32[%d]:uniform(-9,99)", layout->batch);
}

static void add_sequences(text *to, uint64_t *rng, const plan *layout, int width, bool is_backward) {
    const int length = layout->is_dense     ? 1 + rng_below(rng, PICK(rng, 20, 70, 260))
                       : layout->is_aligned ? PICK(rng, 8, 64, 520)
                                            : PICK(rng, 1, 2, 7, 131, 533);
    const bool has_ids = !rng_below(rng, 3), has_states = !rng_below(rng, 3);
    add_tensor(to, rng, layout, "x", layout->batch, length);
    add_tensor(to, rng, layout, is_backward ? "dx" : "out", layout->batch, length);
    if (is_backward)
        add_tensor(to, rng, layout, "dout", layout->batch, length);
    if (has_ids)
        text_add(to, " seq_idx=i32[%d,%d]:values(1,1,0,-1,2,2,2,2,2,2,2,2,2,2,0,0,-1)", layout->batch,
                 length);
    if (has_states)
        add_tensor(to, rng, layout, "initial_states", layout->batch, width - 1);
    if (has_states && !has_ids)
        add_tensor(to, rng, layout, is_backward ? "dfinal_states" : "final_states", layout->batch, width - 1);
    if (is_backward)
        text_add(to, " dbias=auto%s", has_states ? " dinitial_states=auto" : "");
}

typedef struct trial {
    os_mutex turn;
    struct {
        char arguments[1024];
        verdict outcome;
    } calls[CALLS];
} trial;

static const char *const ops[] = {"conv1d.forward", "conv1d.backward", "conv1d.update"};

static void try_call(void *user, int32_t index) {
    static const char *const dtypes[] = {"bf16", "f16", "f32"};
    if (is_emulated() && index % 4)
        return;
    trial *all = user;
    text arguments = {all->calls[index].arguments, sizeof all->calls[index].arguments, 0, false};
    uint64_t rng = (uint64_t)index * 7919;
    plan layout = {.dtype = dtypes[rng_below(&rng, 3)]};
    layout.batch = PICK(&rng, 1, 2, 5);
    layout.is_channel_last = rng_below(&rng, 2);
    layout.is_dense = index >= CALLS / 3 * 2;
    layout.is_aligned = layout.is_dense || rng_below(&rng, 2);
    layout.dim = layout.is_dense     ? PICK(&rng, 72, 130, 136)
                 : layout.is_aligned ? PICK(&rng, 8, 136)
                                     : PICK(&rng, 1, 3, 10, 33);
    const char *weight = dtypes[rng_below(&rng, 3)];
    const int width = 2 + rng_below(&rng, 7);
    text_add(&arguments, "weight=%s[%d,%d] silu=%d", weight, layout.dim, width, rng_below(&rng, 2));
    if (rng_below(&rng, 2))
        text_add(&arguments, " bias=%s[%d]", weight, layout.dim);
    if (index % 3 == 2)
        add_update(&arguments, &rng, &layout, width);
    else
        add_sequences(&arguments, &rng, &layout, width, index % 3);
    const kiln_case subject = KILN_CASE(ops[index % 3], "random", arguments.start, 2e-5);
    all->calls[index].outcome = check_case(shared_engine(), &subject, test_device, &all->turn);
}

static void random_calls_pass(void) {
    trial *all = test_memory(sizeof *all);
    run_jobs(CALLS, os_processors(), try_call, all);
    for (int32_t i = 0; i < CALLS; i++)
        if (all->calls[i].outcome.result != CASE_PASSED)
            FAIL_TEST("%s %s: %s", ops[i % 3], all->calls[i].arguments, all->calls[i].outcome.why);
}

/* Short rows get the wider tile only if there are this many. */
static void many_short_rows_of_mixed_layouts_pass(void) {
    const kiln_case subject = KILN_CASE("conv1d.backward", "many",
                                        "x=bf16[1000,136,19]:order(0,2,1) dout=bf16[1000,136,19] "
                                        "weight=f32[136,4] dbias=auto",
                                        1e-4);
    os_mutex *turn = test_memory(sizeof *turn);
    const verdict outcome = check_case(shared_engine(), &subject, test_device, turn);
    if (outcome.result != CASE_PASSED)
        FAIL_TEST("%s", outcome.why);
}

const test conv1d_random_tests[] = {
    DEVICE_TEST(random_calls_pass), GPU_TEST(many_short_rows_of_mixed_layouts_pass), {0}};
