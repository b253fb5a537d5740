/* Seeded random calls, over shapes, strides, dtypes and options. The GPU must agree with the CPU, and on
 * either, nothing but the outputs may change. */
#include "harness.h"
#include "rng.h"

enum { CALLS = 96 };

#define PICK(rng, ...) ((const int[]){__VA_ARGS__})[rng_below(rng, COUNT_OF(((const int[]){__VA_ARGS__})))]
#define RATES ":uniform(-3,-0.05)"

typedef struct draft {
    text arguments;
    uint64_t rng;
    bool is_aligned;
} draft;

static const char *any_dtype(draft *call) {
    static const char *const dtypes[] = {"bf16", "f16", "f32"};
    return dtypes[rng_below(&call->rng, 3)];
}

static bool one_in(draft *call, int count) {
    return !rng_below(&call->rng, count);
}

/* The last two axes are sometimes exchanged in memory. Unless the call is aligned, there are gaps, and the
 * last axis may run backwards. The shape ends at a negative size. */
static void add_tensor(draft *call, const char *name, const char *dtype, const int *shape) {
    int ndim = 0, strides[4] = {0}, covered = call->is_aligned ? 1 : PICK(&call->rng, 1, 1, 1, 2);
    text_add(&call->arguments, " %s=%s", name, dtype);
    for (; shape[ndim] >= 0; ndim++)
        text_add(&call->arguments, "%c%d", ndim ? ',' : '[', shape[ndim]);
    const bool is_transposed = ndim > 1 && one_in(call, call->is_aligned ? 8 : 3);
    for (int i = 0; i < ndim; i++) {
        const int axis = ndim - 1 - (is_transposed && i < 2 ? 1 - i : i);
        strides[axis] = covered;
        covered =
            covered * (shape[axis] ? shape[axis] : 1) + (call->is_aligned ? 0 : PICK(&call->rng, 0, 0, 3));
    }
    for (int axis = 0; axis < ndim; axis++)
        text_add(&call->arguments, "%s%d", axis ? "," : "]:strides(",
                 axis == ndim - 1 && !call->is_aligned && one_in(call, 6) ? -strides[axis] : strides[axis]);
    text_add(&call->arguments, "):offset(%d)", call->is_aligned ? 0 : rng_below(&call->rng, 4));
}

#define ADD(call, name, dtype, ...) add_tensor(call, name, dtype, (const int[]){__VA_ARGS__, -1})

static void add_scan(draft *call, bool is_backward) {
    uint64_t *rng = &call->rng;
    const bool is_long = one_in(call, 4), is_packed = one_in(call, 4);
    const int batch = is_packed ? 1 : PICK(rng, 1, 2, 3), groups = PICK(rng, 1, 1, 2, 3);
    const int dim = groups * (is_long ? PICK(rng, 1, 6) : PICK(rng, 1, 4, 18, 70));
    const int delta_dim = one_in(call, 4) ? dim / (dim % 2 ? dim : 2) : dim,
              states = PICK(rng, 1, 2, 3, 8, 16, 16, 21, 40);
    const int length = is_long            ? 2400 + 8 * rng_below(rng, 200) + !call->is_aligned
                       : call->is_aligned ? 8 * (1 + rng_below(rng, 70))
                                          : 1 + rng_below(rng, PICK(rng, 9, 70, 600));
    const int sequences = is_packed ? 3 : batch;
    const char *dtype = any_dtype(call), *weights = one_in(call, 5) ? any_dtype(call) : dtype,
               *out = one_in(call, 4) ? "f32" : dtype, *delta = one_in(call, 5) ? any_dtype(call) : dtype;
    const bool has_softplus = !one_in(call, 3), has_z = one_in(call, 2);

    ADD(call, "u", dtype, batch, dim, length);
    ADD(call, "delta", delta, batch, delta_dim, length);
    text_add(&call->arguments, has_softplus ? ":normal(-4,2) delta_softplus=true" : ":uniform(0,0.02)");
    ADD(call, "a", "f32", dim, states);
    text_add(&call->arguments, RATES);
    ADD(call, "b", weights, batch, groups, states, length);
    ADD(call, "c", weights, batch, groups, states, length);
    if (has_z)
        ADD(call, "z", dtype, batch, dim, length);
    if (one_in(call, 2))
        ADD(call, "d", any_dtype(call), dim);
    if (one_in(call, 2))
        text_add(&call->arguments, " delta_bias=%s[%d]:uniform(0,0.1)", any_dtype(call), delta_dim);
    if (one_in(call, 2))
        ADD(call, "initial_state", any_dtype(call), sequences, dim, states);
    if (is_packed) {
        const int first = PICK(rng, 0, 0, length / 5), second = first + PICK(rng, 0, 1, length / 8);
        text_add(&call->arguments, " cu_seqlens=i%d[4]:values(%d,%d,%d,%d)", PICK(rng, 32, 64), first, second,
                 second + length / 3, PICK(rng, length, length + 9, second + length / 2));
    }
    if (one_in(call, 2))
        ADD(call, is_backward ? "dlast_state" : "last_state", any_dtype(call), sequences, dim, states);
    if (!is_backward || one_in(call, 2))
        ADD(call, "out", out, batch, dim, length);
    if (!is_backward) {
        text_add(&call->arguments, "%s", one_in(call, 2) ? " checkpoints=auto" : "");
        if (one_in(call, 2))
            ADD(call, "y", out, batch, dim, length);
        return;
    }
    ADD(call, "dout", out, batch, dim, length);
    ADD(call, "du", dtype, batch, dim, length);
    ADD(call, "ddelta", delta, batch, delta_dim, length);
    ADD(call, "db", weights, batch, groups, states, length);
    if (has_z)
        ADD(call, "dz", dtype, batch, dim, length);
    text_add(&call->arguments, " dd=auto ddelta_bias=auto dinitial_state=auto");
}

static void add_update(draft *call) {
    uint64_t *rng = &call->rng;
    const int batch = PICK(rng, 1, 3, 40), groups = PICK(rng, 1, 1, 2), heads = groups * PICK(rng, 1, 3, 8),
              width = PICK(rng, 1, 7, 64), states = PICK(rng, 1, 6, 16, 64, 96, 300),
              pool = batch + rng_below(rng, 2);
    /* Mamba-1's shapes end one size early, at the negative one. */
    const bool has_heads = one_in(call, 2), is_per_head = has_heads && one_in(call, 2);
    const int dim = has_heads ? heads : heads * width, second = has_heads ? width : -1;
    ADD(call, "state", any_dtype(call), pool, dim, has_heads ? width : states, has_heads ? states : -1);
    ADD(call, "x", any_dtype(call), batch, dim, second);
    if (is_per_head) {
        text_add(&call->arguments, " dt=%s[%d,%d,%d]:strides(%d,1,0)", any_dtype(call), batch, heads, width,
                 heads);
        text_add(&call->arguments, " a=f32[%d,%d,%d]:strides(1,0,0)" RATES, heads, width, states);
    } else {
        ADD(call, "dt", any_dtype(call), batch, dim, second);
        ADD(call, "a", any_dtype(call), dim, has_heads ? width : states, has_heads ? states : -1);
        text_add(&call->arguments, RATES);
    }
    ADD(call, "b", any_dtype(call), batch, groups, states);
    ADD(call, "c", any_dtype(call), batch, groups, states);
    if (one_in(call, 2))
        ADD(call, "z", any_dtype(call), batch, dim, second);
    if (one_in(call, 2))
        ADD(call, "d", any_dtype(call), dim, second);
    if (one_in(call, 2))
        ADD(call, "dt_bias", any_dtype(call), dim, second);
    if (pool > batch)
        text_add(&call->arguments, " state_indices=i%d[%d]:ramp(%d,-1)", PICK(rng, 32, 64), batch,
                 batch - 2 + rng_below(rng, 4));
    text_add(&call->arguments, " dt_softplus=true");
}

typedef struct trial {
    os_mutex turn;
    struct {
        char arguments[2048];
        verdict outcome;
    } calls[CALLS];
} trial;

static const char *const ops[] = {"ssm.forward", "ssm.backward", "ssm.update"};

static void try_call(void *user, int32_t index) {
    trial *all = user;
    draft call = {{all->calls[index].arguments, sizeof all->calls[index].arguments, 0, false},
                  (uint64_t)index * 7919,
                  index % 2};
    if (index % 3 == 2)
        add_update(&call);
    else
        add_scan(&call, index % 3);
    const kiln_case subject = KILN_CASE(ops[index % 3], "random", call.arguments.start, 1e-4);
    all->calls[index].outcome = check_case(shared_engine(), &subject, test_device, &all->turn);
}

/* The CPU has nothing to be compared with, and the emulator is slow, so they take a few calls. */
static void random_calls_pass(void) {
    const int32_t calls = is_emulated() ? 3 : test_device.type == KILN_CPU ? 12 : CALLS;
    trial *all = test_memory(sizeof *all);
    run_jobs(calls, os_processors(), try_call, all);
    for (int32_t i = 0; i < calls; i++)
        if (all->calls[i].outcome.result != CASE_PASSED)
            FAIL_TEST("%s %s: %s", ops[i % 3], all->calls[i].arguments, all->calls[i].outcome.why);
}

const test ssm_random_tests[] = {DEVICE_TEST(random_calls_pass), {0}};
