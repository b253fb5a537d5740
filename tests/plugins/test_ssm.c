/* Values that can be worked out by hand. Most start from a scan that halves its state at each step:
 * u = delta = B = C = 1 and A = -ln 2, so y[t] = 2 - 2^-t. */
#include "harness.h"

#include <kiln/half.h>
#include <math.h>

#define ONES ":values(1)"
#define HALVING ":values(-0.6931471805599453)"
#define WEIGHTS(length)                                                                                      \
    " a=f32[1,1]" HALVING " b=f32[1,1,1," #length "]" ONES " c=f32[1,1,1," #length "]" ONES
#define HALVES(length) " u=f32[1,1," #length "]" ONES " delta=f32[1,1," #length "]" ONES WEIGHTS(length)
#define DOUT(length) " dout=f32[1,1," #length "]" ONES

static const double halves_y[] = {1, 1.5, 1.75}, halves_du[] = {1.75, 1.5, 1},
                    halves_ddelta[] = {1.75, 0.980140, 0.480140};

/* Each row of a tensor holds the same `period` values. */
static void check_rows(const instance *result, const char *name, const double *row, int64_t period) {
    const double *values = values_named(result, name);
    const int64_t count = kiln_elements(tensor_named(result, name));
    for (int64_t i = 0; i < count && check_near(HERE, name, values[i], row[i % period], 1e-5); i++)
        continue;
}

static void check_all(const instance *result, const char *name, double value) {
    check_rows(result, name, &value, 1);
}

/* C is 1 / states. */
static void check_halves(int batch, int dim, int states) {
    text inputs = TEXT_OF(512);
    text_add(&inputs,
             "u=f32[%d,%d,3]" ONES " delta=@u a=f32[%d,%d]" HALVING " b=f32[%d,1,%d,3]" ONES
             " c=f32[%d,1,%d,3]:values(%.17g)",
             batch, dim, dim, states, batch, states, batch, states, 1.0 / states);
    check_rows(run_case("ssm.forward %s", inputs.start), "out", halves_y, 3);
    const instance *result = run_case("ssm.backward %s dout=@u", inputs.start);
    check_rows(result, "du", halves_du, 3);
    check_rows(result, "ddelta", halves_ddelta, 3);
    check_all(result, "da", 1.5 * batch / states);
}

static void scans_and_differentiates(void) {
    check_halves(1, 1, 1);
}

static void takes_any_number_of_states(void) {
    check_halves(1, 1, 512);
}

static void gates_after_the_skip_connection(void) {
    const double gate = 2 / (1 + exp(-2));
    const instance *result =
        run_case("ssm.forward" HALVES(3) " d=f32[1]:values(3) z=f32[1,1,3]:values(2,0,2) y=auto");
    CHECK_VALUES(result, "y", 1e-6, 4, 4.5, 4.75);
    CHECK_VALUES(result, "out", 1e-6, 4 * gate, 0, 4.75 * gate);
    result = run_case("ssm.backward" HALVES(3) DOUT(3) " d=f32[1]:values(3) z=f32[1,1,3]:values(0) dz=auto");
    CHECK_VALUES(result, "dz", 1e-6, 2, 2.25, 2.375);
}

/* softplus(0 + ln(e - 1)) is 1, so steps past the end would decay the state if they counted. */
static void ignores_the_steps_that_pad_a_tile(void) {
    static const int lengths[] = {3, 129, 2049};
    for (int32_t i = 0; i < COUNT_OF(lengths); i++) {
        const int length = lengths[i];
        text inputs = TEXT_OF(512);
        text_add(&inputs,
                 "u=f32[1,1,%d]" ONES " delta=f32[1,1,%d]:values(0) a=f32[1,1]" HALVING
                 " b=f32[1,1,1,%d]" ONES
                 " c=@b delta_bias=f32[1]:values(0.541324854612918) delta_softplus=true",
                 length, length, length);
        const instance *forward = run_case("ssm.forward %s last_state=auto", inputs.start),
                       *backward = run_case("ssm.backward %s dout=@u ddelta_bias=auto", inputs.start);
        const double *y = values_named(forward, "out"), *du = values_named(backward, "du");
        double da = 0;
        for (int t = 0; t < length; t++) {
            CHECK_NEAR(y[t], 2 - ldexp(1, -t), 1e-5);
            CHECK_NEAR(du[t], 2 - ldexp(1, t + 1 - length), 1e-5);
            da += (2 - ldexp(1, t + 1 - length)) * (1 - ldexp(1, -t));
        }
        CHECK_VALUES(forward, "last_state", 1e-5, 2 - ldexp(1, 1 - length));
        CHECK_VALUES(backward, "da", 1e-5, da);
        CHECK_VALUES(backward, "ddelta_bias", 1e-5,
                     length == 3 ? 2.029284 : (1 - exp(-1)) * (2 * length - 2 - log(2) * da));
    }
}

#define FORGETFUL                                                                                            \
    " u=bf16[1,1,300]" ONES " delta=bf16[1,1,300]:values(20) a=f32[1,1]:values(-16) b=bf16[1,1,1,300]" ONES  \
    " c=@b"

static void survives_decays_that_underflow(void) {
    check_all(run_case("ssm.forward" FORGETFUL), "out", 20);
    const instance *result = run_case("ssm.backward" FORGETFUL " dout=@u");
    check_all(result, "du", 20);
    check_all(result, "ddelta", 1);
    check_all(result, "da", 0);
}

/* As -exp(A_log) gives when it overflows. The steps that pad a tile must not multiply it by 0. */
#define INSTANT                                                                                              \
    " u=f32[1,1,3]:values(1,2,3) delta=f32[1,1,3]" ONES " a=f32[1,1]:values(-inf) b=@delta c=@delta"

static void forgets_at_once_at_an_infinite_rate(void) {
    const instance *result = run_case("ssm.forward" INSTANT " last_state=auto");
    CHECK_VALUES(result, "out", 0, 1, 2, 3);
    CHECK_VALUES(result, "last_state", 0, 3);
    check_all(run_case("ssm.backward" INSTANT DOUT(3)), "du", 1);
}

static void recovers_from_a_huge_step(void) {
    CHECK_VALUES(
        run_case("ssm.forward u=f32[1,1,4]:values(0,1,1,1) delta=f32[1,1,4]:values(1e9,1,1,1)" WEIGHTS(4)),
        "out", 1e-6, 0, 1, 1.5, 1.75);
}

static void keeps_small_steps_accurate(void) {
    const instance *result = run_case(
        "ssm.forward u=f32[1,1,1]:values(1e9) delta=f32[1,1,1]:values(-18) delta_softplus=true" WEIGHTS(1));
    CHECK_VALUES(result, "out", 1e-5, 1e9 * log1p(exp(-18)));
}

static void keeps_a_nan_from_earlier_steps_and_other_sequences(void) {
    const instance *result =
        run_case("ssm.forward u=f32[1,1,5]:values(1,nan,1,1,1) delta=f32[1,1,5]" ONES WEIGHTS(
            5) " cu_seqlens=i32[3]:values(0,3,5)");
    CHECK_VALUES(result, "out", 1e-6, 1, NAN, NAN, 1, 1.5);
}

static void starts_each_packed_sequence_from_its_own_state(void) {
    const instance *result = run_case("ssm.forward" HALVES(
        6) " cu_seqlens=i64[3]:values(0,3,6) initial_state=f32[2,1,1]:values(8,16) last_state=auto");
    CHECK_VALUES(result, "out", 1e-6, 5, 3.5, 2.75, 9, 5.5, 3.75);
    CHECK_VALUES(result, "last_state", 1e-6, 2.75, 3.75);
}

#define GAPS HALVES(6) " cu_seqlens=i32[3]:values(1,1,4) initial_state=f32[2,1,1]:values(8,0)"

static void gives_zeros_outside_the_sequences(void) {
    const instance *result = run_case("ssm.forward" GAPS " last_state=auto");
    CHECK_VALUES(result, "out", 1e-6, 0, 1, 1.5, 1.75, 0, 0);
    CHECK_VALUES(result, "last_state", 1e-6, 8, 1.75);
    result = run_case("ssm.backward" GAPS DOUT(6));
    CHECK_VALUES(result, "du", 1e-6, 0, 1.75, 1.5, 1, 0, 0);
    CHECK_VALUES(result, "dc", 1e-6, 0, 1, 1.5, 1.75, 0, 0);
}

static void differentiates_the_last_state(void) {
    const instance *result = run_case("ssm.backward" HALVES(
        3) " initial_state=f32[1,1,1]:values(8) dout=f32[1,1,3]:values(0) dlast_state=f32[1,1,1]" ONES
           " dinitial_state=auto");
    CHECK_VALUES(result, "du", 1e-6, 0.25, 0.5, 1);
    CHECK_VALUES(result, "dinitial_state", 1e-6, 0.125);
}

static void saves_the_state_after_each_chunk(void) {
    const instance *result =
        run_case("ssm.forward u=f32[1,1,130]" ONES " delta=@u a=f32[1,1]:values(0) b=f32[1,1,1,130]" ONES
                 " c=@b checkpoints=auto");
    CHECK_VALUES(result, "checkpoints", 1e-6, 64, 128, 130);
}

static void passes_the_state_through_no_steps(void) {
    CHECK_VALUES(run_case("ssm.forward" HALVES(0) " initial_state=f32[1,1,1]:values(8) last_state=auto"),
                 "last_state", 0, 8);
    const instance *result =
        run_case("ssm.backward" HALVES(0) DOUT(0) " dlast_state=f32[1,1,1]:values(3) dinitial_state=auto");
    CHECK_VALUES(result, "dinitial_state", 0, 3);
    CHECK_VALUES(result, "da", 0, 0);
    run_case("ssm.backward u=f32[2000000,1000,0] delta=@u a=f32[1000,1] b=f32[2000000,1,1,0] c=@b dout=@u");
}

/* ---- Sizes past the limits of a grid, and of 32 bits ---- */

/* The emulator would take minutes over these. */
static void has_no_limit_on_channels_or_batch(void) {
    check_halves(1, is_emulated() ? 70 : 80000, 1);
    check_halves(is_emulated() ? 7 : 70000, 1, 1);
}

static void release_on_test_device(void *memory) {
    api->release(shared_engine().runtime, test_device, memory);
}

static void replace_argument(instance *call, const char *name, const kiln_tensor *tensor) {
    call->args[kiln_param_named(call->sample->schema, name, strlen(name))] = kiln_one(tensor);
}

#define HALF_ONES " u=f16[1,1,3] delta=@u a=f32[1,1]" HALVING " b=f16[1,1,3] c=@b"

/* Each step has a few neighbouring elements: a one for every input, then out, du and ddelta. */
static void reaches_past_32_bits(void) {
    kiln_runtime *runtime = shared_engine().runtime;
    const int64_t apart = (int64_t)1 << 30, shape[] = {1, 1, 3}, strides[] = {0, 0, apart};
    kiln_f16 *memory, step[4] = {kiln_to_f16(1)};
    if (api->allocate(runtime, test_device, (uint64_t)(2 * apart) * sizeof *memory + sizeof step,
                      (void **)&memory)) {
        test_skip("it needs 4 GB of addresses");
        return;
    }
    test_defer(release_on_test_device, memory);
    kiln_tensor views[4];
    for (int64_t i = 0; i < 4; i++)
        views[i] = (kiln_tensor){memory + i, test_device, 3, KILN_F16, shape, strides, 0};
    for (int64_t t = 0; t < 3; t++)
        REQUIRE_OK(api->copy(runtime, test_device, NULL, memory + t * apart, step, sizeof step));
    instance *calls[] = {place_case(shared_engine(), test_device, "ssm.forward" HALF_ONES),
                         place_case(shared_engine(), test_device, "ssm.backward" HALF_ONES " dout=@u")};
    replace_argument(calls[0], "out", &views[1]);
    replace_argument(calls[1], "dout", &views[0]);
    replace_argument(calls[1], "du", &views[2]);
    replace_argument(calls[1], "ddelta", &views[3]);
    for (int i = 0; i < 2; i++) {
        static const char *const inputs[] = {"u", "delta", "b", "c"};
        for (int32_t input = 0; input < COUNT_OF(inputs); input++)
            replace_argument(calls[i], inputs[input], &views[0]);
        REQUIRE_OK(api->call(calls[i]->sample->op, calls[i]->args, calls[i]->sample->param_count, NULL));
    }
    for (int64_t t = 0; t < 3; t++) {
        REQUIRE_OK(api->copy(runtime, test_device, NULL, step, memory + t * apart, sizeof step));
        CHECK_NEAR(kiln_from_f16(step[1]), halves_y[t], 0);
        CHECK_NEAR(kiln_from_f16(step[2]), halves_du[t], 0);
        CHECK_NEAR(kiln_from_f16(step[3]), halves_ddelta[t], 1e-3);
    }
}

/* ---- The GPU alone ---- */

static void random_inputs(text *to, int batch, int dim, int length) {
    text_add(to,
             "u=bf16[%d,%d,%d] delta=bf16[%d,%d,%d] a=f32[%d,16]:uniform(-4,-0.1) b=bf16[%d,16,%d] "
             "c=bf16[%d,16,%d] "
             "delta_bias=f32[%d]:uniform(-6,-2) delta_softplus=true z=@u",
             batch, dim, length, batch, dim, length, dim, batch, length, batch, length, dim);
}

static void backward_repeats_bit_for_bit(void) {
    text inputs = TEXT_OF(512), why = TEXT_OF(512);
    if (is_emulated())
        random_inputs(&inputs, 2, 40, 16);
    else
        random_inputs(&inputs, 8, 256, 2048);
    const instance *first =
        run_case("ssm.backward %s dout=@u dd=auto ddelta_bias=auto dz=auto", inputs.start);
    for (int pass = 1; pass < (is_emulated() ? 2 : 20); pass++) {
        instance again;
        if (sample_run(first->sample, test_device, NULL, &again, &why) ||
            check_same_bits(first, &again, &why))
            FAIL_TEST("%s", why.start);
        instance_close(&again);
    }
}

/* The CPU never reads checkpoints, so a case cannot test them. */
static void backward_resumes_from_the_forward_checkpoints(void) {
    text inputs = TEXT_OF(512), why = TEXT_OF(512);
    random_inputs(&inputs, 1, 3, 200);
    const instance *forward =
        place_case(shared_engine(), test_device,
                   "ssm.forward %s checkpoints=f32[1,3,4,16]:strides(0,200,-40,2)", inputs.start);
    instance *backward =
        place_case(shared_engine(), test_device, "ssm.backward %s dout=@u dz=auto", inputs.start);
    replace_argument(backward, "checkpoints", tensor_named(forward, "checkpoints"));
    instance expected = {0};
    double error;
    if (instance_call(forward, NULL, &why) || instance_call(backward, NULL, &why) ||
        instance_fetch(backward, NULL, &why) ||
        sample_run(backward->sample, CPU_DEVICE, NULL, &expected, &why) ||
        check_close(backward, &expected, 5e-5, &error, &why))
        FAIL_TEST("%s", why.start);
    instance_close(&expected);
}

/* ---- The update ---- */

static void leaves_the_pool_alone_for_padding(void) {
    const instance *result =
        run_case("ssm.update state=f32[3,1,96]:values(8) x=f32[2,1]" ONES " dt=@x a=f32[1,96]" HALVING
                 " b=f32[2,96]" ONES " c=@b state_indices=i32[2]:values(1,-1)");
    const double *state = values_named(result, "state");
    for (int i = 0; i < 3 * 96; i++)
        CHECK_NEAR(state[i], i / 96 == 1 ? 5 : 8, 1e-6);
    CHECK_VALUES(result, "out", 1e-6, 5 * 96, 0);
}

static void reads_the_state_before_it_is_rounded(void) {
    const instance *result = run_case("ssm.update state=bf16[1,1,1]:values(512) x=f32[1,1]" ONES
                                      " dt=@x a=f32[1,1]:values(0) b=@x c=@x");
    CHECK_VALUES(result, "state", 0, 512);
    CHECK_VALUES(result, "out", 0, 513);
}

/* ---- Bad input ---- */

#define STEP "ssm.update x=f32[2,4] dt=@x c=f32[2,8] b=@c "
#define FALLING " cu_seqlens=i32[4]:values(0,2,1,3)"

static void refuses_what_it_cannot_serve(void) {
    CHECK_REFUSED(KILN_INVALID, "b has 2 groups",
                  "ssm.forward u=f32[1,3,4] delta=@u a=f32[3,1] b=f32[1,2,1,4] c=@b");
    CHECK_REFUSED(KILN_INVALID, "with the batch of u",
                  "ssm.forward u=f32[1,3,4] delta=@u a=f32[3,1] b=f32[2,1,4] c=@b");
    CHECK_REFUSED(KILN_INVALID, "delta has 2 rows",
                  "ssm.forward u=f32[1,3,4] delta=f32[1,2,4] a=f32[3,1] b=f32[1,1,1,4] c=@b");
    CHECK_REFUSED(KILN_INVALID, "a batch of 2",
                  "ssm.forward u=f32[2,1,4] delta=@u a=f32[1,1] b=f32[2,1,1,4] c=@b cu_seqlens=i32[3]");
    CHECK_REFUSED(KILN_INVALID, "cu_seqlens falls after entry 1", "ssm.forward" HALVES(3) FALLING);
    CHECK_REFUSED(KILN_INVALID, "cu_seqlens falls after entry 1", "ssm.backward" HALVES(3) DOUT(3) FALLING);
    CHECK_REFUSED(KILN_INVALID, "initial_state has 2 sequences",
                  "ssm.forward" HALVES(3) " initial_state=f32[2,1,1]");
    CHECK_REFUSED(KILN_INVALID, "last_state", "ssm.forward" HALVES(3) " last_state=f32[2,1,1]");
    CHECK_REFUSED(KILN_INVALID, "dz needs z", "ssm.backward" HALVES(3) DOUT(3) " dz=f32[1,1,3]");
    CHECK_REFUSED(KILN_INVALID, "checkpoints has 2 chunks",
                  "ssm.backward" HALVES(3) DOUT(3) " checkpoints=f32[1,1,2,1]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 2,000,000,000 channels",
                  "ssm.forward u=f32[3000000,1000,0] delta=@u a=f32[1000,1] b=f32[3000000,1,1,0] c=@b");
    CHECK_REFUSED(KILN_INVALID, "state has 2 axes", STEP "state=f32[2,4] a=f32[4,8]");
    CHECK_REFUSED(KILN_INVALID, "x has size 2 on axis 0, but needs 3", STEP "state=f32[3,4,8] a=f32[4,8]");
    CHECK_REFUSED(KILN_INVALID, "a has size 7 on axis 1", STEP "state=f32[2,4,8] a=f32[4,7]");
    CHECK_REFUSED(KILN_INVALID, "d has 2 axes", STEP "state=f32[2,4,8] a=f32[4,8] d=f32[4,1]");
}

const test ssm_tests[] = {DEVICE_TEST(scans_and_differentiates),
                          DEVICE_TEST(takes_any_number_of_states),
                          DEVICE_TEST(gates_after_the_skip_connection),
                          DEVICE_TEST(ignores_the_steps_that_pad_a_tile),
                          DEVICE_TEST(survives_decays_that_underflow),
                          DEVICE_TEST(forgets_at_once_at_an_infinite_rate),
                          DEVICE_TEST(recovers_from_a_huge_step),
                          DEVICE_TEST(keeps_small_steps_accurate),
                          DEVICE_TEST(keeps_a_nan_from_earlier_steps_and_other_sequences),
                          DEVICE_TEST(starts_each_packed_sequence_from_its_own_state),
                          DEVICE_TEST(gives_zeros_outside_the_sequences),
                          DEVICE_TEST(differentiates_the_last_state),
                          DEVICE_TEST(saves_the_state_after_each_chunk),
                          DEVICE_TEST(passes_the_state_through_no_steps),
                          DEVICE_TEST(has_no_limit_on_channels_or_batch),
                          DEVICE_TEST(reaches_past_32_bits),
                          GPU_TEST(backward_repeats_bit_for_bit),
                          GPU_TEST(backward_resumes_from_the_forward_checkpoints),
                          DEVICE_TEST(leaves_the_pool_alone_for_padding),
                          DEVICE_TEST(reads_the_state_before_it_is_rounded),
                          TEST(refuses_what_it_cannot_serve),
                          {0}};
