/* Known values. With x = dt = b = c = 1 and a = -ln 2, the state halves and gains 1 at each step. */
#include "harness.h"

#include <math.h>

#define FORWARD "ssd.forward "
#define BACKWARD "ssd.backward "
#define HALVES " a=f32[1]:values(-0.6931471805599453) "
#define ONES(name, length) " " name "=f32[1," #length ",1,1]:values(1) "
#define B_AND_C(length) ONES("b", length) ONES("c", length)
#define UNIT_STEPS(length) " dt=f32[1," #length ",1]:values(1) "
#define BASE(length) ONES("x", length) B_AND_C(length) UNIT_STEPS(length) HALVES

static const double TF32 = 1e-3; /* and as much for f16 */

static void halves_its_state_at_any_length(void) {
    const double *out = values_named(run_case(FORWARD BASE(200)), "out");
    for (int t = 0; t < 200; t++)
        CHECK_NEAR(out[t], 2 - pow(2, -t), TF32);
}

static void differentiates(void) {
    const instance *result = run_case(BACKWARD BASE(3) ONES("dout", 3) "d=f32[1]:values(0) dd=auto");
    CHECK_VALUES(result, "dx", TF32, 1.75, 1.5, 1);
    CHECK_VALUES(result, "ddt", TF32, 1.75, 0.980140, 0.480140);
    CHECK_VALUES(result, "da", TF32, 1.5);
    CHECK_VALUES(result, "db", TF32, 1.75, 1.5, 1);
    CHECK_VALUES(result, "dc", TF32, 1, 1.5, 1.75);
    CHECK_VALUES(result, "dd", TF32, 3);
}

static void lets_no_padding_decay(void) {
    static const int lengths[] = {3, 129, 2049};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        const int n = lengths[i];
        const instance *result = run_case(
            BACKWARD HALVES
            "x=f32[1,%d,1,1]:values(1) b=@x c=@x dout=@x dt=f32[1,%d,1]:values(0) dt_softplus=true "
            "dt_bias=f32[1]:values(0.541324854612918) ddt_bias=auto dfinal_states=f32[1,1,1,1]:values(%d)",
            n, n, n > 3);
        const double *dx = values_named(result, "dx");
        CHECK_NEAR(dx[0], n > 3 ? 2 : 1.75, TF32);
        CHECK_NEAR(dx[n - 1], n > 3 ? 2 : 1, TF32);
        CHECK_VALUES(result, "da", TF32, n > 3 ? 2 * n - 4 : 1.5);
        if (n == 3)
            CHECK_VALUES(result, "ddt_bias", TF32, 2.029284);
    }
}

#define STEEP "x=bf16[1,300,1,1]:values(1) b=@x c=@x dt=bf16[1,300,1]:values(20) a=f32[1]:values(-16) "

static void masks_before_it_exponentiates(void) {
    const instance *forward = run_case(FORWARD STEEP), *backward = run_case(BACKWARD STEEP "dout=@x");
    const double *out = values_named(forward, "out"), *dx = values_named(backward, "dx"),
                 *ddt = values_named(backward, "ddt");
    for (int t = 0; t < 300; t++)
        CHECK(out[t] == 20 && dx[t] == 20 && ddt[t] == 1);
    CHECK_VALUES(backward, "da", 0, 0);
}

#define HUGE_STEP "x=f32[1,4,1,1]:values(0,1,1,1) dt=f32[1,4,1]:values(1e9,1,1,1)" B_AND_C(4) HALVES

static void keeps_small_steps_after_a_huge_one(void) {
    CHECK_VALUES(run_case(FORWARD HUGE_STEP), "out", TF32, 0, 1, 1.5, 1.75);
    CHECK_VALUES(run_case(BACKWARD HUGE_STEP ONES("dout", 4)), "da", TF32, 1.5);
}

static void clamps_the_step_and_its_gradient(void) {
#define CLAMPED ONES("x", 3) B_AND_C(3) "dt=f32[1,3,1]:values(-5,1.5,9) a=f32[1]:values(0) dt_min=1 dt_max=2"
    CHECK_VALUES(run_case(FORWARD CLAMPED), "out", TF32, 1, 2.5, 4.5);
    CHECK_VALUES(run_case(BACKWARD CLAMPED ONES("dout", 3)), "ddt", TF32, 0, 2, 0);
}

static void gives_each_packed_sequence_its_own_states(void) {
    const instance *result =
        run_case(FORWARD BASE(8) "cu_seqlens=i32[4]:values(1,4,4,7) "
                                 "initial_states=f32[3,1,1,1]:values(8,3,16) final_states=auto");
    CHECK_VALUES(result, "out", TF32, 1, 5, 3.5, 2.75, 9, 5.5, 3.75, 1);
    CHECK_VALUES(result, "final_states", TF32, 2.75, 3, 3.75);
}

static void restarts_where_the_id_changes(void) {
#define FROM_8 BASE(4) "initial_states=f32[1,1,1,1]:values(8) "
    CHECK_VALUES(run_case(FORWARD FROM_8 "seq_idx=i32[1,4]:values(0,0,7,7)"), "out", TF32, 5, 3.5, 1, 1.5);
    CHECK_VALUES(run_case(FORWARD FROM_8 "seq_idx=i64[1,4]:values(1,1,1,2)"), "out", TF32, 1, 1.5, 1.75, 1);
}

static void differentiates_through_the_last_state(void) {
    const instance *result =
        run_case(BACKWARD BASE(3) "dout=f32[1,3,1,1]:values(0) initial_states=f32[1,1,1,1]:values(8) "
                                  "dfinal_states=f32[1,1,1,1]:values(1) dinitial_states=auto");
    CHECK_VALUES(result, "dx", TF32, 0.25, 0.5, 1);
    CHECK_VALUES(result, "dinitial_states", TF32, 0.125);
    CHECK_VALUES(result, "da", TF32, 4);
}

/* Three sequences in one chunk, of which the middle one has a NaN in one input after another. */
static void keeps_a_nan_in_its_own_sequence(void) {
    static const char *const gradients[] = {"dx", "ddt", "db", "dc"};
    static const double clean[][3] = {
        {1.75, 1.5, 1}, {1.75, 0.980140, 0.480140}, {1.75, 1.5, 1}, {1, 1.5, 1.75}};
    for (int spoiled = 0; spoiled < 5; spoiled++) {
        const char *values[] = {"1", "1", "1", "1", "1"};
        values[spoiled] = "1,1,1,1,nan,1,1,1,1";
        text inputs = TEXT_OF(512);
        text_add(&inputs,
                 HALVES "seq_idx=i32[1,9]:ramp(0,0.34) x=f32[1,9,1,1]:values(%s) b=f32[1,9,1,1]:values(%s) "
                        "c=f32[1,9,1,1]:values(%s) dt=f32[1,9,1]:values(%s)",
                 values[0], values[1], values[2], values[3]);
        const double *out = values_named(run_case(FORWARD "%s", inputs.start), "out");
        const instance *backward =
            run_case(BACKWARD "%s dout=f32[1,9,1,1]:values(%s)", inputs.start, values[4]);
        CHECK((isnan(out[4]) != 0) == (spoiled < 4));
        CHECK(spoiled == 2 || isnan(values_named(backward, "dc")[4]));
        for (int t = 0; t < 9; t += t == 2 ? 4 : 1) {
            CHECK_NEAR(out[t], clean[3][t % 3], TF32);
            for (int i = 0; i < COUNT_OF(gradients); i++)
                CHECK_NEAR(values_named(backward, gradients[i])[t], clean[i][t % 3], TF32);
        }
    }
}

static void refuses_what_it_cannot_serve(void) {
    CHECK_REFUSED(KILN_INVALID, "b has 2 groups, which do not divide x's 3 heads",
                  FORWARD "x=f32[1,1,3,1] dt=f32[1,1,3] a=f32[3] b=f32[1,1,2,1] c=@b");
    CHECK_REFUSED(KILN_INVALID, "d must have shape (1) or (1, 1)", FORWARD BASE(3) "d=f32[1,2]");
    CHECK_REFUSED(KILN_INVALID, "dt_min is 2", FORWARD BASE(3) "dt_min=2 dt_max=1");
    CHECK_REFUSED(KILN_INVALID, "initial_states has 2 entries",
                  FORWARD BASE(3) "initial_states=f32[2,1,1,1]");
    CHECK_REFUSED(KILN_INVALID, "needs a batch of 1",
                  FORWARD "x=f32[2,1,1,1] b=@x c=@x dt=f32[2,1,1] cu_seqlens=i32[2]" HALVES);
    CHECK_REFUSED(KILN_INVALID, "must be row-major",
                  FORWARD BASE(3) "checkpoints=f32[1,1,1,1,16]:strides(0,0,0,0,2)");
    CHECK_REFUSED(KILN_INVALID, "with 1 spans and 16 states",
                  BACKWARD BASE(3) "dout=@x checkpoints=f32[1,2,1,1,16]");
    CHECK_REFUSED(KILN_INVALID, "dz needs z", BACKWARD BASE(3) "dout=@x dz=auto");
    CHECK_REFUSED(KILN_INVALID, "dd needs d", BACKWARD BASE(3) "dout=@x dd=auto");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 1,000,000,000",
                  FORWARD "x=f32[0,2000000000,1,1] b=@x c=@x dt=f32[0,2000000000,1]" HALVES);
}

const test ssd_tests[] = {DEVICE_TEST(halves_its_state_at_any_length),
                          DEVICE_TEST(differentiates),
                          DEVICE_TEST(lets_no_padding_decay),
                          DEVICE_TEST(masks_before_it_exponentiates),
                          DEVICE_TEST(keeps_small_steps_after_a_huge_one),
                          DEVICE_TEST(clamps_the_step_and_its_gradient),
                          DEVICE_TEST(gives_each_packed_sequence_its_own_states),
                          DEVICE_TEST(restarts_where_the_id_changes),
                          DEVICE_TEST(differentiates_through_the_last_state),
                          DEVICE_TEST(keeps_a_nan_in_its_own_sequence),
                          TEST(refuses_what_it_cannot_serve),
                          {0}};
