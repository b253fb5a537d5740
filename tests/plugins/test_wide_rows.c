/* Rows too wide for one block, at seeded widths and with each limit on clusters, against the CPU. */
#include "harness.h"
#include "rng.h"

#include <kiln/plugin.h>

enum { OPS = 4, CALLS = 6 * OPS };

static const char *const ops[OPS] = {"norm.forward", "norm.backward", "softmax.forward", "softmax.backward"};

typedef struct trial {
    engine kiln;
    uint64_t seed;
    os_mutex turn;
    struct {
        char arguments[256];
        verdict outcome;
    } calls[CALLS];
} trial;

static void add_arguments(text *arguments, int32_t op, uint64_t *rng) {
    static const char *const dtypes[] = {"bf16", "f16", "f32"};
    static const int alignments[] = {1, 4, 8, 8};
    const char *dtype = dtypes[rng_below(rng, 3)];
    const int rows = 1 + rng_below(rng, is_emulated() ? 3 : 40), alignment = alignments[rng_below(rng, 4)];
    const int span = 1000 << rng_below(rng, 4), width = (span + rng_below(rng, span)) * alignment;
    const int flag = rng_below(rng, 2);
    text matrix = TEXT_OF(32);
    text_add(&matrix, "%s[%d,%d]", dtype, rows, width);
    if (op == 0)
        text_add(arguments, "x=%s:normal(1,1) weight=%s[%d] rms=%d mean=auto rstd=auto", matrix.start, dtype,
                 width, flag);
    else if (op == 1)
        text_add(arguments,
                 "x=%s dout=%s weight=%s[%d] rms=%d mean=f32[%d] rstd=f32[%d]:uniform(0.5,2) dweight=auto "
                 "dbias=auto",
                 matrix.start, matrix.start, dtype, width, flag, rows, rows);
    else if (op == 2)
        text_add(arguments, "x=%s:normal(0,4) mask=bool[%d] causal=%d", matrix.start, width, flag);
    else
        text_add(arguments, "dy=%s y=%s:uniform(0,0.01) causal=%d", matrix.start, matrix.start, flag);
}

static void try_call(void *user, int32_t index) {
    trial *all = user;
    text arguments = {all->calls[index].arguments, sizeof all->calls[index].arguments, 0, false};
    uint64_t rng = all->seed + (uint64_t)index * 7919;
    add_arguments(&arguments, index % OPS, &rng);
    const kiln_case subject = KILN_CASE(ops[index % OPS], "wide", arguments.start, 1e-5);
    all->calls[index].outcome = check_case(all->kiln, &subject, test_device, &all->turn);
}

static void pass_with_each_limit_on_clusters(void) {
    static const char *const limits[] = {"1", "2", "4", "8"};
    trial *all = test_memory(sizeof *all);
    const int32_t calls = is_emulated() ? OPS : CALLS;
    all->kiln = fresh_engine(NULL);
    for (int32_t limit = 0; limit < 4; limit++, all->seed++) {
        for (int32_t op = 0; op < OPS; op++)
            REQUIRE_OK(api->configure(all->kiln.runtime, ops[op], "cluster", limits[limit]));
        run_jobs(calls, os_processors(), try_call, all);
        for (int32_t i = 0; i < calls; i++)
            if (all->calls[i].outcome.result != CASE_PASSED)
                FAIL_TEST("cluster=%s %s %s: %s", limits[limit], ops[i % OPS], all->calls[i].arguments,
                          all->calls[i].outcome.why);
    }
}

const test wide_rows_tests[] = {GPU_TEST(pass_with_each_limit_on_clusters), {0}};
